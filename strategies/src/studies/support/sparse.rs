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
        let mut row: Vec<_> = entries.into_iter().collect();
        row.sort_by_key(|entry| entry.0);
        row.dedup_by_key(|entry| entry.0);
        self.entries.extend(row);
        self.starts.push(self.entries.len());
    }

    pub(crate) fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> &[(u32, f32)] {
        &self.entries[self.starts[row]..self.starts[row + 1]]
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
