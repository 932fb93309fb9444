#!/bin/bash
# What the hooks may cost a job and a fleet, under real Slurm. Each node's program has a root of its own.
# shellcheck source=tests/system/node/slurm-lib.sh
source /project/tests/system/node/slurm-lib.sh

slurm_nodes=6
nodes=(n{1..6})
# A real node would not see the processes of the others.
tick_alone() { unshare --pid --fork --mount-proc "$name" --root "/nodes/$1" "${@:2}"; }
drained() { sinfo --noheader --Node --states drain --format %N | sort -u; }
start_cluster() {
    start_slurm "$@"
    for hook in prolog epilog; do
        sed "s|^$name slurm|$name --root /nodes/\$SLURMD_NODENAME slurm|" "/project/packaging/slurm/$hook.sh" |
            install /dev/stdin "/opt/slurm/etc/scripts/$hook.d/$name"
    done
    for node in "${nodes[@]}"; do slurmd -N "$node"; done
    for node in "${nodes[@]}"; do eventually node_is "$node" IDLE; done
}

set_up_node HeadNode
install_package
for node in "${nodes[@]}"; do make_node "$node"; done
start_cluster
publish v1
for node in "${nodes[@]}"; do on "$node" --quiet; done

# shellcheck disable=SC2016 # The job expands these.
job=$(sbatch --parsable --nodelist n1,n2 --nodes 2 --chdir /tmp --wrap 'echo $SLURM_JOB_ID >>/starts
    until [ -e /step ]; do sleep 0.1; done; srun --nodes 1 --ntasks 1 --nodelist n2 touch /stepped
    until [ -e /end ]; do sleep 0.1; done')
eventually test -s /starts
[[ ! -e /nodes/n2/run/$name.jobs/$job ]]
make_node n2 '"during_jobs": "wait"'
publish v2
tick_alone n2 | grep -c 'held by a running job' >/dev/null
passed "wait holds a job's second node, which has had no step and no prolog"

make_node n1 '"during_jobs": "wait"'
rm -r "/nodes/n1/run/$name.jobs"
on n1 | grep -c 'held by a running job' >/dev/null
[[ ! -e /nodes/n1/run/$name.asked.json ]]
passed "a node with a slurmstepd is held too, and does not ask Slurm"

make_node n2
echo v2 >/failing
not on n2 --quiet 2>/dev/null
touch /step
eventually test -e /stepped
grep -q "Job $job goes on, although this node has failed at v2.*lacks PrologFlags=Alloc" "/nodes/n2$log"
touch /end
eventually is_over "$job"
[[ $(wc -l </starts) == 1 && -z $(drained) ]]
passed "without Alloc, a prolog in mid-job on a failed node costs neither the job nor the node"
not "$name" doctor >/tmp/doctor
grep -q '^failed  *slurm .*lacks PrologFlags=Alloc' /tmp/doctor

stop_slurm
eventually not pgrep 'slurm(ctl)?d' >/dev/null
rm -r /var/spool/slurm /starts
start_cluster PrologFlags=Alloc
make_node n1
: >/failing
for disturbance in restart_controller 'scontrol reconfigure'; do
    version=v-${disturbance//[ _]/-}
    touch /hold
    publish "$version"
    job=$(sbatch --parsable --nodelist n1 --chdir /tmp --wrap "tail -n 1 /runs >>/saw.$version")
    eventually last_run_is "$version"
    timeout 5 bash -c "$(declare -f restart_controller start_controller eventually not quietly); $disturbance" &
    sleep 1
    rm /hold
    wait $! || true
    eventually test -s "/saw.$version"
    eventually is_over "$job"
    [[ $(cat "/saw.$version") == "$version" && -z $(drained) ]]
done
passed "a job runs once, and updated, through a restart and a reconfigure of slurmctld during its prolog"

echo v3 >/failing
publish v3
# shellcheck disable=SC2016 # The job expands this.
job=$(sbatch --parsable --array 1-50 --exclude 'cloud[1-3]' --chdir /tmp --output /dev/null --wrap 'echo $SLURM_ARRAY_TASK_ID >>/starts')
has_drained() { (($(drained | wc -l) >= 3)); }
eventually has_drained
all_have_run() {
    # Slurm lets a requeued job wait for two minutes.
    for task in $(squeue --noheader --array --states pending --format %i); do scontrol update "jobid=$task" starttime=now || true; done
    [[ -e /starts && $(sort -u /starts | wc -l) == 50 ]]
} 2>/dev/null
eventually all_have_run
eventually is_over "$job"
[[ $(drained | wc -l) == 3 ]] || fail "drained: $(drained | xargs); $(grep -hi 'error: .*prolog' /var/log/slurmd-*.log | tail -n 40)"
[[ $({ "$name" fleet --json || true; } | jq -r '.given_up[]') == "$(drained)" ]]
passed "a failing update under an array of 50 jobs costs exactly max_refusals nodes, and all the jobs run"
stop_slurm
finished
