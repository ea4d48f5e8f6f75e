//! Schedules, partitions, tuning decisions and refusals, none of which needs a device.

use std::collections::HashMap;

use dmlbench_strategies::check;
use dmlbench_strategies::plan::{
    Costs, Crew, LayerCost, Layout, Method, Partition, Plan, Schedule, Tuner, Turn,
};
use itertools::{Itertools, iproduct};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::runs::options;

/// When the last turn ends, if a forward pass takes 1 and a backward pass 2.
fn makespan(schedule: Schedule, stages: usize, microbatches: usize) -> usize {
    let mut queues = (0..stages)
        .map(|s| {
            schedule
                .turns(s, stages, microbatches)
                .into_iter()
                .peekable()
        })
        .collect_vec();
    let (mut free, mut ends) = (vec![0; stages], HashMap::new());
    for stage in (0..stages).cycle().take(2 * microbatches * stages * stages) {
        let (needs, done, length) = match queues[stage].peek() {
            Some(&Turn::Forward(m)) => (
                stage.checked_sub(1).map(|s| (s, m, 'f')),
                (stage, m, 'f'),
                1,
            ),
            Some(&Turn::Backward(m)) if stage + 1 == stages => {
                (Some((stage, m, 'f')), (stage, m, 'b'), 2)
            }
            Some(&Turn::Backward(m)) => (Some((stage + 1, m, 'b')), (stage, m, 'b'), 2),
            None => continue,
        };
        if let Some(ready) = needs.map_or(Some(0), |turn| ends.get(&turn).copied()) {
            free[stage] = free[stage].max(ready) + length;
            ends.insert(done, free[stage]);
            queues[stage].next();
        }
    }
    assert_eq!(
        ends.len(),
        2 * stages * microbatches,
        "the schedule deadlocks"
    );
    free[0]
}

#[test]
fn the_bubble_and_the_live_microbatches_follow_the_formulas() {
    for (schedule, k, m) in iproduct!(
        [Schedule::GPipe, Schedule::OneForwardOneBackward],
        1..7,
        1..10
    ) {
        let elapsed = makespan(schedule, k, m);
        // idle / elapsed = (K − 1) / (m + K − 1)
        assert_eq!(
            (elapsed - 3 * m) * (m + k - 1),
            (k - 1) * elapsed,
            "{schedule:?} {k} {m}"
        );
        for stage in 0..k {
            let change = |turn| {
                if matches!(turn, Turn::Forward(_)) {
                    1
                } else {
                    -1
                }
            };
            let (mut live, mut most) = (0, 0);
            for turn in schedule.turns(stage, k, m) {
                live += change(turn);
                most = live.max(most);
            }
            let expected = if schedule == Schedule::GPipe {
                m
            } else {
                m.min(k - stage)
            };
            assert_eq!(
                (most as usize, schedule.live(stage, k, m)),
                (expected, expected)
            );
        }
    }
}

/// Every way to write `total` as `parts` positive numbers, as running sums.
fn running_sums(total: usize, parts: usize) -> Vec<Vec<usize>> {
    (1..total)
        .combinations(parts - 1)
        .map(|cuts| [vec![0], cuts, vec![total]].concat())
        .collect()
}

#[test]
fn the_partition_equals_brute_force() {
    let mut random = Pcg64Mcg::seed_from_u64(4);
    for _ in 0..300 {
        let (layers, ranks) = (random.random_range(1..8), random.random_range(1..7));
        let stages = random.random_range(1..=usize::min(layers, ranks));
        let mut draw = || random.random_range(0.1..4.0);
        let layer = |_| LayerCost {
            seconds: draw(),
            weight_bytes: draw(),
            output_bytes: draw(),
        };
        let costs = Costs {
            layers: (0..layers).map(layer).collect(),
            bandwidth: draw(),
            groups: 1 + ranks % 2,
        };
        let crews = (0..stages)
            .map(|_| Crew {
                replicas: 1..=ranks,
                slowdown: draw(),
            })
            .collect_vec();
        let bottleneck = |ends: &[usize], replicas: &[usize]| {
            let stage = |s: usize| {
                costs.stage_seconds(ends[s]..ends[s + 1], replicas[s], crews[s].slowdown)
            };
            (0..stages).map(stage).fold(0.0, f64::max)
        };
        let best = iproduct!(running_sums(layers, stages), running_sums(ranks, stages))
            .map(|(ends, used)| {
                bottleneck(&ends, &used.windows(2).map(|w| w[1] - w[0]).collect_vec())
            })
            .fold(f64::INFINITY, f64::min);

        let (found, claimed) = costs.partition(&crews, ranks, &|_, _, _| true).unwrap();
        assert_eq!(found.replicas.iter().sum::<usize>(), ranks);
        assert!(
            (bottleneck(&[&[0], &found.ends[..]].concat(), &found.replicas) - best).abs() < 1e-9
        );
        assert!((claimed - best).abs() < 1e-9);
    }
}

/// Runs a tuner over 24 equal layers for 200 windows. Returns its last layout and its moves.
fn tune(
    groups: usize,
    ends: &[usize],
    noise: f64,
    slowdown: impl Fn(usize, usize) -> f64,
) -> (String, usize) {
    let layer = LayerCost {
        seconds: 1.0,
        weight_bytes: 0.0,
        output_bytes: 0.0,
    };
    let mut tuner = Tuner::new(
        Costs {
            layers: vec![layer; 24],
            bandwidth: 1.0,
            groups,
        },
        120,
    );
    let partition = Partition {
        ends: ends.to_vec(),
        replicas: vec![1; ends.len()],
    };
    let mut layout = Layout::new(&partition, groups, 0, 120 * groups, 12);
    let (mut random, mut moves) = (Pcg64Mcg::seed_from_u64(1), 0);
    for window in 0..200 {
        let work = |rank| (layout.layers(rank).len() * layout.samples(rank)) as f64 / 120.0;
        let busy = |rank| {
            work(rank) * slowdown(window, rank) * (1.0 + noise * random.random_range(-1.0..1.0))
        };
        if let Some(better) = tuner.observe(
            &layout,
            &(0..layout.workers()).map(busy).collect_vec(),
            &|_| true,
        ) {
            (layout, moves) = (better, moves + 1);
        }
    }
    (layout.to_string(), moves)
}

#[test]
fn tuning_moves_layers_first_and_samples_when_that_is_not_enough() {
    let slow =
        |ranks: &'static [usize]| move |_, rank| if ranks.contains(&rank) { 3.0 } else { 1.0 };
    assert_eq!(
        tune(1, &[12, 24], 0.0, slow(&[1])),
        ("1 x (120 samples, cuts 18)".into(), 1)
    );
    let both = "1 x (180 samples, cuts 12) + 1 x (60 samples, cuts 12)";
    assert_eq!(tune(2, &[12, 24], 0.0, slow(&[2, 3])), (both.into(), 1));
    let (layout, moves) = tune(2, &[12, 24], 0.0, slow(&[0]));
    assert_eq!(
        (&*layout, moves),
        ("1 x (96 samples, cuts 6) + 1 x (144 samples, cuts 12)", 1)
    );
    let passing = |window, rank| if rank == 1 && window < 100 { 3.0 } else { 1.0 };
    assert_eq!(
        tune(1, &[12, 24], 0.0, passing),
        ("1 x (120 samples, cuts 12)".into(), 2)
    );
}

#[test]
fn tuning_does_not_flap_under_noise() {
    assert_eq!(tune(2, &[8, 16, 24], 0.15, |_, _| 1.0).1, 0);
    assert_eq!(
        tune(1, &[8, 16, 24], 0.15, |_, rank| if rank == 1 {
            3.0
        } else {
            1.0
        })
        .1,
        1
    );
    let one_bad_window = |window: usize, rank| {
        if window.is_multiple_of(2) && rank == 0 {
            5.0
        } else {
            1.0
        }
    };
    assert_eq!(tune(1, &[12, 24], 0.05, one_bad_window).1, 0);
}

#[test]
fn automatic_sfb_switches_at_the_break_even() {
    // 2·J·D / (J + D) is 150 for the first layer and 19.35 for the second.
    let methods = |batch: usize| {
        let plan = Plan::estimated(
            &options(&format!(
                "--model mlp:100-300-10 --sfb auto --bucket 0 --no-overlap --batch {batch}"
            )),
            3,
        );
        plan.unwrap()
            .buckets
            .iter()
            .rev()
            .map(|bucket| bucket.method)
            .collect_vec()
    };
    assert_eq!(methods(19), [Method::Factors, Method::Factors]);
    assert_eq!(methods(20), [Method::Factors, Method::Allreduce]);
    assert_eq!(methods(149), [Method::Factors, Method::Allreduce]);
    assert_eq!(methods(150), [Method::Allreduce, Method::Allreduce]);
}

#[test]
fn vgg19_sends_862_megabytes_from_each_of_four_ranks() {
    let options = options("--model vgg19 --algo ring --bucket 1048576");
    let plan = Plan::estimated(&options, 4).unwrap();
    let mut sent = 0;
    for bucket in &plan.buckets {
        let len = bucket.parameters(&options.model).len();
        let schedule = bucket
            .collective(&options)
            .schedule(4, len, dmlbench_kernels::DType::F32)
            .unwrap();
        sent += schedule.bytes_sent(0);
    }
    assert_eq!(sent, 143_667_240 * 4 * 2 * 3 / 4);
    assert_eq!(sent / 1_000_000, 862);
}

#[test]
fn an_impossible_layout_is_refused_with_one_that_works() {
    let refusals = [
        (
            6,
            "--strategy horizontal",
            "more than the model's 5 layers",
            "--stages 5",
        ),
        (
            6,
            "--strategy horizontal",
            "more than the model's 5 layers",
            "--strategy hove --groups 2",
        ),
        (
            6,
            "--strategy hove --groups 4",
            "do not divide 6 ranks",
            "--groups 3",
        ),
        (
            6,
            "--strategy hove --groups 4",
            "do not divide 6 ranks",
            "--ranks 8",
        ),
        (
            2,
            "--strategy horizontal --cuts 1/3",
            "take 3 ranks",
            "--ranks 3",
        ),
        (
            3,
            "--strategy horizontal --cuts 3/3",
            "cuts must rise",
            "--cuts 1/3",
        ),
        (
            2,
            "--strategy horizontal --cuts 5",
            "cuts must rise",
            "--cuts 2",
        ),
        (
            3,
            "--strategy horizontal --replicas 3/1",
            "take 4 ranks",
            "--ranks 4",
        ),
        (4, "--batch 3", "with no sample", "--batch 4"),
        (4, "--microbatches 10", "too small", "--microbatches 9"),
        (2, "--algo ps --servers 2", "leave none", "--ranks 3"),
        (
            2,
            "--memory 15000",
            "of memory",
            "--strategy vertical --ranks 2 --microbatches 4",
        ),
        (
            2,
            "--memory 9000",
            "of memory",
            "--strategy horizontal --ranks 2",
        ),
        (
            2,
            "--memory 5000",
            "of memory",
            "--strategy horizontal --ranks",
        ),
    ];
    for (ranks, flags, cause, remedy) in refusals {
        let message = check(&options(flags), ranks).expect_err(flags).to_string();
        assert!(
            message.contains(cause) && message.contains(remedy),
            "{flags}: {message}"
        );
        let remedy = if cause == "of memory" {
            &message[message.rfind("--strategy").unwrap()..]
        } else {
            remedy
        };
        let (mut ranks, mut flags) = (ranks, flags.to_owned());
        for (flag, value) in remedy.split(' ').tuples() {
            match flag {
                "--ranks" => ranks = value.parse().unwrap(),
                _ => flags += &format!(" {flag} {value}"),
            }
        }
        check(&options(&flags), ranks).unwrap_or_else(|error| panic!("{message}, but: {error}"));
    }
    let hopeless = check(&options("--memory 100"), 2).unwrap_err().to_string();
    assert!(hopeless.contains("no layout fits"), "{hopeless}");
}
