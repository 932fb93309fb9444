#!/bin/bash
# usage: docs/demo.sh [PROGRAM]
# Builds the program, unless one is given, and runs a small cluster in a temporary directory: a head
# node, three compute nodes and a login node, each with a root of its own. It needs no privileges.
set -euo pipefail

if (($#)); then
    program=$1
else
    cd "$(dirname "$0")/.."
    cargo build --locked
    program=${CARGO_TARGET_DIR:-target}/debug/pcluster-check-update
fi
cluster=$(mktemp -d)
trap 'rm -rf "$cluster"' EXIT
nodes=(q1-st-cr1-1 q1-st-cr1-2 q1-st-cr1-3 login-1)

# usage: make_node NAME TYPE
make_node() {
    local root=$cluster/$1
    mkdir -p "$root"/{etc/chef,etc/parallelcluster,opt/parallelcluster/scripts}
    ln -s "$cluster/shared" "$root/opt/parallelcluster/shared"
    echo "{\"cluster\": {\"node_type\": \"$2\"}}" >"$root/etc/chef/dna.json"
    echo "{\"node_name\": \"$1\"}" >"$root/etc/parallelcluster/pcluster-check-update.json"
    cat >"$root/opt/parallelcluster/scripts/cluster-update-action.sh" <<ACTION
#!/bin/sh
echo "mounting the storage of \$PCLUSTER_UPDATE_VERSION"
[ ! -e "$root/denied" ] || { echo "mount.nfs: access denied by server" >&2; exit 32; }
ACTION
    chmod +x "$root/opt/parallelcluster/scripts/cluster-update-action.sh"
}

# usage: on NODE EXPECTED_EXIT_CODE ARGUMENT...
on() {
    local node=$1 expected=$2 code=0
    shift 2
    echo "[$node]\$ pcluster-check-update $*"
    "$program" --root "$cluster/$node" "$@" 2>&1 || code=$?
    ((code == expected)) || { echo "it exited with $code, not $expected" >&2; exit 1; }
}

say() { printf '\n### %s\n' "$*"; }

mkdir "$cluster/shared"
make_node head HeadNode
make_node login-1 LoginNode
for node in "${nodes[@]:0:3}"; do make_node "$node" ComputeFleet; done

say "The head node publishes a version, and a node's next tick applies it."
on head 0 publish --force v1
on q1-st-cr1-1 0 check
say "The tick after that is idle."
on q1-st-cr1-1 0 check
say "The other nodes tick, and the fleet has converged."
for node in "${nodes[@]:1}"; do on "$node" 0 check --quiet; done
on head 0 fleet

say "The next version fails on one node. The head node names it, and the cause."
touch "$cluster/q1-st-cr1-2/denied"
on head 0 publish --force v2
for node in q1-st-cr1-{1,3} login-1; do on "$node" 0 check --quiet; done
on q1-st-cr1-2 1 check --quiet
on head 1 fleet

say "The update is rolled back. Next morning, one command still gives the cause."
rm "$cluster/q1-st-cr1-2/denied"
on head 0 publish --force v1
for node in "${nodes[@]}"; do on "$node" 0 check --quiet; done
on head 0 fleet
on head 0 fleet history

say "A version that would fail everywhere is rolled out, and stops at its canary."
for node in "${nodes[@]}"; do touch "$cluster/$node/denied"; done
on head 1 rollout start v3 --force --canary q1-st-cr1-1 --timeout 2m &
driver=$!
# This loop stands for the nodes' timers.
while kill -0 "$driver" 2>/dev/null; do
    for node in "${nodes[@]}"; do "$program" --root "$cluster/$node" --quiet 2>/dev/null || true; done
    sleep 0.3
done
wait "$driver"
on q1-st-cr1-2 0 check
on head 0 publish --force v1

say "A node loses a mount. The head node finds it, and the node mends it."
# Stand-ins take the place of `mount` and of the kernel's mount table, so that this needs no root.
lossy=$cluster/q1-st-cr1-3
mkdir -p "$lossy"/{proc/self,usr/bin}
touch "$lossy/etc/chef/client.rb"
printf 'efs:\n  - efs_fs_id: fs-1\n    mount_dir: /data\n' >"$lossy/etc/parallelcluster/shared_storages_data.yaml"
echo 'fs-1:/ /data efs _netdev,noresvport 0 0' >"$lossy/etc/fstab"
echo '1 0 259:1 / / rw - xfs /dev/root rw' >"$lossy/proc/self/mountinfo"
cat >"$lossy/usr/bin/mount" <<MOUNT
#!/bin/sh
echo '2 1 0:50 / /data rw - nfs4 fs-1.efs.us-east-1.amazonaws.com:/ rw' >>"$lossy/proc/self/mountinfo"
MOUNT
chmod +x "$lossy/usr/bin/mount"
on q1-st-cr1-3 0 check --quiet
on head 1 fleet mounts --nodes q1-st-cr1-3
on q1-st-cr1-3 0 mounts mend
on head 0 fleet mounts --nodes q1-st-cr1-3
