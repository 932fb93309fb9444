#!/bin/sh
# For /opt/slurm/etc/scripts/prolog.d/. Every node runs it, also those without this program.
# A failed prolog drains the node, so only a failed update fails it, and no other error does.
PATH=$PATH:/usr/bin:/usr/local/bin
command -v pcluster-check-update >/dev/null || exit 0
pcluster-check-update slurm prolog
[ $? != 1 ]
