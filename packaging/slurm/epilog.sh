#!/bin/sh
# For /opt/slurm/etc/scripts/epilog.d/. Every node runs it, also those without this program.
PATH=$PATH:/usr/bin:/usr/local/bin
command -v pcluster-check-update >/dev/null || exit 0
pcluster-check-update slurm epilog
exit 0
