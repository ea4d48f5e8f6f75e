#!/usr/bin/env bash
# Runs the GPU checks and benchmarks, from the folder that ci/gpu-bundle.sh packed.
# It goes on after a failed stage, and exits with 1 if there was one.
#
# Usage: gpu-check.sh [STAGE...]
#   doctor tests sanitizer accuracy kernels collectives small large vgg     all, unless some are named
# RESULTS names the folder for logs and results (gpu-results), LAUNCHES the launches of each
# benchmark (3), and PYTHON an interpreter that has PyTorch (python3).
set -uo pipefail

bundle=$(cd "$(dirname "$0")" && pwd)
results=${RESULTS:-gpu-results}
launches=${LAUNCHES:-3}
python=${PYTHON:-python3}

# PyTorch's wheels bring cuBLASLt, cuDNN, NCCL and NVRTC. They serve where no toolkit is installed.
wheel_libraries() {
    "$python" -c 'import glob, sysconfig
print(":".join(glob.glob(sysconfig.get_path("purelib") + "/nvidia/*/lib")))'
}

# The bundle's libraries are kept from Python, which has its own.
bundled() {
    local mpi=("$bundle"/mpi/usr/lib/*-linux-gnu)
    PATH="$bundle/bin:$PATH" LD_LIBRARY_PATH="$bundle/lib:${mpi[0]}:$cuda_libraries" \
        OPAL_DESTDIR="$bundle/mpi" OMPI_MCA_plm_rsh_agent='' OMPI_MCA_btl=self,vader OMPI_MCA_pml=ob1 \
        OMPI_MCA_mca_base_component_show_load_errors=0 \
        PMIX_MCA_mca_base_component_path="${mpi[0]}/pmix2/lib/pmix" PMIX_MCA_gds=hash \
        "$@"
}

# measure NAME COMMAND [FLAG...]
measure() {
    bundled dmlbench "${@:2}" --device cuda --quiet --force --out "$results/$1.h5"
}

stage_doctor() { bundled dmlbench doctor --device cuda; }

# run_tests CRATE FILTER...
# Each test gets a process and a time limit: a fault on the GPU fails every later call of its process.
run_tests() {
    bundled "$bundle/tests/$1" --list "${@:2}" | sed -n 's/: test$//p' | grep . |
        bundled xargs --max-procs 4 -I '{}' \
            timeout --foreground --verbose 300 "$bundle/tests/$1" --include-ignored --exact '{}' |
        sed --unbuffered -E '/^(running 1 test|test result: .*|)$/d'
}

# Without a filter, the kernels' tests also cover the instruction sets of this host's CPU.
stage_tests() {
    local status=0
    run_tests kernels || status=1
    run_tests collectives --ignored cuda:: || status=1
    run_tests strategies --ignored cuda:: || status=1
    return "$status"
}

# Memory errors and races on shared memory, in every kernel of our own.
stage_sanitizer() {
    local tool ours='bias_activation|activation_backward|column_sums|convert|gather|cross_entropy|narrow_|pool_|reduce|sgd'
    for tool in memcheck racecheck; do
        bundled compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no \
            --kernel-name "regex=^_Z[0-9]+($ours)" \
            "$bundle/tests/kernels" --ignored own_kernels::bf16 reductions_and dense_layers::bf16 || return
    done
}

# An evaluation that misses the target is recorded, not failed, so the export is checked.
stage_accuracy() {
    measure accuracy train --data "$bundle/fashion-mnist" --precision fp32,tf32,bf16 --ranks 1 \
        --lr 0.05 --steps 4000 --eval-every 200 --target-accuracy 0.87 --launches 1 || return
    [ "$(bundled dmlbench export "$results/accuracy.h5" --format csv | grep -c ',time_to_target,')" -eq 3 ]
}

stage_kernels() {
    measure kernels kernels --precision fp32,bf16 --launches "$launches"
}

stage_collectives() {
    measure collectives collective allreduce -b 64K -e 64M -f 32 --algo ring,tree --ranks 2 \
        --transport threads,mpi --launches "$launches"
}

# against_pytorch NAME MODEL BATCH STEPS
against_pytorch() {
    measure "$1" train --model "$2" --batch "$3" --steps "$4" --data "generated:$(($3 * 8))" \
        --lr 0.001 --precision fp32,tf32,bf16 --ranks 1 --eval-every 0 --launches "$launches" || return
    bundled dmlbench export "$results/$1.h5" --format json >"$results/$1.json" || return
    "$python" "$bundle/torch_gpu_step.py" --model "$2" --batch "$3" --steps "$(($4 / 5))" \
        --lr 0.001 --precision fp32 tf32 bf16 --against "$results/$1.json"
}

stage_small() { against_pytorch small mlp:784-1024-1024-10 256 1000; }
stage_large() { against_pytorch large mlp:4096-4096-4096-4096-1000 1024 100; }
stage_vgg() { against_pytorch vgg vgg19 32 10; }

[ "$#" -gt 0 ] || set -- doctor tests sanitizer accuracy kernels collectives small large vgg
for stage in "$@"; do
    if [ "$(type -t "stage_$stage")" != function ]; then
        echo "There is no stage '$stage'. The head of $0 lists them." >&2
        exit 2
    fi
done
if [ ! -x "$bundle/bin/dmlbench" ]; then
    echo "Run the copy of this script in the folder that ci/gpu-bundle.sh packs." >&2
    exit 2
fi

cuda_libraries=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$(wheel_libraries)
mkdir -p "$results"
failed=()
for stage in "$@"; do
    printf '\n== %s (at %s s)\n' "$stage" "$SECONDS"
    "stage_$stage" 2>&1 | tee "$results/$stage.log" || failed+=("$stage")
done
if [ "${#failed[@]}" -gt 0 ]; then
    echo "Failed: ${failed[*]}" >&2
    exit 1
fi
echo "Every stage passed. Speeds are measured, not judged: read them in $results/."
