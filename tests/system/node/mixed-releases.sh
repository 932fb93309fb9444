#!/bin/bash
# A rollout through an upgrade from release 0.5, with either release on the head node.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

old_package=$(echo /project/target/previous/*_0.5.*.deb)
dpkg-deb --extract "$old_package" /old
dpkg-deb --extract /project/target/dist/*_amd64.deb /new
# usage: head_node old|new ARGUMENT...
head_node() { "/$1/usr/bin/$name" --root /head --trigger-file "$shared/update_trigger" "${@:2}"; }

set_up_node ComputeFleet
echo '{"node_name": "n1"}' >"$config"
quietly dpkg -i "$old_package"
shorten_timer 300ms
systemctl start "$timer"
for node in old new; do
    start_timer_of "$node" 300ms \
        "/$node/usr/bin/$name" --root "/nodes/$node" --trigger-file "$shared/update_trigger" --node-name "$node" --action "$action" --quiet
done
echo 'exec 9>/mutex; flock -n 9 || touch /overlap' >/extra

for driver in old new; do
    [[ $driver == old ]] && other=new || other=old
    quietly dpkg -i "$old_package"
    quietly head_node "$driver" publish "before-$driver" --wait --nodes n1,old,new --timeout 2m
    rm -f /overlap
    touch /hold
    head_node "$driver" rollout start "by-$driver" --canary n1 --batch 1 --timeout 2m >/tmp/driven &
    eventually last_run_is "by-$driver"
    install_package
    quietly head_node "$other" rollout halt
    not wait $!
    rm /hold
    eventually state_is up-to-date "by-$driver"
    pass_ticks 3
    [[ $(runs_of "by-$driver") == 1 ]]
    quietly head_node "$other" rollout resume --timeout 2m
    quietly head_node "$driver" fleet wait --timeout 2m
    [[ $(runs_of "by-$driver") == 3 && ! -e /overlap ]]
    passed "the $other release halts and resumes the $driver one's rollout, whose canary is upgraded in mid-action"
done

echo bad >/failing
publish bad
have_failed() { [[ $({ head_node "$1" fleet --state failed --hostlist || true; }) == n1,new,old ]]; }
eventually have_failed new
eventually have_failed old
for release in old new; do head_node "$release" fleet history | grep -c 'bad failed on 3 nodes' >/dev/null; done
passed "each release sees the other's failures"
finished
