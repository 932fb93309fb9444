#!/bin/bash
# A part of nfs.sh: the prologs of twelve failed nodes race for three slots.
# shellcheck disable=SC2154 # nfs.sh has read lib.sh.

mkdir -p /export/race /slurm/{bin,etc}
echo PrologFlags=Alloc >/slurm/etc/slurm.conf
printf '#!/bin/sh\necho "PrologFlags = Alloc"\n' | install /dev/stdin /slurm/bin/scontrol
printf bad >/export/race/update_trigger
racer() { "$name" --root "/racers/$1" --trigger-file "$shared/race/update_trigger" --node-name "r$1" --action /bin/false "${@:2}"; }
for number in {1..12}; do
    mkdir -p "/racers/$number/opt"
    ln -s /slurm "/racers/$number/opt/slurm"
    not racer "$number" --quiet 2>/dev/null
done
for number in {1..12}; do
    { SLURM_JOB_ID=7 racer "$number" slurm prolog --timeout 2m 2>/dev/null || echo "$? r$number" >>/refused; } &
done
wait
[[ $(grep -c '^1 ' /refused) == 3 && $(wc -l </refused) == 3 && $(find /export/race/update_refusals -type f | wc -l) == 3 ]]
passed "prologs that race over NFS take no more slots than there are"
