#!/bin/bash
# Helpers for the scripts that run inside the container or the guest, and change its real paths.
# shellcheck disable=SC2034 # The variables are for those scripts.
set -Eeuo pipefail
[[ $0 == /project/* ]] || { echo "$0 runs only through container.sh or guest.sh" >&2; exit 2; }

name=pcluster-check-update
service=$name.service
timer=$name.timer
shared=/opt/parallelcluster/shared
checkpoint=/opt/parallelcluster/scripts/update_checkpoint
action=/opt/parallelcluster/scripts/cluster-update-action.sh
log=/var/log/parallelcluster/$name.log
config=/etc/parallelcluster/$name.json
format=deb
package_wrapper=()

fail() {
    echo "FAILED: $*"
    tail -n 30 "$log" || true
    journalctl --no-pager --output cat --lines 15 --unit "$service" | cat || true
    exit 1
}
trap 'fail "${BASH_SOURCE[0]}:$LINENO: $BASH_COMMAND"' ERR

passed() { echo "ok - $*"; }
finished() { echo "script finished"; }

# Bash ignores the failure of a command that starts with `!`.
not() { ! "$@"; }

eventually() {
    local give_up=$((SECONDS + 120))
    until "$@"; do
        ((SECONDS < give_up)) || fail "gave up waiting for: $*"
        sleep 0.05
    done
}

quietly() { "$@" >/tmp/output 2>&1 || { cat /tmp/output; return 1; }; }

# usage: exits CODE COMMAND...; what it prints is then in /tmp/output.
exits() {
    local code=0
    "${@:2}" >/tmp/output 2>&1 || code=$?
    ((code == $1)) || { cat /tmp/output; false; }
}

# The node, which is in $root if that is set, then takes its next tick for the half hour's first.
make_heartbeat_due() {
    sed -i 's/"half_hour":[0-9]*/"half_hour":0/' "${root:-}/run/$name.answers.json" 2>/dev/null || true
    sed -i 's/"half_hour":[0-9]*/"half_hour":0/' "${root:-}/var/lib/$name/last-report.json"
}

install_package() {
    case $format in
    deb) quietly "${package_wrapper[@]}" dpkg -i /project/target/dist/*_amd64.deb ;;
    rpm) quietly "${package_wrapper[@]}" rpm --nodeps --reinstall /project/target/dist/*.x86_64.rpm ;;
    esac
}

remove_package() {
    case $format in
    deb) quietly "${package_wrapper[@]}" dpkg --remove "$name" ;;
    rpm) quietly "${package_wrapper[@]}" rpm --erase "$name" ;;
    esac
}

# The action notes each run in /runs. It fails for the versions in /failing and waits while /hold exists.
set_up_node() {
    mkdir -p "$shared" "${action%/*}" "${log%/*}" /etc/{chef,parallelcluster}
    touch "$log" /runs /failing
    set_node_type "$1"
    cat >"$action" <<'ACTION'
#!/bin/bash
version=${PCLUSTER_UPDATE_VERSION:-stock:$(cat /opt/parallelcluster/shared/update_trigger)}
echo "$version" >>/runs
[[ ! -e /extra ]] || source /extra
while [[ -e /hold ]]; do sleep 0.05; done
! grep -qx "$version" /failing || { echo "cannot apply $version"; exit 1; }
ACTION
    chmod 700 "$action"
}

set_node_type() { echo "{\"cluster\": {\"node_type\": \"$1\"}}" >/etc/chef/dna.json; }

# usage: shorten_timer INTERVAL
shorten_timer() {
    mkdir -p /etc/systemd/system/{"$timer","$service"}.d
    printf '[Timer]\nOnActiveSec=\nOnActiveSec=%s\nOnUnitActiveSec=%s\nAccuracySec=10ms\n' "$1" "$1" >"/etc/systemd/system/$timer.d/test.conf"
    printf '[Unit]\nStartLimitIntervalSec=0\n' >"/etc/systemd/system/$service.d/test.conf"
    systemctl daemon-reload
}

# usage: start_timer_of NODE INTERVAL [SYSTEMD_RUN_OPTION...] COMMAND...; for a node with a root of its own.
start_timer_of() {
    systemd-run --quiet --unit "$1" --on-active "$2" --on-unit-active "$2" --timer-property AccuracySec=10ms \
        --property StartLimitIntervalSec=0 "${@:3}"
}

publish() { printf %s "$1" >"$shared/update_trigger.new" && mv "$shared/update_trigger"{.new,}; }
property() { systemctl show --value --property "$2" "$1"; }
is() { [[ $(property "$1" "$2") == "$3" ]]; }
last_run_is() { [[ $(tail -n 1 /runs) == "$1" ]]; }
runs_of() { grep -cx "$1" /runs || true; }
ticks() { grep -c 'Update check completed' "$log" || true; }
ticks_reach() { (($(ticks) >= $1)); }
pass_ticks() { eventually ticks_reach $(($(ticks) + $1)); }
# usage: state_is STATE VERSION
state_is() { [[ $("$name" status --json | tr -d ' \n' || true) == *"\"state\":\"$1\",\"target_version\":\"$2\""* ]]; }
apply() { publish "$1" && eventually state_is up-to-date "$1" && last_run_is "$1"; }
hold_in_action() { touch /hold && publish "$1" && eventually last_run_is "$1"; }

# Serves $shared to this machine's own loopback, as the head node does to a compute node.
mount_over_nfs() {
    mkdir -p /export /etc/nfs.conf.d
    echo '/export 127.0.0.1(rw,no_root_squash,no_subtree_check,fsid=0)' >/etc/exports
    printf '[nfsd]\ngrace-time=10\n' >/etc/nfs.conf.d/test.conf
    systemctl restart nfs-server
    mount -t nfs4 -o vers=4.1,hard,noatime 127.0.0.1:/ "$shared"
}
