#!/usr/bin/env bash
# Installs what is missing on Debian or Ubuntu, builds dmlbench and runs the quick suite.
# Arguments go to `dmlbench run`.
set -euo pipefail
# shellcheck source=ci/common.sh
source "$(dirname "$0")/common.sh"

install_build_dependencies
cargo build --release --locked
cargo run --release --locked --quiet --bin dmlbench -- run "$@"
