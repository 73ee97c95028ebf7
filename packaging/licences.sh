#!/usr/bin/env bash
# Prints Weir's licences, and those of the crates that a program is built from.
# Usage: licences.sh PACKAGE [CARGO_OPTION]...
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
cat "$root/LICENSE-MIT" "$root/LICENSE-APACHE"
printf '\nIt is built from these crates, each under its own licence:\n\n'
cargo tree --locked --manifest-path "$root/Cargo.toml" -p "$@" -p weir-relay -e normal,no-proc-macro \
    --prefix none --format '{p}: {l}' | grep -v -e '^weir' -e '(\*)$' -e '^$' | sort -u
