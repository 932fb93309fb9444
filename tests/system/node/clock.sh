#!/bin/bash
# The packaged schedule through both changes of daylight saving time, and steps of the clock. It
# needs a kernel of its own.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

systemd-detect-virt --quiet --vm
set_clock() { : >"$log" && date --set "$1" >/dev/null; }
ticks_at() { eventually grep -q "^$1.* - Update check started" "$log" && eventually is "$timer" SubState waiting; }

set_up_node ComputeFleet
install_package
ln -sf /usr/share/zoneinfo/America/New_York /etc/localtime
systemctl daemon-reexec

set_clock '2030-03-10 01:59:40 EST'
systemctl start "$timer"
ticks_at '2030-03-10 03:00:0'
passed "it ticks when daylight saving time begins"

set_clock '2030-11-03 01:59:45 EDT'
ticks_at '2030-11-03 01:59:'
ticks_at '2030-11-03 01:00:0'
passed "it ticks after a step forward, and in the hour that is repeated"

set_clock '2030-11-02 12:00:45 EDT'
ticks_at '2030-11-02 12:01:0'
passed "it ticks on the next minute after a step back"

# systemd does not notice this step, so the calendar alone would wait for a day.
touch /hold
publish v1
systemctl start --no-block "$service"
eventually last_run_is v1
set_clock '2030-11-01 12:00:00 EDT'
rm /hold
ticks_at '2030-11-01 12:0'
passed "it ticks after a step back in the middle of a tick"

# systemd 219 ignores the line with a time zone.
sed -i '/ UTC$/d' "/usr/lib/systemd/system/$timer.d/aligned-timer.conf"
systemctl daemon-reload
set_clock '2030-11-03 01:59:30 EDT'
ticks_at '2030-11-03 01:59:'
ticks_at '2030-11-03 01:00:'
passed "it goes on ticking in the repeated hour without that line too"
finished
