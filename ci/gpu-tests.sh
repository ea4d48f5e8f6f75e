#!/usr/bin/env bash
# Runs every CUDA test on the emulator, and then plants bugs that it has to catch.
#
# Usage: ci/gpu-tests.sh [emulator] [cuda] [planted]     all three, unless some are named
# PROFILE is cargo's profile (release).
set -euo pipefail
# shellcheck source=ci/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=ci/emulator/install.sh
source ci/emulator/install.sh

install_build_dependencies
build_emulator all tests
unset CUDA_VISIBLE_DEVICES EMULATED_GPUS
cargo_test=(ci/emulated-gpu.sh cargo test --profile "${PROFILE:-release}" --locked --workspace)

stage_emulator() { ci/emulated-gpu.sh "$emulator/scenarios"; }

stage_cuda() { "${cargo_test[@]}" --lib --test it --no-fail-fast -- --ignored cuda::; }

# caught BUG SETTING TEST REASON: with the setting, the test has to fail, and say REASON.
caught() {
    local output status=0
    output=$(env "$2" timeout 120 "${cargo_test[@]}" --test it -- --ignored --exact "cuda::$3" 2>&1) || status=$?
    if [ "$status" -eq 0 ] || ! grep -qE "$4" <<<"$output"; then
        printf '%s\nNOT CAUGHT: %s. cuda::%s ended with %s, and had to say: %s\n' "$output" "$1" "$3" "$status" "$4" >&2
        exit 1
    fi
    echo "caught: $1"
}

stage_planted() {
    "${cargo_test[@]}" --test it --no-run
    caught "a missing barrier" \
        'EMULATED_GPU_EDIT=__syncthreads(); => ;' \
        dense_layers::fp32 'race on shared memory in column_sums'
    caught "a ragged tail read as a pack" \
        'EMULATED_GPU_EDIT=index + V <= len => index < len' \
        reductions_and_updates_give_the_bits_of_the_cpu 'a write outside the bounds of .output.'
    caught "threads past the end" \
        'EMULATED_GPU_EDIT=if (index >= len) return; => ;' \
        dense_layers::fp32 'illegal address: .* in bias_activation'
    caught "a misaligned pack" \
        'EMULATED_GPU_EDIT=load<N>(output + index) => load<N>(output + index + (N > 1))' \
        dense_layers::fp32 'misaligned address in activation_backward'
    caught "a missing shuffle step" \
        'EMULATED_GPU_EDIT=UNROLLED(step, 5) value += => UNROLLED(step, 4) value +=' \
        every_method::fp32 'a kernel gave a wrong result'
    caught "a shuffle in one lane" \
        'EMULATED_GPU_EDIT=f32 sum = warp_sum(sums[o]); => f32 sum = threadIdx.x % WARP ? 0 : warp_sum(sums[o]);' \
        dense_layers::fp32 'not every lane reaches narrow_forward'
    caught "a query that sees the next token" \
        'EMULATED_GPU_EDIT=visible = token + 1; => visible = token + 2;' \
        transformers_in_graphs::fp32 'WrongResult.* in Transformer.Attend'
    caught "a repeated token whose gradient is added once" \
        'EMULATED_GPU_EDIT=earlier == 0 ? equal : 0 => earlier == 0' \
        transformers_in_graphs::fp32 'WrongResult.* in Transformer.EmbedBackward'
    caught "streams that do not wait for each other" \
        EMULATED_GPU_DROP=cuStreamWaitEvent \
        a_replay_repeats_its_lanes_without_calling_its_body 'race between streams'
    # Tuning could pass over these two, as it does over an algorithm that a library refuses.
    caught "a kernel that does not compile" \
        'EMULATED_GPU_EDIT=f32 sums[OUTPUTS] = {}; => f32 sums[OUTPUTS] = {}; static_assert(V == 0);' \
        every_method::fp32 'narrow.cu.*static assertion failed'
    caught "a kernel that faults" \
        EMULATED_GPU_FAULT=narrow_forward \
        every_method::fp32 CUDA_ERROR_ILLEGAL_ADDRESS
}

[ "$#" -gt 0 ] || set -- emulator cuda planted
for stage in "$@"; do
    printf '\n-- %s (at %s s)\n' "$stage" "$SECONDS"
    "stage_$stage"
done
echo "Passed in $SECONDS s."
