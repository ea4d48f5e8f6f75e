//! Training on a GPU, with threads as ranks, against the CPU. `ci/gpu-tests.sh` runs these.

use dmlbench_kernels::DeviceKind::{Cpu, Cuda};
use dmlbench_kernels::{Buffer, DType, Place};
use dmlbench_strategies::Options;

use crate::equivalence::{CNN, LAYOUTS};
use crate::runs::{distance, options, run, run_on};
use crate::transformers::{MIXTURES, MODELS, assert_matches_pytorch};

/// Enough for every graph to be recorded and then replayed, with a loss for each step.
const STEPS: &str = "--steps 9 --log-every 1";

#[track_caller]
fn assert_same_on_both(ranks: usize, options: &Options) {
    let [on_cpu, on_gpu] = [Cpu, Cuda].map(|kind| run_on(kind, ranks, options.clone()));
    on_gpu.assert_matches(&on_cpu, &format!("{ranks} ranks with {options:?}"));
}

#[test]
#[ignore = "needs a GPU"]
fn vertical_matches_the_cpu_on_one_rank_and_on_four() {
    let flags = format!("{STEPS} --weight-decay 0.01 --eval-every 4");
    let single = run(1, &flags);
    for (ranks, algo) in [
        (1, "auto"),
        (4, "ring"),
        (4, "tree"),
        (4, "halton"),
        (4, "ps"),
        (4, "shm"),
    ] {
        let flags = format!("{flags} --algo {algo}");
        run_on(Cuda, ranks, options(&flags))
            .assert_matches(&single, &format!("{ranks} ranks {flags}"));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_layout_matches_one_rank_on_the_cpu() {
    let single = run(1, STEPS);
    for &(ranks, flags) in LAYOUTS {
        let on_gpu = run_on(Cuda, ranks, options(&format!("{STEPS} {flags}")));
        on_gpu.assert_matches(&single, &format!("{ranks} ranks {flags}"));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn inexact_schedules_and_migration_match_the_cpu() {
    for (ranks, flags) in [
        (3, "--strategy horizontal --schedule pipedream --cuts 1/3"),
        (4, "--strategy hove --groups 2 --cuts 2 --sync-every 2"),
        (
            2,
            "--strategy horizontal --cuts 4 --tune-every 2 --straggler 50 --straggler-rank 0",
        ),
    ] {
        assert_same_on_both(ranks, &options(&format!("{STEPS} {flags}")));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn relaxed_protocols_match_the_cpu() {
    for flags in [
        "--staleness 2",
        "--protocol gossip",
        "--protocol asap",
        "--protocol server --servers 2",
    ] {
        assert_same_on_both(4, &options(&format!("{STEPS} {flags}")));
    }
    // An overtaken worker skips steps, so the logged losses depend on timing. The weights do not.
    let coded = options(&format!("{STEPS} --protocol gradient-coding"));
    let [on_cpu, on_gpu] = [Cpu, Cuda].map(|kind| run_on(kind, 4, coded.clone()).weights);
    let apart = distance(&on_gpu, &on_cpu);
    assert!(apart < 1e-5, "gradient coding: {apart} apart");
}

#[test]
#[ignore = "needs a GPU and cuDNN"]
fn a_cnn_matches_the_cpu() {
    for (ranks, flags) in [
        (1, ""),
        (4, "--strategy hove --groups 2 --cuts 2 --microbatches 2"),
    ] {
        let mut options = options(&format!("--batch 36 --log-every 1 {flags}"));
        options.model = CNN.parse().unwrap();
        assert_same_on_both(ranks, &options);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn lower_precisions_follow_fp32() {
    let exact = run(1, STEPS).weights;
    let travelled = distance(&exact, &run(1, "--lr 0").weights);
    for (ranks, layout) in [
        (1, ""),
        (3, "--strategy sfb"),
        (4, "--strategy hove --groups 2"),
    ] {
        for precision in ["tf32", "bf16"] {
            let flags = format!("{STEPS} {layout} --precision {precision}");
            let apart = distance(&run_on(Cuda, ranks, options(&flags)).weights, &exact);
            assert!(
                apart < 0.1 * travelled,
                "{flags}: {apart} apart after moving {travelled}"
            );
        }
    }
}

/// Layouts whose transfers and buckets a wrong order of NCCL's calls would deadlock.
const ON_NCCL: &[(usize, &str)] = &[
    (4, "--bucket 0 --eval-every 4"),
    (3, "--strategy sfb --microbatches 2"),
    (4, "--strategy horizontal --eval-every 4"),
    (4, "--strategy horizontal --microbatches 1"),
    (4, "--strategy horizontal --microbatches 2"),
    (3, "--strategy horizontal --schedule gpipe --microbatches 3"),
    (
        3,
        "--strategy horizontal --schedule pipedream --cuts 1/3 --eval-every 4",
    ),
    (
        4,
        "--strategy horizontal --replicas 1/2/1 --cuts 1/3 --microbatches 3",
    ),
    (4, "--strategy hove --groups 2 --cuts 2 --no-overlap"),
    (
        4,
        "--strategy hove --groups 2 --cuts 2 --schedule pipedream --microbatches 2",
    ),
    (4, "--strategy hove --groups 2 --stages 1 --sync-every 2"),
    (3, "--staleness 1"),
    (
        6,
        "--strategy hove --groups 2 --cuts 1/3 --schedule pipedream --sfb on",
    ),
    (
        7,
        "--strategy horizontal --replicas 2/3/2 --cuts 2/4 --microbatches 4",
    ),
];

#[test]
#[ignore = "needs GPUs and NCCL"]
fn every_strategy_matches_the_cpu_over_nccl() {
    for &(ranks, flags) in ON_NCCL {
        if Buffer::zeroed(Place::Cuda(ranks - 1), DType::U8, 1).is_err() {
            eprintln!("skipped: {flags} needs {ranks} GPUs");
            continue;
        }
        let flags = format!("{STEPS} {flags}");
        let on_gpus = run_on(Cuda, ranks, options(&format!("{flags} --algo nccl")));
        on_gpus.assert_matches(&run(ranks, &flags), &format!("{ranks} ranks {flags}"));
        if !flags.contains("staleness") {
            let paths = on_gpus.outcomes.iter().map(|rank| &rank.notes["path"]);
            assert!(paths.into_iter().all(|path| path == "NCCL"), "{flags}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn adamw_with_clipping_matches_the_cpu() {
    for (ranks, layout) in [
        (1, ""),
        (3, "--strategy sfb --algo ring"),
        (4, "--strategy hove --groups 2 --cuts 2 --microbatches 2"),
    ] {
        let flags = format!("{} --log-every 1 {layout}", crate::optimizers::ADAMW);
        assert_same_on_both(ranks, &options(&flags));
    }
    assert_same_on_both(
        1,
        &options(&format!("{STEPS} --optimizer adamw --eps 1e-4")),
    );
}

#[test]
#[ignore = "needs a GPU"]
fn transformers_match_pytorch_alone_and_with_all_techniques() {
    for (model, &(ranks, all)) in MODELS.into_iter().zip(MIXTURES.iter().rev()) {
        assert_matches_pytorch(Cuda, model, (1, ""));
        assert_matches_pytorch(Cuda, model, (ranks, &format!("{all} --algo ring")));
    }
}

#[test]
#[ignore = "needs GPUs and NCCL"]
fn transformers_match_pytorch_over_nccl() {
    for (&(ranks, flags), model) in MIXTURES.iter().zip(MODELS.into_iter().cycle()) {
        if Buffer::zeroed(Place::Cuda(ranks - 1), DType::U8, 1).is_err() {
            eprintln!("skipped: {flags} needs {ranks} GPUs");
            continue;
        }
        assert_matches_pytorch(Cuda, model, (ranks, &format!("{flags} --algo nccl")));
    }
}

/// Heads of 16 values suit cuDNN's fused attention.
#[test]
#[ignore = "needs a GPU and cuDNN"]
fn a_transformer_in_bf16_follows_fp32() {
    let flags = "--model llama:layers=1,hidden=32,heads=2,ffn=24,vocab=21 --sequence 8 --batch 4";
    let exact = run(1, flags).weights;
    let travelled = distance(&exact, &run(1, &format!("{flags} --lr 0")).weights);
    for (ranks, layout) in [
        (1, ""),
        (2, "--zero 1"),
        (4, "--zero 3 --tensor-parallel 2 --sequence-parallel"),
    ] {
        let found = run_on(
            Cuda,
            ranks,
            options(&format!("{flags} {layout} --precision bf16")),
        );
        let apart = distance(&found.weights, &exact);
        assert!(
            apart < 0.1 * travelled,
            "{layout}: {apart} apart after moving {travelled}"
        );
    }
}
