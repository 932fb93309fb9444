#!/bin/bash
# usage: guest.sh SCRIPT
# Boots a throwaway qemu machine with no network, and runs the project's SCRIPT in it. If the script
# prints "cut the power", qemu is killed and the script runs again after a new boot. Needs root.
set -euo pipefail
project=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=tests/system/images.sh
source "$project/tests/system/images.sh"

image=$(guest_root)
work=$(mktemp -d "$cache/run.XXXXXX")
qemu=
trap '[[ -z $qemu ]] || kill -KILL "$qemu"; rm -rf "$work"' EXIT

cp -al "$image" "$work/root"
mkdir -p "$work/root/project/target/dist"
cp -r "$project/tests" "$work/root/project/"
cp "$project"/target/dist/*_amd64.deb "$work/root/project/target/dist/"
cat >"$work/root/etc/systemd/system/test.service" <<UNIT
[Unit]
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
ExecStart=/bin/bash /project/$1
StandardOutput=tty
TTYPath=/dev/console
UNIT
mke2fs -q -t ext4 -d "$work/root" "$work/disk" 2G >/dev/null

# The guest's clock starts at a half hour, so that no heartbeat comes unless a test asks for it.
# It goes on through a power cut.
clock_ahead=$((1800 - EPOCHSECONDS % 1800))
for _ in first second; do
    clock=$(date --utc --date "@$((EPOCHSECONDS + clock_ahead))" +%FT%T)
    # Debian's cloud kernel has ext4 and NVMe built in, so it needs no initramfs.
    exec {console}< <(
        exec qemu-system-x86_64 -accel tcg -m 1024 -smp 2 -nic none -display none -serial stdio -monitor none \
            -rtc "base=$clock" -no-reboot -kernel "$image"/boot/vmlinuz-* -drive "file=$work/disk,format=raw,if=none,id=disk" \
            -device nvme,serial=1,drive=disk -append "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=1 \
            systemd.show_status=no systemd.wants=test.service systemd.mask=serial-getty@ttyS0.service" </dev/null
    )
    qemu=$!
    while IFS= read -r -t 300 -u "$console" line; do
        line=${line%$'\r'}
        echo "$line"
        case $line in
        *"script finished") exit 0 ;;
        *"cut the power")
            kill -KILL "$qemu"
            wait "$qemu" || qemu=
            continue 2
            ;;
        esac
    done
    break
done
echo "the guest stopped or fell silent before the script's end" >&2
exit 1
