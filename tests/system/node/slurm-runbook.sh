#!/bin/bash
# The runbook's jobs with no flag, on a cluster of cloud nodes, a login node and a site's own machine.
# shellcheck source=tests/system/node/slurm-lib.sh
source /project/tests/system/node/slurm-lib.sh

slurm_prefix=q-st-cr-
slurm_state=CLOUD
slurm_more='NodeName=lab NodeHostname=localhost Port=17009 CPUs=8'

view() { "$name" "${@:2}" --json 2>/dev/null | jq -c "$1" || true; }
shows() { [[ $(view '[.nodes[] | .node + "=" + .state] | join(" ")' fleet) == "\"$1\"" ]]; }
stop_ticks() { systemctl stop "$1.timer" && eventually not is "$1.service" ActiveState activating; }

# usage: boot NODE NODE_TYPE; its action mounts one filesystem, in a mount table of its own.
boot() {
    local root=/nodes/$1
    make_node "$1" '"action_runs_chef": true'
    sed -i "s|\"$action\"|[\"/update\", \"$root\", \"$2\"]|" "$root$config"
    mkdir -p "$root"/{etc/chef,proc/self,var/log,opt/parallelcluster}
    ln -s "$shared" "$root$shared"
    echo '1 0 259:1 / / rw - xfs /dev/root rw' >"$root/proc/self/mountinfo"
    printf 'ebs:\nraid:\nefs:\nfsx:\n' >"$root/etc/parallelcluster/shared_storages_data.yaml"
    echo "{\"cluster\": {\"node_type\": \"$2\"}}" >"$root/etc/chef/dna.json"
    touch "$root/etc/fstab"
    install -D /dev/stdin "$root/usr/bin/cinc-client" <<<"#!/bin/sh
ROOT=$root exec /project/tests/fixtures/chef/cinc-client \"\$@\""
    install /dev/stdin "$root/usr/bin/umount" <<<"#!/bin/sh
ROOT=$root exec /project/tests/fixtures/chef/kernel umount \"\$2\""
    start_ticks "$1"
}
start_ticks() {
    start_timer_of "$1" 500ms --collect "$name" --root "/nodes/$1" --quiet
}
install /dev/stdin /update <<'UPDATE'
#!/bin/bash
version=$PCLUSTER_UPDATE_VERSION
echo "{\"cluster\": {\"node_type\": \"$2\", \"pool_name\": \"p1\", \"cluster_config_version\": \"$version\",
    \"efs_fs_ids\": \"fs-$version\", \"efs_shared_dirs\": \"/data\"}}" >"$1/etc/chef/dna.json"
echo "$version" >>/runs
ROOT=$1 /project/tests/fixtures/chef/cinc-client
UPDATE
update_cluster() { echo "$1" >"$shared/cluster-config-version" && publish "$1"; }

set_up_node HeadNode
install_package
echo existing >"$shared/change-set.json"
set_pool_count() { printf 'LoginNodes:\n  Pools:\n  - Count: %s\n    Name: p1\n' "$1" >"$shared/cluster-config.yaml"; }
set_pool_count 1
echo '{"Queues": {}, "LoginPools": {"p1": {"LaunchTemplate": {"Name": "p1", "Version": "1", "LogicalId": "P1"}}}}' >"$shared/launch-templates-config.json"
start_slurm ''
start_node lab
scontrol update 'nodename=q-st-cr-[1-3]' state=power_up
is_booting() { [[ $(node_state "$1") == *POWERING_UP* ]]; }
for node in q-st-cr-{1..3}; do eventually is_booting "$node"; done
# slurmctld ignores a node whose boot seems to be earlier than the request for it.
eventually is_well_past "@$EPOCHSECONDS"
for node in q-st-cr-{1..3}; do
    slurmd -b -N "$node"
    eventually node_is "$node" IDLE+CLOUD
done
# A report counts only if it is later than the boot that Slurm shows.
eventually is_well_past "@$EPOCHSECONDS"

update_cluster v1
for node in q-st-cr-1 q-st-cr-2; do boot "$node" ComputeFleet; done
boot login LoginNode
eventually shows 'login=up-to-date q-st-cr-1=up-to-date q-st-cr-2=up-to-date q-st-cr-3=silent'
exits 1 "$name" fleet
[[ $(view .left_out.unmanaged fleet) == '["cloud1","cloud2","cloud3","lab"]' ]]
"$name" doctor | grep -c 'would fail the next update: q-st-cr-3' >/dev/null || [[ ${PIPESTATUS[1]} == 0 ]]
boot q-st-cr-3 ComputeFleet
exits 0 "$name" fleet wait --timeout 2m
exits 0 "$name" fleet mounts
passed "an installation is not confirmed while a running node has never reported"

set_pool_count 2
exits 1 "$name" fleet wait --timeout 1
grep -q 'Pool p1: 1 of 2 login nodes has not reported' /tmp/output
exits 2 "$name" rollout start --next
set_pool_count 1
passed "a pool with a node that lacks the package keeps the fleet from converging"

stop_ticks login
"$name" fleet wait --next --timeout 3m >/tmp/waited 2>&1 &
waiting=$!
eventually grep -q 'next version' /tmp/waited
stop_ticks q-st-cr-3
update_cluster v2
pkill -TERM -x slurmctld
eventually grep -q 'cannot ask Slurm' /tmp/waited
start_controller
scontrol update nodename=q-st-cr-3 state=power_down
eventually shows 'login=silent q-st-cr-1=up-to-date q-st-cr-2=up-to-date'
exits 1 "$name" fleet mounts
[[ $(view .unknown fleet mounts) == '["login"]' ]]
kill -0 "$waiting"
start_ticks login
wait "$waiting"
exits 0 "$name" fleet mounts
grep -q 'right on 3 of 3' /tmp/output
passed "a wait outlasts a restart of slurmctld and a scale-down, and waits for a login node"

stop_ticks q-st-cr-2
touch --date '-3 days' "$shared/update_status/q-st-cr-2.json"
exits 1 "$name" fleet
grep -q 'q-st-cr-2  no report for 3 days' /tmp/output
exits 1 "$name" fleet mounts
root=/nodes/q-st-cr-2 make_heartbeat_due
start_ticks q-st-cr-2
exits 0 "$name" fleet wait --timeout 2m
passed "a node whose timer has stopped is not vouched for, until its next heartbeat"

# usage: roll_out VERSION EXIT_CODE [FLAG...]
roll_out() {
    : >/tmp/driven
    "$name" rollout start --next "${@:3}" >/tmp/driven 2>&1 &
    local driver=$! code=0
    eventually grep -q 'Shut the gate' /tmp/driven
    update_cluster "$1"
    restart_controller
    wait "$driver" || code=$?
    ((code == $2)) || { cat /tmp/driven; false; }
}
echo 'mount[/data] fail' >/nodes/q-st-cr-1/fault
roll_out v3 1
grep -q 'the canary q-st-cr-1 failed' /tmp/driven
not grep -q 'running /update' <(sed -n '/Trigger holds v3/,$p' /nodes/{q-st-cr-2,login}"$log" --separate)
stop_ticks q-st-cr-1
rm /nodes/q-st-cr-1/fault
: >/tmp/driven
{ eventually grep -qx v4 "$shared/update_trigger" && start_ticks q-st-cr-1; } &
roll_out v4 0 --force
exits 0 "$name" fleet wait --timeout 2m
exits 0 "$name" fleet history
grep -q 'Version v3 failed on 1 node' /tmp/output
grep -q 'mount\[/data\]: access denied' /tmp/output
passed "a bad update stops at a compute node, its fix is gated too, and the history has the cause"

# The cookbook leaves the mounts of such an update to the mend.
echo managed >"$shared/change-set.json"
job=$(sbatch --parsable --nodelist q-st-cr-1 --chdir /tmp --wrap 'sleep 999')
eventually pgrep -f "slurmstepd: .$job" >/dev/null
: >/tmp/driven
{ eventually grep -q 'the canary q-st-cr-1 lacks a mount' /tmp/driven && runs_of v5 >/tmp/reached && scancel "$job"; } &
roll_out v5 0 --canary q-st-cr-1
[[ $(</tmp/reached) == 1 && $(</nodes/q-st-cr-1/data/id) == fs-v5 ]]
exits 0 "$name" fleet wait --timeout 2m
passed "a canary whose mend a job holds opens the gate only once that job has ended"
stop_slurm
finished
