# shellcheck shell=bash
# Sourced by the other scripts: moves to the repository root and defines the install helpers.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# rustup's folder is not on the PATH of the shell that has just installed it.
PATH="$PATH:${CARGO_HOME:-$HOME/.cargo}/bin"

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs those of the given Debian packages that are missing.
install_packages() {
    local package missing=()
    if ! command -v apt-get >/dev/null; then
        echo "This script needs Debian or Ubuntu. For other systems see docs/install.md." >&2
        return 2
    fi
    for package in "$@"; do
        if [ "$(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
            missing+=("$package")
        fi
    done
    [ "${#missing[@]}" -gt 0 ] || return 0
    echo "Installing ${missing[*]}"
    as_root apt-get update -q
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends "${missing[@]}"
}

# Makes sure that cargo is at least the workspace's rust-version.
install_rust() {
    local needed found
    needed=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
    found=$(cargo --version 2>/dev/null | cut -d' ' -f2) || true
    if dpkg --compare-versions "${found:-0}" ge "$needed"; then
        return 0
    fi
    echo "Installing Rust $needed with rustup"
    if ! command -v rustup >/dev/null; then
        install_packages curl ca-certificates
        curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --default-toolchain "$needed"
    fi
    PATH="${CARGO_HOME:-$HOME/.cargo}/bin:$PATH"
    rustup toolchain install "$needed"
    rustup override set "$needed"
}

install_build_dependencies() {
    install_packages build-essential pkg-config libclang-dev libhdf5-dev libopenmpi-dev openmpi-bin
    install_rust
}
