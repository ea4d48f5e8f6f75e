#!/usr/bin/env bash
# Builds against MPICH and runs the tests. Arguments replace --workspace, as in `-p dmlbench`.
#
# The build has a folder of its own, because cargo does not notice a change of MPI library.
set -euo pipefail
# shellcheck source=ci/common.sh
source "$(dirname "$0")/common.sh"

install_build_dependencies
install_packages mpich libmpich-dev

export MPICC=mpicc.mpich CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target/mpich}
cargo test --release "${@:---workspace}"
