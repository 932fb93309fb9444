#!/bin/bash
# usage: daemons.sh dynamic|static|stopped
# The fleet's verdict while ParallelCluster's daemons power nodes down and replace them.
# shellcheck source=tests/system/node/daemons-lib.sh
source /project/tests/system/node/daemons-lib.sh

view() { "$name" fleet --json | jq -c "$1" || true; }
shows() { [[ $(view '[.nodes[] | .node + "=" + .state] | join(" ")') == "\"$1\"" ]]; }
node_has() { [[ +$(node_state "$1")+ == *+$2+* ]]; }
all_have() { node_has "$first" "$1" && node_has "$second" "$1"; }
runs_no_instance() { [[ -z $(running_instances) ]]; }
runs_a_job() { [[ $(squeue --noheader --format %T) == RUNNING ]]; }
is_replaced() { [[ $(running_instances) != *$1* && $(running_instances | wc -l) == 2 ]]; }
tries() { grep -c 'Failed RunInstances' /clustermgtd.log || true; }
has_tried() { (($(tries) >= $1)); }
says() { grep -qF "$1" /tmp/output || { cat /tmp/output; false; }; }

# usage: red_until COMMAND...; no look at the fleet in the meantime may find it converged.
red_until() {
    local give_up=$((SECONDS + 180))
    until "$@"; do
        ((SECONDS < give_up)) || fail "gave up waiting for: $*"
        exits 1 "$name" fleet
        sleep 0.2
    done
    exits 1 "$name" fleet
}

job='while [ -e /job ]; do sleep 0.2; done'

dynamic() {
    first=q-dy-r-1 second=q-dy-r-2
    start_cluster 'q-dy-r-[1-2]'
    publish v1
    touch /job
    quietly sbatch --nodes 2 --chdir /tmp --wrap "$job"
    eventually shows "$first=up-to-date $second=up-to-date"
    exits 0 "$name" fleet

    echo bad >/failing
    publish bad
    eventually shows "$first=failed $second=failed"
    rm /job
    red_until all_have POWERED_DOWN
    red_until runs_no_instance
    says 'Gone after failing or in mid-update: q-dy-r-[1-2]'
    says 'srun -p q -C r true'
    exits 1 "$name" fleet wait --timeout 2
    exits 1 "$name" fleet mounts
    passed "a version that failed on dynamic nodes is not converged while the daemons scale them down, nor afterwards"

    # The cause was outside the version, and has been put right.
    : >/failing
    touch /hold-ticks /job
    srun -p q -C r sh -c "$job" 2>/dev/null &
    red_until runs_a_job
    rm /hold-ticks
    exits 0 "$name" fleet wait --timeout 2m
    passed "it is once one node of that kind has it"
}

static() {
    first=q-st-r-1 second=q-st-r-2
    publish v1
    start_cluster 'q-st-r-[1-2]'
    eventually shows "$first=up-to-date $second=up-to-date"

    local broken
    broken=$(instance_of "$first")
    touch "/broken-$broken" /hold-boot /hold-ticks
    publish v2
    eventually shows "$first=failed $second=up-to-date"
    scontrol update "nodename=$first" state=drain reason='Prolog error'
    red_until is_replaced "$broken"
    node_has "$first" DOWN
    says "Down after failing or in mid-update: $first"
    rm /hold-boot
    red_until has_booted_since "$first" "$EPOCHSECONDS"
    rm /hold-ticks
    exits 0 "$name" fleet wait --timeout 2m
    shows "$first=up-to-date $second=up-to-date"
    passed "a failed static node counts while clustermgtd replaces it, until its replacement has reported"

    stop_fleet_between_passes
    eventually all_have POWERED_DOWN
    eventually runs_no_instance
    publish v3
    exits 0 "$name" fleet wait --timeout 10
    exits 0 "$name" fleet
    says '2 powered-down'
    passed "a good update of a stopped fleet is converged"

    touch /no-capacity
    change_fleet START_REQUESTED RUNNING
    eventually all_have DOWN
    exits 1 "$name" fleet
    says 'No compute node runs, and this version may be why'
    eventually has_tried 2
    # Their reports run out, as they would in the hours that a shortage lasts.
    touch --date '-2 hours' "$shared"/update_status/*.json
    publish v4
    eventually has_tried $(($(tries) + 2))
    exits 0 "$name" fleet wait --timeout 10
    exits 0 "$name" fleet
    says 'Slurm has these nodes down: q-st-r-[1-2]'
    passed "a good update is converged on static nodes that have had no capacity since before it, and the text names them"
}

stopped() {
    first=q-st-r-1 second=q-st-r-2
    publish v1
    start_cluster 'q-st-r-[1-2]'
    eventually shows "$first=up-to-date $second=up-to-date"

    stop_fleet_in_mid_pass
    eventually grep -q 'fleet status: STOPPED' /clustermgtd.log
    eventually runs_no_instance
    eventually all_have POWERED_DOWN
    all_have DOWN
    eventually is_well_past "$(date)"
    publish v2
    exits 0 "$name" fleet wait --timeout 10
    exits 0 "$name" fleet
    says 'Slurm has these nodes down: q-st-r-[1-2]'
    passed "a good update is converged on a fleet that clustermgtd set down while it was being stopped"
}

if [[ $1 == instance ]]; then
    run_instance "$2"
fi
set_up_node HeadNode
install_package
"$1"
stop_cluster
finished
