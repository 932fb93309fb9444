#!/bin/bash
# Counts the NFS calls of an idle tick that comes a minute after the last. `run` starts this in a guest.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

counts() { nfsstat --client --list | awk 'NF == 5 && $4 != "total:" { print $4, $5 }'; }

set_up_node ComputeFleet
install_package
for delegations in 0 1; do
    sysctl -q fs.leases-enable=$delegations
    mount_over_nfs
    printf v1 >/export/update_trigger
    "$name" check --quiet
    for tick in 1 2; do
        sleep 61
        counts >/tmp/before
        "$name" check --quiet
        counts | awk -v title="RPCs of idle tick $tick with fs.leases-enable=$delegations:" '
            NR == FNR { before[$1] = $2; next }
            $2 > before[$1] { calls = calls " " $1 ($2 - before[$1]) }
            END { print title, calls ? calls : "none" }' /tmp/before -
    done
    umount "$shared"
done
finished
