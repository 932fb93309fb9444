#!/bin/bash
# usage: baseline.sh TRIGGER CHECKPOINT LOG
# A baseline: the idle tick of a poller written in shell. It takes a timestamp from date(1) for each
# of six log lines, and runs each of three file operations under timeout(1).
exec >>"$3"

log() {
    echo "$(date '+%Y-%m-%d %H:%M:%S,%3N') - $1"
}

log "started"
if timeout 20 test -f "$1"; then
    log "the trigger exists"
    trigger=$(timeout 20 cat "$1")
    log "the trigger holds $trigger"
    checkpoint=$(timeout 20 cat "$2" || :)
    log "the checkpoint holds $checkpoint"
    [[ $trigger == "$checkpoint" ]] && log "up to date" && log "completed"
fi
