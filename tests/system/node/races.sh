#!/bin/bash
# The races of a ParallelCluster update, over the stock units.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

set_up_node ComputeFleet
install_package
bash /project/tests/system/node/stock.sh
shorten_timer 500ms

publish v1
is "$timer" ActiveState inactive
quietly systemctl enable --now "$timer"
eventually state_is up-to-date v1
passed "a node that finishes booting after the publish applies it"

chmod -x "$action"
publish v2
eventually grep -q 'Permission denied' "$log"
chmod +x "$action"
eventually state_is up-to-date v2
passed "an action that is not executable logs Permission denied, and recovers"

systemctl stop "$timer"
eventually is "$service" ActiveState inactive
publish v3
state_is pending v3
systemctl start "$timer"
eventually state_is up-to-date v3
[[ $(cat /runs) == $'v1\nv2\nv3' ]]
passed "a timer that was stopped across a publish catches up"

echo v4 >/failing
publish v4
eventually state_is failed v4
apply v3
passed "a rollback after a failed update runs"

apply v5
apply v3
passed "a rollback after a successful update runs"

printf 'v6\nv3\n' >/failing
publish v6
eventually state_is failed v6
publish v3
eventually state_is failed v3
: >/failing
eventually state_is up-to-date v3
quietly "$name" fleet wait --timeout 2m
passed "a rollback that itself fails is retried"
finished
