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
end() { rm "/job.$1" && eventually is_over "$1"; }
is_quiet() { ss --unix --all | grep -c "$name.sleeper" >/dev/null; }
is_ticking() { pass_ticks 2 && not is_quiet; }
reloads() { journalctl --sync && { journalctl --quiet --output cat _PID=1 | grep -c '^Reloading\(\.\|\.\.\.\)$' || true; }; }
# A container shares the host's clock, and a heartbeat would be a tick during a job.
is_clear_of_heartbeat() { ((EPOCHSECONDS % 1800 > 2 && EPOCHSECONDS % 1800 < 1740)); }
set_mode() { echo "{\"node_name\": \"n1\", \"during_jobs\": \"$1\", \"read_timeout\": 3}" >"$config"; }

if [[ -e /second-boot ]]; then
    is_ticking
    # Slurm is not up yet, and while it cannot answer, a job is taken to run.
    state_is pending v9
    start_slurm PrologFlags=Alloc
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
start_slurm PrologFlags=Alloc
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

job=$(submit)
saw "$job" none
install_package
set_mode wait
"$name" check | grep -c 'held by a running job' >/dev/null
end "$job"
passed "a job that began under release 0.1 holds the node after the upgrade"

job=$(submit)
saw "$job" none
end "$job"
is "$timer" ActiveState inactive
grep -q 'timer is not active' "$log"
passed "a hook neither starts a stopped timer nor updates past it"

quietly dpkg -i /project/target/previous/*_0.2.*.deb
shorten_timer 500ms
systemctl start "$timer"
eventually state_is up-to-date v1
job=$(submit)
saw "$job" v1
[[ -n $(property "$timer" TimersCalendar) ]]
install_package
[[ -z $(property "$timer" TimersCalendar) ]]
eventually is_quiet
end "$job"
is_ticking
passed "a timer that release 0.2 has slowed down gets its schedule back with the upgrade, in mid-job"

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
reloaded=$(reloads)
((reloaded > 0))
eventually is_clear_of_heartbeat
first=$(submit)
saw "$first" v3
is_quiet
before=$(ticks)
publish v4
second=$(submit)
saw "$second" v3
queued=$(submit --exclusive)
end "$first"
is_quiet
"$name" fleet --json | jq -e '.nodes[0] | .state == "pending" and .held_by == "job"' >/dev/null || [[ ${PIPESTATUS[1]} == 0 ]]
[[ $(ticks) == "$before" ]]
systemctl restart --no-block "$service"
eventually grep -q 'held by a running job' "$log"
eventually is_quiet
end "$second"
saw "$queued" v4
publish v5
end "$queued"
# This stands for clustermgtd, whose question about all nodes has slurmctld count their CPUs anew.
eventually node_is n1 IDLE
eventually state_is up-to-date v5
is_ticking
[[ $(reloads) == "$reloaded" ]]
passed "with wait nothing ticks during overlapping jobs, an update follows them, also between queued ones, and nothing reloads"

job=$(submit)
saw "$job" v5
timeout 20 systemctl stop "$service"
not is "$service" Result signal
eventually is_quiet
pkill -KILL --full "^/usr/bin/$name check"
package_wrapper=(timeout 60)
install_package
eventually is_quiet
end "$job"
is_ticking
passed "a stop, a kill and an upgrade of the sleeping service do not hang, and it sleeps on"

job=$(submit)
saw "$job" v5
systemctl stop "$timer"
publish v5-again
end "$job"
eventually is "$service" ActiveState inactive
is "$timer" ActiveState inactive
last_run_is v5
systemctl start "$timer"
eventually state_is up-to-date v5-again
is_ticking
passed "a timer that is stopped during a job stays stopped, and starts no update"

eventually is_clear_of_heartbeat
job=$(submit)
saw "$job" v5-again
publish v6
mv /opt/slurm/etc/scripts/epilog.d/epilog.sh /
end "$job"
mv /epilog.sh /opt/slurm/etc/scripts/epilog.d/
is_quiet
last_run_is v5-again
# What ends the sleep is all that differs from the heartbeat.
systemctl stop "$service"
eventually last_run_is v6
is_ticking
passed "after a lost epilog, the heartbeat applies the update and the ticks go on"

job=$(submit)
saw "$job" v6
remove_package
is "$timer" ActiveState active
eventually not is_quiet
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
