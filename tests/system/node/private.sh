#!/bin/bash
# What the action prints stays with root, after an upgrade from release 0.3 and after a rotation.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

as_user() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }
readable() { as_user grep -rls opensesame /var /run /opt /etc /metrics || true; }
is_private() {
    local command
    [[ -z $(readable) ]] || { readable; return 1; }
    not as_user zgrep -q opensesame "$log".* 2>/dev/null
    for command in status fleet 'fleet history' doctor; do
        # shellcheck disable=SC2086 # Some commands have two words.
        { as_user "$name" $command --json || true; } | not grep -c opensesame >/dev/null || return
    done
}
root_sees() { { "$name" "$@" || true; } | grep -c opensesame >/dev/null; }
stop_ticks() { systemctl stop "$timer" && eventually not is "$service" ActiveState activating; }
rotate() { logrotate --force "/etc/logrotate.d/$name"; }

set_up_node ComputeFleet
chmod 1777 "${log%/*}"
echo '{"metrics_file": "/metrics"}' >"$config"
echo 'echo "cannot fetch ?Signature=open""sesame"; exit 1' >/extra
quietly dpkg -i /project/target/previous/*_0.3.*.deb
shorten_timer 300ms
publish v1
for _ in 1 2; do
    not "$name" check --force &>/dev/null
    rotate
done
not "$name" check --force &>/dev/null
(($(readable | wc -l) >= 6))
"$name" fleet history --json >/root/history

quietly "$name" pause
install_package
systemctl start "$timer"
pass_ticks 2
stop_ticks
is_private
"$name" fleet history --json | cmp - /root/history
root_sees status
passed "the first tick closes what release 0.3 left open, and root's history is whole"

chgrp adm "$log"
rotate
[[ $(stat -c '%a %G' "$log") == '640 adm' ]]
quietly "$name" resume
publish v2
systemctl start "$timer"
eventually grep -q 'attempt 2 at v2 failed.*opensesame' "$log"
stop_ticks
is_private
root_sees fleet
{ as_user "$name" fleet || true; } | grep -c '1 failed .*status 1 (root sees more)' >/dev/null
journalctl --sync
journalctl --output cat >/root/journal
grep -q 'attempt 1 at v2 failed: action exited with status 1 (root sees more)' /root/journal
not grep -q opensesame /root/journal
passed "after a rotation the log keeps its group, and no file, command or journal gives a cause away"
finished
