#!/bin/bash
# usage: nfs-server.sh WORK
# Measures how fast NFS-Ganesha serves 10,000 nodes' ticks and heartbeats. It runs natively, from an
# image of its own, in namespaces that have only loopback.
set -euo pipefail
work=$1
# shellcheck source=tests/system/images.sh
source "$(dirname "$0")/../system/images.sh"
image=$(debian_root ganesha nfs-ganesha,nfs-ganesha-vfs)
((BASHPID == 1)) || exec unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"

nodes=10000 clients=16
cc -O2 -Wall -Wextra -Werror -o "$work/nfs-client" "$(dirname "$0")/nfs-client.c" -lnfs
rm -rf "$work/export"
mkdir -p "$work/export/update_status" "$image/export"
printf v1 >"$work/export/update_trigger"
ip link set lo up
mount --bind "$image" "$image"
mount --bind "$work/export" "$image/export"
mount --rbind /dev "$image/dev"
mount -t proc proc "$image/proc"
ln -sf /proc/self/mounts "$image/etc/mtab"
for directory in run var/lib/nfs; do mount -t tmpfs tmpfs "$image/$directory"; done
mkdir -p "$image"/{run,var/lib/nfs}/ganesha
cat >"$image/run/ganesha.conf" <<CONF
NFS_CORE_PARAM { Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false; Enable_UDP = false; }
NFSv4 { Graceless = true; UseGetpwnam = true; DomainName = localdomain; }
EXPORT { Export_Id = 1; Path = /export; Pseudo = /export; Access_Type = RW; Squash = No_root_squash; FSAL { Name = VFS; } }
CONF
chroot "$image" ganesha.nfsd -F -f /run/ganesha.conf -L /run/ganesha.log &
server=$!
until "$work/nfs-client" opens 0 1 2>/dev/null; do
    if ((SECONDS > 60)) || ! kill -0 "$server"; then cat "$image/run/ganesha.log" >&2 && exit 1; fi
    sleep 0.2
done

server_ticks() { awk '{ print $14 + $15 }' "/proc/$server/stat"; }
# usage: burst opens|writes; prints the rate for each second of the server's CPU time, and of the wall clock.
burst() {
    local ticks began=$EPOCHREALTIME
    ticks=$(server_ticks)
    seq 0 $((nodes / clients)) $((nodes - 1)) | xargs -P "$clients" -I {} "$work/nfs-client" "$1" {} $((nodes / clients))
    echo "$((nodes * $(getconf CLK_TCK) / ($(server_ticks) - ticks))) $((nodes * 1000000 / (${EPOCHREALTIME/./} - ${began/./})))"
}
burst writes >/dev/null
for kind in opens writes; do
    for _ in 1 2 3 4 5; do burst "$kind"; done >"$work/bursts"
    echo "$kind a second: $(cut -d' ' -f1 "$work/bursts" | sort -n | sed -n 3p) by the server's CPU time," \
        "$(cut -d' ' -f2 "$work/bursts" | sort -n | sed -n 3p) by the wall clock"
done
