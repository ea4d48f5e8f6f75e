//! Distance metric learning on pairs of samples, with v their difference (Xie et al. 2016).
//!
//! A pair of one class costs ‖Wv‖², and a pair of two classes λ·max(0, 1 − ‖Wv‖²).

use std::ops::Range;
use std::rc::Rc;

use dmlbench_kernels::Device;

use super::matrix::{Matrix, squared_norm};
use super::{Job, Learner, Score};
use crate::Result;
use crate::consistency::Factors;
use crate::data::{Dataset, Samples};
use crate::engine::{Parameters, Rank};

/// How many samples are tried as a partner before any will do.
const CANDIDATES: usize = 64;
/// A pair nearer than this, squared, is taken to be of one class.
const NEAR: f32 = 0.5;

pub(super) struct Metric {
    matrix: Matrix,
    data: Rc<Dataset>,
    slots: Range<usize>,
    scale: f32,
    lambda: f32,
}

impl Metric {
    pub(super) fn new(job: Job, device: &dyn Device) -> Result<Self> {
        Ok(Self {
            scale: 1.0 / job.options.batch as f32,
            lambda: job.options.consistency.lambda(&job.options.model),
            data: job.data.clone(),
            slots: job.slots.clone(),
            matrix: Matrix::new(job, device)?,
        })
    }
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
    /// Scores some pairs, and leaves the factors of their gradient.
    fn judge(
        &mut self,
        device: &mut dyn Device,
        test: bool,
        pairs: &[[usize; 2]],
        score: &mut Score,
    ) -> Result<()> {
        let samples = self
            .data
            .test()
            .filter(|_| test)
            .unwrap_or(self.data.train());
        for (&[first, second], v) in pairs
            .iter()
            .zip(self.matrix.factors.v.chunks_exact_mut(samples.width()))
        {
            samples.copy_row(first, v);
            samples.for_each_nonzero(second, |feature, value| v[feature] -= value);
        }
        self.matrix.project(device)?;
        let Factors { u, outputs, .. } = &mut self.matrix.factors;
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

impl Learner for Metric {
    fn parameters(&self) -> &Parameters {
        &self.matrix.parameters
    }

    fn parameters_mut(&mut self) -> &mut Parameters {
        &mut self.matrix.parameters
    }

    fn compute(&mut self, this: &mut Rank, batch: usize) -> Result<()> {
        this.await_input(self.slots.len(), self.slots.len())?;
        let of_slot = |slot| {
            pair(self.data.train(), batch + slot, |later| {
                self.data.row(batch + later, slot)
            })
        };
        let (pairs, mut score) = (
            Vec::from_iter(self.slots.clone().map(of_slot)),
            Score::default(),
        );
        self.judge(this.device, false, &pairs, &mut score)?;
        self.matrix.finish(this.device)?;
        this.add_to_totals(score.0)
    }

    fn test(&mut self, this: &mut Rank) -> Result<Score> {
        let (mut pairs, mut score) = (Vec::new(), Score::default());
        if let Some(samples) = self.data.test() {
            pairs.extend(
                (0..samples.len())
                    .map(|row| pair(samples, row, |later| (row + later) % samples.len())),
            );
        }
        for pairs in pairs.chunks(self.slots.len()) {
            self.judge(this.device, true, pairs, &mut score)?;
        }
        Ok(score)
    }

    fn factors(&self) -> Result<Vec<Factors>> {
        Ok(self.matrix.sent_factors())
    }
}
