//! Shuffling data with coded multicasts (Lee et al., 2018).
//!
//! Before each epoch the master deals the rows afresh, and each worker lacks those of its new rows
//! that it has not cached. For a set of workers, the master sends the XOR of one row for each: a row
//! that this worker lacks and exactly the others hold. Each cancels the rest from its cache.
//!
//! Switched networks have no multicast, so one receiver relays the packet to the others. The
//! master's link, which is the bottleneck, then carries it once.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dmlbench_collectives::Communicator;
use itertools::Itertools;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64Mcg;

use super::support::{Input, Sizes, count, part, require_room, share};
use super::{Study, Trial};
use crate::error::require;
use crate::{Error, Result};

const SIZES: Sizes = Sizes {
    rows: 4000,
    columns: 256,
};
const MOST_WORKERS: usize = 16;
const PACKET_TAG: u16 = 0;
/// Long runs of packets are cut to about this many bytes, so that relaying overlaps sending.
const LETTER_BYTES: usize = 32 << 10;

/// Reshuffling rows among workers that cache some of them. Rank 0 is the master.
#[derive(clap::Args)]
pub struct CodedShuffle {
    /// What the master sends
    #[arg(long, default_value = "coded")]
    method: Method,
    #[command(flatten)]
    input: Input,
    /// The share of all rows that each worker caches; at least its own
    #[arg(long, default_value = "0.5", value_parser = share)]
    cache: f64,
    /// Shuffles
    #[arg(long, value_name = "N", default_value = "3", value_parser = count(1 << 16))]
    epochs: usize,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Method {
    /// Coded packets, each once, for a worker to relay
    Coded,
    /// Coded packets, to each receiver in turn
    CodedUnicast,
    /// The rows that each worker lacks
    Uncoded,
}

impl Study for CodedShuffle {
    const NAME: &str = "coded-shuffle";
    const ABOUT: &str =
        "Coded computation: shuffling with XOR-coded multicasts, against sending missing rows";
    const BASELINE: &str = "uncoded";
    const RANKS: usize = 5;

    fn check(&self, ranks: usize) -> Result<()> {
        require!(
            (3..=MOST_WORKERS + 1).contains(&ranks),
            "this study takes a master and 2 to {MOST_WORKERS} workers, not {ranks} ranks"
        );
        let Sizes { rows, columns } = self.input.check(SIZES)?;
        require_room("the rows", &[rows, columns])
    }

    fn run(&self, trial: &mut Trial) -> Result<()> {
        let (comm, [table, _]) = (trial.comm, self.input.tables(SIZES, trial.seed)?);
        let rows: Vec<&[u8]> = table
            .features
            .chunks(table.columns)
            .map(bytemuck::cast_slice)
            .collect();
        let mut placement =
            Placement::new(rows.len(), comm.ranks() - 1, self.cache, trial.random(0));
        let is_held = |placement: &Placement, row: usize| {
            comm.rank() == 0 || placement.holders[row] >> comm.rank() & 1 == 1
        };
        let mut cache: Cache = (0..rows.len())
            .map(|row| is_held(&placement, row).then(|| rows[row].to_vec()))
            .collect();
        let sent_before = comm.traffic().bytes;
        for _ in 0..self.epochs {
            let owners = placement.deal();
            trial.time(|_| {
                let letters =
                    placement.letters(&owners, self.method, LETTER_BYTES.div_ceil(rows[0].len()));
                letters.iter().enumerate().try_for_each(|(turn, letter)| {
                    letter.deliver(comm, self.method, turn, &mut cache, rows[0].len())
                })
            })?;
            let recovered = (0..rows.len())
                .all(|row| owners[row] != comm.rank() || cache[row].as_deref() == Some(rows[row]));
            trial.verify(recovered, "a row was not recovered exactly")?;
            placement.keep(&owners);
            (0..rows.len())
                .filter(|&row| !is_held(&placement, row))
                .for_each(|row| cache[row] = None);
        }
        if comm.rank() == 0 {
            trial.report(
                "master_bytes",
                "B",
                (comm.traffic().bytes - sent_before) as f64 / self.epochs as f64,
            );
        }
        Ok(())
    }
}

/// A rank's rows, by number.
type Cache = Vec<Option<Vec<u8>>>;

/// Who caches which row. Every rank derives it from the seed. Workers are named by rank.
struct Placement {
    /// By row: a bit for each rank.
    holders: Vec<u32>,
    workers: usize,
    capacity: usize,
    random: Pcg64Mcg,
}

impl Placement {
    fn new(rows: usize, workers: usize, cached: f64, random: Pcg64Mcg) -> Self {
        let mut placement = Self {
            holders: vec![u32::MAX; rows],
            workers,
            capacity: (cached * rows as f64) as usize,
            random,
        };
        let owners = placement.deal();
        placement.keep(&owners);
        placement
    }

    /// Each row's next worker.
    fn deal(&mut self) -> Vec<usize> {
        let rows = self.holders.len();
        let shares = (0..self.workers)
            .flat_map(|worker| part(rows, worker, self.workers).map(move |_| worker + 1));
        let mut owners: Vec<usize> = shares.collect();
        owners.shuffle(&mut self.random);
        owners
    }

    /// Each worker keeps its own rows, and as many others that it held as fit, at random.
    fn keep(&mut self, owners: &[usize]) {
        let mut holders: Vec<u32> = owners.iter().map(|owner| 1 << owner).collect();
        for worker in 1..=self.workers {
            let own = owners.iter().filter(|&&owner| owner == worker).count();
            let others = (0..owners.len())
                .filter(|&row| owners[row] != worker && self.holders[row] >> worker & 1 == 1);
            let mut others: Vec<usize> = others.collect();
            others.shuffle(&mut self.random);
            others
                .iter()
                .take(self.capacity.saturating_sub(own))
                .for_each(|&row| holders[row] |= 1 << worker);
        }
        self.holders = holders;
    }

    /// What must be sent, in letters of at most `packets` packets.
    fn letters(&self, owners: &[usize], method: Method, packets: usize) -> Vec<Letter> {
        let mut sets = BTreeMap::<u32, BTreeMap<usize, Vec<usize>>>::new();
        for (row, (&owner, &holders)) in owners.iter().zip(&self.holders).enumerate() {
            if holders >> owner & 1 == 0 {
                let set = 1 << owner
                    | if method == Method::Uncoded {
                        0
                    } else {
                        holders
                    };
                sets.entry(set)
                    .or_default()
                    .entry(owner)
                    .or_default()
                    .push(row);
            }
        }
        let mut letters = Vec::new();
        // Letters that need relaying go first, while the master still has others to send.
        for lacking in sets
            .values()
            .sorted_by_key(|lacking| Reverse(lacking.len()))
        {
            for index in 0..lacking
                .values()
                .map(|rows| rows.len().div_ceil(packets))
                .max()
                .unwrap_or(0)
            {
                let piece = |(&worker, rows): (_, &Vec<usize>)| {
                    Some((worker, rows.chunks(packets).nth(index)?.to_vec()))
                };
                letters.push(Letter(lacking.iter().filter_map(piece).collect()));
            }
        }
        letters
    }
}

/// Receivers, each with the rows that it lacks. Packet i is the XOR of all their i-th rows.
struct Letter(Vec<(usize, Vec<usize>)>);

impl Letter {
    /// Adds to `packets` the rows of every receiver but `own`.
    fn mix(&self, own: usize, cache: &Cache, packets: &mut [u8], row_bytes: usize) -> Result<()> {
        for (_, rows) in self.0.iter().filter(|(worker, _)| *worker != own) {
            for (packet, &row) in packets.chunks_mut(row_bytes).zip(rows) {
                let row = cache[row]
                    .as_ref()
                    .ok_or_else(|| Error::Wrong("a row to cancel is not cached".into()))?;
                packet
                    .iter_mut()
                    .zip(row)
                    .for_each(|(packet, byte)| *packet ^= byte);
            }
        }
        Ok(())
    }

    /// This rank's part in the letter, if it has one. Receivers relay by `turn`.
    fn deliver(
        &self,
        comm: &Communicator,
        method: Method,
        turn: usize,
        cache: &mut Cache,
        row_bytes: usize,
    ) -> Result<()> {
        let (own, relay) = (comm.rank(), self.0[turn % self.0.len()].0);
        let source = |worker: usize| {
            if method == Method::Coded && worker != relay {
                relay
            } else {
                0
            }
        };
        let lacking = self.0.iter().find(|(worker, _)| *worker == own);
        let mut packets = match lacking {
            Some(_) => comm.fetch(Some(source(own)), PACKET_TAG)?.1,
            None if own > 0 => return Ok(()),
            None => {
                let mut packets = vec![
                    0;
                    self.0.iter().map(|(_, rows)| rows.len()).max().unwrap_or(0)
                        * row_bytes
                ];
                self.mix(own, cache, &mut packets, row_bytes)?;
                packets
            }
        };
        for &(worker, _) in self.0.iter().filter(|(worker, _)| source(*worker) == own) {
            comm.post(worker, PACKET_TAG, packets.clone())?;
        }
        if let Some((_, rows)) = lacking {
            self.mix(own, cache, &mut packets, row_bytes)?;
            rows.iter()
                .zip(packets.chunks(row_bytes))
                .for_each(|(&row, packet)| cache[row] = Some(packet.to_vec()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::studies::support::conduct;

    /// Every run checks that each worker recovers its rows bit for bit.
    #[test]
    fn coding_recovers_every_row_and_spares_the_master_only_with_multicast() {
        let [coded, unicast, uncoded] = ["coded", "coded-unicast", "uncoded"].map(|method| {
            let findings = conduct::<CodedShuffle>(
                &format!("--rows 2001 --columns 3 --method {method}"),
                5,
                1,
            );
            findings.figure("master_bytes").unwrap()
        });
        let missing = 0.5 * 2001.0 * 12.0;
        assert!((uncoded / missing - 1.0).abs() < 0.05, "{uncoded}");
        // Of 4 workers that each cache half, the paper expects a saving of 2.3 for many rows.
        assert!(
            uncoded / coded > 1.9 && unicast >= uncoded,
            "{coded} {unicast} {uncoded}"
        );
    }

    #[test]
    fn empty_and_full_caches_and_fewer_rows_than_workers_work() {
        let sent = |flags: &str| {
            conduct::<CodedShuffle>(&format!("--columns 2 {flags}"), 4, 1).bytes_sent[0]
        };
        assert_eq!(sent("--rows 50 --cache 1"), 0.0);
        assert!(sent("--rows 50 --cache 0") > 0.0 && sent("--rows 2 --epochs 9") > 0.0);
    }
}
