#!/usr/bin/env bash
# Installs Weir outside the checkout, and runs the demo and a gateway from there.
#   prove.sh tarball   unpacks what `make dist` made
#   prove.sh deb       installs those packages on this machine, and purges them; needs root
#   prove.sh cargo     cargo install, from the last commit
#   prove.sh aarch64   runs the gateway of `make dist-aarch64` under qemu-user
#   prove.sh openwrt [ARCHITECTURE QEMU]   runs the gateway of `make dist-small` as its package's procd script would
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
dist=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")/dist
scratch=$(mktemp -d)
chmod 755 "$scratch"
cd "$scratch"
export XDG_CACHE_HOME=$scratch/cache
started=() as_weir=() as_gateway=() undo=:
trap '((${#started[@]})) && kill "${started[@]}"; wait; $undo; rm -rf "$scratch"' EXIT

fail() {
    echo "$1" >&2
    tail -n 20 ./*.log >&2 || true
    exit 1
}

# Until a command prints something.
await() {
    local pattern=$1 && shift
    for _ in $(seq 1200); do
        "$@" 2>/dev/null | grep -aE "$pattern" >/dev/null && return
        sleep 0.5
    done
    fail "$* never printed $pattern"
}

# Packages such as Mosquitto's start a broker on the usual port, so take three that are free.
ports=()
while ((${#ports[@]} < 3)); do
    port=$((20000 + ${#ports[@]} * 3000 + RANDOM % 3000))
    (: </dev/tcp/127.0.0.1/$port) 2>/dev/null || ports+=("$port")
done
own_ports="s|:8080|:${ports[0]}|; s|:1883|:${ports[1]}|; s|:1884|:${ports[2]}|"
export WEIR_URL=http://127.0.0.1:${ports[0]}

# The sample config files as they are, but for their ports and where they keep their data.
copy_samples() {
    sed "s|/var/lib/||; $own_ports" "$1" >central.toml
    sed "s|/var/lib/||; s|/srv/||; $own_ports" "$2" >gateway.toml
}

central=central.toml gateway=gateway.toml
native=$(dpkg --print-architecture)
case ${1:-} in
tarball | aarch64)
    tar -xf "$dist"/weir-[0-9]*-"$native".tar.gz --strip-components=1
    # As dpkg would refuse a file that both packages have.
    tar --keep-old-files -xf "$dist"/weir-gateway-*-"$([ "$1" = aarch64 ] && echo arm64 || echo "$native")".tar.gz --strip-components=1
    [ "$1" = tarball ] || as_gateway=(qemu-aarch64 -L /usr/aarch64-linux-gnu)
    bin=$scratch/usr/bin
    copy_samples etc/weir/central.toml etc/weir-gateway/gateway.toml
    bash -c 'source usr/share/bash-completion/completions/weir && complete -p weir' >/dev/null
    await tolerance zcat usr/share/man/man1/weir-tune-tolerance.1.gz
    ;;
openwrt)
    tar -xf "$dist"/weir-[0-9]*-"$native".tar.gz --strip-components=1
    tar -xf "$dist"/weir-gateway_*_"${2:-$(uname -m)}".ipk
    tar -xf data.tar.gz
    # These stand in for procd, and print the command that the script gives it.
    procd_open_instance() { :; }
    procd_close_instance() { :; }
    procd_set_param() { [ "$1" != command ] || echo "${*:2}"; }
    # shellcheck source=/dev/null
    read -r program _ config < <(. etc/init.d/weir-gateway && start_service)
    as_gateway=(${3:+"$3"})
    bin=$scratch$(dirname "$program")
    copy_samples etc/weir/central.toml "$scratch$config"
    ;;
deb)
    ! ls -d /var/lib/weir* /etc/weir* 2>/dev/null || fail "Weir has been installed here; use another machine"
    purge() {
        dpkg --purge weir weir-gateway >/dev/null
        rm -rf /var/lib/weir /var/lib/weir-gateway
        userdel weir && userdel weir-gateway
    }
    undo=purge
    dpkg --install "$dist"/*_"$native".deb >/dev/null
    bin=/usr/bin central=/etc/weir/central.toml gateway=/etc/weir-gateway/gateway.toml
    sed -i "$own_ports" "$central" "$gateway"
    as_weir=(setpriv --reuid weir --regid weir --clear-groups)
    as_gateway=(setpriv --reuid weir-gateway --regid weir-gateway --clear-groups)
    ;;
cargo)
    make --silent -C "$root" wasm-target
    cargo install --locked --git "file://$root" --root "$scratch" weir weir-gateway
    bin=$scratch/bin
    copy_samples "$root/packaging/central.toml" "$root/packaging/gateway.toml"
    ;;
*) fail "usage: prove.sh tarball|deb|cargo|aarch64|openwrt" ;;
esac

"$bin/weir" demo --http "127.0.0.1:${ports[0]}" >demo.log 2>&1 &
started=($!)
await "Weir is running" cat demo.log
await '"low":[1-9]' "$bin/weir" query --format json "SELECT count(*) FROM pump"
await '<script' curl -s --noproxy '*' "$WEIR_URL/playground"
kill "${started[0]}" && wait "${started[0]}"

"${as_weir[@]}" "$bin/weir" central --config "$central" >central.log 2>&1 &
started=($!)
"${as_gateway[@]}" "$bin/weir-gateway" --config "$gateway" >gateway.log 2>&1 &
started+=($!)
await "site-1: online" "$bin/weir" status
printf 'time,device,flow\n2026-03-10T08:00:00Z,p1,1.5\n2026-03-10T08:00:01Z,p1,40.75\n' >pump.csv
printf 'name = "pump"\ntopic = "sdm/pump/{device}"\n' >pump.toml
"$bin/weir" replay pump.csv --policy pump.toml --to "mqtt://127.0.0.1:${ports[1]}" --speed max
kill "${started[1]}" && wait "${started[1]}"
unset 'started[1]'
await '"low":42.25,"high":42.25' "$bin/weir" query --format json "SELECT sum(flow) FROM pump"
echo "$1: the demo runs, and a gateway's readings reach central exactly"
