//! Compressed linear algebra (Elgohary et al., 2017).
//!
//! Correlated columns are coded together as tuples, each with the offsets or the runs of its rows,
//! and products work on that form. The work is `Xᵀ·X·v`, the inner step of conjugate gradients for
//! regression. Ranks share the rows.

mod groups;
mod matrix;

use std::time::Instant;

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use super::support::algebra::agree;
use super::support::{Input, Sizes, allreduce, count, own_part, require_room, total};
use super::{Study, Trial};
use crate::Result;
use matrix::{Compressed, Dense, Matrix};

const SIZES: Sizes = Sizes {
    rows: 200_000,
    columns: 64,
};
/// Generated columns that depend on one hidden category.
const RELATED_COLUMNS: usize = 8;

/// Matrix-vector products on a losslessly compressed matrix.
#[derive(clap::Args)]
pub struct Compression {
    /// The matrix's format
    #[arg(long, default_value = "cla")]
    method: Method,
    #[command(flatten)]
    input: Input,
    /// Timed products
    #[arg(long, value_name = "N", default_value = "10", value_parser = count(1 << 20))]
    iters: usize,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Method {
    /// Offset lists and runs of co-coded columns
    Cla,
    /// Offset lists and runs of single columns
    Columns,
    /// Compressed sparse rows
    Csr,
    /// Every value
    Dense,
}

impl Study for Compression {
    const NAME: &str = "compression";
    const ABOUT: &str =
        "CLA: matrix-vector products on co-coded, compressed columns, against dense and CSR";
    const BASELINE: &str = "dense";
    const RANKS: usize = 1;

    fn check(&self, _: usize) -> Result<()> {
        let Sizes { rows, columns } = self.input.check(SIZES)?;
        require_room("the dense matrix", &[rows, columns])
    }

    fn run(&self, trial: &mut Trial) -> Result<()> {
        let (comm, dense) = (trial.comm, self.own_rows(trial)?);
        let mut random = trial.random(0);
        let vector: Vec<f32> = (0..dense.columns)
            .map(|_| random.random_range(-1.0..1.0))
            .collect();
        let (mut expected, dense_bytes) = (reference(&dense, &vector), dense.bytes());
        allreduce(comm, &mut expected)?;
        let matrix: Box<dyn Matrix> = match self.method {
            Method::Dense => Box::new(dense),
            Method::Csr => Box::new(dense.to_sparse()),
            Method::Cla | Method::Columns => {
                let start = Instant::now();
                let compressed = Compressed::new(&dense, self.method == Method::Cla);
                trial.report("compression_time", "s", start.elapsed().as_secs_f64());
                trial.verify(
                    compressed.restores(&dense),
                    "the compression lost something",
                )?;
                Box::new(compressed)
            }
        };
        for _ in 0..self.iters {
            let mut product = vec![0.0; vector.len()];
            trial.time(|_| {
                matrix.multiply_twice(&vector, &mut product);
                allreduce(comm, &mut product)
            })?;
            trial.verify(agree(&product, &expected, 1e-2), "the product is wrong")?;
        }
        let [dense_bytes, bytes] = total(comm, [dense_bytes as f64, matrix.bytes() as f64])?;
        trial.report("matrix_bytes", "B", bytes);
        trial.report("compression_ratio", "1", dense_bytes / bytes);
        Ok(())
    }
}

impl Compression {
    fn own_rows(&self, trial: &Trial) -> Result<Dense> {
        let Some((sparse, _)) = self.input.matrix()? else {
            let Sizes { rows, columns } = self.input.sizes(SIZES);
            let random = &mut trial.random(1 + trial.comm.rank() as u64);
            return Ok(survey(own_part(rows, trial.comm).len(), columns, random));
        };
        let (rows, columns) = (own_part(sparse.rows(), trial.comm), sparse.columns);
        let mut values = vec![0.0; rows.len() * columns];
        sparse
            .cells(rows.clone())
            .for_each(|(row, column, value)| values[(row - rows.start) * columns + column] = value);
        Ok(Dense { values, columns })
    }
}

/// Like a census: small integers, half of them zero, in families that follow one hidden category.
/// The rows are sorted by the first family, and the last column is a real number.
fn survey(rows: usize, columns: usize, random: &mut Pcg64Mcg) -> Dense {
    let (mut values, mut category) = (Vec::with_capacity(rows * columns), 0);
    for (row, column) in itertools::iproduct!(0..rows, 0..columns) {
        if column % RELATED_COLUMNS == 0 {
            category = if column == 0 {
                row * 64 / rows
            } else {
                random.random_range(0..64)
            };
        }
        let answer = (crate::keyed::draw(column as u64, category as u64) % 12).saturating_sub(5);
        values.push(if column + 1 == columns {
            random.random()
        } else {
            answer as f32
        });
    }
    Dense { values, columns }
}

/// `Xᵀ·X·vector`, summed in `f64`.
fn reference(dense: &Dense, vector: &[f32]) -> Vec<f32> {
    let mut sums = vec![0.0; dense.columns];
    for row in dense.values.chunks(dense.columns) {
        let product: f64 = row
            .iter()
            .zip(vector)
            .map(|(&a, &b)| f64::from(a) * f64::from(b))
            .sum();
        sums.iter_mut()
            .zip(row)
            .for_each(|(sum, &value)| *sum += product * f64::from(value));
    }
    sums.into_iter().map(|sum| sum as f32).collect()
}

#[cfg(test)]
mod tests {
    use super::groups::{Encoding, SEGMENT};
    use super::*;

    #[test]
    fn compression_is_lossless_in_every_encoding_and_multiplies_as_dense_does() {
        let mut dense = survey(2 * SEGMENT + 77, 21, &mut crate::keyed::stream(0, 0));
        dense.values[9] = -0.0;
        let vector: Vec<f32> = (0..21).map(|at| at as f32 / 7.0 - 1.0).collect();
        let (together, apart) = (
            Compressed::new(&dense, true),
            Compressed::new(&dense, false),
        );
        let uses = |encoding, width| {
            together
                .groups
                .iter()
                .any(|group| group.encoding == encoding && group.columns.len() >= width)
        };
        assert!(uses(Encoding::Offsets, 2) && uses(Encoding::Runs, 1));
        assert_eq!(together.plain.len(), 1);
        assert!(together.restores(&dense) && apart.restores(&dense));
        assert!(together.bytes() < apart.bytes() && apart.bytes() < dense.bytes());
        for matrix in [&together as &dyn Matrix, &apart, &dense.to_sparse(), &dense] {
            let mut product = vec![0.0; 21];
            matrix.multiply_twice(&vector, &mut product);
            assert!(agree(&product, &reference(&dense, &vector), 1e-4));
        }
        dense.values[21 * SEGMENT + 3] += 1.0;
        assert!(!together.restores(&dense));
    }
}
