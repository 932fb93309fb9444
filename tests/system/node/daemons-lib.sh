#!/bin/bash
# ParallelCluster's own daemons, with real Slurm and a mock of EC2. It needs IMAGE=daemons.
# The daemons launch and end instances. This file only gives each instance a slurmd and a ticking program.
# shellcheck source=tests/system/node/slurm-lib.sh
source /project/tests/system/node/slurm-lib.sh

plugin=/etc/parallelcluster/slurm_plugin
fleet_status=/opt/parallelcluster/shared/computefleet-status.json

# usage: call_mock SERVICE CURL_ARGUMENT...
call_mock() {
    curl --silent --fail --header "Authorization: AWS4-HMAC-SHA256 Credential=test/20300101/us-east-1/$1/aws4_request" \
        "${@:2}" http://127.0.0.1:5000/
}

start_mock() {
    # /usr/local/bin/with-mock runs one of the Python programs. Nothing in it may look for real credentials.
    install /dev/stdin /usr/local/bin/with-mock <<'SCRIPT'
#!/bin/sh
export PATH=/usr/local/bin:/usr/bin PYTHONPATH=/opt/python AWS_ENDPOINT_URL=http://127.0.0.1:5000 AWS_EC2_METADATA_DISABLED=true
export AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test MOTO_EC2_LOAD_DEFAULT_AMIS=false
exec python3 -m "$@"
SCRIPT
    systemd-run --quiet --unit moto with-mock moto.server --host 127.0.0.1 --port 5000
    eventually call_mock ec2 --data Action=DescribeInstances --output /dev/null
    local tags=LaunchTemplateData.TagSpecification.1
    call_mock ec2 --output /dev/null --data "Action=CreateLaunchTemplate&LaunchTemplateName=test-q-r" \
        --data "LaunchTemplateData.ImageId=ami-12345678&LaunchTemplateData.InstanceType=c5.large&$tags.ResourceType=instance" \
        --data "$tags.Tag.1.Key=parallelcluster:cluster-name&$tags.Tag.1.Value=test" \
        --data "$tags.Tag.2.Key=parallelcluster:node-type&$tags.Tag.2.Value=Compute"
    call_mock dynamodb --output /dev/null --header 'X-Amz-Target: DynamoDB_20120810.CreateTable' \
        --header 'Content-Type: application/x-amz-json-1.0' --data '{"TableName": "nodes", "BillingMode": "PAY_PER_REQUEST",
        "KeySchema": [{"AttributeName": "Id", "KeyType": "HASH"}], "AttributeDefinitions": [{"AttributeName": "Id", "AttributeType": "S"}]}'
}

# usage: configure_daemons NODES
configure_daemons() {
    mkdir -p "$plugin" /opt/slurm/etc/pcluster
    for program in clustermgtd slurm_resume slurm_suspend slurm_fleet_status_manager; do
        cat >"$plugin/parallelcluster_$program.conf" <<CONF
[$program]
cluster_name = test
region = us-east-1
dynamodb_table = nodes
head_node_private_ip = 127.0.0.2
head_node_hostname = $HOSTNAME
heartbeat_file_path = /run/clustermgtd-heartbeat
clustermgtd_heartbeat_file_path = /run/clustermgtd-heartbeat
loop_time = 5
CONF
    done
    echo '{"q": {"r": {"Api": "run-instances", "CapacityType": "on-demand", "Instances": [{"InstanceType": "c5.large"}]}}}' >"$plugin/fleet-config.json"
    echo "{\"q\": \"$1\"}" >/opt/slurm/etc/pcluster/parallelcluster_partition_nodelist_mapping.json
    set_fleet_status RUNNING
    printf '#!/bin/sh\ncat %s\n' "$fleet_status" | install /dev/stdin /usr/local/bin/get-compute-fleet-status.sh
    for program in resume suspend; do
        printf '#!/bin/sh\nexec /usr/local/bin/with-mock slurm_plugin.%s "$@"\n' "$program" | install /dev/stdin "/usr/local/bin/slurm_$program"
    done
    # A pass of clustermgtd that has read the nodes waits while /hold-pass exists.
    # Slurm 24.11 would give each node of `instanceid=a,b` the whole list, so that is one call for each node.
    install /dev/stdin /usr/local/bin/sudo <<'SCRIPT'
#!/bin/bash
if [[ -e /hold-pass && $* == *'show nodes'* ]] && grep -q clustermgtd /proc/self/cgroup; then
    "$@" && touch /pass-is-held
    while [[ -e /hold-pass ]]; do sleep 0.1; done
    exit
fi
[[ ${*: -1} == instanceid=*,* ]] || exec "$@"
for number in 1 2; do
    words=()
    for word in "${@:3}"; do
        words+=("${word%%=*}=$("$1" show hostnames "${word#*=}" | sed -n "${number}p")")
    done
    "$1" update "${words[@]}" || exit
done
SCRIPT
    # The daemons' own hook for tests. EC2 has no capacity while /no-capacity exists.
    cat >/opt/python/slurm_plugin/overrides.py <<'PYTHON'
import os, boto3, botocore.exceptions

def run_instances(region, boto3_config, **request):
    if os.path.exists("/no-capacity"):
        raise botocore.exceptions.ClientError({"Error": {"Code": "InsufficientInstanceCapacity"}}, "RunInstances")
    return boto3.client("ec2", region_name=region, config=boto3_config).run_instances(**request)
PYTHON
}

set_fleet_status() { echo "{\"status\": \"$1\"}" >"$fleet_status"; }

# usage: change_fleet REQUEST RESULT; as `pcluster update-compute-fleet` has it done.
change_fleet() {
    set_fleet_status "$1"
    with-mock slurm_plugin.fleet_status_manager --computefleet-status-data "$fleet_status"
    set_fleet_status "$2"
}

# The nodes end as IDLE+POWERED_DOWN.
stop_fleet_between_passes() {
    set_fleet_status STOP_REQUESTED
    eventually grep -q 'fleet status: STOP_REQUESTED' /clustermgtd.log
    change_fleet STOP_REQUESTED STOPPED
}

# That pass finds static nodes without instances, and sets them down. They end as DOWN+POWERED_DOWN.
stop_fleet_in_mid_pass() {
    touch /hold-pass
    eventually test -e /pass-is-held
    change_fleet STOP_REQUESTED STOPPED
    rm /hold-pass
}

# usage: configure_slurm NODES; it has ParallelCluster's settings, but for shorter times.
configure_slurm() {
    mkdir -p /var/spool/slurm /opt/slurm/etc
    ln -sfn /usr/bin /opt/slurm/bin
    ln -sf /etc/slurm/slurm.conf /opt/slurm/etc/
    echo CgroupPlugin=disabled >/etc/slurm/cgroup.conf
    cat >/etc/slurm/slurm.conf <<CONF
$one_host
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SlurmctldParameters=idle_on_node_suspend,power_save_min_interval=2,power_save_interval=2
SchedulerParameters=batch_sched_delay=0,sched_interval=1,nohold_on_prolog_fail
ReturnToService=1
TreeWidth=65533
PrivateData=cloud
ResumeProgram=/usr/local/bin/slurm_resume
SuspendProgram=/usr/local/bin/slurm_suspend
ResumeFailProgram=/usr/local/bin/slurm_suspend
ResumeRate=0
SuspendRate=0
ResumeTimeout=1800
SuspendTime=15
SuspendTimeout=15
$([[ $1 != *-st-* ]] || echo "SuspendExcNodes=$1")
NodeName=$1 Port=[17001-17002] CPUs=1 State=CLOUD Feature=r
PartitionName=q Nodes=$1 Default=YES
CONF
}

running_instances() {
    call_mock ec2 --data 'Action=DescribeInstances&Filter.1.Name=instance-state-name&Filter.1.Value.1=running' |
        grep -oP '<instanceId>\K[^<]+' | sort -u || true
}

instance_of() { scontrol --oneliner show node "$1" | grep -oP ' InstanceId=\Ki-\w+'; }

# usage: run_instance ID; its boot waits while /hold-boot exists, and its first tick while /hold-ticks does.
# Its action also fails while /broken-ID exists.
run_instance() {
    local node root=/instances/$1
    until node=$(scontrol --oneliner show nodes | grep -oP "^NodeName=\K\S+(?=.* InstanceId=$1\b)"); do sleep 0.5; done
    mkdir -p "$root/opt"
    ln -s /opt/slurm "$root/opt/slurm"
    printf '#!/bin/sh\n%s && [ ! -e /broken-%s ]\n' "$action" "$1" | install /dev/stdin "$root/action"
    while [[ -e /hold-boot ]]; do sleep 0.2; done
    # Slurm takes the node's host name from slurmd, which with -b also says that its node has just booted.
    echo "127.0.0.1 $1" >>/etc/hosts
    hostname "$1"
    slurmd -D -b -N "$node" --instance-id "$1" 2>/dev/null &
    [[ $node != *-st-* ]] || scontrol update "nodename=$node" state=resume reason='Node start up'
    eventually has_booted_since "$node" "$EPOCHSECONDS"
    while [[ -e /hold-ticks ]]; do sleep 0.2; done
    while true; do
        "$name" --root "$root" --trigger-file "$shared/update_trigger" --node-name "$node" --action "$root/action" --quiet || true
        sleep 1
    done
}

# usage: has_booted_since NODE SECONDS_SINCE_1970
has_booted_since() {
    local boot
    boot=$(scontrol --oneliner show node "$1" | grep -oP ' BootTime=\K\d\S+') && (($(date +%s --date "$boot") >= $2 - 2)) && is_well_past "$boot"
}

# Starts a service for each instance that the mock has running, and kills it when the instance ends.
watch_instances() {
    local id now before=
    while sleep 1; do
        now=$(running_instances)
        for id in $now; do
            [[ $before == *$id* ]] || systemd-run --quiet --collect --unit "$id" --property KillSignal=SIGKILL unshare --uts /bin/bash "$0" instance "$id"
        done
        for id in $before; do
            [[ $now == *$id* ]] || systemctl stop "$id"
        done
        before=$now
    done
}

# usage: start_cluster NODES; two of them, in queue q and compute resource r.
start_cluster() {
    ip address replace 127.0.0.2/8 dev lo
    # The mock's instances have addresses in these ranges, which thus all lead to loopback.
    for range in 10.0.0.0/8 172.31.0.0/16; do ip route add local "$range" dev lo; done
    echo "127.0.0.1 localhost $HOSTNAME" q-{st,dy}-r-{1,2} >/etc/hosts
    start_mock
    configure_daemons "$1"
    configure_slurm "$1"
    quietly systemctl start munge
    start_controller
    systemd-run --quiet --unit clustermgtd --property KillSignal=SIGKILL --property StandardOutput=append:/clustermgtd.log with-mock slurm_plugin.clustermgtd
    eventually test -e /run/clustermgtd-heartbeat
    watch_instances &
    watcher=$!
    echo "$(scontrol --version), $(basename /opt/python/aws_parallelcluster_node-* .dist-info)"
}

stop_cluster() {
    kill "$watcher"
    stop_slurm
}
