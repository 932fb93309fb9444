#!/bin/bash
# usage: lifecycle.sh deb|rpm bare|stock
# A package's life under real systemd, on a bare host or over the stock units.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh
format=$1 host=$2

start_daemon='sleep 9999 & echo $! >/daemon'
daemon_lives() { grep -qs 'State:.[RS]' "/proc/$(cat /daemon)/status"; }
stock_is_back() { property "$service" ExecStart | grep -q "$name.sh"; }

set_up_node ComputeFleet
# A plain bind mount of / has this root's files, but no /run and no /proc.
mkdir /image
mount --bind / /image
mount --bind /project /image/project
mount --bind /dev /image/dev
package_wrapper=(chroot /image)
install_package
remove_package
install_package
package_wrapper=()
passed "installs and removes in a chroot with no systemd, as in an image build"

[[ $host == bare ]] || bash /project/tests/system/node/stock.sh
shorten_timer 300ms
install_package
is "$timer" ActiveState inactive
is "$timer" UnitFileState disabled
not "$name" doctor >/dev/null
passed "installing neither enables nor starts the timer"

is "$service" KillMode process
is "$service" TimeoutStartUSec infinity
is "$service" TimeoutStopUSec 2min
mount -t tmpfs -o mode=755 shared "$shared"
touch "$shared/update_trigger"
quietly systemctl enable --now "$timer"
for node_type in ComputeFleet LoginNode; do
    set_node_type "$node_type"
    apply "for-$node_type"
    eventually grep -q "\"node_type\":\"$node_type\",\"state\":\"up-to-date\"" "$shared"/update_status/*.json
done
quietly "$name" doctor
passed "the timer applies a version on both node types, and doctor agrees"

echo failing >/failing
publish failing
eventually grep -q 'attempt 1 at failing failed' "$log"
apply recovered
# The record shows a success before the log does.
pass_ticks 1
[[ $(grep -c 'attempt 1 at failing failed' "$log") == 1 ]]
[[ $(grep -c 'recovered is applied' "$log") == 1 ]]
not grep -q 'stock tick' "$log"
passed "each line is logged once, errors too"

echo "mkdir /mnt/new; mount -t tmpfs new /mnt/new; $start_daemon" >/extra
apply mounting
rm /extra
pass_ticks 3
mountpoint -q /mnt/new
daemon_lives
passed "the action's mount is visible, and its daemon outlives it"

hold_in_action upgrading
process=$(property "$service" MainPID)
install_package
[[ $(readlink "/proc/$process/exe") == *"(deleted)" ]]
rm /hold
eventually state_is up-to-date upgrading
pass_ticks 2
[[ $(runs_of upgrading) == 1 ]]
passed "an upgrade in mid-action does not interrupt it"

hold_in_action stopped
quietly systemctl stop "$service"
rm /hold
grep -q 'attempt 1 at stopped failed: action was interrupted by SIGTERM' "$log"
eventually state_is up-to-date stopped
[[ $(runs_of stopped) == 2 ]]
daemon_lives
passed "systemctl stop in mid-action is followed by a retry"

systemctl stop "$timer"
eventually is "$service" ActiveState inactive
flock "/run/$name.lock" systemctl start "$service"
grep -q 'another run holds the lock' "$log"
systemctl start "$timer"
passed "a tick that finds the lock taken is no failure of the unit"

logrotate --force "/etc/logrotate.d/$name"
pass_ticks 2
grep -q 'stopped is applied' "$log.1"
passed "ticks go on into a new log after rotation"

echo "$start_daemon" >/extra
hold_in_action removing
remove_package
if [[ $host == stock ]]; then
    is "$timer" ActiveState active
    # The stock unit's next tick would kill every daemon in the service, as it kills its own.
    systemctl stop "$timer"
else
    is "$timer" ActiveState inactive
    not test -L "/etc/systemd/system/timers.target.wants/$timer"
fi
rm /hold
eventually grep -q 'removing is applied' "$log"
rm /extra
[[ $(cat "$checkpoint") == removing ]]
if [[ $host == stock ]]; then eventually stock_is_back; else eventually is "$service" LoadState not-found; fi
daemon_lives
passed "removal in mid-action lets the action and its daemon be"

if [[ $host == stock ]]; then
    systemctl start "$timer"
    publish handed-back
    eventually last_run_is stock:handed-back
    [[ $(runs_of stock:removing) == 0 ]]
    install_package
    apply taken-over
    [[ $(runs_of handed-back) == 0 ]]
    passed "the stock script and ours take turns on one checkpoint, and the running timer follows"

    remove_package
    is "$timer" ActiveState active
    publish handed-back-again
    eventually last_run_is stock:handed-back-again
    install_package
    passed "removal from an idle node leaves the timer running the stock script"

    hold_in_action killed
    systemctl stop "$timer"
    kill -KILL "$(property "$service" MainPID)"
    eventually is "$service" ActiveState failed
    quietly "$name" pause
    remove_package
    grep -q 'this ends a pause' /tmp/output
    [[ ! -s $checkpoint ]]
    rm /hold
    systemctl start "$timer"
    eventually last_run_is stock:killed
    passed "removal warns of a pause, and leaves an interrupted attempt to the stock script"
fi

if [[ $format == deb ]]; then
    eventually not is "$service" ActiveState activating
    quietly dpkg --purge "$name"
    [[ ! -e /var/lib/$name && -s $checkpoint ]]
    passed "a purge removes the records and keeps the checkpoint"
    systemctl stop "$timer" 2>/dev/null || true
    install_package
    quietly dpkg --purge "$name"
    not grep -iE 'fail|error' /tmp/output
    passed "a purge says nothing of a timer that is not there, as on a head node"
fi
finished
