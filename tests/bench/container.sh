#!/bin/bash
# usage: container.sh systemd | noise | hooks | period | spread | mpi-node NUMBER
# The benchmarks that need a real systemd. `run` starts this inside a container.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

work=/project/target/bench
hooks=/usr/libexec/$name
rounds=7
round_seconds=2
export SLURM_JOB_ID=1

# usage: stock_unit NAME COMMAND; a service with the settings of ParallelCluster's, and a timer for it.
stock_unit() {
    printf '[Unit]\nStartLimitIntervalSec=0\n[Service]\nType=oneshot\nTimeoutStartSec=1800\nExecStart=%s\n' "$2" >"/etc/systemd/system/$1.service"
    printf 'Standard%s=append:/var/log/stock.log\n' Output Error >>"/etc/systemd/system/$1.service"
    printf '[Timer]\nOnActiveSec=100ms\nOnUnitActiveSec=100ms\nAccuracySec=10ms\n' >"/etc/systemd/system/$1.timer"
}

# A job's step on this node, as a heartbeat finds it.
start_step() {
    ln -sf /bin/sleep /slurmstepd
    (exec -a 'slurmstepd: [1.batch]' /slurmstepd infinity) &
}

start_job() {
    echo '{"during_jobs": "wait"}' >"$config"
    start_step
    "$hooks/prolog.sh"
}

# Each of these ticks is a heartbeat. Under "wait", the restart also ends the service's sleep.
heartbeats() {
    for _ in {1..10}; do
        make_heartbeat_due
        systemctl restart --no-block "$service"
        sleep 0.2
    done
}
restarts_of_true() { service=true.service heartbeats; }

# usage: lost_for_a_heartbeat LOST_FOR_TRUE; the helpers' own share is taken out, by way of a unit whose tick is known.
lost_for_a_heartbeat() {
    local round
    for ((round = 0; round < rounds; round++)); do
        echo $((($(heartbeats | "$work/noise") - $(restarts_of_true | "$work/noise")) / 10 + $1))
    done >/tmp/heartbeat
    median /tmp/heartbeat
}

# A node that has just booted with v1, and whose first tick adopts it.
first_tick() { systemctl start "$service" && sleep 0.2; }
boot() {
    rm -rf "/var/lib/$name" "$checkpoint"
    echo '{"cluster": {"node_type": "ComputeFleet", "cluster_config_version": "v1"}}' >/etc/chef/dna.json
    touch --date '-5 min' /etc/chef/dna.json
    seq --format 'line %g of the runs before it' 50000 >/var/log/chef-client.log
    for line in '*** Cinc Client 19.3.14 ***' 'Run List is [recipe[aws-parallelcluster-entrypoints::finalize]]' 'Cinc Client Run complete'; do
        echo "[$(date -Iseconds)] INFO: $line"
    done >>/var/log/chef-client.log
}

end_job() {
    "$hooks/epilog.sh"
    pkill slurmstepd
    rm -f "$config"
}

# usage: schedule UNIT CALENDAR; outranks every other drop-in.
schedule() {
    mkdir -p "/etc/systemd/system/$1.timer.d"
    printf '[Timer]\nOnActiveSec=\nOnCalendar=%s\nAccuracySec=1us\n' "$2" >"/etc/systemd/system/$1.timer.d/zzz.conf"
    systemctl daemon-reload
}

ticks_of() {
    [[ $1 != "$name" ]] || { ticks && return; }
    journalctl --sync
    journalctl --unit "$1.service" --output cat | grep -c '^Starting' || true
}

# usage: cpu_microseconds_of COMMAND...; of everything in the container, systemd included.
cpu_microseconds_of() {
    local before after
    read -r _ before </sys/fs/cgroup/cpu.stat
    "$@"
    read -r _ after </sys/fs/cgroup/cpu.stat
    echo $((after - before))
}
cpu_microseconds() { cpu_microseconds_of sleep "$round_seconds"; }
lost_microseconds() { sleep "$round_seconds" | "$work/noise"; }
median() { sort -n "$1" | sed -n "$((rounds / 2 + 1))p"; }

# usage: medians METER UNIT...; prints the meter's rise for each tick of each unit, over its rise with no ticks.
medians() {
    local round unit quiet busy before
    for ((round = 0; round < rounds; round++)); do
        quiet=$("$1")
        for unit in "${@:2}"; do
            before=$(ticks_of "$unit")
            systemctl start "$unit.timer"
            busy=$("$1")
            systemctl stop "$unit.timer"
            echo $(((busy - quiet) / ($(ticks_of "$unit") - before))) >>"/tmp/$unit"
        done
    done
    for unit in "${@:2}"; do median "/tmp/$unit" && rm "/tmp/$unit"; done | xargs
}

# Prints the wall-clock second of the day at which each tick began.
tick_times() { grep 'check started' "$log" | cut -c12-23 | tr ':,' ' ' | awk '{ printf "%.3f\n", $1 * 3600 + $2 * 60 + $3 + $4 / 1000 }'; }

pairs_of_hooks() { for _ in {1..20}; do "$hooks/prolog.sh" && "$hooks/epilog.sh" && sleep 0.1; done; }

set_up_node ComputeFleet
install_package
/project/tests/bench/filesystems.sh ''
publish v1
boot
"$name" check --quiet
[[ $("$name" mounts | grep -c ^ok) == 10 && ! -s /runs ]]
stock_unit true /bin/true
stock_unit baseline "/project/tests/bench/baseline.sh $shared/update_trigger $checkpoint /var/log/stock.log"
[[ $1 == period ]] || shorten_timer 100ms

case $1 in
systemd)
    for ((round = 0; round < rounds; round++)); do boot && cpu_microseconds_of first_tick; done >/tmp/first
    [[ ! -s /runs ]]
    medians cpu_microseconds "$name" true baseline | awk -v first="$(median /tmp/first)" '
        { printf "CPU time of a whole tick: this program %.1f ms, /bin/true %.1f ms, baseline %.1f ms\n", $1 / 1000, $2 / 1000, $3 / 1000
        printf "%.2f times /bin/true; the tick that adopts: %.1f ms\n", $1 / $2, first / 1000 }'
    journalctl --sync
    echo "journal lines for $(ticks) ticks: $(journalctl --quiet --unit "$service" | wc -l)"
    ;;
noise)
    lost=$(medians lost_microseconds "$name" true baseline)
    read -r _ true_lost _ <<<"$lost"
    shorten_timer 1h
    systemctl start "$timer"
    start_step
    lost+=" $(lost_for_a_heartbeat "$true_lost")"
    pkill slurmstepd
    start_job
    echo "microseconds lost: $lost $(lost_for_a_heartbeat "$true_lost")"
    ;;
hooks)
    "$work/hyperfine" --shell=none --warmup 20 --runs 500 --export-json /tmp/hooks.json "$hooks"/{prolog,epilog}.sh &>/dev/null
    jq -r '"prolog plus epilog with update: \([.results[] | .user + .system] | add * 1e5 | round / 100) ms of CPU"' /tmp/hooks.json
    echo '{"during_jobs": "wait"}' >"$config"
    shorten_timer 1h
    systemctl start "$timer"
    echo "prolog plus epilog with wait, systemd's share included: $(($(cpu_microseconds_of pairs_of_hooks) / 20000)) ms of CPU"
    shorten_timer 100ms
    pass_ticks 2
    start_job
    before=$(ticks)
    sleep 5
    echo "ticks in 5 s of a job, with a timer of 100 ms: $(($(ticks) - before))"
    ;;
period)
    install -D /dev/null "/etc/systemd/system/$timer.d/aligned-timer.conf"
    systemctl daemon-reload
    : >"$log"
    systemctl start "$timer"
    # Asleep, so that no polling wakes systemd early.
    sleep 420
    echo "seconds between the ticks of the stock schedule: $(tick_times | awk 'NR > 1 { printf "%.1f ", ($1 - last + 86400) % 86400 } { last = $1 }')"
    ;;
spread)
    schedule "$name" '*:*:0/3'
    : >"$log"
    systemctl start "$timer"
    sleep 31
    echo "milliseconds after the instant: $(tick_times | cut -d. -f2 | sort -n | sed -n '1p;$p' | xargs)"
    ;;
mpi-node)
    # `run` sends a unit and its schedule, or `wait`, or `quiet`.
    while read -r unit calendar <"$work/orders.$2" && [[ $unit != end ]]; do
        systemctl stop {"$name",baseline}.timer
        ! pgrep slurmstepd >/dev/null || end_job
        rm -f /etc/systemd/system/*.timer.d/zzz.conf
        systemctl daemon-reload
        case $unit in
        wait) systemctl start "$timer" && start_job ;;
        quiet) ;;
        *) schedule "$unit" "$calendar" && systemctl start "$unit.timer" ;;
        esac
        # One of the job's 16 ticks is a heartbeat, where a real node has one in 30.
        if [[ $unit == "$name" ]]; then
            start_step
            { sleep 2.5 && make_heartbeat_due; } &
        fi
        echo ready >"$work/answers.$2"
    done
    ;;
esac
finished
