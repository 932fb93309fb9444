#!/bin/bash
# Counts the NFS calls of an idle tick that comes a minute after the last, and of a heartbeat. `run`
# starts this in a guest.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

counts() { nfsstat --client --list | awk 'NF == 5 && $4 != "total:" { print $4, $5 }'; }

set_up_node ComputeFleet
install_package
sysctl -q fs.leases-enable=0
mount_over_nfs
printf v1 >/export/update_trigger
"$name" check --quiet
# usage: count_calls WHAT
count_calls() {
    counts >/tmp/before
    "$name" check --quiet
    counts | awk -v what="$1" 'NR == FNR { before[$1] = $2; next }
        $2 > before[$1] { calls = calls " " $1 ($2 - before[$1]) }
        END { print "RPCs of " what ":", calls ? calls : "none" }' /tmp/before -
}
# The clock is set so that no half hour begins in between.
date --set 12:00 >/dev/null
"$name" check --quiet
sleep 61
count_calls "an idle tick"
sleep 61
make_heartbeat_due
count_calls "a heartbeat"
finished
