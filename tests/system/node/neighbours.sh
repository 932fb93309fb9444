#!/bin/bash
# Other services of a node: one that waits for the clock, and needrestart.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

is_aligned() { is "$timer" ActiveState active && is "$timer" AccuracyUSec 1us; }

set_up_node LoginNode
bash /project/tests/system/node/stock.sh

# As systemd-time-wait-sync does where nothing sets the clock. That one does not run in a container.
cat >/etc/systemd/system/await-clock.service <<'UNIT'
[Unit]
DefaultDependencies=no
Wants=time-sync.target
Before=time-sync.target
[Service]
Type=oneshot
ExecStart=/bin/sleep infinity
UNIT
systemctl daemon-reload
systemctl start --no-block await-clock
systemctl enable --quiet --now "$timer"
package_wrapper=(timeout 60)
install_package
eventually is_aligned
systemctl stop "$timer"
timeout 60 systemctl start "$timer"
apply v1
is await-clock.service ActiveState activating
passed "while the clock is awaited the package installs, and the timer starts and ticks"
systemctl stop "$timer" await-clock

# The action upgrades a library that it uses, and apt then has needrestart restart services unasked.
cat >/extra <<'EXTRA'
library=$(realpath /lib/*/libtinfo.so.6)
cp "$library" "$library.new" && mv "$library.new" "$library"
# It overlooks its own parent, which is apt.
(needrestart -l -r a && true) >/needrestart.log 2>&1
echo "$version" >>/survived
EXTRA
# shellcheck disable=SC2016 # It is Perl.
echo '$nrconf{override_rc}{qr(^test\.service$)} = 0;' >/etc/needrestart/conf.d/test.conf
publish v2
systemctl start "$service"
state_is up-to-date v2
[[ $(runs_of v2) == 1 && $(</survived) == v2 ]]
grep -q "$service" /needrestart.log
passed "needrestart finds the service outdated in mid-update, and spares it"

mkdir -p "/etc/systemd/system/$timer.d"
printf '[Timer]\nOnCalendar=\nOnBootSec=1us\n' >"/etc/systemd/system/$timer.d/once.conf"
systemctl daemon-reload
systemctl start "$timer"
eventually is "$timer" SubState elapsed
exits 1 "$name" doctor
grep -q '^failed  *timer' /tmp/output
passed "doctor fails a timer that will never fire again"
finished
