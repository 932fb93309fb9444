#!/bin/bash
# A rollout under real Slurm and systemd, through the mishaps of an ordinary day.
# shellcheck source=tests/system/node/slurm-lib.sh
source /project/tests/system/node/slurm-lib.sh

driver_is() { [[ $({ "$name" fleet --json || true; } | jq .rollout.has_driver) == "$1" ]]; }
is_at_work() { [[ $(runs_of v2) == "$1" ]]; }

set_up_node HeadNode
install_package
start_slurm ''
for node in n{1..4}; do
    make_node "$node"
    start_node "$node"
    start_timer_of "$node" 300ms "$name" --root "/nodes/$node" --quiet
done
publish v1
quietly "$name" fleet wait --slurm --timeout 2m
quietly sbatch --nodelist n1 --chdir /tmp --wrap 'sleep 999'
eventually node_is n1 MIXED

script --quiet --command "exec $name rollout start --next --slurm --batch 1" /dev/null </dev/zero >/dev/null &
terminal=$!
eventually driver_is true
kill -KILL "$terminal"
echo 'exec 9>/mutex; flock -n 9 || touch /overlap' >/extra
touch /hold
publish v2
pkill -TERM -x slurmctld
eventually grep -q 'cannot ask Slurm' "$log"
start_controller
eventually is_at_work 1
[[ $(jq -r .canary.nodes "$shared/update_gate.json") == n2 ]]
passed "the driver outlives its terminal and slurmctld, and its canary has no job"

systemctl stop n4.timer
scontrol update nodename=n4 state=power_down
is_powering_down() { [[ $(node_state n4) == *POWER@(ING|ED)_DOWN* ]]; }
eventually is_powering_down
rm /hold
eventually not test -e "$shared/update_gate.json"
eventually grep -q 'The version is on 3 of 3 nodes' "$log"
is_at_work 3
[[ ! -e /overlap ]]
passed "a node that is powered down on the way neither halts the rollout nor widens its batch"
stop_slurm
finished
