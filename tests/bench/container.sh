#!/bin/bash
# usage: container.sh systemd|noise|hooks|period|spread|mpi-node NUMBER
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

# A job with a step on this node, as the safety tick finds it.
start_job() {
    echo '{"during_jobs": "wait"}' >"$config"
    cp /bin/sleep /slurmstepd
    (exec -a 'slurmstepd: [1.batch]' /slurmstepd infinity) &
    "$hooks/prolog.sh"
}

end_job() {
    "$hooks/epilog.sh"
    pkill slurmstepd
    rm "$config"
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

pairs_of_hooks() { for _ in {1..10}; do "$hooks/prolog.sh" && "$hooks/epilog.sh"; done; }

set_up_node ComputeFleet
install_package
publish v1
"$name" check --quiet
stock_unit true /bin/true
stock_unit baseline "/project/tests/bench/baseline.sh $shared/update_trigger $checkpoint /var/log/stock.log"
[[ $1 == period ]] || shorten_timer 100ms

case $1 in
systemd)
    medians cpu_microseconds "$name" true baseline | awk '{
        printf "CPU time of a whole tick: this program %.1f ms, /bin/true %.1f ms, baseline %.1f ms\n", $1 / 1000, $2 / 1000, $3 / 1000
        printf "%.2f times /bin/true\n", $1 / $2 }'
    journalctl --sync
    echo "journal lines for $(ticks) ticks: $(journalctl --quiet --unit "$service" | wc -l)"
    ;;
noise)
    lost=$(medians lost_microseconds "$name" true baseline)
    start_job
    schedule "$name" '*:*:0/0.1'
    echo "microseconds lost: $lost $(medians lost_microseconds "$name")"
    ;;
hooks)
    "$work/hyperfine" --shell=none --warmup 20 --runs 500 --export-json /tmp/hooks.json "$hooks"/{prolog,epilog}.sh &>/dev/null
    jq -r '"prolog plus epilog with update: \([.results[] | .user + .system] | add * 1e5 | round / 100) ms of CPU"' /tmp/hooks.json
    echo '{"during_jobs": "wait"}' >"$config"
    shorten_timer 1h
    systemctl start "$timer"
    echo "prolog plus epilog with wait, systemd's reloads included: $(($(cpu_microseconds_of pairs_of_hooks) / 10000)) ms of CPU"
    shorten_timer 100ms
    pass_ticks 2
    start_job
    eventually is "$service" ActiveState inactive
    before=$(ticks)
    sleep 5
    echo "ticks in 5 s of a job, with a timer of 100 ms: $(($(ticks) - before))"
    ;;
period)
    : >"$log"
    systemctl start "$timer"
    # Asleep, so that no polling wakes systemd early.
    sleep 420
    echo "seconds between the default timer's ticks: $(tick_times | awk 'NR > 1 { printf "%.1f ", ($1 - last + 86400) % 86400 } { last = $1 }')"
    ;;
spread)
    start_job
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
        [[ ! -e $config ]] || end_job
        rm -f /etc/systemd/system/*.timer.d/zzz.conf
        systemctl daemon-reload
        case $unit in
        wait) start_job && systemctl start "$timer" ;;
        quiet) ;;
        *) schedule "$unit" "$calendar" && systemctl start "$unit.timer" ;;
        esac
        echo ready >"$work/answers.$2"
    done
    ;;
esac
finished
