//! A matrix in each of the formats that are compared.

use super::groups::{Coded, Encoding, Group, SEGMENT};
use crate::studies::support::algebra::{add_scaled, dot, vectorized};
use crate::studies::support::{Sparse, part};

/// The planner's sample: runs of rows, so that it sees run lengths too.
const SAMPLE_RUNS: usize = 32;
const SAMPLE_RUN_ROWS: usize = 128;
/// A column is tried with this many of the latest groups, which keeps planning linear in columns.
const CANDIDATE_GROUPS: usize = 24;

pub(super) trait Matrix {
    /// Adds `Xᵀ·X·vector` to `output`, in one pass over the matrix.
    fn multiply_twice(&self, vector: &[f32], output: &mut [f32]);
    fn bytes(&self) -> usize;
}

/// Row-major.
pub(super) struct Dense {
    pub(super) values: Vec<f32>,
    pub(super) columns: usize,
}

impl Dense {
    pub(super) fn rows(&self) -> usize {
        self.values.len() / self.columns
    }

    fn column(&self, column: usize) -> impl Iterator<Item = f32> {
        self.values
            .chunks_exact(self.columns)
            .map(move |row| row[column])
    }

    pub(super) fn to_sparse(&self) -> Sparse {
        let mut sparse = Sparse::new(self.columns);
        for row in self.values.chunks_exact(self.columns) {
            sparse.push(
                (0..)
                    .zip(row.iter().copied())
                    .filter(|entry| entry.1 != 0.0),
            );
        }
        sparse
    }
}

impl Matrix for Dense {
    fn multiply_twice(&self, vector: &[f32], output: &mut [f32]) {
        vectorized(
            #[inline(always)]
            || {
                // Four rows at a time overlap their sums, and write the output a quarter as often.
                let mut groups = self.values.chunks_exact(4 * self.columns);
                for group in &mut groups {
                    let rows: [&[f32]; 4] =
                        std::array::from_fn(|row| &group[row * self.columns..][..output.len()]);
                    let [a, b, c, d] = [
                        dot(rows[0], vector),
                        dot(rows[1], vector),
                        dot(rows[2], vector),
                        dot(rows[3], vector),
                    ];
                    for (at, sum) in output.iter_mut().enumerate() {
                        *sum += (a * rows[0][at] + b * rows[1][at])
                            + (c * rows[2][at] + d * rows[3][at]);
                    }
                }
                for row in groups.remainder().chunks_exact(self.columns) {
                    add_scaled(output, dot(row, vector), row);
                }
            },
        );
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.values[..])
    }
}

impl Matrix for Sparse {
    fn multiply_twice(&self, vector: &[f32], output: &mut [f32]) {
        for row in (0..self.rows()).map(|row| self.row(row)) {
            let product: f32 = row
                .iter()
                .map(|&(column, value)| value * vector[column as usize])
                .sum();
            row.iter()
                .for_each(|&(column, value)| output[column as usize] += product * value);
        }
    }

    fn bytes(&self) -> usize {
        self.bytes()
    }
}

pub(super) struct Compressed {
    rows: usize,
    pub(super) groups: Vec<Group>,
    /// The columns that no encoding shrinks, with their values.
    pub(super) plain: Vec<(usize, Vec<f32>)>,
}

impl Compressed {
    /// Plans on a sample, and codes a group's columns one by one if the sample misled.
    pub(super) fn new(dense: &Dense, co_code: bool) -> Self {
        let (rows, mut columns) = (dense.rows(), vec![Vec::new(); dense.columns]);
        for block in dense.values.chunks(256 * dense.columns) {
            for (column, values) in columns.iter_mut().enumerate() {
                values.extend(block[column..].iter().step_by(dense.columns));
            }
        }
        let mut matrix = Self {
            rows,
            groups: Vec::new(),
            plain: Vec::new(),
        };
        for group in plan(dense, co_code) {
            let singles: Vec<Coded> = group
                .iter()
                .map(|&column| Coded::of_column(column, columns[column].iter().copied()))
                .collect();
            let apart: f64 = singles
                .iter()
                .map(|single| single.best_encoding(rows).1)
                .sum();
            let joined = singles[1..]
                .iter()
                .fold(singles[0].clone(), |joined, next| joined.joined(next));
            for coded in if joined.best_encoding(rows).1 < apart {
                vec![joined]
            } else {
                singles
            } {
                match coded.best_encoding(rows).0 {
                    Encoding::Plain => matrix.plain.extend(
                        coded
                            .columns
                            .iter()
                            .map(|&column| (column, std::mem::take(&mut columns[column]))),
                    ),
                    encoding => matrix.groups.push(Group::new(coded, encoding)),
                }
            }
        }
        matrix
    }

    /// Whether decompression gives every bit of `dense`.
    pub(super) fn restores(&self, dense: &Dense) -> bool {
        dense
            .values
            .chunks(SEGMENT * dense.columns)
            .enumerate()
            .all(|(segment, original)| {
                let mut rows = vec![0.0; original.len()];
                self.groups
                    .iter()
                    .for_each(|group| group.decompress(segment, &mut rows, dense.columns));
                for (column, values) in &self.plain {
                    rows.chunks_mut(dense.columns)
                        .zip(&values[segment * SEGMENT..])
                        .for_each(|(row, &value)| row[*column] = value);
                }
                bytemuck::cast_slice::<f32, u32>(&rows)
                    == bytemuck::cast_slice::<f32, u32>(original)
            })
    }
}

/// Each column joins the group where it saves most, if it saves anything.
fn plan(dense: &Dense, co_code: bool) -> Vec<Vec<usize>> {
    let rows = dense.rows();
    let sampled =
        (0..SAMPLE_RUNS).flat_map(|run| part(rows, run, SAMPLE_RUNS).take(SAMPLE_RUN_ROWS));
    let values = sampled
        .flat_map(|row| &dense.values[row * dense.columns..][..dense.columns])
        .copied()
        .collect();
    let sample = Dense {
        values,
        columns: dense.columns,
    };
    let mut groups: Vec<(Coded, f64)> = Vec::new();
    for column in 0..dense.columns {
        let single = Coded::of_column(column, sample.column(column));
        let alone = single.best_encoding(rows).1;
        let candidates = groups
            .iter_mut()
            .rev()
            .take(if co_code { CANDIDATE_GROUPS } else { 0 })
            .map(|group| {
                let joined = group.0.joined(&single);
                let bytes = joined.best_encoding(rows).1;
                (group.1 + alone - bytes, group, (joined, bytes))
            });
        match candidates.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((saving, group, joined)) if saving > 0.0 => *group = joined,
            _ => groups.push((single, alone)),
        }
    }
    groups.into_iter().map(|(group, _)| group.columns).collect()
}

impl Matrix for Compressed {
    fn multiply_twice(&self, vector: &[f32], output: &mut [f32]) {
        vectorized(
            #[inline(always)]
            || {
                for segment in 0..self.rows.div_ceil(SEGMENT) {
                    let rows = segment * SEGMENT..self.rows.min((segment + 1) * SEGMENT);
                    let mut products = [0.0; SEGMENT];
                    for group in &self.groups {
                        group.multiply(segment, vector, &mut products);
                    }
                    for (column, values) in &self.plain {
                        add_scaled(&mut products, vector[*column], &values[rows.clone()]);
                    }
                    for group in &self.groups {
                        group.multiply_transposed(segment, &products, output);
                    }
                    for (column, values) in &self.plain {
                        output[*column] += dot(&values[rows.clone()], &products[..rows.len()]);
                    }
                }
            },
        );
    }

    fn bytes(&self) -> usize {
        self.groups.iter().map(Group::bytes).sum::<usize>()
            + self.plain.len() * self.rows * size_of::<f32>()
    }
}
