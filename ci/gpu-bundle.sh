#!/usr/bin/env bash
# Packs the binary, the GPU tests and their libraries for a GPU host with no Rust, MPI or HDF5.
# The host needs a glibc as new as this machine's, and CUDA's libraries. Needs Open MPI 4.
#
# Usage: ci/gpu-bundle.sh        writes target/dmlbench-gpu.tar.gz
set -euo pipefail
# shellcheck source=ci/common.sh
source "$(dirname "$0")/common.sh"

install_packages jq dataset-fashion-mnist
bundle=target/dmlbench-gpu
rm -rf "$bundle"
mkdir -p "$bundle"/{bin,tests,lib,mpi}

# Building the integration tests builds the binary too.
cargo test --release --locked --workspace --test it --no-run --message-format json-render-diagnostics |
    jq -r 'select(.executable) | [(.manifest_path | split("/")[-2]), .target.name, .executable] | @tsv' |
    while IFS=$'\t' read -r crate target executable; do
        case "$crate/$target" in
        benchmarks/dmlbench) strip -o "$bundle/bin/dmlbench" "$executable" ;;
        kernels/it | collectives/it | strategies/it) strip -o "$bundle/tests/$crate" "$executable" ;;
        esac
    done

# Open MPI loads its components and help texts from a tree like the one it was installed in.
dpkg-query -W -f='${db:Status-Status} ${binary:Package}\n' 'libopenmpi3*' openmpi-bin openmpi-common 'libpmix2*' |
    sed -n 's/^installed //p' | xargs dpkg -L | grep -E '^/usr/(bin|lib|share/(openmpi|pmix))/' |
    tar --create --no-recursion --absolute-names --transform 's|^/||S' --files-from - |
    tar --extract --directory "$bundle/mpi"
ln -s ../mpi/usr/bin/orterun "$bundle/bin/mpirun"
ln -s ../mpi/usr/bin/orterun "$bundle/bin/mpiexec"

# Every library but glibc's, which must match the host's loader.
ldd "$bundle"/bin/* "$bundle"/tests/* "$bundle"/mpi/usr/lib/*/libpmix.so.2 |
    awk '$2 == "=>" { print $3 }' | sort -u | grep -Ev '/lib(c|m|resolv|gcc_s|stdc\+\+)\.so' |
    xargs cp --dereference --target-directory "$bundle/lib"

cp -r /usr/share/datasets/fashion-mnist "$bundle/"
cp ci/gpu-check.sh benchmarks/peers/torch_gpu_step.py "$bundle/"
tar --create --gzip --file "$bundle.tar.gz" --directory target dmlbench-gpu
echo "Wrote $bundle.tar.gz. Unpack it on the GPU host, and run dmlbench-gpu/gpu-check.sh."
