#!/bin/bash
# usage: schedule.sh deb|rpm bare|stock
# The packaged schedule, through an upgrade from release 0.3, an opt-out and a removal.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh
format=$1 host=$2

install_0_3() {
    case $format in
    deb) quietly dpkg -i /project/target/previous/*_0.3.*.deb ;;
    rpm) quietly rpm --nodeps --upgrade --oldpackage /project/target/previous/*-0.3.*.rpm ;;
    esac
}
upgrade() {
    if [[ $format == deb ]]; then install_package; else quietly rpm --nodeps --upgrade /project/target/dist/*.x86_64.rpm; fi
}
is_aligned() { is "$timer" AccuracyUSec 1us && [[ $(property "$timer" NextElapseUSecRealtime) == *:00\ UTC ]]; }
has_stock_schedule() {
    is "$timer" AccuracyUSec 20s && is "$timer" SubState waiting && [[ -z $(property "$timer" TimersCalendar) ]]
}
doctor_says() { { "$name" doctor || true; } | grep -c "^$1  *schedule .*$2" >/dev/null; }
override() {
    install -D -m 644 "$1" "/etc/systemd/system/$timer.d/aligned-timer.conf"
    systemctl daemon-reload
    systemctl try-restart "$timer"
}

set_up_node ComputeFleet
[[ $host == bare ]] || bash /project/tests/system/node/stock.sh
install_0_3
cp "/usr/share/$name/aligned-timer.conf" /old-copy
upgrade
is "$timer" ActiveState inactive
install_0_3
systemctl start "$timer"
has_stock_schedule
upgrade
eventually is_aligned
doctor_says ok minute
[[ $(property "$service" After) == *remote-fs.target* ]]
passed "an upgrade from release 0.3 aligns a running timer, and starts no stopped one"

: >"$log"
publish v1
eventually state_is up-to-date v1
grep -Eq '^[-0-9]* ..:..:0[0-2],... - Update check started' "$log"
passed "the timer fires on the minute"

override /old-copy
doctor_says warning 'not the aligned one'
override "/usr/share/$name/aligned-timer.conf"
doctor_says ok minute
override /dev/null
eventually has_stock_schedule
doctor_says warning 'not the aligned one'
passed "an empty file opts out, and doctor warns of that and of the old copy"

if [[ $host == stock ]]; then
    rm -r "/etc/systemd/system/$timer.d"
    install_package
    eventually is_aligned
    remove_package
    eventually has_stock_schedule
    passed "removal gives the stock schedule back"
else
    remove_package
    eventually is "$timer" LoadState not-found
    passed "removal leaves no timer"
fi
finished
