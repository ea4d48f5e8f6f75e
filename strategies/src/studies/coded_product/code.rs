//! Linear codes over blocks of rows.

use rand::RngExt;
use rand_distr::StandardNormal;

use super::Method;
use crate::keyed;
use crate::studies::support::algebra::{add_scaled, identity, solve};

/// The weight of each block in what each worker keeps.
pub(super) struct Code {
    pub(super) blocks: usize,
    weights: Vec<f32>,
}

impl Code {
    /// Gaussian rows make any k of them independent, and better conditioned than Vandermonde's.
    pub(super) fn new(method: Method, workers: usize, blocks: usize) -> Self {
        let mut random = keyed::stream(0, 0);
        let weights =
            itertools::iproduct!(0..workers, 0..blocks).map(|(worker, block)| match method {
                Method::Mds if worker >= blocks => random.sample(StandardNormal),
                _ => f32::from(worker % blocks == block),
            });
        Self {
            blocks,
            weights: weights.collect(),
        }
    }

    pub(super) fn row(&self, worker: usize) -> &[f32] {
        &self.weights[worker * self.blocks..][..self.blocks]
    }

    pub(super) fn encode(&self, worker: usize, matrix: &[f32]) -> Vec<f32> {
        let mut coded = vec![0.0; matrix.len() / self.blocks];
        for (block, &weight) in matrix.chunks(coded.len()).zip(self.row(worker)) {
            add_scaled(&mut coded, weight, block);
        }
        coded
    }

    /// All blocks' products from k independent workers', and the system's condition number.
    pub(super) fn decode(&self, answers: &[(usize, Vec<f32>)]) -> (Vec<f32>, f32) {
        let norm = |matrix: &[f64]| {
            matrix
                .chunks(self.blocks)
                .map(|row| row.iter().map(|x| x.abs()).sum())
                .fold(0.0, f64::max)
        };
        let mut system: Vec<f64> = answers
            .iter()
            .flat_map(|(worker, _)| self.row(*worker))
            .map(|&x| x.into())
            .collect();
        let (system_norm, mut inverse) = (norm(&system), identity(self.blocks));
        solve(&mut system, &mut inverse, self.blocks);
        let mut product = vec![0.0; self.blocks * answers[0].1.len()];
        for (block, weights) in product
            .chunks_mut(answers[0].1.len())
            .zip(inverse.chunks(self.blocks))
        {
            for (&weight, (_, answer)) in weights
                .iter()
                .zip(answers)
                .filter(|(weight, _)| **weight != 0.0)
            {
                add_scaled(block, weight as f32, answer);
            }
        }
        (product, (system_norm * norm(&inverse)) as f32)
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn any_k_workers_decode_exactly() {
        let (code, blocks) = (
            Code::new(Method::Mds, 10, 7),
            Vec::from_iter((0..21).map(|x| (x * x % 13) as f32)),
        );
        for workers in (0..10).combinations(7) {
            let answers = Vec::from_iter(
                workers
                    .iter()
                    .map(|&worker| (worker, code.encode(worker, &blocks))),
            );
            let rounded = Vec::from_iter(
                code.decode(&answers)
                    .0
                    .into_iter()
                    .map(|x| (x * 100.0).round() / 100.0),
            );
            assert_eq!(rounded, blocks, "{workers:?}");
        }
    }
}
