#!/bin/bash
# usage: updates.sh dist|previous
# How long an update takes beyond Chef, and how soon a rollback starts, with the packaged timer.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

now() { echo $((${EPOCHREALTIME/./} / 1000)); }
# usage: update VERSION FILESYSTEM
update() {
    echo "{\"cluster\": {\"cluster_config_version\": \"$1\", \"efs_fs_ids\": \"$2\", \"efs_shared_dirs\": \"/data\"}}" >"$shared/dna/compute-dna.json"
    echo "$1" >"$shared/cluster-config-version"
    publish "$1"
}

set_up_node ComputeFleet
case $1 in
dist) install_package ;;
previous) quietly dpkg -i /project/target/previous/*_0.5.*.deb ;;
esac
mkdir "$shared/dna"
touch /etc/chef/client.rb /etc/fstab
printf compute >/template
echo existing >"$shared/change-set.json"
printf 'ebs:\nraid:\nefs:\nfsx:\n' >/etc/parallelcluster/shared_storages_data.yaml
sed 's|SIMULATION_ROOT|{ROOT:-/}|' /project/tests/simulation/stock-action.sh >"$action"
ln -s /bin/true "${action%/*}/fetch_and_run"
install /dev/stdin /usr/bin/cinc-client <<'CHEF'
#!/bin/bash
echo "$PCLUSTER_UPDATE_VERSION $((${EPOCHREALTIME/./} / 1000))" >>/began
ROOT=/ /project/tests/fixtures/chef/cinc-client || exit
echo $((${EPOCHREALTIME/./} / 1000)) >/ended
CHEF

update v1 fs-a
began=$(now)
quietly "$name" check
echo "$("$name" --version): an update takes $(($(now) - began - $(</ended) + $(cut -d' ' -f2 /began))) ms more than its Chef run"

echo 'mount[/data] hang' >/fault
update v2 fs-b
systemctl start "$timer"
eventually test -e /pid
# Chef tries the mount once a minute, and the rollback comes after its second try.
sleep 65
rm /fault
began=$(now)
update v1 fs-a
until [[ $(tail -n 1 /began) == v1* ]] || (($(now) - began > 90000)); do sleep 0.1; done
read -r version started < <(tail -n 1 /began)
[[ $version == v1 ]] && result="after $((started - began)) ms" || result="not within 90 s"
echo "$("$name" --version): while Chef retries, a rollback starts $result"
touch /go
finished
