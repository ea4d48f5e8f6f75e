#!/usr/bin/env bash
# Compiles every CUDA kernel with NVRTC, which needs no GPU. Fetches NVIDIA's wheel if need be.
set -euo pipefail
# shellcheck source=ci/common.sh
source "$(dirname "$0")/common.sh"

nvrtc=$PWD/target/nvrtc
if [ ! -d "$nvrtc/wheel" ]; then
    install_packages python3-venv
    python3 -m venv "$nvrtc/venv"
    "$nvrtc/venv/bin/pip" install --quiet --target "$nvrtc/wheel" 'nvidia-cuda-nvrtc>=13,<14'
fi
LD_LIBRARY_PATH="$nvrtc/wheel/nvidia/cu13/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    cargo test --release --locked -p dmlbench-kernels --lib -- --include-ignored cuda::compile
