//! The dependency check: finding correlated columns through the rows that they share.

use super::problem::Move;
use crate::studies::support::Sparse;

pub(super) struct Conflicts<'a> {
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
    pub(super) fn new(columns: &'a Sparse, limit: f32) -> Self {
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

    /// Keeps each move whose column's correlation with all that were kept before it is below the
    /// limit. The largest moves come first.
    pub(super) fn drop_dependent(&mut self, moves: &mut Vec<Move>) {
        moves.sort_unstable_by(|a, b| b.change.abs().total_cmp(&a.change.abs()));
        moves.retain(|candidate| self.accept(self.columns.row(candidate.coordinate)));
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
