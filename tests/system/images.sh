#!/bin/bash
# Builds, once, the Debian roots that the container and the virtual machine start from.
# Sourced by the rigs; run it directly to fill the cache ahead of time.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/pcluster-check-update
# Another release of Debian brings another version of systemd.
suite=${DEBIAN_SUITE:-bookworm}

# usage: debian_root NAME PACKAGES; prints the root's path.
debian_root() {
    local root
    root=$cache/$1-$suite-$(cksum <<<"$2" | cut -d' ' -f1)
    if [[ ! -d $root ]]; then
        echo "building the $1 image in $root" >&2
        mkdir -p "$cache"
        rm -rf "$root.partial"
        # A mount namespace keeps debootstrap's mounts off the host, even if it is interrupted.
        unshare --mount debootstrap --variant=minbase --include="$2" "$suite" "$root.partial" \
            >"$root.log" 2>&1 || { tail -n 20 "$root.log" >&2; return 1; }
        rm -f "$root.partial"/var/cache/apt/archives/*.deb
        # Only the tests of Slurm start it.
        rm -f "$root.partial"/etc/systemd/system/*.wants/{slurm*,munge*}
        mv "$root.partial" "$root"
    fi
    echo "$root"
}

container_root() {
    debian_root container systemd,systemd-sysv,dbus,procps,rpm,logrotate,iproute2,jq,slurmctld,slurmd,slurm-client,munge,needrestart
}

guest_root() {
    debian_root guest systemd,systemd-sysv,dbus,procps,udev,kmod,iproute2,nftables,nfs-kernel-server,linux-image-cloud-amd64
}

# Debian 13 has Slurm 24.11. ParallelCluster's node daemons and moto, a mock of AWS, go into /opt/python.
daemons_root() {
    local root
    root=$(suite=trixie debian_root daemons systemd,systemd-sysv,dbus,procps,iproute2,jq,slurmctld,slurmd,slurm-client,munge,python3,curl) || return
    if [[ ! -d $root/opt/python ]]; then
        "$cache/tools/aws/bin/pip" install --quiet --no-compile --no-warn-conflicts --upgrade --target "$root/opt/python.partial" --python-version 3.13 \
            --only-binary :all: aws-parallelcluster-node==3.16.1 'moto[server]>=5,<6' >&2 || return
        mv "$root/opt/python.partial" "$root/opt/python"
    fi
    echo "$root"
}

if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
    container_root && guest_root && daemons_root
fi
