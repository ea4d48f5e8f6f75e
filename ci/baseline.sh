#!/usr/bin/env bash
# Records a baseline for ci/gate.sh. The old one is replaced only by a run in which no case failed.
set -euo pipefail

usage() {
    cat >&2 <<'END'
Usage: ci/baseline.sh [-s SUITE] [-n LAUNCHES] BASELINE.h5

  -s  the suite [default: benchmarks/suites/gate.toml]
  -n  launches [default: 30, since a baseline's noise is part of every later comparison]

The binary is $DMLBENCH, or else is built from this checkout.
END
    exit 2
}

root=$(cd "$(dirname "$0")/.." && pwd)
suite=$root/benchmarks/suites/gate.toml launches=30
while getopts s:n: option; do
    case $option in
    s) suite=$OPTARG ;;
    n) launches=$OPTARG ;;
    *) usage ;;
    esac
done
shift $((OPTIND - 1))
[[ $# -eq 1 && $1 == *.h5 ]] || usage
baseline=$1

if [ -z "${DMLBENCH:-}" ]; then
    cargo build --release --locked --package dmlbench --manifest-path "$root/Cargo.toml" \
        --target-dir "$root/target"
fi
dmlbench=${DMLBENCH:-$root/target/release/dmlbench}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$dmlbench" run "$suite" --launches "$launches" --out "$scratch/run.h5"
mkdir -p -- "$(dirname -- "$baseline")"
"$dmlbench" merge "$scratch/run.h5" --out="$baseline" --force
