//! What a run reports: bytes, memory, the split of its time, and how it ended.

use clap::Parser;
use dmlbench_kernels::DeviceKind::Cpu;
use dmlbench_strategies::{Options, Outcome, Verdict};

use crate::runs::{WIDTHS, attempt, options, run, spec};

/// Of [`options`].
const BATCH: usize = 37;

/// Values that all ranks send in a step: to neighbouring stages, and to peers.
fn values_sent(ranks: usize, flags: &str) -> (f64, f64) {
    let outcomes = run(ranks, &format!("--algo ring {flags}")).outcomes;
    let sum = |bytes: fn(&Outcome) -> f64| outcomes.iter().map(bytes).sum::<f64>() / 4.0;
    (
        sum(|outcome| outcome.pipeline_bytes),
        sum(|outcome| outcome.sync_bytes.unwrap()),
    )
}

#[test]
fn bytes_equal_the_closed_forms() {
    let model = options("").model.parameters() as f64;
    let factors = WIDTHS
        .windows(2)
        .map(|pair| BATCH * (pair[0] + pair[1]))
        .sum::<usize>() as f64;
    // Activations forward and gradients back at each cut, and one label for each sample.
    let pipeline = (BATCH * (2 * WIDTHS[2] + 2 * WIDTHS[3] + 1)) as f64;
    assert_eq!(values_sent(1, ""), (0.0, 0.0));
    assert_eq!(values_sent(4, ""), (0.0, 2.0 * 3.0 * model));
    assert_eq!(values_sent(4, "--algo mesh"), (0.0, 4.0 * 3.0 * model));
    assert_eq!(
        values_sent(5, "--algo ps --servers 1"),
        (0.0, 2.0 * 4.0 * model)
    );
    assert_eq!(values_sent(4, "--sync-every 2"), (0.0, 3.0 * model));
    assert_eq!(values_sent(4, "--strategy sfb"), (0.0, 3.0 * factors));
    for schedule in ["gpipe", "1f1b", "pipedream"] {
        let flags = format!("--cuts 2/3 --schedule {schedule} --microbatches 3 --eval-every 2");
        assert_eq!(
            values_sent(3, &format!("--strategy horizontal {flags}")),
            (pipeline, 0.0)
        );
        assert_eq!(
            values_sent(6, &format!("--strategy hove {flags}")),
            (pipeline, 2.0 * model)
        );
    }
}

#[test]
fn a_stage_holds_only_its_own_layers_and_only_heads_hold_data() {
    let flags =
        "--model mlp:64-256-256-256-10 --batch 64 --steps 1 --strategy horizontal --cuts 1/2";
    let outcomes = run(3, flags).outcomes;
    for (rank, outcome) in outcomes.iter().enumerate() {
        let planned = outcome.plan.memory(&spec(&options(flags)), rank);
        let samples = if rank == 0 { 230.0 * 64.0 * 4.0 } else { 0.0 };
        let extra = outcome.peak_memory as f64 - planned - samples;
        assert!(
            extra >= 0.0 && (rank == 0 || extra < 4096.0),
            "rank {rank} has {extra} B more"
        );
        assert!(planned < 12.0 * 0.6 * options(flags).model.parameters() as f64);
    }
    let gpipe = run(3, &format!("{flags} --schedule gpipe")).outcomes;
    assert!(gpipe[1].peak_memory > outcomes[1].peak_memory);
}

#[test]
fn time_goes_to_the_activity_that_took_it() {
    let outcomes = run(
        2,
        "--straggler-delay 0.15 --straggler-rank 1 --straggler-from 2",
    )
    .outcomes;
    let (fast, slow) = (&outcomes[0].steps, &outcomes[1].steps);
    assert_eq!((slow[1].delay, fast[2].delay), (0.0, 0.0));
    assert!(slow[2].delay >= 0.15 && slow[2].compute > slow[2].delay);
    assert!(
        fast[2].waiting + fast[3].waiting > 0.01
            && outcomes[0].imbalance > 1.0
            && outcomes[0].straggler_loss.is_some()
    );
    for step in fast.iter().chain(slow) {
        let parts = step.compute + step.communication + step.waiting + step.input;
        assert!((parts - step.total).abs() < 1e-9);
    }

    let outcomes = run(2, "--strategy horizontal --input-rate 3700 --warmup 0").outcomes;
    assert!(
        outcomes[0].loss[3].seconds >= 0.03,
        "three batches at least are read on the clock"
    );
    assert!(outcomes[1].steps.iter().all(|step| step.input == 0.0));
}

#[test]
fn the_timeline_shows_each_microbatch_passing_through_the_stages() {
    let outcomes = run(2, "--strategy horizontal --microbatches 3").outcomes;
    for outcome in &outcomes {
        assert!(
            outcome
                .timeline
                .windows(2)
                .all(|bars| bars[0].end <= bars[1].start + 1e-9)
        );
        for (activity, microbatch) in itertools::iproduct!(["forward", "backward"], 0..3) {
            let drawn = |bar: &dmlbench_strategies::Bar| {
                (bar.activity, bar.microbatch) == (activity, Some(microbatch))
            };
            assert!(
                outcome.timeline.iter().any(drawn),
                "no {activity} {microbatch}"
            );
        }
    }
}

#[test]
fn a_run_stops_at_its_target_or_says_that_it_missed() {
    let reached = &run(2, "--steps 500 --eval-every 5 --target-accuracy 0.5").outcomes[0];
    let (last, earlier) = reached.test_accuracy.split_last().unwrap();
    assert_eq!(
        (reached.verdict, reached.steps.len()),
        (Verdict::ReachedTarget, last.step)
    );
    assert!(last.value >= 0.5 && earlier.iter().all(|point| point.value < 0.5));
    assert_eq!(
        run(2, "--target-loss 0.0001").outcomes[0].verdict,
        Verdict::MissedTarget
    );

    let wild = Options::parse_from("train --model mlp:8-8-8-3 --lr 1e20".split(' '));
    let outcomes = attempt(Cpu, 2, &wild).unwrap();
    let verdicts = outcomes.iter().map(|outcome| outcome.verdict);
    assert_eq!(Vec::from_iter(verdicts), [Verdict::Diverged; 2]);
}
