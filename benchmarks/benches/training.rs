//! A training step by each strategy, with threads as ranks.

use std::time::Duration;

use clap::Parser;
use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use dmlbench_collectives::run_threads;
use dmlbench_kernels::{DeviceOptions, open};
use dmlbench_strategies::{Options, train};

const CASES: [(&str, usize, &str); 8] = [
    ("one-rank", 1, ""),
    ("one-rank-cnn", 1, "--model cnn --batch 64"),
    ("vertical", 2, ""),
    ("sfb", 2, "--strategy sfb"),
    (
        "gpipe",
        2,
        "--strategy horizontal --cuts 1 --schedule gpipe",
    ),
    ("1f1b", 2, "--strategy horizontal --cuts 1"),
    (
        "pipedream",
        2,
        "--strategy horizontal --cuts 1 --schedule pipedream",
    ),
    ("hove", 4, "--strategy hove --groups 2 --cuts 1"),
];

/// The slowest rank's time for the steps, without set-up and warm-up.
fn time(options: &Options, ranks: usize) -> Duration {
    let seconds = run_threads(ranks, |comm| {
        let outcome = train(options, comm, &mut *open(&DeviceOptions::default())?)?;
        Ok(outcome.steps.iter().map(|step| step.total).sum::<f64>())
    });
    Duration::from_secs_f64(
        seconds
            .expect("training works")
            .into_iter()
            .fold(0.0, f64::max),
    )
}

fn training(criterion: &mut Criterion) {
    for (name, ranks, flags) in CASES {
        bench(criterion, "training-step", name, ranks, flags);
    }
}

/// Sufficient factors against a broadcast of full matrices and against the ring.
fn factors(criterion: &mut Criterion) {
    let ways = [
        ("factors", "--strategy sfb"),
        ("full-matrices", "--algo mesh"),
        ("ring", "--algo ring"),
    ];
    for workload in ["mlr", "l2-mlr", "metric"] {
        for (name, way) in ways {
            let flags = format!("--model {workload}:2000-1000 --batch 32 --lr 0.0001 {way}");
            bench(criterion, workload, name, 2, &flags);
        }
    }
}

fn bench(criterion: &mut Criterion, group: &str, name: &str, ranks: usize, flags: &str) {
    let mut group = criterion.benchmark_group(group);
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    group
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(3));
    let flags = format!("train --data generated:2048 --eval-every 0 --warmup 1 {flags}");
    let mut options = Options::parse_from(flags.split_whitespace());
    group.throughput(Throughput::Elements(options.batch as u64));
    group.bench_function(name, |bencher| {
        bencher.iter_custom(|steps| {
            options.steps = steps as usize;
            time(&options, ranks)
        });
    });
    group.finish();
}

criterion_group!(benches, training, factors);
criterion_main!(benches);
