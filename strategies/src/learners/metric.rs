//! Distance metric learning on pairs of samples, with v their difference (Xie et al. 2016).
//!
//! A pair of one class costs ‖Wv‖², and a pair of two classes λ·max(0, 1 − ‖Wv‖²).

use dmlbench_kernels::Device;

use super::matrix::{Matrix, MatrixModel, squared_norm};
use super::{Factors, Score, Setup};
use crate::Result;
use crate::data::Samples;

/// How many samples are tried as a partner before any will do.
const CANDIDATES: usize = 64;
/// A pair nearer than this, squared, is taken to be of one class.
const NEAR: f32 = 0.5;

pub(super) struct Metric {
    batch: usize,
    /// The steps before a checkpoint, which count towards each slot's turn.
    first_step: usize,
    scale: f32,
    lambda: f32,
}

/// `row(0)` and a later row: of its class if `turn` is even, and of another class if not.
fn pair(samples: &Samples, turn: usize, row: impl Fn(usize) -> usize) -> [usize; 2] {
    let (first, labels) = (row(0), samples.labels());
    let suits = |&other: &usize| {
        other != first && (labels[other] == labels[first]) == turn.is_multiple_of(2)
    };
    [
        first,
        (1..=CANDIDATES)
            .map(&row)
            .find(suits)
            .unwrap_or_else(|| row(1)),
    ]
}

impl Metric {
    pub(super) fn new(setup: &Setup) -> Self {
        Self {
            batch: setup.spec.data.batch,
            first_step: setup.spec.steps.before,
            scale: 1.0 / setup.spec.data.batch as f32,
            lambda: setup.spec.lambda,
        }
    }

    /// Scores some pairs, and leaves the factors of their gradient.
    fn score(
        &self,
        matrix: &mut Matrix,
        device: &mut dyn Device,
        samples: &Samples,
        pairs: &[[usize; 2]],
        score: &mut Score,
    ) -> Result<()> {
        for (&[first, second], v) in pairs
            .iter()
            .zip(matrix.factors.v.chunks_exact_mut(samples.width()))
        {
            samples.copy_row(first, v);
            samples.for_each_nonzero(second, |feature, value| v[feature] -= value);
        }
        matrix.project(device)?;
        let Factors { u, outputs, .. } = &mut matrix.factors;
        for (&[first, second], u) in pairs.iter().zip(u.chunks_exact_mut(*outputs)) {
            let (similar, distance) = (
                samples.labels()[first] == samples.labels()[second],
                squared_norm(u),
            );
            let (loss, slope) = match similar {
                true => (distance, 2.0),
                false if distance >= 1.0 => (0.0, 0.0),
                false => (self.lambda * (1.0 - distance), -2.0 * self.lambda),
            };
            score.add(loss, similar == (distance < NEAR));
            u.iter_mut().for_each(|x| *x *= slope * self.scale);
        }
        Ok(())
    }
}

impl MatrixModel for Metric {
    fn factorise(
        &mut self,
        matrix: &mut Matrix,
        device: &mut dyn Device,
        batch: usize,
    ) -> Result<Score> {
        let (data, mut score) = (matrix.data.clone(), Score::default());
        let of_slot = |slot| {
            pair(data.train(), self.first_step + batch + slot, |later| {
                data.row(batch + later, slot)
            })
        };
        let pairs = Vec::from_iter(matrix.slots.clone().map(of_slot));
        self.score(matrix, device, data.train(), &pairs, &mut score)?;
        Ok(score)
    }

    fn test(&self, matrix: &mut Matrix, device: &mut dyn Device) -> Result<Score> {
        let (data, mut score) = (matrix.data.clone(), Score::default());
        if let Some(samples) = data.test() {
            let of_row = |row| pair(samples, row, |later| (row + later) % samples.len());
            let own = (0..samples.len()).filter(|row| matrix.slots.contains(&(row % self.batch)));
            for pairs in Vec::from_iter(own.map(of_row)).chunks(matrix.rows()) {
                self.score(matrix, device, samples, pairs, &mut score)?;
            }
        }
        Ok(score)
    }
}
