//! Matrix factorisation by SGD. Users' factors stay with their ranks, and items' are shared.

use rand::RngExt;
use rand::seq::SliceRandom;
use rand_distr::Zipf;
use rand_pcg::Pcg64Mcg;

use super::{Cell, Learner, Schedule};
use crate::studies::support::algebra::{dot, vectorized};
use crate::studies::support::{Input, Sizes, Sparse, count, part, positive, require_room, share};
use crate::studies::{Study, Trial};
use crate::{Result, keyed};

const SIZES: Sizes = Sizes {
    rows: 4000,
    columns: 5000,
};
const RATINGS_PER_USER: usize = 64;
const TRUE_RANK: usize = 4;
const PENALTY: f32 = 0.01;

/// Matrix factorisation with item blocks that rotate among the ranks.
#[derive(clap::Args)]
pub struct Factorization {
    #[command(flatten)]
    schedule: Schedule,
    #[command(flatten)]
    input: Input,
    /// Factors for each user and item
    #[arg(long, value_name = "N", default_value = "32", value_parser = count(4096))]
    factors: usize,
    /// The step size
    #[arg(long, default_value = "0.05", value_parser = positive)]
    lr: f64,
    /// The share of each rank's changes that a merge keeps: 1 adds them, and 1/ranks averages
    #[arg(long, default_value = "0.75", value_parser = share)]
    merge_weight: f64,
}

impl Study for Factorization {
    const NAME: &str = "factorization";
    const ABOUT: &str = "STRADS: matrix factorisation by block rotation, against data parallelism";
    const BASELINE: &str = "data-parallel";
    const METRIC: &str = "time_to_target";

    fn check(&self, _: usize) -> Result<()> {
        let Sizes { rows, columns } = self.input.check(SIZES)?;
        require_room(
            "the factors and ratings",
            &[rows + columns, self.factors.max(RATINGS_PER_USER)],
        )
    }

    fn run(&self, trial: &mut Trial) -> Result<()> {
        let (ratings, seed) = (self.ratings(trial)?, trial.seed);
        self.schedule
            .race(trial, ratings.columns, |rank, ranks| {
                self.share(&ratings, seed, rank, ranks)
            })
            .map(drop)
    }
}

impl Factorization {
    fn ratings(&self, trial: &Trial) -> Result<Sparse> {
        let generated = || {
            ratings(
                self.input.sizes(SIZES),
                RATINGS_PER_USER,
                &mut trial.random(0),
            )
        };
        Ok(self
            .input
            .matrix()?
            .map_or_else(generated, |(ratings, _)| ratings))
    }

    fn share(&self, ratings: &Sparse, seed: u64, rank: usize, ranks: usize) -> (Users, Vec<Cell>) {
        let rows = part(ratings.rows(), rank, ranks);
        let cell = |(row, column, value)| Cell {
            row: (row - rows.start) as u32,
            column: column as u32,
            value,
        };
        let mut cells: Vec<Cell> = ratings.cells(rows.clone()).map(cell).collect();
        cells.shuffle(&mut keyed::stream(seed, 1 + rank as u64));
        let factors = (rows.start * self.factors..rows.end * self.factors)
            .map(|at| small(!seed, at))
            .collect();
        (
            Users {
                factors,
                width: self.factors,
                rate: self.lr as f32,
                merge_weight: self.merge_weight as f32,
                seed,
            },
            cells,
        )
    }
}

/// Noisy products of a few hidden factors. Some items are rated far more often than others.
pub(crate) fn ratings(sizes: Sizes, per_user: usize, random: &mut Pcg64Mcg) -> Sparse {
    let hidden =
        |random: &mut Pcg64Mcg| [(); TRUE_RANK].map(|()| random.random_range(-1.2..1.2f32));
    let items: Vec<_> = (0..sizes.columns).map(|_| hidden(random)).collect();
    let popularity = Zipf::new(sizes.columns as f64, 0.7).expect("there is at least one item");
    let mut ratings = Sparse::new(sizes.columns);
    for _ in 0..sizes.rows {
        let user = hidden(random);
        ratings.push((0..per_user).map(|_| {
            let item = random.sample(popularity) as usize - 1;
            (
                item as u32,
                dot(&user, &items[item]) + random.random_range(-0.2..0.2),
            )
        }));
    }
    ratings
}

fn small(key: u64, index: usize) -> f32 {
    0.1 * keyed::signed_unit(key, index as u64)
}

struct Users {
    factors: Vec<f32>,
    width: usize,
    rate: f32,
    merge_weight: f32,
    seed: u64,
}

impl Learner for Users {
    fn width(&self) -> usize {
        self.width
    }

    fn merge_weight(&self) -> f32 {
        self.merge_weight
    }

    fn initialise(&self, column: usize, vector: &mut [f32]) {
        vector
            .iter_mut()
            .zip(column * self.width..)
            .for_each(|(value, at)| *value = small(self.seed, at));
    }

    fn learn(&mut self, cells: &mut [Cell], model: &mut [f32]) {
        let (width, keep) = (self.width, 1.0 - self.rate * PENALTY);
        vectorized(
            #[inline(always)]
            || {
                for cell in cells {
                    let user = &mut self.factors[cell.row as usize * width..][..width];
                    let item = &mut model[cell.column as usize * width..][..width];
                    let step = self.rate * (cell.value - dot(user, item));
                    for (user, item) in user.iter_mut().zip(item) {
                        (*user, *item) = (keep * *user + step * *item, keep * *item + step * *user);
                    }
                }
            },
        );
    }

    fn loss(&self, cells: &[Cell], model: &[f32]) -> f64 {
        let vector = |values, index: u32| {
            &<[f32]>::split_at(values, index as usize * self.width).1[..self.width]
        };
        let errors = cells.iter().map(|cell| {
            cell.value - dot(vector(&self.factors, cell.row), vector(model, cell.column))
        });
        errors.map(|error| f64::from(error).powi(2)).sum()
    }
}

#[cfg(test)]
mod tests {
    use dmlbench_collectives::run_threads;

    use super::super::{Worker, values};
    use super::*;

    #[test]
    fn rotation_equals_its_serial_replay_and_visits_each_rating_once() {
        let (options, ranks) = (Factorization::from_flags("--factors 5").unwrap(), 3);
        let ratings = ratings(
            Sizes {
                rows: 20,
                columns: 17,
            },
            8,
            &mut keyed::stream(0, 0),
        );
        let worker = |rank| {
            let (users, cells) = options.share(&ratings, 0, rank, ranks);
            Worker::new(&options.schedule, users, &cells, 17, (rank, ranks)).unwrap()
        };
        let parallel = run_threads(ranks, |comm| {
            let mut worker = worker(comm.rank());
            worker.epoch(comm)?;
            Ok((
                values(&mut worker.model)?.to_vec(),
                worker.learner.factors,
                comm.traffic().bytes,
            ))
        });

        let mut workers: Vec<_> = (0..ranks).map(worker).collect();
        let mut blocks: Vec<_> = workers
            .iter_mut()
            .map(|worker| values(&mut worker.model).unwrap().to_vec())
            .collect();
        let mut visits = 0;
        for (turn, rank) in itertools::iproduct!(0..ranks, 0..ranks) {
            let (block, worker) = ((rank + turn) % ranks, &mut workers[rank]);
            worker
                .learner
                .learn(&mut worker.groups[block], &mut blocks[block]);
            visits += worker.groups[block].len();
        }
        assert_eq!(visits, ratings.cells(0..20).count());
        let model_bytes = (ranks * blocks[0].len() * 4) as u64;
        let serial = blocks
            .into_iter()
            .zip(workers)
            .map(|(block, worker)| (block, worker.learner.factors, model_bytes));
        assert_eq!(parallel.unwrap(), Vec::from_iter(serial));
    }
}
