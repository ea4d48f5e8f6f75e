//! Every exact synchronous layout computes what one rank does. `train` itself fails unless the
//! replicas are bit-identical, so every run here checks that too.

use dmlbench_collectives::{Algorithm, Operation};
use itertools::iproduct;

use crate::runs::{distance, run, run_model};

/// Ranks, and the flags that lay them out.
pub(crate) const LAYOUTS: &[(usize, &str)] = &[
    (1, "--microbatches 5"),
    (3, "--no-overlap --algo ring --segment 64"),
    (3, "--bucket 0 --microbatches 2"),
    (5, "--algo ps --servers 2"),
    (2, "--algo ps --servers 1"),
    (3, "--strategy sfb"),
    (5, "--strategy sfb --microbatches 3 --algo ring"),
    (2, "--strategy horizontal"),
    (5, "--strategy horizontal --microbatches 3"),
    (3, "--strategy horizontal --microbatches 1"),
    (3, "--strategy horizontal --schedule gpipe --microbatches 7"),
    (
        4,
        "--strategy horizontal --cuts 2 --replicas 3/1 --microbatches 5",
    ),
    (
        7,
        "--strategy horizontal --replicas 2/3/2 --microbatches 4 --sfb on",
    ),
    (5, "--strategy horizontal --stages 2"),
    (
        6,
        "--strategy hove --groups 2 --microbatches 5 --algo halton",
    ),
    (
        6,
        "--strategy hove --groups 3 --schedule gpipe --no-overlap",
    ),
    (
        6,
        "--strategy hove --groups 2 --replicas 1/2 --sfb auto --microbatches 2",
    ),
    (5, "--strategy hove --groups 2 --algo ps --servers 1"),
    (
        2,
        "--strategy hove --groups 2 --schedule pipedream --microbatches 2",
    ),
];

pub(crate) const CNN: &str = "input 2x9x8; conv 3x3 pad 1, 3 channels; relu; maxpool 2; \
                   conv 3x3 pad 1, 4 channels; sigmoid; maxpool 2; dense 9; relu; dense 5";

#[test]
fn vertical_matches_one_rank_with_every_algorithm() {
    let single = run(1, "--weight-decay 0.01");
    let on_threads = |algorithm: &Algorithm| algorithm.is_plan() || algorithm.uses_windows();
    let algorithms = Algorithm::all()
        .filter(on_threads)
        .filter(|a| a.supports(Operation::Allreduce));
    for (algorithm, ranks) in iproduct!(algorithms, [2, 3, 5, 8]) {
        let flags = format!("--weight-decay 0.01 --algo {algorithm}");
        run(ranks, &flags).assert_matches(&single, &format!("{ranks} ranks {flags}"));
    }
}

#[test]
fn every_layout_matches_one_rank() {
    let single = run(1, "");
    for &(ranks, flags) in LAYOUTS {
        run(ranks, flags).assert_matches(&single, &format!("{ranks} ranks {flags}"));
    }
}

#[test]
fn large_layers_are_reduced_in_slices() {
    let model = "--model mlp:11-128-448-67-5";
    let single = run(1, model);
    for (ranks, flags) in [
        (3, "--algo ring"),
        (2, "--microbatches 3"),
        (4, "--strategy hove"),
        (3, "--algo ps --servers 1"),
    ] {
        let sliced = run(ranks, &format!("{model} {flags}"));
        let buckets = sliced.outcomes[0]
            .plan
            .buckets
            .iter()
            .filter(|bucket| bucket.slice.index == 0);
        assert_eq!(
            buckets.map(|bucket| bucket.slice.count).collect::<Vec<_>>(),
            [1, 1, 7, 2]
        );
        sliced.assert_matches(&single, flags);
    }
}

#[test]
fn a_cnn_may_be_cut_anywhere() {
    let single = run_model(CNN, 1, "");
    for cut in 1..6 {
        let flags = format!("--strategy hove --groups 2 --cuts {cut} --microbatches 4 --sfb auto");
        run_model(CNN, 4, &flags).assert_matches(&single, &flags);
    }
    run_model(CNN, 6, "--strategy horizontal").assert_matches(&single, "a layer for each stage");
}

#[test]
fn a_rerun_is_bit_identical_and_another_seed_is_not() {
    for flags in [
        "--algo ring",
        "--strategy hove",
        "--strategy hove --schedule pipedream --cuts 2",
    ] {
        assert_eq!(run(4, flags).weights, run(4, flags).weights, "{flags}");
    }
    assert!(distance(&run(1, "").weights, &run(1, "--seed 1").weights) > 0.01);
}

#[test]
fn warm_up_and_testing_leave_the_training_alone() {
    let flags = "--strategy hove --cuts 3";
    let plain = run(4, &format!("{flags} --warmup 0 --eval-every 0"));
    assert_eq!(
        run(4, &format!("{flags} --warmup 3 --eval-every 1")).weights,
        plain.weights
    );
}

#[test]
fn a_stage_may_have_no_weights() {
    for model in [
        "input 1x4x4; maxpool 2; dense 5",
        "input 1x4x4; maxpool 2; maxpool 2; dense 5",
    ] {
        let single = run_model(model, 1, "");
        for (ranks, flags) in [
            (2, "--strategy horizontal --cuts 1"),
            (
                3,
                "--strategy horizontal --cuts 1 --replicas 2/1 --schedule gpipe",
            ),
            (4, "--strategy hove --groups 2 --cuts 1"),
        ] {
            run_model(model, ranks, flags).assert_matches(&single, flags);
        }
    }
}
