//! Which coordinates a round updates.

use rand::RngExt;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64Mcg;

use super::{Lasso, Method};
use crate::studies::support::Sparse;

pub(super) struct Scheduler<'a> {
    method: Method,
    pub(super) block: usize,
    random: Pcg64Mcg,
    /// Every coordinate in a random order, and how far the current pass has come. Priorities take
    /// over after one pass, when each coordinate has a last change.
    order: Vec<usize>,
    passed: usize,
    priorities: Priorities,
    least_priority: f64,
    conflicts: Conflicts<'a>,
    picked: Vec<usize>,
}

impl<'a> Scheduler<'a> {
    pub(super) fn new(
        options: &Lasso,
        columns: &'a Sparse,
        penalty: f64,
        mut random: Pcg64Mcg,
    ) -> Self {
        let tuned = match options.method {
            Method::Strads | Method::Priority => 128,
            Method::Random => 256,
        };
        let mut order: Vec<usize> = (0..columns.rows()).collect();
        order.shuffle(&mut random);
        let least_priority = (options.least_priority * penalty * penalty).max(f64::MIN_POSITIVE);
        Self {
            method: options.method,
            block: options
                .coordinates
                .unwrap_or(tuned.min(columns.rows() / 64))
                .clamp(1, columns.rows()),
            random,
            priorities: Priorities::new(order.len()),
            order,
            passed: 0,
            least_priority,
            conflicts: Conflicts::new(columns, options.correlation as f32),
            picked: Vec::new(),
        }
    }

    pub(super) fn schedule(&mut self) -> &[usize] {
        let coordinates = self.order.len();
        self.picked.clear();
        if self.passed == coordinates && self.method == Method::Random {
            self.order.shuffle(&mut self.random);
            self.passed = 0;
        }
        if self.passed < coordinates {
            let end = coordinates.min(self.passed + self.block);
            self.picked.extend(&self.order[self.passed..end]);
            self.passed = end;
        } else {
            for _ in 0..self.block {
                self.picked
                    .push(self.priorities.draw(self.least_priority, &mut self.random));
            }
            self.picked.sort_unstable();
            self.picked.dedup();
        }
        if self.method == Method::Strads {
            self.conflicts.drop_dependent(&mut self.picked);
        }
        &self.picked
    }

    /// Takes note of how far each picked coordinate moved.
    pub(super) fn learn(&mut self, changes: &[f64]) {
        if self.method != Method::Random {
            for (&coordinate, change) in self.picked.iter().zip(changes) {
                self.priorities.set(coordinate, change * change);
            }
        }
    }
}

/// Squared last changes, as the leaves of a binary tree of sums.
struct Priorities(Vec<f64>);

impl Priorities {
    fn new(coordinates: usize) -> Self {
        Self(vec![0.0; 2 * coordinates])
    }

    fn set(&mut self, coordinate: usize, priority: f64) {
        let mut node = self.0.len() / 2 + coordinate;
        if self.0[node] != priority {
            self.0[node] = priority;
            while node > 1 {
                node /= 2;
                self.0[node] = self.0[2 * node] + self.0[2 * node + 1];
            }
        }
    }

    /// A coordinate, with a probability in proportion to its priority plus `least`.
    fn draw(&self, least: f64, random: &mut Pcg64Mcg) -> usize {
        let (coordinates, mut node) = (self.0.len() / 2, 1);
        let mut point = random.random::<f64>() * (self.0[1] + least * coordinates as f64);
        if point >= self.0[1] {
            return random.random_range(0..coordinates);
        }
        while node < coordinates {
            let right = point >= self.0[2 * node];
            point -= if right { self.0[2 * node] } else { 0.0 };
            node = 2 * node + usize::from(right);
        }
        node - coordinates
    }
}

/// Finds correlated columns through the rows that they share.
struct Conflicts<'a> {
    columns: &'a Sparse,
    limit: f32,
    /// By row: the latest of the accepted columns' entries there, or 0.
    latest: Vec<u32>,
    /// From 1 on.
    entries: Vec<Entry>,
    /// By accepted column: its dot product with the candidate.
    products: Vec<f32>,
    touched: Vec<u32>,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    row: u32,
    value: f32,
    accepted: u32,
    earlier: u32,
}

impl<'a> Conflicts<'a> {
    fn new(columns: &'a Sparse, limit: f32) -> Self {
        let (latest, entries) = (vec![0; columns.columns], vec![Entry::default()]);
        Self {
            columns,
            limit,
            latest,
            entries,
            products: Vec::new(),
            touched: Vec::new(),
        }
    }

    /// Keeps each candidate whose correlation with all that were kept before it is below the limit.
    fn drop_dependent(&mut self, candidates: &mut Vec<usize>) {
        candidates.retain(|&candidate| self.accept(self.columns.row(candidate)));
        self.entries
            .drain(1..)
            .for_each(|entry| self.latest[entry.row as usize] = 0);
        self.products.clear();
    }

    fn accept(&mut self, column: &[(u32, f32)]) -> bool {
        for &(row, value) in column {
            let mut at = self.latest[row as usize];
            while at != 0 {
                let entry = self.entries[at as usize];
                self.products[entry.accepted as usize] += value * entry.value;
                self.touched.push(entry.accepted);
                at = entry.earlier;
            }
        }
        let products = self
            .touched
            .drain(..)
            .map(|other| std::mem::take(&mut self.products[other as usize]).abs());
        let worst = products.fold(0.0, f32::max);
        if worst > 0.0 && worst >= self.limit {
            return false;
        }
        for &(row, value) in column {
            let earlier =
                std::mem::replace(&mut self.latest[row as usize], self.entries.len() as u32);
            self.entries.push(Entry {
                row,
                value,
                accepted: self.products.len() as u32,
                earlier,
            });
        }
        self.products.push(0.0);
        true
    }
}
