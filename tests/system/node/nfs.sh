#!/bin/bash
# Real NFS: a server that falls silent, a race for the prolog's slots, a volume's mishaps, and a power cut.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

publish() { printf %s "$1" >/export/new && mv /export/{new,update_trigger}; }
nothing_left() { ! pgrep --full "^/usr/bin/$name"; } >/dev/null

if [[ -e /second-boot ]]; then
    rm /hold
    mount_over_nfs
    systemctl start "$timer"
    eventually state_is up-to-date v3
    grep -q 'Attempt 1 at v3 never finished' "$log"
    grep -q 'Attempt 2: running' "$log"
    passed "after a power cut in mid-action and in mid-job, the timer is back and the update runs again"
    finished
    exit
fi

# guest.sh starts the clock far from the next heartbeat.
((EPOCHSECONDS % 1800 < 600))
set_up_node ComputeFleet
install_package
# A delegation would let the client read the trigger without asking the server.
sysctl -q fs.leases-enable=0
mount_over_nfs
shorten_timer 1s
systemctl start "$timer"
apply v1
quietly "$name" fleet wait --timeout 2m
passed "a version is applied and reported over NFS"

systemctl stop "$timer"
eventually not is "$service" ActiveState activating
rm /export/update_status/*.json
make_heartbeat_due
quietly "$name" check
touch --date '-66 min' /export/update_status/*.json
exits 1 "$name" fleet
grep -q 'no report for 1 hour' /tmp/output
# This user cannot ask the server's clock, and so allows five minutes more.
touch --date '-72 min' /export/update_status/*.json
exits 1 setpriv --reuid 65534 --regid 65534 --clear-groups "$name" fleet
make_heartbeat_due
quietly "$name" check
exits 0 "$name" fleet
passed "the heartbeat brings back a report that was deleted, and one that has expired"

# The server writes both files, so nothing but the program can refresh this client's view of them.
systemctl stop "$timer"
eventually not is "$service" ActiveState activating
head=("$name" --root /head --trigger-file /export/update_trigger)
not test -e "$shared/update_gate.json"
not "${head[@]}" rollout start gated --timeout 1ms >/dev/null
# The trap is real: a plain look still finds no gate.
test -e /export/update_gate.json
not test -e "$shared/update_gate.json"
"$name" check | grep -c 'held by a rollout' >/dev/null
quietly "${head[@]}" publish v1
systemctl start "$timer"
last_run_is v1
passed "a node that has just looked for the gate does not slip through"

echo '{"read_timeout": 3}' >"$config"
pass_ticks 2
nft 'add table inet test; add chain inet test input { type filter hook input priority 0; }'
nft add rule inet test input tcp dport 2049 drop
pass_ticks 2
publish v2
: >"$log"
pass_ticks 4
[[ $(grep -c 'cannot read the trigger .*timed out after 3s' "$log") -ge 4 ]]
not grep -q 'exit code [^3]' "$log"
# The program must end by itself within its timeout and one second.
code=0
systemctl stop "$timer"
eventually not is "$service" ActiveState activating
timeout 4 "$name" check --quiet 2>/dev/null || code=$?
[[ $code == 3 ]]
timeout 5 "$name" slurm prolog 2>&1 | grep -c 'warning: cannot read the trigger' >/dev/null
"$name" slurm epilog
systemctl start "$timer"
passed "with the server silent each tick fails in time, a prolog lets its job start, and the timer keeps firing"

nft delete table inet test
eventually grep -q 'v2 is applied' "$log"
rm "$config"
quietly "$name" fleet wait --timeout 2m
systemctl stop "$timer"
eventually nothing_left
passed "when the server returns the node converges, with no process left over"

source /project/tests/system/node/nfs-refusals.sh
source /project/tests/system/node/nfs-volume.sh
source /project/tests/system/node/nfs-squash.sh

# From this sync on, only what the program itself makes durable survives.
touch /second-boot /hold
echo '{"during_jobs": "wait"}' >"$config"
publish v3
sync
systemctl start "$timer"
eventually last_run_is v3
SLURM_JOB_ID=1 "$name" slurm prolog --timeout 1 2>/dev/null
[[ -e /run/$name.jobs/1 ]]
echo "cut the power"
sleep infinity
