//! The symbolic checker, and the bytes that plans send.

use dmlbench_collectives::plan::{Merge, Plan, Shape, Steps, check, chunk};
use dmlbench_collectives::{Algorithm, Collective, Graph, Operation, run_threads};
use dmlbench_kernels::DType;
use strum::VariantArray;

fn shapes(algorithm: Algorithm, operation: Operation, ranks: usize) -> Vec<Shape> {
    let plain = Collective::new(operation, algorithm);
    let graphs = [
        Graph::Successors(3),
        Graph::Expander(2),
        Graph::Complete,
        Graph::Halton,
    ];
    let variants: Vec<_> = match operation {
        _ if operation.has_root() => vec![plain.root(ranks / 2), plain.root(ranks - 1)],
        Operation::Mix => graphs.map(Collective::mix).into(),
        _ if algorithm == Algorithm::PS => [1, 3, ranks - 1].map(|n| plain.servers(n)).into(),
        _ => Vec::new(),
    };
    let valid = variants
        .into_iter()
        .chain([plain])
        .filter(|c| c.check(ranks).is_ok());
    valid.map(|collective| collective.shape(ranks)).collect()
}

#[test]
fn every_plan_is_proved_for_1_to_64_ranks() {
    for algorithm in Algorithm::all().filter(|algorithm| algorithm.is_plan()) {
        for &operation in Operation::VARIANTS
            .iter()
            .filter(|&&o| algorithm.supports(o))
        {
            for shape in (1..=64).flat_map(|ranks| shapes(algorithm, operation, ranks)) {
                if let Err(flaw) = check(&*algorithm.plan(shape).unwrap(), &shape) {
                    panic!("{algorithm} on {shape:?}: {flaw}");
                }
            }
        }
    }
}

/// A one-chunk plan of so many rounds.
struct Sketch(usize, fn(usize, usize, &mut Steps));

impl Plan for Sketch {
    fn chunks(&self) -> usize {
        1
    }

    fn rounds(&self) -> usize {
        self.0
    }

    fn round(&self, rank: usize, round: usize, steps: &mut Steps) {
        self.1(rank, round, steps);
    }
}

#[test]
fn the_checker_finds_each_kind_of_flaw() {
    let flaw = |ranks, sketch: Sketch| {
        check(&sketch, &Shape::new(Operation::Allreduce, ranks))
            .unwrap_err()
            .to_string()
    };
    let swap = |rank: usize, _, steps: &mut Steps| {
        steps.send(1 - rank, chunk(0));
        steps.receive(1 - rank, chunk(0), Merge::Add);
    };
    check(&Sketch(1, swap), &Shape::new(Operation::Allreduce, 2)).unwrap();
    assert!(flaw(2, Sketch(0, swap)).contains("inputs [(0, 0)], not"));
    assert!(flaw(2, Sketch(2, swap)).contains("ends with"));
    let both_send_first = |rank: usize, round, steps: &mut Steps| match round {
        0 => steps.send(1 - rank, chunk(0)),
        _ => steps.receive(1 - rank, chunk(0), Merge::Add),
    };
    assert!(flaw(2, Sketch(2, both_send_first)).contains("waits for rank 1 to receive"));
    let own_value_first = |rank: usize, _, steps: &mut Steps| {
        for other in [(rank + 1) % 3, (rank + 2) % 3] {
            steps.send(other, chunk(0));
            steps.receive(other, chunk(0), Merge::Add);
        }
    };
    assert!(flaw(3, Sketch(1, own_value_first)).contains("different orders"));
}

/// What each rank sends, after checking that the plan and the counter agree on it.
fn bytes_sent(collective: Collective, ranks: usize, len: usize) -> Vec<u64> {
    let collective = collective.segment(Some(200));
    let counted = run_threads(ranks, |communicator| {
        communicator.run(&collective, vec![0f32; len].as_mut_slice().into())?;
        communicator.barrier()?;
        Ok(communicator.traffic().bytes)
    })
    .unwrap();
    let schedule = collective.schedule(ranks, len, DType::F32).unwrap();
    let planned: Vec<_> = (0..ranks).map(|rank| schedule.bytes_sent(rank)).collect();
    assert_eq!(counted, planned, "{collective:?}");
    counted
}

#[test]
fn counted_bytes_equal_planned_bytes_and_the_closed_forms() {
    const LEN: usize = 840;
    let m = 4 * LEN as u64;
    for ranks in [1, 2, 3, 5, 8] {
        let p = ranks as u64;
        let sent =
            |name: &str| bytes_sent(Collective::allreduce(name.parse().unwrap()), ranks, LEN);
        for name in ["ring", "halton", "halton-window", "halton-chord", "ps"] {
            assert_eq!(sent(name), vec![2 * m * (p - 1) / p; ranks], "{name}");
        }
        for name in ["tree", "double-tree", "halving-doubling"] {
            assert_eq!(sent(name).iter().sum::<u64>(), 2 * (p - 1) * m, "{name}");
        }
        assert_eq!(
            sent("tree")[0],
            m * u64::from(p.next_power_of_two().ilog2())
        );
        assert!(sent("double-tree").iter().all(|&bytes| bytes <= 2 * m));
        assert_eq!(sent("mesh"), vec![(p - 1) * m; ranks]);
    }
    for operation in [
        Operation::Broadcast,
        Operation::Allgather,
        Operation::Alltoall,
    ] {
        let handed = run_threads(3, |world| {
            let collective = Collective::new(operation, Algorithm::SHM);
            world.run(&collective, [0f32; LEN].as_mut_slice().into())?;
            Ok(world.traffic().bytes)
        });
        let direct = Collective::new(operation, Algorithm::DIRECT);
        assert_eq!(handed.unwrap(), bytes_sent(direct, 3, LEN));
    }
    let dedicated = bytes_sent(Collective::allreduce(Algorithm::PS).servers(2), 5, LEN);
    assert_eq!(dedicated, [m, m, m, 3 * m / 2, 3 * m / 2]);
    assert_eq!(
        bytes_sent(Collective::mix(Graph::Halton), 6, LEN),
        [2 * m; 6]
    );
}

#[test]
fn no_message_passes_the_limit_even_past_32_bit_counts() {
    let len = (1 << 33) + 5;
    let allreduces = Algorithm::all().filter(|a| a.is_plan() && a.supports(Operation::Allreduce));
    for algorithm in allreduces {
        let collective = Collective::allreduce(algorithm).segment(Some(0));
        let schedule = collective.schedule(3, len, DType::F32).unwrap();
        let mut steps = Steps::default();
        for round in 0..schedule.plan().rounds() {
            for step in steps.of(schedule.plan(), 0, round) {
                assert!((0..schedule.lanes()).all(|lane| schedule.bytes(lane, step) <= 1 << 30));
            }
        }
        let total: u64 = (0..3).map(|rank| schedule.bytes_sent(rank)).sum();
        assert!(total >= 4 * 4 * len as u64, "{algorithm}");
    }
}
