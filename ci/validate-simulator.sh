#!/usr/bin/env bash
# Calibrates this machine, then measures how far the simulator and the planner's pick are off.
#
#   ci/validate-simulator.sh cores FOLDER
#   ci/network.sh -b 68kb ci/validate-simulator.sh network FOLDER
#
# The cases are in benchmarks/validation/. None of them takes part in calibration. It needs jq.
# LAUNCHES is how often each is measured (default: 5).
set -euo pipefail

if [ $# -ne 2 ] || ! [[ $1 =~ ^(cores|network)$ ]]; then
    echo "usage: $0 cores|network FOLDER" >&2
    exit 2
fi
root=$(realpath "$(dirname "$0")/..")
dmlbench=${DMLBENCH:-$root/target/release/dmlbench}
[[ $dmlbench != */* ]] || dmlbench=$(realpath -- "$dmlbench")
launches=${LAUNCHES:-5}
nodes=1
[ "$1" = cores ] || nodes=2
mkdir -p "$2"
cp "$root/benchmarks/validation/$1.toml" "$2/cases.toml"
cd "$2"

"$dmlbench" calibrate --ranks 2 --to cluster.toml --force --quiet
"$dmlbench" run cases.toml --out cases.h5 --launches "$launches" --force --quiet
# The speedup over the simulated case is the predicted time over the measured one.
"$dmlbench" export cases.h5 --format json |
    jq -r '[.[] | select(.metric == "speedup") | 100 * (.estimate - 1 | fabs)] | sort
        | "\(length) cases: the median error is \((.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2 * 10 | round / 10)%, the worst \(last * 10 | round / 10)%"'

"$dmlbench" plan --model mlp:784-1024-1024-10 --batch 256 --cluster cluster.toml --nodes $nodes \
    --suite plan.toml --measure 10 --force
"$dmlbench" run plan.toml --out plan.h5 --launches "$launches" --force --quiet
"$dmlbench" export plan.h5 --format json |
    jq -r '[.[] | select(.metric == "time") | .estimate]
        | "the pick takes \(first / min * 1000 | round / 1000) times the best of \(length) measured"'
