#!/bin/bash
# Checks the packages in target/dist without installing them.
set -euo pipefail
cd "$(dirname "$0")/../.."
name=pcluster-check-update
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "FAILED: $0:$LINENO: $BASH_COMMAND"' ERR

not_found() { ! grep -c -- "$1" >/dev/null; }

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
    [[ $(readelf --file-header "$binary") =~ Type:\ +DYN ]]
    [[ $(grep -c PCLUSTER_FAILPOINT "$binary") == 0 ]]
done
echo "ok - both binaries are static and position-independent, and have no failpoints"

share=$work/amd64/usr/share
man --local-file "$share/man/man8/$name-fleet-wait.8.gz" | grep -c -- --ignore-silent >/dev/null
man --local-file "$share/man/man8/$name-fleet-wait.8.gz" | not_found --kill-grace
[[ $(man --local-file "$share/man/man8/$name.8.gz" | grep -cE '^(EXAMPLES|FILES|ENVIRONMENT)$') == 3 ]]
man --local-file "$share/man/man5/$name.json.5.gz" | grep -c during_jobs >/dev/null
echo "ok - the man pages have their sections"

# usage: in_SHELL WORDS; each prints what the shell offers for the last word.
in_bash() {
    # shellcheck disable=SC2016 # The inner shell expands these.
    bash -c 'source "$1"; read -ra COMP_WORDS <<<"$2"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        read -r function < <(complete -p "${COMP_WORDS[0]}" | grep -oP -- "-F \K\S+")
        "$function" "${COMP_WORDS[0]}" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"' \
        bash "$share/bash-completion/completions/$name" "$name $1"
}
in_fish() { fish --no-config -c "source $share/fish/vendor_completions.d/$name.fish; complete -C '$name $1'"; }
# zsh completes only in its line editor, so this types into one, and then has it print the line.
in_zsh() {
    # shellcheck disable=SC2016 # zsh expands these.
    timeout 60 zsh -fc 'zmodload zsh/zpty; zpty shell zsh -fi
        zpty -w shell "fpath=($1 \$fpath); autoload -U compinit; compinit -uD; echo READY\$?"
        zpty -r shell line "*READY0*"
        zpty -w shell "$2"$'"'\\t\\C-aecho GOT\$? '"'
        zpty -r shell line "*GOT0*"$'"'\\n'"'; echo "${line##*GOT0}"' zsh "$share/zsh/vendor-completions" "$name $1"
}
for shell in bash zsh fish; do
    for words in 'pau=pause' 'fleet w=wait' 'fleet wait --max=--max-failed' 'rollout start --can=--canary' 'slurm p=prolog'; do
        TERM=xterm "in_$shell" "${words%=*}" | grep -cw -- "${words#*=}" >/dev/null
    done
done
echo "ok - bash, zsh and fish complete commands and flags"

licenses=$share/licenses/$name
for crate in $(cargo tree --locked --edges normal,no-proc-macro --prefix none | cut -d' ' -f1 | sort -u); do
    grep -q "^Crate: $crate " "$licenses/crates.txt"
done
grep -q 'GNU LESSER GENERAL PUBLIC LICENSE' "$licenses/glibc.txt"
[[ $(rpm --query --package --queryformat '%{LICENSE}' target/dist/*.x86_64.rpm) == *'Apache-2.0 AND '*LGPL-2.1-or-later* ]]
sed 's/"MIT", //' packaging/licenses/about.toml >"$work/stricter.toml"
cargo about generate --frozen --fail --config "$work/stricter.toml" packaging/licenses/crates.hbs >"$work/about.log" 2>&1 &&
    { echo "FAILED: a licence that is not allowed was accepted"; exit 1; }
grep -q 'failed to satisfy license requirements' "$work/about.log"
echo "ok - every linked crate has its notice, and a licence that is not allowed fails the build"

printf '#!/bin/sh\nexec qemu-aarch64 %s "$@"\n' "$work/arm64/usr/bin/$name" >"$work/emulated"
chmod +x "$work/emulated"
docs/demo.sh "$work/emulated" >"$work/demo.log" 2>&1 || { cat "$work/demo.log"; false; }
echo "ok - the aarch64 binary runs the main job"
