#!/bin/bash
# Checks the packages in target/dist without installing them.
set -euo pipefail
cd "$(dirname "$0")/../.."
name=pcluster-check-update
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "FAILED: $0:$LINENO: $BASH_COMMAND"' ERR

(cd target/dist && sha256sum --check --quiet SHA256SUMS)
lintian --allow-root --fail-on error,warning target/dist/*_{amd64,arm64}.deb
rpmlint --strict --config packaging/rpmlint.toml target/dist/*.{x86_64,aarch64}.rpm
for rpm in target/dist/*.rpm; do
    [[ $(rpm --query --package --queryformat '%{PAYLOADCOMPRESSOR}' "$rpm") == gzip ]]
done
echo "ok - lintian and rpmlint pass"

for arch in amd64 arm64; do
    dpkg-deb --extract target/dist/*_"$arch".deb "$work/$arch"
    binary=$work/$arch/usr/bin/$name
    [[ $(readelf --program-headers --dynamic "$binary" | grep -cE 'INTERP|NEEDED') == 0 ]]
    [[ $(grep -c PCLUSTER_FAILPOINT "$binary") == 0 ]]
done
echo "ok - both binaries are static, and have no failpoints"

share=$work/amd64/usr/share
man --local-file "$share/man/man8/$name-fleet-wait.8.gz" | grep -c -- --ignore-silent >/dev/null
bash -n "$share/bash-completion/completions/$name"
zsh -n "$share/zsh/vendor-completions/_$name"
fish --no-config -c "source $share/fish/vendor_completions.d/$name.fish; complete -C '$name pau'" | grep -c '^pause' >/dev/null
echo "ok - the man pages and the completions load"

printf '#!/bin/sh\nexec qemu-aarch64 %s "$@"\n' "$work/arm64/usr/bin/$name" >"$work/emulated"
chmod +x "$work/emulated"
docs/demo.sh "$work/emulated" >"$work/demo.log" 2>&1 || { cat "$work/demo.log"; false; }
echo "ok - the aarch64 binary runs the main job"
