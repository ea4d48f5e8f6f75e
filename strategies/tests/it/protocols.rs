//! Relaxed consistency against BSP and against its serial definitions.

use dmlbench_strategies::check;

use crate::relaxed::{FULL_BATCH, descend, gradient};
use crate::runs::{Run, distance, initial, options, run, run_model};

/// Each worker loses a millisecond at random steps.
pub(crate) const JITTER: &str = "--straggler-delay 0.001 --straggler-probability 0.3";

#[test]
fn without_slack_every_protocol_is_bsp() {
    let common = "--weight-decay 0.01 --eval-every 2";
    let single = run(1, common);
    let protocols = [
        (1, "--protocol server"),
        (3, "--protocol server"),
        (5, "--protocol server --servers 2"),
        (3, "--protocol server --replicate"),
        (5, "--protocol server --servers 3 --push-factors"),
        (3, "--protocol agnostic --patience 1e9"),
        (3, "--strategy sfb --graph complete"),
        (4, "--sfb auto --graph complete"),
    ];
    for (ranks, flags) in protocols {
        let relaxed = run(ranks, &format!("{common} {flags} {JITTER}"));
        relaxed.assert_matches(&single, flags);
        assert_eq!(relaxed.most_staleness(), 0);
    }
}

#[test]
fn convolutions_push_values_beside_the_factors_of_dense_layers() {
    let layers = "input 2x6x6; conv 3x3 channels 3; relu; maxpool 2; dense 5";
    for flags in [
        "--protocol server --push-factors",
        "--strategy sfb --graph complete",
    ] {
        run_model(layers, 3, flags).assert_matches(&run_model(layers, 1, ""), flags);
    }
}

#[test]
fn bounded_delay_is_the_serial_delayed_recurrence() {
    for delay in [1, 3] {
        let mut history = vec![initial(&options("").model, 0)];
        for step in 0..6_usize {
            let gradient = gradient(&history[step.saturating_sub(delay)], 36);
            history.push(descend(&history[step], 0.05, &gradient));
        }
        let flags = format!("{FULL_BATCH} --steps 6 --staleness {delay}");
        for (ranks, algo) in [
            (1, "auto"),
            (3, "ring"),
            (4, "halton"),
            (3, "auto"),
            (4, "ps --servers 1"),
        ] {
            let calm = run(ranks, &format!("{flags} --algo {algo}"));
            calm.assert_weights(&history[6], algo);
            assert_eq!(calm.most_staleness(), delay);
            assert_eq!(
                run(ranks, &format!("{flags} --algo {algo} {JITTER}")).weights,
                calm.weights
            );
        }
    }
    assert_eq!(
        run(3, "--algo ring --staleness 2").bytes(),
        run(3, "--algo ring").bytes()
    );
}

#[test]
fn a_lone_worker_that_reads_its_writes_misses_nothing() {
    let plain = run(1, "--momentum 0 --steps 7");
    for flags in [
        "--read-my-writes",
        "--protocol server",
        "--protocol server --bandwidth-cap 100000",
    ] {
        run(1, &format!("--momentum 0 --steps 7 --staleness 2 {flags}"))
            .assert_weights(&plain.weights, flags);
    }
}

#[test]
fn gossip_keeps_the_mean_and_contracts_by_its_gap() {
    let flags = "--steps 1 --batch 32 --protocol gossip";
    let (single, unmixed) = (run(1, flags), run(8, &format!("{flags} --sync-every 2")));
    assert!(unmixed.figure("disagreement") > 0.01);
    for graph in [
        "chain",
        "successors --degree 3",
        "expander",
        "halton",
        "halton-chord",
        "complete",
    ] {
        let mixed = run(8, &format!("{flags} --graph {graph}"));
        mixed.assert_weights(&single.weights, graph);
        let bound = (1.0 - mixed.figure("spectral_gap")) * unmixed.figure("disagreement");
        assert!(mixed.figure("disagreement") <= bound + 1e-6, "{graph}");
    }
}

#[test]
fn asap_is_synchronous_gossip() {
    let model_bytes = 4.0 * options("").model.parameters() as f64;
    let gossip = run(5, "--steps 8 --protocol gossip --graph expander");
    let asap = run(
        5,
        &format!("--steps 8 --protocol asap --graph expander {JITTER}"),
    );
    asap.assert_matches(&gossip, "asap");
    assert_eq!([asap.bytes(), gossip.bytes()], [5.0 * 2.0 * model_bytes; 2]);
}

#[test]
fn relayed_factors_reach_everyone_once_and_in_time() {
    // To first order in so small a rate, stale gradients are the same as fresh ones.
    let flags = "--model mlp-sigmoid:11-9-5 --steps 10 --lr 0.0001 --momentum 0";
    let single = run(1, flags);
    assert!(distance(&single.weights, &run(1, &format!("{flags} --lr 0")).weights) > 5e-5);
    for (graph, slack, bound) in [
        ("complete", 2, 2),
        ("halton", 0, 2),
        ("halton", 1, 5),
        ("chain", 0, 4),
    ] {
        let relayed = run(
            6,
            &format!("{flags} --strategy sfb --graph {graph} --staleness {slack} {JITTER}"),
        );
        let apart = distance(&relayed.weights, &single.weights);
        assert!(apart < 2e-6, "{graph}: {apart}");
        assert!(relayed.figure("disagreement") < 1e-5, "{graph}");
        assert!((1..=bound).contains(&relayed.most_staleness()), "{graph}");
    }
}

#[test]
fn early_workers_repeat_while_a_straggler_is_late() {
    let flags = "--straggler-delay 0.05 --lr 0.001 --momentum 0";
    let (waiting, repeating) = (
        run(2, flags),
        run(2, &format!("{flags} --protocol agnostic")),
    );
    assert!(repeating.count("repeats") > 0);
    let loss = |run: &Run| run.outcomes[0].test_loss[0].value;
    assert!(loss(&repeating) < loss(&waiting));
}

#[test]
fn a_target_is_found_among_the_weights_set_aside() {
    let flags = "--steps 40 --eval-every 2 --target-loss 1.3";
    let (bsp, served) = (run(2, flags), run(2, &format!("{flags} --protocol server")));
    let end = |run: &Run| {
        (
            run.outcomes[0].verdict,
            run.outcomes[0].test_loss.last().unwrap().step,
        )
    };
    assert_eq!(end(&served), end(&bsp));
    assert!(end(&bsp).1 < 40);
    served.assert_weights(&run(1, "--steps 40").weights, "the final weights");
}

#[test]
fn contradictions_are_refused() {
    let cases = [
        ("--staleness 1 --strategy hove", "whole replicas"),
        ("--staleness 1 --protocol gossip", "has no --staleness"),
        ("--key-caching", "needs --protocol server"),
        (
            "--protocol server --bandwidth-cap 1000",
            "--staleness 1 or more",
        ),
        ("--protocol server --kkt-filter 0.1", "--l1"),
        (
            "--protocol server --servers 1 --replicate",
            "a second server",
        ),
        ("--protocol gradient-coding --tolerate 2", "use --ranks 6"),
        ("--protocol coupons --coupons 5", "lower --coupons"),
        ("--model svm:11 --strategy sfb", "single output"),
        ("--model l2-mlr:11-5 --batch 231", "--batch 230 or less"),
    ];
    for (flags, part) in cases {
        let message = check(&options(flags), 4).unwrap_err().to_string();
        assert!(message.contains(part), "{message} lacks {part}");
    }
}
