//! Sparse matrices.

use std::ops::Range;

/// Compressed sparse rows. Within a row, columns rise.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sparse {
    starts: Vec<usize>,
    entries: Vec<(u32, f32)>,
    pub(crate) columns: usize,
}

impl Sparse {
    pub(crate) fn new(columns: usize) -> Self {
        Self {
            starts: vec![0],
            entries: Vec::new(),
            columns,
        }
    }

    /// Appends a row whose entries may come in any order. Of equal columns, the first stays.
    pub(crate) fn push(&mut self, entries: impl IntoIterator<Item = (u32, f32)>) {
        let start = self.entries.len();
        self.entries.extend(entries);
        if !self.entries[start..].is_sorted_by(|a, b| a.0 < b.0) {
            let mut row = self.entries.split_off(start);
            row.sort_by_key(|entry| entry.0);
            row.dedup_by_key(|entry| entry.0);
            self.entries.extend(row);
        }
        self.starts.push(self.entries.len());
    }

    pub(crate) fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    pub(crate) fn entries(&self) -> usize {
        self.entries.len()
    }

    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> &[(u32, f32)] {
        &self.entries[self.starts[row]..self.starts[row + 1]]
    }

    /// Brings scattered short rows into cache. Loads that nothing waits for overlap their misses.
    pub(crate) fn prefetch(&self, rows: &[usize]) {
        let last = self.entries.len().saturating_sub(1);
        let lines = rows
            .iter()
            .flat_map(|&row| [0, 8, 16].map(|at| last.min(self.starts[row] + at)));
        let entries = lines.filter_map(|at| self.entries.get(at));
        std::hint::black_box(entries.fold(0, |any, entry| any | entry.0));
    }

    /// The mean of the rows' squared norms, or 1 if all are empty.
    pub(crate) fn mean_square(&self) -> f64 {
        let squares = self.entries.iter().map(|entry| f64::from(entry.1).powi(2));
        match squares.sum::<f64>() {
            sum if sum > 0.0 => sum / self.rows() as f64,
            _ => 1.0,
        }
    }

    /// Each entry of some rows, as row, column and value.
    pub(crate) fn cells(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, usize, f32)> {
        rows.flat_map(move |row| {
            self.row(row)
                .iter()
                .map(move |&(column, value)| (row, column as usize, value))
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.starts[..]) + size_of_val(&self.entries[..])
    }

    pub(crate) fn transposed(&self) -> Self {
        let mut starts = vec![0; self.columns + 1];
        self.entries
            .iter()
            .for_each(|&(column, _)| starts[column as usize + 1] += 1);
        (0..self.columns).for_each(|column| starts[column + 1] += starts[column]);
        let (mut next, mut entries) = (starts.clone(), vec![(0, 0.0); self.entries.len()]);
        for (row, column, value) in self.cells(0..self.rows()) {
            entries[next[column]] = (row as u32, value);
            next[column] += 1;
        }
        Self {
            starts,
            entries,
            columns: self.rows(),
        }
    }
}
