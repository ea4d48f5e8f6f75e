//! Every allreduce between two threads, small, medium and large.

use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use dmlbench_collectives::{Algorithm, Collective, Operation, run_threads};

const RANKS: usize = 2;

/// The slowest rank's time for `iterations` calls, each on freshly written inputs.
fn time(collective: &Collective, len: usize, iterations: u64) -> Duration {
    let times = run_threads(RANKS, |communicator| {
        let (mut values, mut total) = (vec![0f32; len], Duration::ZERO);
        // The first call sets the algorithm up.
        for iteration in 0..=iterations {
            values.fill(1.0);
            communicator.barrier()?;
            let start = Instant::now();
            communicator.run(collective, values.as_mut_slice().into())?;
            total += start.elapsed() * u32::from(iteration > 0);
        }
        assert!(values.iter().all(|&value| value == RANKS as f32));
        Ok(total)
    });
    times.unwrap().into_iter().max().unwrap()
}

fn allreduce(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("allreduce");
    group
        .sample_size(10)
        .warm_up_time(Duration::from_millis(100));
    group.measurement_time(Duration::from_millis(300));
    let on_threads = |algorithm: &Algorithm| algorithm.is_plan() || *algorithm == Algorithm::SHM;
    for algorithm in Algorithm::all()
        .filter(on_threads)
        .filter(|a| a.supports(Operation::Allreduce))
    {
        for bytes in [8, 64 << 10, 4 << 20] {
            let collective = Collective::allreduce(algorithm);
            group.throughput(Throughput::Bytes(bytes as u64));
            group.bench_function(BenchmarkId::new(algorithm.name(), bytes), |bencher| {
                bencher.iter_custom(|iterations| time(&collective, bytes / 4, iterations));
            });
        }
    }
    group.finish();
}

criterion_group!(benches, allreduce);
criterion_main!(benches);
