#!/bin/bash
# A rollout under real systemd: this node has the packaged units, and two more have timers of their own.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

head=("$name" --root /head --trigger-file "$shared/update_trigger")
set_up_node ComputeFleet
install_package
echo '{"node_name": "n1"}' >"$config"
shorten_timer 300ms
systemctl start "$timer"
for node in n2 n3; do
    start_timer_of "$node" 300ms \
        "$name" --root "/$node" --trigger-file "$shared/update_trigger" --node-name "$node" --action "$action" --quiet
done
quietly "${head[@]}" publish v1 --wait --nodes 'n[1-3]' --timeout 2m

echo v2 >/failing
not "${head[@]}" rollout start v2 --canary n1 --timeout 2m >/tmp/driven
grep -q 'the canary n1 failed' /tmp/driven
pass_ticks 5
not grep -q 'Attempt . at v2\|attempt . at v2' /n[23]/"$log"
quietly "${head[@]}" publish v1 --wait --timeout 2m
passed "a bad version stops at its canary, and the rollback is not held"

echo 'exec 9>/mutex; flock -n 9 || touch /overlap; sleep 0.7' >/extra
quietly "${head[@]}" rollout start v3 --batch 1 --timeout 2m
[[ $(runs_of v3) == 3 && ! -e /overlap && ! -e $shared/update_gate.json ]]
passed "a batch of one is serial, and the gate lifts at the end"

is "$service" LogLevelMax 5
lines() { journalctl --sync && journalctl --quiet --output cat | grep -c -e ParallelCluster -e "$service" -e ERROR; }
systemctl stop n2.timer n3.timer
before=$(lines)
pass_ticks 5
[[ $(lines) == "$before" ]]
publish $'not\na version'
has_error() { journalctl --quiet --output cat --identifier "$name" | grep -c 'ERROR.*not a version' >/dev/null; }
eventually has_error
passed "an idle tick adds nothing to the journal, and an error still reaches it"
finished
