#!/bin/bash
# Upgrades from the package of release 0.1, and a fleet that runs both releases.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

mapping=/etc/parallelcluster/shared_storages_data.yaml
old=/previous/usr/bin/$name
start_afresh() {
    systemctl stop "$timer" "$service"
    quietly dpkg -i /project/target/previous/*_0.1.*.deb
    rm -rf "/var/lib/$name" "$checkpoint"
    systemctl start "$timer"
    apply "$1"
}
has_reported_as_new() { grep -q '"program_version":"0' "$shared/update_status/n1.json"; }

set_up_node ComputeFleet
echo '{"node_name": "n1"}' >"$config"
dpkg-deb --extract /project/target/previous/*_0.1.*.deb /previous
quietly dpkg -i /project/target/previous/*_0.1.*.deb
shorten_timer 300ms

start_afresh idle
install_package
eventually has_reported_as_new
[[ $(runs_of idle) == 1 ]]
passed "an idle node reports again, and runs nothing"

start_afresh before-action
hold_in_action in-action
install_package
rm /hold
eventually has_reported_as_new
state_is up-to-date in-action
[[ $(runs_of in-action) == 1 ]]
passed "an action that release 0.1 began is finished by it, once"

start_afresh before-pause
quietly "$name" pause --reason 'long job'
publish paused
install_package
eventually has_reported_as_new
state_is paused paused
quietly "$name" resume
eventually state_is up-to-date paused
passed "a pause holds across the upgrade"

for head in "$old" "$name"; do
    publish "mixed-${head//\//}"
    "$old" --root /n2 --trigger-file "$shared/update_trigger" --node-name n2 --action /bin/true --quiet
    quietly "$head" fleet wait --nodes 'n[1-2]' --timeout 2m
    echo "failing-${head//\//}" >/failing
    publish "$(cat /failing)"
    not "$old" --root /n2 --trigger-file "$shared/update_trigger" --node-name n2 --action "$action" --quiet 2>/dev/null
    both_fail() { "$head" fleet | grep -c '^2 failed  n.1-2.  cannot apply' >/dev/null || [[ ${PIPESTATUS[1]} == 0 ]]; }
    eventually both_fail
done
passed "a head node with either release judges nodes with both"

# From here on the action runs the stand-in for Chef, with real mounts.
start_afresh before-chef
systemctl stop "$timer" "$service"
touch /etc/chef/client.rb /etc/fstab
printf 'ebs:\nraid:\nefs:\nfsx:\n' >"$mapping"
echo 'cp /shared-dna /etc/chef/dna.json; ROOT=/ /project/tests/fixtures/chef/cinc-client' >/extra
echo existing >"$shared/change-set.json"
# usage: update VERSION FILESYSTEM DIRECTORY
update() {
    echo "{\"cluster\": {\"cluster_config_version\": \"$1\", \"efs_fs_ids\": \"$2\", \"efs_shared_dirs\": \"$3\"}}" >/shared-dna
    echo "$1" >"$shared/cluster-config-version"
    publish "$1"
}
update v1 fs-r /r
systemctl start "$service"
echo 'mount[/x] fail' >/fault
update v2 fs-x /x
not systemctl start "$service" 2>/dev/null
not mountpoint -q /r
install_package
update v1 fs-r /r
systemctl start "$service"
[[ $(cat /r/id) == fs-r && $(cut -d' ' -f2 /etc/fstab | grep -c '^/[rx]$') == 1 ]]
state_is up-to-date v1
passed "after a mount has failed under release 0.1, the rollback remounts"
finished
