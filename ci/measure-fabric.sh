#!/usr/bin/env bash
# Measures how well `dmlbench fabric` finds faults, for the figures of docs/acceptance.md.
#
# Usage: ci/measure-fabric.sh TRIAL RUNS [FLAG...]
#   healthy, node, link   six nodes of ci/network.sh at 500 Mbit/s: without a fault, or with node3 or
#                         the pair node2-node5 at 40%. These need root
#   hang, dead            the same, where node2-node5 drops long packets, or node1-node3 drops all
#   simulated             1,024 nodes with 3% noise, of which five are 20% slow
# Each FLAG goes to `dmlbench fabric`. It ends with status 1 if any run names other than the fault.
set -euo pipefail
cd "$(dirname "$0")/.."
dmlbench=${DMLBENCH:-$PWD/target/release/dmlbench}

if [ $# -lt 2 ]; then
    sed -n '2,/^set/s/^# \?//p' "$0"
    exit 2
fi
trial=$1 runs=$2
shift 2

network=(ci/network.sh -n 6 -r 500mbit)
survey=("$dmlbench" fabric --ranks 6 --bytes 2M)
case $trial in
healthy) expected='' ;;
node) expected='slow-node:node3' network+=(-f "3=200mbit") ;;
link) expected='slow-link:node2,node5' network+=(-f "2-5=200mbit") ;;
hang) expected='failed-link:node2,node5' network+=(-f "2-5=hang") survey+=(--patience 2s) ;;
dead) expected='failed-link:node1,node3' network+=(-f "1-3=dead") survey+=(--patience 2s) ;;
simulated)
    expected=$(printf 'slow-node:node%s ' 0003 0200 0201 0640 1023) network=()
    survey=("$dmlbench" fabric --transport simulated --ranks 1024 --noise 3%
        --fault "3=80%,200=80%,201=80%,640=80%,1023=80%")
    ;;
*)
    echo "$0: there is no trial $trial" >&2
    exit 2
    ;;
esac

for seed in $(seq "$runs"); do
    # Status 1 means that it has named a suspect.
    "${network[@]}" "${survey[@]}" --seed "$seed" --quiet --format json "$@" 2>/dev/null || [ $? -eq 1 ]
done | python3 ci/fabric-figures.py "$expected" "$runs"
