#!/bin/bash
# `fleet --slurm` against real Slurm. Each node's program runs in a root of its own.
# shellcheck source=tests/system/node/slurm-lib.sh
source /project/tests/system/node/slurm-lib.sh

# usage: tick NODE [FLAG...]
tick() { "$name" --root "/nodes/$1" --trigger-file "$shared/update_trigger" --node-name "$1" --action "$action" --quiet "${@:2}"; }
view() { "$name" fleet --slurm --json | jq -c "$1" || true; }
shows() { [[ $(view '[.nodes[] | .node + "=" + .state] | join(" ")') == "\"$1\"" ]]; }

set_up_node HeadNode
install_package
start_slurm ''
for node in n{1..4}; do start_node "$node"; done
publish v1
for node in n1 n2 n4; do tick "$node"; done

quietly sbatch --nodelist n2 --chdir /tmp --wrap 'sleep 999'
eventually node_is n2 MIXED
scontrol update nodename=n2 state=drain reason='was State=DOWN'
scontrol update nodename=n3 state=down reason=broken
scontrol update nodename=cloud1 state=power_up
quietly scontrol create reservation nodes=n4,cloud2 starttime=now duration=60 users=root flags=maint
is_booting() { [[ $(node_state cloud1) == *POWERING_UP* ]]; }
eventually is_booting
shows 'n1=up-to-date n2=up-to-date n4=up-to-date'
[[ $(view .left_out) == '{"powered-down":["cloud2","cloud3"],"booting":["cloud1"],"down":["n3"]}' ]]
exits 0 "$name" fleet wait --slurm --max-failed 0 --timeout 1
passed "running, draining and reserved nodes count; down, booting and powered-down ones do not"

publish v2
tick n1
tick n2
touch /hold
{ tick n4 || true; } 2>/dev/null &
eventually shows 'n1=up-to-date n2=up-to-date n4=applying'
pkill -KILL --full -- '--node-name n4'
kill_node n4
scontrol update nodename=n4 state=down reason=vanished
exits 1 "$name" fleet wait --slurm --timeout 1
[[ $(view .gone) == '["n4"]' ]]
rm /hold
touch --date '-4 min' "$shared/update_status/n4.json"
exits 0 "$name" fleet --slurm --ignore-silent
rm "$shared/update_status/n4.json"
passed "a node that vanished in mid-action counts although Slurm has it down, unless silent nodes are ignored"

# With -b, slurmd says that its node has just booted, although the kernel has not. A report then counts
# only by being later than that boot, so both reports keep clear of it.
boot_time() { scontrol --oneliner show node "$1" | grep -oP ' BootTime=\K\S+'; }
eventually is_well_past "$(stat -c %y "$shared/update_status/n1.json")"
kill_node n1
scontrol update nodename=n1 state=down reason=replaced
slurmd -b -N n1
eventually shows 'n2=up-to-date'
scontrol update nodename=n1 state=resume
eventually shows 'n1=silent n2=up-to-date'
exits 1 "$name" fleet --slurm
grep -q 'no report since its last boot' /tmp/output
has_registered() { [[ $(boot_time "$1") != None ]]; }
eventually has_registered n1
exits 1 "$name" fleet --slurm
eventually is_well_past "$(boot_time n1)"
rm -r /nodes/n1
tick n1
exits 0 "$name" fleet --slurm
passed "a replaced instance does not inherit the report of its name"

pkill -KILL slurmctld
exits 3 "$name" fleet wait --slurm --timeout 1 --read-timeout 3
grep -q 'cannot ask Slurm' /tmp/output
passed "without slurmctld there is no verdict"
stop_slurm
finished
