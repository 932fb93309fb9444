#!/bin/bash
# The hooks, under real Slurm and real systemd, over the stock units.
# shellcheck source=tests/system/node/slurm-lib.sh
source /project/tests/system/node/slurm-lib.sh

# Prints the id of a job that notes the node's last run, and then lasts while /job.ID exists.
submit() {
    # shellcheck disable=SC2016 # The job expands these.
    sbatch --parsable --nodelist n1 --chdir /tmp "$@" \
        --wrap 'touch /job.$SLURM_JOB_ID; tail -n 1 /runs >/saw.$SLURM_JOB_ID; while [ -e /job.$SLURM_JOB_ID ]; do sleep 0.1; done'
}
saw() { eventually test -s "/saw.$1" && [[ $(cat "/saw.$1") == "$2" ]]; }
is_over() { [[ -z $(squeue --noheader --jobs "$1") ]]; }
end() { rm "/job.$1" && eventually is_over "$1"; }
is_quiet() { [[ -z $(property "$timer" TimersMonotonic) && $(property "$timer" TimersCalendar) == *'*:00,30:00'* ]]; }
is_ticking() { not is_quiet && pass_ticks 2; }
set_mode() { echo "{\"node_name\": \"n1\", \"during_jobs\": \"$1\", \"read_timeout\": 3}" >"$config"; }

if [[ -e /second-boot ]]; then
    eventually state_is up-to-date v9
    is_ticking
    start_slurm
    start_node n1
    job=$(submit)
    saw "$job" v9
    end "$job"
    is_ticking
    passed "after a reboot in mid-job the timer ticks again, and the update that waited is applied"
    stop_slurm
    finished
    exit
fi

set_up_node ComputeFleet
bash /project/tests/system/node/stock.sh
start_slurm
for hook in prolog epilog; do cp "/project/packaging/slurm/$hook.sh" "/opt/slurm/etc/scripts/$hook.d/"; done
start_node n1
echo none >/runs
job=$(submit)
saw "$job" none
end "$job"
dpkg -i /project/target/previous/*_0.1.*.deb >/dev/null
publish v1
job=$(submit)
saw "$job" none
end "$job"
node_is n1 IDLE
passed "the hooks do nothing without the program, or with release 0.1"

install_package
set_mode wait
job=$(submit)
saw "$job" none
end "$job"
is "$timer" ActiveState inactive
grep -q 'timer is not active' "$log"
passed "a hook neither starts a stopped timer nor updates past it"

# The service has never run, so the timer's interval has nothing to count from.
: >"$shared/update_trigger"
job=$(submit)
saw "$job" none
shorten_timer 500ms
systemctl start "$timer"
started=$SECONDS
first_tick_is_overdue() { ((SECONDS > started + 1)); }
eventually first_tick_is_overdue
[[ $(ticks) == 0 ]]
end "$job"
is_ticking
passed "a timer whose first tick falls into a job ticks after it"

set_mode update
shorten_timer 1h
systemctl restart "$timer"
echo 'cat /proc/self/cgroup >/cgroup' >/extra
publish v2
jobs=("$(submit)" "$(submit)" "$(submit)")
for job in "${jobs[@]}"; do saw "$job" v2; done
for job in "${jobs[@]}"; do end "$job"; done
grep -q "$service" /cgroup
[[ $(runs_of v2) == 1 ]]
passed "jobs that are submitted just after a publish see the update, which ran once and in the service"

quietly "$name" pause
publish v3
job=$(submit)
saw "$job" v2
end "$job"
quietly "$name" resume
echo v3 >/failing
job=$(submit)
eventually node_is n1 IDLE+DRAIN
[[ ! -e /saw.$job ]]
grep -q "Job $job may not start, because this node has failed at v3: .*cannot apply v3" "$log"
scancel "$job"
: >/failing
scontrol update nodename=n1 state=resume
passed "a pause lets a job start, and a failed update keeps it off the node"

set_mode wait
shorten_timer 500ms
eventually state_is up-to-date v3
first=$(submit)
saw "$first" v3
is_quiet
eventually is "$service" ActiveState inactive
before=$(ticks)
publish v4
second=$(submit)
saw "$second" v3
queued=$(submit --exclusive)
end "$first"
is_quiet
"$name" fleet --json | jq -e '.nodes[0] | .state == "pending" and .held_by == "job"' >/dev/null || [[ ${PIPESTATUS[1]} == 0 ]]
[[ $(ticks) == "$before" ]]
systemctl start "$service"
last_run_is v3
end "$second"
saw "$queued" v4
publish v5
end "$queued"
eventually state_is up-to-date v5
is_ticking
passed "with wait nothing ticks during overlapping jobs, and an update follows them, also between queued ones"

job=$(submit)
saw "$job" v5
systemctl stop "$timer"
end "$job"
is "$timer" ActiveState inactive
systemctl start "$timer"
is_ticking
passed "a timer that is stopped during a job stays stopped"

job=$(submit)
saw "$job" v5
publish v6
kill_node n1
systemctl start "$service"
last_run_is v5
rm "/job.$job"
safety_tick_applies() { systemctl start "$service" && last_run_is "$1"; }
eventually safety_tick_applies v6
grep -q "Job $job has ended without its epilog" "$log"
is_ticking
slurmd -N n1
scontrol update nodename=n1 state=down reason=killed
scontrol update nodename=n1 state=resume
eventually node_is n1 IDLE
passed "after a killed slurmd, the safety tick applies the update and restores the timer"

job=$(submit)
saw "$job" v6
remove_package
is "$timer" ActiveState active
not is_quiet
publish v7
eventually last_run_is stock:v7
end "$job"
install_package
passed "removal in mid-job leaves the stock timer running"

eventually state_is up-to-date v7
publish_beneath_a_hung_mount() {
    systemctl stop "$timer" "$service"
    publish "$1"
    # Nobody reads this descriptor, so the mount never answers.
    exec 9<>/dev/fuse
    mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 hung "$shared"
    systemctl start "$timer"
}
publish_beneath_a_hung_mount v8
job=$(submit)
saw "$job" stock:v7
grep -q "Job $job goes on, although cannot read the trigger .*timed out" "$log"
end "$job"
node_is n1 IDLE
is_ticking
exec 9>&-
umount --lazy --no-canonicalize "$shared"
eventually state_is up-to-date v8
passed "a hung mount keeps no job away and drains no node, and the update follows its return"

job=$(submit --no-requeue)
saw "$job" v8
publish v9
is_quiet
quietly systemctl enable "$timer"
touch /second-boot
stop_slurm
# Slurm starts afresh, so that it does not wait for the lost job, and gives out the same ids again.
rm -r /var/spool/slurm /saw.* /job.*
last_run_is v8
# This must never reach a real machine.
systemd-detect-virt --quiet --container
systemctl reboot --force --force
