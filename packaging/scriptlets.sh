#!/bin/sh
# What both packages do around their files. build.sh puts these functions ahead of each scriptlet.
# None of them starts a stopped timer, which would race the node's bootstrap, or stops the service.
# None waits for a job of systemd's, which can be queued behind any other.

name=pcluster-check-update
held=/run/systemd/system/$name.service
idle="flock -n /run/$name.lock true && ! systemctl show -p ActiveState $name.service | grep -q activating"
# `try-restart` complains where there is no such unit, as on a head node once ours is gone.
restart_timer="if systemctl is-active --quiet $name.timer; then systemctl --no-block try-restart $name.timer; fi"
let_go="rm -f $held $held.d/50-take-over.conf; systemctl daemon-reload; $restart_timer"

systemd_is_running() {
    [ -d /run/systemd/system ]
}

after_install() {
    if systemd_is_running; then
        # Release 0.2 can have left this slower schedule behind.
        rm -f "/run/systemd/system/$name.timer.d/zz-during-jobs.conf"
        sh -c "$let_go" || true
    fi
}

before_removal() {
    if [ ! -f "/etc/systemd/system/$name.service" ]; then
        systemctl --no-reload disable "$name.timer" || true
        if systemd_is_running; then
            systemctl --no-block stop "$name.timer" || true
        fi
    fi
    # Without our settings, systemd would time out a running update and kill its daemons.
    if systemd_is_running; then
        mkdir -p "$held.d"
        cp "/usr/lib/systemd/system/$name.service" "$held" || true
        cp "/usr/lib/systemd/system/$name.service.d/50-take-over.conf" "$held.d/" || true
    fi
    # It says what went wrong. Failing would only leave the package half removed.
    "$name" hand-back || true
}

after_removal() {
    if ! systemd_is_running; then
        return
    elif sh -c "$idle"; then
        sh -c "$let_go" || true
    else
        systemd-run --quiet --description="Finish removing $name when its update ends" \
            /bin/sh -c "until $idle; do sleep 1; done; $let_go" || true
    fi
}

# A running update still needs its records.
purge() {
    (umask 077 && flock -n "/run/$name.lock" rm -rf "/var/lib/$name") || true
}
