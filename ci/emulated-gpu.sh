#!/usr/bin/env bash
# Runs a command with emulated GPUs, in the caller's folder. Installs and builds what that needs.
#
# Usage: ci/emulated-gpu.sh COMMAND...
#   EMULATED_GPUS           how many GPUs there are (4)
#   EMULATED_GPU_TRACE      a file to which NCCL calls, launches and the host's waits are appended
#   EMULATED_GPU_PATIENCE   the seconds without progress that count as a deadlock (30)
# ci/emulator/README.md says what is checked, and what cannot be.
set -euo pipefail

if [ "$#" -eq 0 ] || [ "$1" = --help ] || [ "$1" = -h ]; then
    sed -n '2,/^set/s/^# \?//p' "$0"
    exit $(($# == 0 ? 2 : 0))
fi

caller=$PWD
# shellcheck source=ci/common.sh
source "$(dirname "$(realpath "$0")")/common.sh"
# shellcheck source=ci/emulator/install.sh
source ci/emulator/install.sh

# The standard streams are the command's alone.
build_emulator all >&2 </dev/null
root=$PWD
PATH=$PATH:$root/target/release
if [ "$1" = dmlbench ] && ! (cd "$caller" && command -v dmlbench >/dev/null); then
    { install_build_dependencies && cargo build --release --locked --target-dir target; } >&2 </dev/null
fi

export LD_LIBRARY_PATH=$emulator/lib:$nvidia/cu13/lib:$nvidia/cudnn/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export EMULATED_GPU_CACHE=$root/target/emulated-gpu/kernels
mkdir -p "$EMULATED_GPU_CACHE"
cd "$caller"
exec "$@"
