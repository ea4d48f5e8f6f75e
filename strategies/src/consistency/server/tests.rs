//! What whole runs cannot produce at will: every set of stragglers, every share of zeros, and
//! many servers.

use clap::Parser;
use dmlbench_kernels::DeviceOptions;
use itertools::Itertools;

use super::Service;
use super::message::{Header, KeyCache, Keys, Pull, Push, Request};
use super::placement::Placement;
use super::shard::Shard;
use crate::consistency::wire::{Reader, Writer};
use crate::plan::Plan;
use crate::state::Snapshot;
use crate::{Options, Spec};

/// The batch, and the model's parameters.
const ROWS: usize = 13;

/// A worker's first push, where the gradient of row r is the r-th unit vector.
fn first_push(worker: usize, rows: &std::ops::Range<usize>) -> Vec<u8> {
    let request = Request {
        finished: 1,
        flushed: 1,
        push: Push {
            keys: Keys::All,
            values: (0..ROWS)
                .map(|row| f32::from(rows.contains(&row)))
                .collect(),
            factors: Vec::new(),
        },
        pull: Pull::weights(Keys::All, 1),
    };
    let mut out = Header {
        shard: 0,
        worker,
        sequence: 1,
    }
    .begin();
    request.write(&mut KeyCache::new(false), &mut out);
    out.0
}

/// The fewest stragglers that hold a step up. Whoever is late, every answer must be exact.
fn fewest_to_stall(workers: usize, scheme: &str) -> usize {
    let flags = format!(
        "train --model mlp:12-1 --batch {ROWS} --lr 1 --momentum 0 --servers 1 --protocol {scheme}"
    );
    let spec = Spec::new(&Options::parse_from(flags.split(' '))).unwrap();
    let service = Service::new(&spec, spec.sync.server().unwrap(), workers + 1).unwrap();
    let mut layout = Plan::estimated(&spec, workers + 1).unwrap().layout;
    layout.repeat_rows(&spec).unwrap();
    let rows = |worker: usize| &layout.groups[worker].rows;
    let mut device = dmlbench_kernels::open(&DeviceOptions::default()).unwrap();

    let mut fewest = usize::MAX;
    for late in (0..workers).powerset() {
        let state = Snapshot {
            weights: vec![0.0; ROWS],
            state: Vec::new(),
        };
        let mut shard = Shard::new(&service, 0, 0..ROWS, state);
        let mut answers_after = |senders: &[usize]| {
            for &worker in senders {
                let message = first_push(worker, rows(worker));
                let (header, body) = Header::read(&message).unwrap();
                shard.receive(header, body, true, &mut *device).unwrap();
            }
            let answers = shard.answers();
            for (_, answer) in &answers {
                let mut body = Header::read(answer).unwrap().1;
                let (clock, weights) = (body.number(), body.compressed());
                assert_eq!(
                    (clock, weights),
                    (1, vec![-1.0; ROWS]),
                    "{scheme} without {late:?}"
                );
            }
            answers.len()
        };
        let prompt = (0..workers)
            .filter(|worker| !late.contains(worker))
            .collect_vec();
        let covered = (0..ROWS).all(|row| prompt.iter().any(|&w| rows(w).contains(&row)));
        let answered = answers_after(&prompt);
        assert_eq!(
            answered,
            if covered { prompt.len() } else { 0 },
            "{scheme} without {late:?}"
        );
        assert_eq!(answered + answers_after(&late), workers);
        if !covered {
            fewest = fewest.min(late.len());
        }
    }
    fewest
}

#[test]
fn gradient_coding_survives_every_set_of_stragglers_that_it_should() {
    for workers in 1..=8_usize {
        for tolerated in (0..workers).filter(|tolerated| workers.is_multiple_of(tolerated + 1)) {
            let scheme = format!("gradient-coding --tolerate {tolerated}");
            assert_eq!(fewest_to_stall(workers, &scheme), tolerated + 1);
        }
    }
}

#[test]
fn coupons_end_a_step_exactly_when_the_batch_is_covered() {
    for (workers, coupons, seed) in itertools::iproduct!(3..=7, 1..=3, 0..3) {
        let scheme = format!("coupons --coupons {coupons} --seed {seed}");
        assert!((1..=workers / coupons).contains(&fewest_to_stall(workers, &scheme)));
    }
}

#[test]
fn each_zero_among_listed_values_saves_its_bytes() {
    let keys = Keys::List((0..96).collect());
    for zeros in 0..=96 {
        let values: Vec<_> = (0..96).map(|key| f32::from(key >= zeros)).collect();
        let mut out = Writer::default();
        keys.write_values(&values, &mut out);
        assert_eq!(Reader(&out.0).compressed(), values);
        let (lengths, bitmap) = (2, 12);
        let shortest = (4 * 96).min(4 * (96 - zeros) + bitmap);
        assert!(out.0.len() <= lengths + shortest, "{zeros} zeros");
    }
}

#[test]
fn the_nth_server_takes_or_leaves_an_nth_of_the_keys_and_no_others_move() {
    const SERVERS: usize = 48;
    let [joins, leaves] = [1, 2].map(|step| [step; SERVERS - 1].iter().join("/"));
    let flags = format!(
        "train --model mlp:99-1000 --protocol server --servers {SERVERS} \
         --add-server-at {joins} --remove-server-at {leaves}"
    );
    let spec = Spec::new(&Options::parse_from(flags.split(' '))).unwrap();
    let service = Service::new(&spec, spec.sync.server().unwrap(), SERVERS + 1).unwrap();
    let (mut placement, mut ratios) = (Placement::new(&service), Vec::new());
    let owners = |placement: &Placement| {
        let mut owners = vec![usize::MAX; 100_000];
        let shares = (0..SERVERS).map(|server| placement.share(server));
        assert_eq!(
            shares.clone().map(|share| share.len()).sum::<usize>(),
            owners.len()
        );
        for (server, share) in shares.enumerate() {
            share
                .pieces()
                .for_each(|(keys, _)| owners[keys].fill(server));
        }
        assert!(!owners.contains(&usize::MAX));
        owners
    };
    while placement.next_change().is_some() {
        let before = placement.clone();
        placement.advance();
        let (old, new) = (before.members(), placement.members());
        let (mover, servers) = match new.len() > old.len() {
            true => (new[new.len() - 1], new.len()),
            false => (old[0], old.len()),
        };
        let pairs = owners(&before).into_iter().zip(owners(&placement));
        let moved = pairs.filter(|(from, to)| from != to).collect_vec();
        assert!(moved.iter().all(|&(from, to)| from == mover || to == mover));
        ratios.push((moved.len() * servers) as f64 / 1e5);
    }
    // With 256 points a share has a standard deviation of 1/16 of itself.
    assert_eq!(ratios.len(), 2 * (SERVERS - 1));
    assert!(
        ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.25),
        "{ratios:?}"
    );
    assert!((ratios.iter().sum::<f64>() / ratios.len() as f64 - 1.0).abs() < 0.03);
}
