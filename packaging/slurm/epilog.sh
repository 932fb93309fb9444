#!/bin/sh
# For /opt/slurm/etc/scripts/epilog.d/. There is something to do only if a prolog has noted a job.
[ -d /run/pcluster-check-update.jobs ] || exit 0
PATH=$PATH:/usr/bin:/usr/local/bin
pcluster-check-update slurm epilog
exit 0
