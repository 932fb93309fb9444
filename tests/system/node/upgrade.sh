#!/bin/bash
# usage: upgrade.sh RELEASE
# Upgrades from the package of an earlier release.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

mapping=/etc/parallelcluster/shared_storages_data.yaml
release=$1
start_afresh() {
    systemctl stop "$timer" "$service"
    quietly dpkg -i /project/target/previous/*_"$release".*.deb
    rm -rf "/var/lib/$name" "$checkpoint"
    systemctl start "$timer"
    apply "$1"
}
has_reported_as_new() { grep -q '"program_version":"0.6' "$shared/update_status/n1.json"; }

set_up_node ComputeFleet
echo '{"node_name": "n1"}' >"$config"
quietly dpkg -i /project/target/previous/*_"$release".*.deb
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
passed "an action that release $release began is finished by it, once"

start_afresh before-pause
quietly "$name" pause --reason 'long job'
publish paused
install_package
eventually has_reported_as_new
state_is paused paused
quietly "$name" resume
eventually state_is up-to-date paused
passed "a pause holds across the upgrade"

# From here on the action runs the stand-in for Chef, with real mounts.
start_afresh before-chef
systemctl stop "$timer" "$service"
touch /etc/chef/client.rb /etc/fstab
printf 'ebs:\nraid:\nefs:\nfsx:\n' >"$mapping"
printf '#!/bin/sh\nROOT=/ exec /project/tests/fixtures/chef/cinc-client "$@"\n' | install /dev/stdin /usr/bin/cinc-client
# The helper that `mount` runs for a line of this type.
# shellcheck disable=SC2016 # The variables are that script's.
printf '#!/bin/sh\nROOT=/ exec /project/tests/fixtures/chef/kernel mount-listed "$2"\n' | install /dev/stdin /usr/sbin/mount.efs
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
sed -i '\| /r |s/_netdev/ro,&/' /etc/fstab
echo 'mount[/x] fail' >/fault
update v2 fs-x /x
not systemctl start "$service" 2>/dev/null
not mountpoint -q /r
install_package
update v1 fs-r /r
systemctl start "$service"
mountpoint -q /r
[[ $(cat /r/id) == fs-r && $(cut -d' ' -f2 /etc/fstab | grep -c '^/[rx]$') == 1 ]]
state_is up-to-date v1
# No earlier release remembered a line that Chef had removed.
[[ $release != 0.5 ]] || grep -q ' /r efs ro,' /etc/fstab
passed "after a mount has failed under release $release, the rollback remounts"
finished
