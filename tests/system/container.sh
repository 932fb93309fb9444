#!/bin/bash
# usage: container.sh SCRIPT [ARGUMENT...]
# Boots a throwaway systemd-nspawn container with no network, runs the project's SCRIPT in it as a
# service, and exits with its status. After a reboot SCRIPT runs again.
# The project is at /project, read-only. IMAGE=daemons chooses the other image of images.sh. Needs root.
set -euo pipefail
project=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=tests/system/images.sh
source "$project/tests/system/images.sh"

# How systemd-nspawn exits when the container asks for a reboot.
rebooted=133

# Runs as process 1 of new namespaces, so that it works whatever the host's init is.
boot() {
    local image=$1 work=$2
    shift 2
    mount -t tmpfs tmpfs /run
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir "$work"/{upper,scratch,root}
    mount -t overlay overlay -o "lowerdir=$image,upperdir=$work/upper,workdir=$work/scratch" "$work/root"
    cat >"$work/root/etc/systemd/system/test.service" <<UNIT
[Unit]
SuccessAction=exit
FailureAction=exit
Wants=dbus.service
After=dbus.service
[Service]
ExecStart=/bin/bash /project/$*
StandardOutput=tty
TTYPath=/dev/console
UNIT
    local status=$rebooted
    while ((status == rebooted)); do
        status=0
        systemd-nspawn --quiet --directory "$work/root" --bind-ro "$project:/project" --bind /dev/fuse --boot \
            --machine node --register=no --keep-unit --private-network --link-journal=no --resolv-conf=off \
            --timezone=off --console=read-only -- \
            systemd.wants=test.service systemd.mask=console-getty.service || status=$?
    done
    exit "$status"
}

if [[ $1 == --boot ]]; then
    boot "${@:2}"
fi

image=$("${IMAGE:-container}_root")
work=$(mktemp -d "$cache/run.XXXXXX")
cgroup=$(findmnt --types cgroup2 --noheadings --first-only --output TARGET)/pcluster-check-update-${work##*.}
mkdir "$cgroup"
clean_up() {
    # After a kill, the container's processes take a moment to leave.
    while grep -q 'populated 1' "$cgroup/cgroup.events" && ((SECONDS < 930)); do sleep 0.1; done
    find "$cgroup" -depth -type d -delete
    rm -rf "$work"
}
trap clean_up EXIT
# The lines that sed drops are systemd's own progress messages.
(
    echo "$BASHPID" >"$cgroup/cgroup.procs"
    exec timeout --signal KILL 900 unshare --cgroup --mount --pid --fork --kill-child --mount-proc \
        "$0" --boot "$image" "$work" "$@"
) | sed --unbuffered -e 's/\r//g' -e '/\x1b/d' -e '/^\(systemd [0-9]\|bpf-restrict-fs\|Detected\|Hostname\|Queued\|Sending\|All filesystems\|Exiting\|$\)/d' |
    tee "$work/console"
# A container that stops before the script's end also exits with 0.
grep -qx 'script finished' "$work/console"
