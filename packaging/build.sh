#!/bin/bash
# usage: packaging/build.sh [x86_64] [aarch64]
# Writes the RPM and the DEB of each architecture (by default both) and SHA256SUMS into target/dist.
set -euo pipefail
umask 022
cd "$(dirname "$0")/.."

name=pcluster-check-update
export CARGO_TARGET_DIR=$PWD/target
stage=$PWD/target/packaging
dist=$PWD/target/dist
# Those of the C library that is linked in. The default is where Debian and Ubuntu have them.
read -ra GLIBC_NOTICES <<<"${GLIBC_NOTICES:-/usr/share/doc/libc6/copyright /usr/share/common-licenses/LGPL-2.1}"
max_binary_bytes=$((5 * 1024 * 1024))

linker() {
    if [[ $1 == "$(uname -m)" ]]; then echo cc; else echo "$1-linux-gnu-gcc"; fi
}

check_tools() {
    local missing=() arch libraries
    need() { command -v "$1" >/dev/null || missing+=("$1: $2"); }
    need cargo "install Rust"
    need cargo-deb "cargo install --locked cargo-deb"
    need cargo-about "cargo install --locked --features cli cargo-about"
    need rpmbuild "install the package rpm (Debian) or rpm-build (RHEL)"
    for arch; do
        [[ $arch == x86_64 || $arch == aarch64 ]] || { echo "usage: $0 [x86_64] [aarch64]" >&2; exit 2; }
        need "$(linker "$arch")" "install a C compiler and a static C library for $arch"
        libraries=$("${RUSTC:-rustc}" --print target-libdir --target "$arch-unknown-linux-gnu" 2>/dev/null) || true
        [[ -d $libraries ]] || missing+=("Rust's standard library for $arch: rustup target add $arch-unknown-linux-gnu")
    done
    if ((${#missing[@]})); then
        printf 'missing %s\n' "${missing[@]}" >&2
        exit 1
    fi
}

# usage: scriptlet FILE CODE
scriptlet() {
    { cat packaging/scriptlets.sh && printf '\nset -e\n%s\n' "$2"; } | install -D -m 755 /dev/stdin "$stage/$1"
}

# The binary is static, so whoever passes it on passes on all of these.
stage_licenses() {
    local licenses=$stage/root/usr/share/licenses/$name
    install -D -m 644 -t "$licenses" LICENSE
    cargo fetch --quiet --locked
    cargo about generate --frozen --fail --config packaging/licenses/about.toml \
        --output-file "$licenses/crates.txt" packaging/licenses/crates.hbs
    install -m 644 "$("${RUSTC:-rustc}" --print sysroot)/share/doc/rust/COPYRIGHT-library.html" "$licenses/rust-library.html"
    cat "${GLIBC_NOTICES[@]}" >"$licenses/glibc.txt"
    # Rust's standard library is under Apache-2.0 or MIT, with Unicode's tables.
    license_expression=$({ sed -n 's/^SPDX: //p' "$licenses/crates.txt" && printf '%s\n' LGPL-2.1-or-later Unicode-3.0; } |
        LC_ALL=C sort -u | paste -sd ' ' | sed 's/ / AND /g')
    sed "s/@LICENSES@/${license_expression// AND /, }/" packaging/copyright >"$stage/copyright"
}

stage_files() {
    local root=$stage/root
    rm -rf "$stage"
    cargo run --quiet --locked --example manuals -- "$root/usr/share"
    gzip -9n "$root"/usr/share/man/man?/*
    install -D -m 644 -t "$root/usr/lib/systemd/system" "units/$name".{service,timer}
    install -D -m 644 -t "$root/usr/lib/systemd/system/$name.service.d" "units/$name.service.d"/*
    install -D -m 644 -t "$root/usr/lib/systemd/system/$name.timer.d" units/aligned-timer.conf
    install -D -m 644 -t "$root/usr/share/$name" units/aligned-timer.conf packaging/alerts.yml "packaging/$name.example.json"
    install -D -m 755 -t "$root/usr/libexec/$name" packaging/slurm/*
    install -D -m 644 -t "$root/usr/share/doc/$name" README.md CHANGELOG.md
    install -D -m 644 -t "$root/usr/share/doc/$name/docs" docs/*.md
    install -D -m 644 packaging/logrotate.conf "$root/etc/logrotate.d/$name"

    stage_licenses

    # shellcheck disable=SC2016 # $1 is the scriptlet's own argument.
    {
        scriptlet debian/postinst after_install
        scriptlet debian/prerm 'if [ "$1" = remove ]; then before_removal; fi'
        scriptlet debian/postrm 'case $1 in remove) after_removal ;; purge) purge ;; esac'
        scriptlet rpm/post after_install
        scriptlet rpm/preun 'if [ "$1" = 0 ]; then before_removal; fi'
        scriptlet rpm/postun 'if [ "$1" = 0 ]; then after_removal; fi'
    }
    printf '%s (%s-1) unstable; urgency=medium\n\n  * CHANGELOG.md says what this release changes.\n\n -- %s  %s\n' \
        "$name" "$version" "$(sed -n 's/^maintainer = "\(.*\)"/\1/p' Cargo.toml)" "$(date -uR -d "$built_at")" \
        >"$stage/changelog"
}

package() {
    local arch=$1 target=$1-unknown-linux-gnu binary=$stage/root/usr/bin/$name
    # Static, because Amazon Linux 2 and RHEL 8 have an older C library than any build host.
    REAL_LINKER=$(linker "$arch") RUSTFLAGS="-C target-feature=+crt-static" \
        cargo build --locked --release --target "$target" --config "target.$target.linker='packaging/static-pie-gcc'"
    install -D -m 755 "target/$target/release/$name" "$binary"
    (($(stat -c %s "$binary") <= max_binary_bytes)) || { echo "$binary is larger than 5 MiB" >&2; exit 1; }

    cargo deb --quiet --no-build --no-strip --target "$target" --output "$dist/"
    rpmbuild --quiet -bb --target "$arch-linux" \
        --define "_topdir $stage/rpmbuild" --define "_sourcedir $stage" --define "project $PWD" \
        --define "_rpmdir $dist" --define "_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm" \
        --define "_buildhost localhost" --define "package_license $license_expression" --define "package_version $version" \
        --define "package_date $(LC_ALL=C date -u -d "$built_at" '+%a %b %d %Y')" "packaging/$name.spec"
}

(($#)) || set -- x86_64 aarch64
check_tools "$@"
version=$(cargo pkgid)
version=${version##*[#@]}
# In both formats, a tilde sorts a pre-release before its release.
version=${version/-/\~}
built_at=@${SOURCE_DATE_EPOCH:-$(date +%s)}

stage_files
mkdir -p "$dist"
find "$dist" -type f ! -name "${name}[-_]$version-1[._]*" -delete
for arch; do
    package "$arch"
done
cd "$dist"
sha256sum -- *.deb *.rpm | tee SHA256SUMS
