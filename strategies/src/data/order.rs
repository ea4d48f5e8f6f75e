//! Which row fills which slot of which batch, and hence which rows a rank must hold.
//!
//! A fresh permutation of all rows in each epoch would make every rank hold every row. So slot j
//! draws only from its *lane*, the rows whose number is j modulo the batch, and each lane is
//! permuted afresh in each of its epochs. A rank then holds the lanes of its slots, and the
//! batches are the same for any number of ranks.

use std::ops::Range;

use crate::keyed::{self, Purpose};

/// Lanes differ in length by one row, so their rows are drawn at slightly different rates.
/// Below this length that would matter, and all rows are permuted together.
const SHORTEST_LANE: usize = 32;

pub(super) struct Order {
    rows: usize,
    batch: usize,
    key: Option<u64>,
    has_lanes: bool,
}

impl Order {
    pub(super) fn new(rows: usize, batch: usize, shuffle: bool, seed: u64) -> Self {
        let key = shuffle.then(|| keyed::key(seed, Purpose::Order));
        let has_lanes = shuffle && rows / SHORTEST_LANE >= batch;
        Self {
            rows,
            batch,
            key,
            has_lanes,
        }
    }

    /// Keeps each row in one slot for good, however few rows there are. It needs a batch of them.
    pub(super) fn pin(&mut self) {
        self.has_lanes = true;
    }

    pub(super) fn has_lanes(&self) -> bool {
        self.has_lanes
    }

    pub(super) fn row(&self, step: usize, slot: usize) -> usize {
        let drawn = step * self.batch + slot;
        let pick = |key: Option<u64>, index, length| {
            key.map_or(index % length, |key| shuffled(key, index, length))
        };
        if !self.has_lanes {
            return pick(self.key, drawn, self.rows);
        }
        let length = (self.rows - slot).div_ceil(self.batch);
        slot + self.batch
            * pick(
                self.key.map(|key| keyed::draw(key, slot as u64)),
                step,
                length,
            )
    }
}

/// Item `index` of an endless series of permutations of `0..length`.
///
/// A Feistel network permutes the next power of four; repeating it until the value is in range
/// keeps it a permutation.
fn shuffled(key: u64, index: usize, length: usize) -> usize {
    let key = keyed::draw(key, (index / length) as u64);
    let half = length.next_power_of_two().ilog2().div_ceil(2);
    let mask = (1 << half) - 1;
    let mut value = (index % length) as u64;
    loop {
        let (mut left, mut right) = (value >> half, value & mask);
        for round in 0..6 {
            (left, right) = (right, left ^ (keyed::draw(key, right * 8 + round) & mask));
        }
        value = left << half | right;
        if value < length as u64 {
            return value as usize;
        }
    }
}

/// The rows whose number modulo `period` is in `held`.
#[derive(Clone, Debug)]
pub(super) struct Share {
    held: Range<usize>,
    period: usize,
}

impl Share {
    pub(super) const ALL: Self = Self {
        held: 0..1,
        period: 1,
    };
    pub(super) const NONE: Self = Self {
        held: 0..0,
        period: 1,
    };

    pub(super) fn new(held: Range<usize>, period: usize) -> Self {
        assert!(period > 0 && held.end <= period, "{held:?} of {period}");
        Self { held, period }
    }

    pub(super) fn is_all(&self) -> bool {
        self.held.len() == self.period
    }

    pub(super) fn holds(&self, row: usize) -> bool {
        self.held.contains(&(row % self.period))
    }

    /// How many of the first `rows` rows are held.
    pub(super) fn count(&self, rows: usize) -> usize {
        let rest = (rows % self.period).saturating_sub(self.held.start);
        rows / self.period * self.held.len() + rest.min(self.held.len())
    }

    /// Where a held row lies among the held rows.
    pub(super) fn position(&self, row: usize) -> usize {
        assert!(self.holds(row), "row {row} belongs to another rank");
        self.count(row)
    }
}
