#!/bin/bash
# usage: container.sh systemd|noise|aligned
# The benchmarks that need a real systemd. `run` starts this inside a container.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

rounds=11
round_seconds=4
declare -A commands=(
    [program]="/usr/bin/$name check --quiet"
    [true]=/bin/true
    [baseline]="/project/tests/bench/baseline.sh $shared/update_trigger $checkpoint $log"
)

ticks_started() {
    journalctl --sync
    journalctl --unit "$service" --output cat | grep -c '^Starting' || true
}

cpu_microseconds() {
    local before after
    read -r _ before </sys/fs/cgroup/cpu.stat
    sleep "$round_seconds"
    read -r _ after </sys/fs/cgroup/cpu.stat
    echo $((after - before))
}

lost_microseconds() { sleep "$round_seconds" | /project/target/bench/noise; }

# usage: per_tick METER SUBJECT; prints the meter's rise for each tick, over its rise with no ticks.
per_tick() {
    local quiet busy before
    printf '[Service]\nExecStart=\nExecStart=%s\n' "${commands[$2]}" >"/etc/systemd/system/$service.d/zz-subject.conf"
    systemctl daemon-reload
    before=$(ticks_started)
    quiet=$("$1")
    systemctl start "$timer"
    busy=$("$1")
    systemctl stop "$timer"
    echo $(((busy - quiet) / ($(ticks_started) - before)))
}

# usage: medians METER; prints that of this program, /bin/true and the baseline, which take turns.
medians() {
    local round subject
    shorten_timer 100ms
    for ((round = 0; round < rounds; round++)); do
        for subject in program true baseline; do per_tick "$1" "$subject" >>"/tmp/$subject"; done
    done
    for subject in program true baseline; do sort -n "/tmp/$subject" | sed -n "$((rounds / 2 + 1))p"; done | xargs
}

set_up_node ComputeFleet
install_package
publish v1
"$name" check --quiet

case $1 in
systemd)
    medians cpu_microseconds | awk '{
        printf "CPU time of a whole tick: this program %.1f ms, /bin/true %.1f ms, baseline %.1f ms\n", $1 / 1000, $2 / 1000, $3 / 1000
        printf "%.2f times /bin/true\n", $1 / $2 }'
    ;;
noise)
    medians lost_microseconds | awk 'function stalled(lost, nodes) { return 100 * (1 - (1 - lost / 60e6) ^ nodes) } {
        split("this program,/bin/true,baseline", subject, ",")
        for (i = 1; i <= 3; i++)
            printf "%s: %.1f ms lost for each tick; model of time stalled: %.1f%% at 200 nodes, %.0f%% at 2,000, %.0f%% at 10,000, %.3f%% aligned\n",
                subject[i], $i / 1000, stalled($i, 200), stalled($i, 2000), stalled($i, 10000), stalled($i, 1) }'
    ;;
aligned)
    install -D -t "/etc/systemd/system/$timer.d" "/usr/share/$name/aligned-timer.conf"
    systemctl daemon-reload
    : >"$log"
    systemctl start "$timer"
    # Asleep, so that no polling competes with the ticks.
    sleep 301
    echo "ticks began at these seconds past the minute: $(grep 'check started' "$log" | cut -c18-23 | tr , . | xargs)"
    ;;
esac
finished
