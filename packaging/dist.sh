#!/usr/bin/env bash
# Packs built programs into a tarball and a .deb each. `make dist` and `make dist-aarch64` call it.
# Usage: dist.sh WEIR PROGRAM DEBIAN_ARCHITECTURE OUT, where WEIR runs on this machine.
set -euo pipefail
weir=$1 program=$2 architecture=$3 out=$4
root=$(realpath "$(dirname "$0")/..")
name=$(basename "$program")
version=$("$weir" --version | cut -d' ' -f2)
config=$([ "$name" = weir ] && echo central.toml || echo gateway.toml)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
umask 022

tree=$stage/$name-$version
install -D "$program" "$tree/usr/bin/$name"
install -Dm644 "$root/packaging/$name.service" "$tree/usr/lib/systemd/system/$name.service"
install -Dm644 "$root/packaging/$config" "$tree/etc/$name/$config"
"$weir" manual "$name" "$tree/usr/share"
gzip -9n "$tree"/usr/share/man/man1/*
docs=$tree/usr/share/doc/$name
mkdir -p "$docs"
cp -r "$root/README.md" "$root/docs" "$docs"
"$root/packaging/licences.sh" "$name" >"$docs/copyright"

mkdir -p "$out"
tar --owner=0 --group=0 --sort=name -C "$stage" -czf "$out/$name-$version-$architecture.tar.gz" "$name-$version"

libc=$(grep -aoE 'GLIBC_2\.[0-9]+' "$program" | sort -uV | tail -1)
install -Dt "$tree/DEBIAN" "$root/packaging/postinst" "$root/packaging/prerm"
echo "/etc/$name/$config" >"$tree/DEBIAN/conffiles"
cat >"$tree/DEBIAN/control" <<END
Package: $name
Version: $version
Architecture: $architecture
Maintainer: ${MAINTAINER:-The Weir project}
Installed-Size: $(du -sk "$tree" | cut -f1)
Depends: libc6 (>= ${libc#GLIBC_}), libgcc-s1, ca-certificates, passwd, procps
Section: net
Priority: optional
Description: $([ "$name" = weir ] && echo "Weir's central service and command line" || echo "Weir's gateway")
 Weir merges sensor readings within a tolerance to save bytes on metered links,
 and answers SQL with intervals that hold the true answer.
END
dpkg-deb --root-owner-group -Zxz -z1 --build "$tree" "$out/${name}_${version}_$architecture.deb"
