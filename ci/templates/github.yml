# Copy to .github/workflows/benchmark.yml. See docs/ci.md.
name: benchmark

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    # A shared runner is noisy, so -u lets an undecided comparison pass. Drop it on a quiet one.
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Install MPI, HDF5 and Rust
        run: bash -ec 'source ci/common.sh; install_build_dependencies'
      - name: Interleave the base and this change
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: ci/gate.sh -u "$BASE"
      - name: Show the verdicts
        if: ${{ !cancelled() && hashFiles('target/gate/comparison.md') != '' }}
        run: cat target/gate/comparison.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: benchmark
          path: target/gate
