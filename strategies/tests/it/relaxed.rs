//! The inexact options against their serial definitions, and exactness across migrations.

use std::ops::Range;

use dmlbench_strategies::weights;

use crate::runs::{distance, initial, options, run, run_with};

/// With these, every step sees the same rows.
pub(crate) const FULL_BATCH: &str = "--data generated:36 --batch 36 --no-shuffle --momentum 0";

/// The gradient at `at` over the first `rows` rows, from one step of one rank.
pub(crate) fn gradient(at: &[f32], rows: usize) -> Vec<f32> {
    let folder = tempfile::tempdir().unwrap();
    let mut options = options(&format!("{FULL_BATCH} --batch {rows} --steps 1 --lr 1"));
    let init = options.init.insert(folder.path().join("at.safetensors"));
    weights::save(init, &options.model, at).unwrap();
    at.iter()
        .zip(run_with(1, options).weights)
        .map(|(before, after)| before - after)
        .collect()
}

pub(crate) fn descend(from: &[f32], rate: f32, gradient: &[f32]) -> Vec<f32> {
    from.iter()
        .zip(gradient)
        .map(|(weight, slope)| weight - rate * slope)
        .collect()
}

/// With weight stashing, step t's gradient is the true gradient at stage s's weights of step
/// t − (K−1−s). If a backward pass read newer weights than its forward, it would be no gradient.
#[test]
fn pipedream_goes_backward_with_the_weights_that_it_went_forward_with() {
    let stages: [Range<usize>; 3] = [0..2, 2..4, 4..5];
    let (model, mut history) = (options("").model, vec![initial(&options("").model, 0)]);
    for step in 0..7_usize {
        let mut seen = history[step].clone();
        for (stage, layers) in stages.iter().enumerate() {
            let range = model.parameter_range(layers.clone());
            seen[range.clone()].copy_from_slice(&history[step.saturating_sub(2 - stage)][range]);
        }
        history.push(descend(&history[step], 0.2, &gradient(&seen, 36)));
    }
    let flags = format!("{FULL_BATCH} --lr 0.2 --steps 7 --cuts 2/4");
    for (ranks, layout) in [
        (3, "horizontal"),
        (6, "hove"),
        (5, "horizontal --replicas 2/1/2"),
    ] {
        let trained = run(
            ranks,
            &format!("{flags} --schedule pipedream --strategy {layout}"),
        )
        .weights;
        assert!(distance(&trained, &history[7]) < 1e-5, "{layout}");
    }
    let flushed = run(3, &format!("{flags} --strategy horizontal")).weights;
    assert!(
        distance(&flushed, &history[7]) > 1e-3,
        "staleness must matter for this test to tell"
    );
}

#[test]
fn groups_that_sync_every_k_steps_average_their_own_descents() {
    let first_half = |at: &[f32]| gradient(at, 18);
    let second_half = |at: &[f32]| -> Vec<f32> {
        gradient(at, 36)
            .iter()
            .zip(first_half(at))
            .map(|(all, first)| 2.0 * all - first)
            .collect()
    };
    let mut expected = initial(&options("").model, 0);
    // Five steps with a period of three: the end of training averages too.
    for steps in [3, 2] {
        let (mut a, mut b) = (expected.clone(), expected);
        for _ in 0..steps {
            (a, b) = (
                descend(&a, 0.2, &first_half(&a)),
                descend(&b, 0.2, &second_half(&b)),
            );
        }
        expected = a.iter().zip(b).map(|(a, b)| (a + b) / 2.0).collect();
    }
    for (ranks, layout) in [(2, "vertical"), (4, "hove"), (6, "hove --replicas 2/1")] {
        let trained = run(
            ranks,
            &format!("{FULL_BATCH} --lr 0.2 --steps 5 --sync-every 3 --strategy {layout}"),
        );
        assert!(distance(&trained.weights, &expected) < 1e-5, "{layout}");
    }
}

#[test]
fn training_stays_exact_across_live_migrations() {
    let flags = "--model mlp:11-24-24-24-24-24-24-24-5 --steps 10 --lr 0.02";
    let single = run(1, flags);
    let tuned = "--tune-every 2 --straggler-delay 0.03";
    let layouts = [
        (2, "--strategy horizontal --cuts 4 --straggler-rank 0"),
        (
            4,
            "--strategy horizontal --cuts 1/7 --replicas 1/2/1 --straggler-rank 2",
        ),
        (
            4,
            "--strategy hove --cuts 4 --microbatches 3 --straggler-rank 1 --algo ring",
        ),
        (
            4,
            "--strategy hove --cuts 4 --microbatches 3 --straggler-rank 2 --sfb on",
        ),
        (3, "--strategy vertical"),
    ];
    for (ranks, layout) in layouts {
        let run = run(ranks, &format!("{flags} {tuned} {layout}"));
        assert!(run.outcomes[0].layouts.len() > 1, "{layout}: nothing moved");
        run.assert_matches(&single, layout);
    }
}
