#!/bin/bash
# A Slurm cluster inside the container. n1 is the container itself, whose slurmd runs the hooks.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

# What lets slurmctld and several slurmds share the container.
one_host='ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
StateSaveLocation=/var/spool/slurm
SlurmdSpoolDir=/var/spool/slurm/%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmdLogFile=/var/log/slurmd-%n.log
SlurmctldLogFile=/var/log/slurmctld.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none'

# usage: start_slurm [LINE]; it has ParallelCluster's settings, and so no PrologFlags, unless LINE says so.
start_slurm() {
    # Slurm's look-ups fail on a host with no address but 127.0.0.1.
    ip address replace 127.0.0.2/8 dev lo
    echo "127.0.0.1 localhost $HOSTNAME" >/etc/hosts
    mkdir -p /var/spool/slurm /opt/slurm/etc/scripts/{prolog,epilog}.d
    ln -sfn /usr/bin /opt/slurm/bin
    ln -sf /etc/slurm/slurm.conf /opt/slurm/etc/
    echo "${1:-}" | tee /opt/slurm/etc/custom.conf >/etc/slurm/custom.conf
    # Slurm fails a hook whose pattern matches no file.
    for hook in prolog epilog; do ln -sf /bin/true "/opt/slurm/etc/scripts/$hook.d/nothing"; done
    echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
    cat >/etc/slurm/slurm.conf <<CONF
$one_host
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,nohold_on_prolog_fail
# With a low value, slurmd before 24.05.1 drains a node that starts many array jobs at once.
MessageTimeout=60
BatchStartTimeout=180
PrivateData=cloud
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=9999
ResumeTimeout=9999
Prolog=/opt/slurm/etc/scripts/prolog.d/*
Epilog=/opt/slurm/etc/scripts/epilog.d/*
include custom.conf
NodeName=${slurm_prefix:-n}[1-${slurm_nodes:-4}] NodeHostname=localhost Port=[17001-1700${slurm_nodes:-4}] CPUs=8 State=${slurm_state:-UNKNOWN}
NodeName=cloud[1-3] State=CLOUD CPUs=8
${slurm_more:-}
PartitionName=all Nodes=ALL Default=YES
CONF
    quietly systemctl start munge
    start_controller
    echo "$(scontrol --version), systemd $(systemctl --version | awk 'NR == 1 { print $2 }')"
}

start_controller() {
    slurmctld
    eventually quietly scontrol ping >/dev/null
}

restart_controller() {
    pkill -TERM -x slurmctld
    eventually not pgrep -x slurmctld >/dev/null
    start_controller
}

# usage: on NODE ARGUMENT...; the program of a node that has a root of its own.
on() { "$name" --root "/nodes/$1" "${@:2}"; }

# usage: make_node NODE [JSON_MEMBERS]
make_node() {
    mkdir -p "/nodes/$1"/{etc/parallelcluster,opt}
    ln -sfn /opt/slurm "/nodes/$1/opt/slurm"
    echo "{\"node_name\": \"$1\", \"trigger_file\": \"$shared/update_trigger\", \"action\": \"$action\"${2:+, $2}}" >"/nodes/$1$config"
}

is_over() { [[ -z $(squeue --noheader --jobs "$1") ]]; }

# usage: is_well_past TIME; Slurm's times are in whole seconds, and a node's boot time can be one off.
is_well_past() { (($(date +%s) - $(date +%s --date "$1") > 3)); }

node_state() { scontrol --oneliner show node "$1" | grep -oP ' State=\K\S+'; }
node_is() { [[ $(node_state "$1") == "$2" ]]; }
# usage: start_node NAME [WRAPPER...]
start_node() {
    "${@:2}" slurmd -N "$1"
    eventually node_is "$1" IDLE
}
kill_node() { kill -KILL "$(cat "/run/slurmd-$1.pid")"; }
# Without slurmctld they would hold up the container's shutdown.
stop_slurm() { pkill -KILL 'slurm(ctl|step)?d|sleep'; }
