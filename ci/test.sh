#!/usr/bin/env bash
# Runs every test that needs no GPU. Arguments go to `cargo test`.
set -euo pipefail
# shellcheck source=ci/common.sh
source "$(dirname "$0")/common.sh"

install_build_dependencies
cargo test --release --locked --workspace "$@"
