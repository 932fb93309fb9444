#!/bin/sh
# For /opt/slurm/etc/scripts/prolog.d/. Every node runs it, also those without this program, and
# release 0.1 exits 2. A failed prolog drains the node, so only a failed update fails it.
PATH=$PATH:/usr/bin:/usr/local/bin
command -v pcluster-check-update >/dev/null || exit 0
pcluster-check-update slurm prolog
[ $? != 1 ]
