#!/usr/bin/env bash
# Packs the small gateway into a tarball and an OpenWrt package. `make dist-small` calls it.
# Usage: dist-small.sh PROGRAM PROCESSOR OPENWRT_ARCHITECTURE OUT
set -euo pipefail
program=$1 processor=$2 architecture=$3 out=$4
here=$(realpath "$(dirname "$0")")
version=$(cargo pkgid --manifest-path "$here/../Cargo.toml" weir-gateway | sed 's/.*[#@]//')
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
umask 022
pack() { tar --owner=0 --group=0 --numeric-owner --sort=name --format=gnu -I 'gzip -9n' -cf "$@"; }

install -D "$program" "$stage/data/usr/bin/weir-gateway"
install -D "$here/openwrt/weir-gateway.init" "$stage/data/etc/init.d/weir-gateway"
install -Dm644 "$here/openwrt/gateway.toml" "$stage/data/etc/weir-gateway/gateway.toml"
mkdir -p "$stage/data/usr/share/doc/weir-gateway" "$stage/data/lib/upgrade/keep.d"
{
    "$here/licences.sh" weir-gateway --no-default-features
    printf '\nIt is linked statically with the GNU C Library, which is under the LGPL, version 2.1 or later.\n'
} >"$stage/data/usr/share/doc/weir-gateway/copyright"
# A firmware upgrade keeps the keys, the deployed modules and all that is undelivered.
printf '%s\n' /etc/weir-gateway/ /srv/weir-gateway/{journal/,modules/,spool.db,spool.db-wal} \
    >"$stage/data/lib/upgrade/keep.d/weir-gateway"

install -Dt "$stage/control" "$here/openwrt/postinst" "$here/openwrt/prerm"
echo /etc/weir-gateway/gateway.toml >"$stage/control/conffiles"
cat >"$stage/control/control" <<END
Package: weir-gateway
Version: $version
Architecture: $architecture
Maintainer: ${MAINTAINER:-The Weir project}
Installed-Size: $(du -sb "$stage/data" | cut -f1)
Require-User: weir-gateway:weir-gateway
Section: net
Description: Weir's gateway, which merges sensor readings within a tolerance to save bytes on metered links
END

mkdir -p "$out"
pack "$stage/data.tar.gz" -C "$stage/data" .
pack "$stage/control.tar.gz" -C "$stage/control" .
echo 2.0 >"$stage/debian-binary"
pack "$out/weir-gateway_${version}_$architecture.ipk" -C "$stage" ./debian-binary ./data.tar.gz ./control.tar.gz

folder=weir-small-$version
mkdir "$stage/$folder"
cp "$stage"/data/{usr/bin/weir-gateway,etc/weir-gateway/gateway.toml,usr/share/doc/weir-gateway/copyright} "$stage/$folder"
cp "$stage/data/etc/init.d/weir-gateway" "$stage/$folder/weir-gateway.init"
tar --owner=0 --group=0 --sort=name -C "$stage" -cJf "$out/$folder-$processor.tar.xz" "$folder"
