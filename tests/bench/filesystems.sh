#!/bin/bash
# usage: filesystems.sh ROOT [COUNT]
# Gives a node ten, or COUNT, EFS filesystems, each a tmpfs with the source that EFS has. It is for a mount
# namespace that is thrown away.
set -euo pipefail
mapping=$1/etc/parallelcluster/shared_storages_data.yaml
mkdir -p "${mapping%/*}" "$1/etc/chef"
touch "$1/etc/chef/client.rb"
printf 'ebs:\nraid:\nefs:\n' >"$mapping"
for ((number = 0; number < ${2:-10}; number++)); do
    id=fs-0123456789abcdef$number
    printf '  - efs_fs_id: %s\n    mount_dir: /data%s\n    efs_encryption_in_transit: false\n' "$id" "$number"
    printf '    efs_iam_authorization: false\n    efs_access_point_id: none\n'
    echo "$id:/ /data$number efs _netdev,noresvport 0 0" >>"$1/etc/fstab"
    mkdir -p "$1/data$number"
    mount -t tmpfs "$id.efs.us-east-1.amazonaws.com:/" "$1/data$number" >/dev/null
done >>"$mapping"
echo fsx: >>"$mapping"
