#!/bin/bash
# A part of nfs.sh: a server that takes root for nobody.
# shellcheck disable=SC2154 # nfs.sh has read lib.sh.

mkdir -p /squashed /export/squashed
mount -t tmpfs -o mode=755 tmpfs /export/squashed
exportfs -o rw,root_squash,no_subtree_check,fsid=7 127.0.0.1:/export/squashed
printf s1 >/export/squashed/update_trigger
squashed=("$name" --root /squashed-node --trigger-file /squashed/update_trigger --node-name s1 --action /bin/true)
mount -t nfs4 -o vers=4.1 127.0.0.1:/squashed /squashed
quietly "${squashed[@]}" check
exits 1 "${squashed[@]}" doctor
grep -q no_root_squash /tmp/output

# A client that has not yet looked for the folder is told EACCES when it tries to make it.
install -d -o 65534 -g 65534 /export/squashed/update_{status,history}
umount /squashed
mount -t nfs4 -o vers=4.1 127.0.0.1:/squashed /squashed
quietly "${squashed[@]}" check
quietly "$name" --trigger-file /export/squashed/update_trigger fleet --no-slurm
umount /squashed
exportfs -u 127.0.0.1:/export/squashed
passed "under root_squash the update is applied, and doctor's remedy brings the reports"
