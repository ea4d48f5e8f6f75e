//! A Lasso problem, generated or from a file, and its serial solution.

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use crate::studies::support::{Sizes, Sparse};

pub(super) const ENTRIES_PER_COLUMN: usize = 25;
/// Generated data has one true coefficient for this many rows.
const ROWS_PER_COEFFICIENT: usize = 20;
/// The serial solver makes at most this many full passes, each followed by so many over the
/// coefficients that are not zero.
const FULL_PASSES: usize = 150;
const ACTIVE_PASSES: usize = 50;

/// Minimise ½‖response − Xβ‖² + penalty·‖β‖₁.
pub(super) struct Problem {
    /// The columns of X, each of norm 1 or empty.
    pub(super) columns: Sparse,
    pub(super) response: Vec<f64>,
    pub(super) penalty: f64,
}

/// The change that would bring a coefficient to its best value, if no other changed.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub(super) coordinate: usize,
    pub(super) change: f64,
}

/// Sparse columns, of which a share is `related`: it nearly repeats the column before it. The
/// response is a noisy sum of a few.
pub(super) fn generate(sizes: Sizes, related: f64, random: &mut Pcg64Mcg) -> (Sparse, Vec<f64>) {
    let (mut columns, mut entries) = (Sparse::new(sizes.rows), [(0, 0.0); ENTRIES_PER_COLUMN]);
    for column in 0..sizes.columns {
        if column > 0 && random.random_bool(related) {
            for (_, value) in &mut entries {
                *value = 0.8 * *value + 0.2 * random.random_range(0.01..1.0f32);
            }
        } else {
            entries.fill_with(|| {
                let row = random.random_range(0..sizes.rows as u32);
                (row, random.random_range(0.01..1.0))
            });
            entries.sort_unstable_by_key(|entry| entry.0);
        }
        columns.push(entries);
    }
    let mut response: Vec<f64> = (0..sizes.rows)
        .map(|_| random.random_range(-0.1..0.1))
        .collect();
    for _ in 0..sizes.rows.div_ceil(ROWS_PER_COEFFICIENT) {
        let column = columns.row(random.random_range(0..sizes.columns));
        subtract(&mut response, random.random_range(-2.0..2.0), column);
    }
    (columns, response)
}

pub(super) fn dot(column: &[(u32, f32)], residual: &[f64]) -> f64 {
    column
        .iter()
        .map(|&(row, value)| f64::from(value) * residual[row as usize])
        .sum()
}

pub(super) fn subtract(residual: &mut [f64], change: f64, column: &[(u32, f32)]) {
    if change != 0.0 {
        for &(row, value) in column {
            residual[row as usize] -= change * f64::from(value);
        }
    }
}

pub(super) fn squares(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum()
}

impl Problem {
    /// `penalty` is a share of the least that makes every coefficient zero.
    pub(super) fn new(raw: &Sparse, response: Vec<f64>, penalty: f64) -> Self {
        let (mut columns, mut steepest) = (Sparse::new(raw.columns), 0f64);
        for index in 0..raw.rows() {
            let column = raw.row(index).iter();
            let squares = column.clone().map(|entry| f64::from(entry.1).powi(2));
            let scale = squares.sum::<f64>().sqrt().recip();
            columns.push(column.map(|&(row, value)| (row, (f64::from(value) * scale) as f32)));
            steepest = steepest.max(dot(columns.row(index), &response).abs());
        }
        Self {
            columns,
            response,
            penalty: penalty * steepest,
        }
    }

    pub(super) fn coordinates(&self) -> usize {
        self.columns.rows()
    }

    /// How many random coordinates can safely move at once: their number over the spectral radius
    /// of XᵀX (Bradley et al., 2011), which Gershgorin's theorem bounds.
    pub(super) fn safe_width(&self) -> usize {
        let mut row_sums = vec![0.0; self.response.len()];
        for (_, row, value) in self.columns.cells(0..self.coordinates()) {
            row_sums[row] += value.abs();
        }
        let overlaps = (0..self.coordinates()).map(|column| {
            let entries = self.columns.row(column).iter();
            entries
                .map(|&(row, value)| value.abs() * row_sums[row as usize])
                .sum()
        });
        ((self.coordinates() as f32 / overlaps.fold(1.0, f32::max)) as usize).max(1)
    }

    pub(super) fn objective_at_zero(&self) -> f64 {
        squares(&self.response) / 2.0
    }

    pub(super) fn objective(&self, squared_residual: f64, coefficients: &[f64]) -> f64 {
        squared_residual / 2.0
            + self.penalty * coefficients.iter().map(|value| value.abs()).sum::<f64>()
    }

    /// The way to a coefficient's best value, given its column's dot product with the residual.
    pub(super) fn best_change(&self, coefficient: f64, slope: f64) -> f64 {
        let free = coefficient + slope;
        free - free.clamp(-self.penalty, self.penalty) - coefficient
    }

    /// The objective at which one coordinate after another stops improving it.
    pub(super) fn optimum(&self) -> f64 {
        let (mut residual, mut coefficients) =
            (self.response.clone(), vec![0.0; self.coordinates()]);
        let (mut best, mut visited) = (self.objective_at_zero(), Vec::new());
        for _ in 0..FULL_PASSES {
            visited.clear();
            visited.extend(0..coefficients.len());
            for _ in 0..=ACTIVE_PASSES {
                visited.retain(|&index| {
                    let column = self.columns.row(index);
                    let change = self.best_change(coefficients[index], dot(column, &residual));
                    coefficients[index] += change;
                    subtract(&mut residual, change, column);
                    coefficients[index] != 0.0
                });
            }
            let before =
                std::mem::replace(&mut best, self.objective(squares(&residual), &coefficients));
            if before - best <= 1e-7 * best {
                break;
            }
        }
        best
    }
}
