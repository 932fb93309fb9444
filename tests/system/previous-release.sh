#!/bin/bash
# Builds the packages of the earlier releases from this repository's history, into target/previous.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=tests/system/images.sh
source tests/system/images.sh

for commit in 26aaeeb a0ba7ca a01197f f0f54cf 97c08e8; do
    built=$cache/release-$commit
    if ! compgen -G "$built/*.x86_64.rpm" >/dev/null; then
        mkdir -p "$built/source"
        git archive "$commit" | tar -x -C "$built/source"
        "$built/source/packaging/build.sh" x86_64 >"$built/build.log" 2>&1 || { tail "$built/build.log" >&2; exit 1; }
        mv "$built"/source/target/dist/*{_amd64.deb,.x86_64.rpm} "$built/"
        rm -r "$built/source"
    fi
    install -D -m 644 -t target/previous "$built"/*{_amd64.deb,.x86_64.rpm}
done
