#!/bin/bash
# Has the shape of ParallelCluster's action: one loop both waits for the dna and works, so its sleep
# also follows the work. It exits 0 when Chef fails, and only a hook that fails ends it at once.
set -e
cd "$SIMULATION_ROOT"
PATH=$PWD/usr/bin
dna=opt/parallelcluster/shared/dna/$(<template)-dna.json
GET_DNA_FILE=true
while $GET_DNA_FILE; do
    if [[ -f $dna ]]; then
        GET_DNA_FILE=false
        printf '%s\n' "$(<"$dna")" >etc/chef/dna.json
        cinc-client && opt/parallelcluster/scripts/fetch_and_run -postupdate
    fi
    sleep 60
done
