//! Criterion benches of each study's mechanism and baseline, at small sizes, with threads as ranks.

use std::time::Duration;

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use dmlbench_collectives::run_threads;
use dmlbench_strategies::studies::{self, Study, Trial};

/// The time of the slowest rank's measured work, without its set-up and checks.
fn measured<S: Study + Sync>(study: &S) -> Duration {
    let ranks = run_threads(S::RANKS, |comm| {
        Ok(Trial::on_cpu(comm, S::THREADS, 0)?.conduct(study)?)
    });
    let seconds = ranks.unwrap().into_iter().map(|findings| {
        assert_eq!(findings.missed_target, None);
        findings.times.iter().sum()
    });
    Duration::from_secs_f64(seconds.fold(0.0, f64::max))
}

fn bench<S: Study + Sync>(criterion: &mut Criterion, sizes: &str) {
    let mut group = criterion.benchmark_group(format!("studies/{}", S::NAME));
    group.sampling_mode(SamplingMode::Flat);
    for (name, method) in [
        ("mechanism", String::new()),
        (S::BASELINE, format!("--method {}", S::BASELINE)),
    ] {
        let study = S::from_flags(&format!("{sizes} {method}")).unwrap();
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|runs| (0..runs).map(|_| measured(&study)).sum())
        });
    }
}

fn all(criterion: &mut Criterion) {
    bench::<studies::Lasso>(criterion, "--rows 500 --columns 10000");
    bench::<studies::Topics>(criterion, "--rows 300 --columns 3000 --epochs 6");
    bench::<studies::Factorization>(criterion, "--rows 1000 --columns 1000");
    bench::<studies::Graph>(criterion, "--side 64");
    bench::<studies::NextUser>(criterion, "--rows 4096");
    bench::<studies::CodedProduct>(criterion, "--rounds 5");
    bench::<studies::CodedShuffle>(criterion, "");
    bench::<studies::Geo>(criterion, "--rows 4096 --rounds 5");
    bench::<studies::Compression>(criterion, "--rows 30000");
    bench::<studies::Search>(criterion, "--rows 2048 --grid 4 --scans 20");
    bench::<studies::Serving>(criterion, "--rows 300 --columns 200");
    bench::<studies::Ensemble>(criterion, "--rows 1024");
    bench::<studies::LockFree>(criterion, "--rows 10000");
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_secs(2));
    targets = all
}
criterion_main!(benches);
