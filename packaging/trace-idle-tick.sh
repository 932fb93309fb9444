#!/bin/bash
# Rewrites packaging/idle-tick.ld from the functions that an idle tick and an idle prolog run.
# It needs valgrind and x86_64. Run it when the idle benchmark has become slower.
set -euo pipefail
cd "$(dirname "$0")/.."
export LC_ALL=C

name=pcluster-check-update
target=x86_64-unknown-linux-gnu
root=$(mktemp -d)
trap 'rm -r "$root"' EXIT

# As the packages' binary, but with its symbols.
CARGO_PROFILE_RELEASE_STRIP=false RUSTFLAGS='-C target-feature=+crt-static -C relocation-model=static' \
    cargo build --locked --release --target "$target" --target-dir target/traced
node=("target/traced/$target/release/$name" --root "$root")

install -D tests/fixtures/dna/compute.json "$root/etc/chef/dna.json"
echo '{"action": "/bin/true"}' | install -D /dev/stdin "$root/etc/parallelcluster/$name.json"
echo v1 | install -D /dev/stdin "$root/opt/parallelcluster/shared/update_trigger"
"${node[@]}" check --quiet

trace() {
    valgrind --quiet --tool=callgrind --demangle=no --compress-strings=no --callgrind-out-file="$root/trace.%p" "${node[@]}" "$@"
}
trace check --quiet
trace slurm prolog
sed -nE "s/^c?fn=([^']*).*/\1/p" "$root"/trace.* >"$root/functions"

# Each Rust function has its own section. The hashes in its name change with every compiler.
rust_sections() {
    grep -E '^(_ZN|_R|main$)' "$root/functions" |
        sed -E 's/\.[0-9]+$//; s/17h[0-9a-f]{16}E$/17h/; s/Cs[0-9A-Za-z]+_/Cs*_/g; s/B[0-9A-Za-z]{1,2}_/B*_/g; s/.*/*(.text*.&*)/'
}

libc_sections() {
    nm --print-file-name --defined-only "$(cc -print-file-name=libc.a)" 2>/dev/null |
        awk -F '[: ]' 'NR == FNR { ran[$0]; next } $NF in ran { print "*libc.a:" $2 "(.text .text.*)" }' "$root/functions" -
}

cat >packaging/idle-tick.ld <<SCRIPT
/* Written by trace-idle-tick.sh. It puts the code of an idle tick side by side, because Linux maps a
 * program in blocks of 64 KiB as they are touched. Only speed depends on it: the rest stays in .text. */
SECTIONS { .text.idle : {
$({ rust_sections && libc_sections; } | sort -u)
} } INSERT BEFORE .text;
SCRIPT
# Cargo does not know that the program depends on the script.
touch src/main.rs
