#!/bin/bash
# A fleet with a node of each release, and each release on its head node.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

# usage: as RELEASE ROOT ARGUMENT...
as() { "/$1/usr/bin/$name" --root "/$2" --trigger-file "$shared/update_trigger" "${@:3}"; }
all_fail() { { as "$1" head fleet || true; } | grep -c '^3 failed  n.1-3.  .*cannot apply' >/dev/null; }

set_up_node ComputeFleet
for release in 0.1 0.2; do dpkg-deb --extract /project/target/previous/*_"$release".*.deb "/$release"; done
dpkg-deb --extract /project/target/dist/*_amd64.deb /0.3
for number in 1 2 3; do
    systemd-run --quiet --unit "n$number" --on-active 300ms --on-unit-active 300ms --timer-property AccuracySec=10ms \
        --property StartLimitIntervalSec=0 "/0.$number/usr/bin/$name" --root "/n$number" \
        --trigger-file "$shared/update_trigger" --node-name "n$number" --action "$action" --quiet
done

for head in 0.1 0.2 0.3; do
    echo "bad-$head" >/failing
    quietly as "$head" head publish "bad-$head"
    eventually all_fail "$head"
    quietly as "$head" head publish "good-$head"
    quietly as "$head" head fleet wait --nodes 'n[1-3]' --timeout 2m
done
passed "a head node with any release judges nodes with all three"

# Release 0.1 obeys no gate.
systemctl stop n1.timer
echo 'exec 9>/mutex; flock -n 9 || touch /overlap; sleep 0.7' >/extra
for head in 0.2 0.3; do
    for canary in n2 n3; do
        echo "bad-$head-$canary" >/failing
        not as "$head" head rollout start "bad-$head-$canary" --nodes 'n[2-3]' --canary "$canary" --timeout 2m >/tmp/driven
        grep -q "the canary $canary failed" /tmp/driven
        [[ $(grep -l "run the action for bad-$head-$canary" /n[23]"$log") == "/$canary$log" ]]
        quietly as "$head" head publish "back-$head-$canary" --wait --nodes 'n[2-3]' --timeout 2m
    done
    rm -f /overlap
    quietly as "$head" head rollout start "rolled-$head" --nodes 'n[2-3]' --batch 1 --timeout 2m
    [[ $(runs_of "rolled-$head") == 2 && ! -e /overlap ]]
done
passed "the driver of 0.2 and of 0.3 each gates nodes with both"
finished
