#!/bin/bash
# Counts the NFS calls of an idle tick that comes a minute after the last, and how many such opens
# the server answers in a second. `run` starts this in a guest.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

counts() { nfsstat --client --list | awk 'NF == 5 && $4 != "total:" { print $4, $5 }'; }

set_up_node ComputeFleet
install_package
sysctl -q fs.leases-enable=0
mount_over_nfs
printf v1 >/export/update_trigger
"$name" check --quiet
sleep 61
counts >/tmp/before
"$name" check --quiet
counts | awk 'NR == FNR { before[$1] = $2; next }
    $2 > before[$1] { calls = calls " " $1 ($2 - before[$1]) }
    END { print "RPCs of an idle tick:", calls ? calls : "none" }' /tmp/before -

# One client merges its opens of one file, so each reader has its own.
opens() { counts | awk '$1 == "open:" || $1 == "open_noat:" { sum += $2 } END { print sum }'; }
server_ticks() { pgrep -x nfsd | while read -r pid; do cat "/proc/$pid/stat"; done | awk '{ sum += $14 + $15 } END { print sum }'; }
for reader in {1..8}; do echo v1 >"/export/$reader"; done
opens_before=$(opens) ticks_before=$(server_ticks) end=$((SECONDS + 20))
for reader in {1..8}; do
    while ((SECONDS < end)); do read -r <"$shared/$reader"; done &
done
wait
answered=$(($(opens) - opens_before))
echo "with the client on the same cores: $((answered / 20)) opens each second"
echo "for one core of the server's own, opens a second: $((answered * $(getconf CLK_TCK) / ($(server_ticks) - ticks_before)))"
finished
