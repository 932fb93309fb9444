#!/bin/bash
# A part of nfs.sh: a real NFS volume, which the stand-in for Chef mounts as one of FSx for OpenZFS.
# shellcheck disable=SC2154 # nfs.sh has read lib.sh.

server=fs-z.fsx.us-east-1.amazonaws.com
echo "127.0.0.2 $server" >>/etc/hosts
mkdir -p /export/vol{1,2}
touch /etc/chef/client.rb /etc/fstab /real-nfs
printf 'ebs:\nraid:\nefs:\nfsx:\n' >/etc/parallelcluster/shared_storages_data.yaml
printf '#!/bin/sh\nROOT=/ exec /project/tests/fixtures/chef/cinc-client "$@"\n' | install /dev/stdin /usr/bin/cinc-client
echo 'cp /shared-dna /etc/chef/dna.json; cinc-client' >/extra
# usage: update VERSION VOLUME CHANGE_SET
update() {
    echo "{\"cluster\": {\"node_type\": \"ComputeFleet\", \"region\": \"us-east-1\", \"cluster_config_version\": \"$1\", \"fsx_fs_ids\": \"fs-z\",
        \"fsx_shared_dirs\": \"/data\", \"fsx_fs_types\": \"OPENZFS\", \"fsx_dns_names\": \"$server\", \"fsx_volume_junction_paths\": \"/$2\"}}" >/shared-dna
    echo "$3" >"$shared/change-set.json"
    echo "$1" >"$shared/cluster-config-version"
    publish "$1"
}
mount_is() { { "$name" mounts --read-timeout 3s || true; } | grep -c "^$1  */data" >/dev/null; }

update m1 vol1 existing
quietly "$name" check
mount_is ok
umount /data
quietly "$name" check
state_is up-to-date m1
{ "$name" fleet mounts || true; } | grep -c '^/data .* missing' >/dev/null
quietly "$name" mounts mend
mount_is ok
passed "a lost volume is drift, which fleet mounts shows and mounts mend mends"

nft 'add table inet test; add chain inet test input { type filter hook input priority 0; }'
nft add rule inet test input ip daddr 127.0.0.2 drop
is_reported() { grep -q "\"directory\":\"/data\",\"filesystem\":\"fs-z\",\"status\":\"$1\"" /export/update_status/*.json; }
make_heartbeat_due
quietly timeout 20 "$name" check --read-timeout 3s
is_reported hung
quietly timeout 10 "$name" check
is_reported hung
mount_is hung
nft delete table inet test
eventually timeout 5 stat --file-system /data >/dev/null
make_heartbeat_due
quietly "$name" check
is_reported ok
passed "the heartbeat finds a hung volume and its return, and no other tick waits for it"

exec 8</data/id
update m2 vol2 managed
not "$name" check >/tmp/busy 2>&1
grep -q busy /tmp/busy
[[ $(findmnt --noheadings --output SOURCE /data) == *:/vol1 ]]
exec 8<&-
eventually quietly "$name" check >/dev/null
[[ $(findmnt --noheadings --output SOURCE /data) == *:/vol2 && $(grep -c ' /data ' /etc/fstab) == 1 ]]
state_is up-to-date m2
passed "a busy volume stays, and is replaced once it is free"

# Linux shows each mount of an export under the name by which it was first mounted, for as long as any is left.
umount /data
mkdir /site /export/vol3
mount -t tmpfs tmpfs /export/vol3
exportfs -o rw,no_root_squash,no_subtree_check,fsid=3 127.0.0.1:/export/vol3
mount -t nfs 127.0.0.2:/vol3 /site 2>/dev/null
update m3 vol3 existing
quietly "$name" check
[[ $(findmnt --noheadings --output SOURCE /data) == 127.0.0.2:/vol3 ]]
state_is up-to-date m3
umount /site
mount_is ok
passed "a volume that the site had first mounted by address is the wanted one"
umount /data
rm /extra /etc/chef/client.rb /etc/parallelcluster/shared_storages_data.yaml
: >/etc/fstab
