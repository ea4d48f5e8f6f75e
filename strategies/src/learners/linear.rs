//! Logistic regression and linear SVMs, on the host. A step costs time in proportion to the
//! nonzero features of its samples.

use std::ops::Range;
use std::rc::Rc;

use super::{Form, Learner, Score, Setup};
use crate::Result;
use crate::data::{Dataset, Samples};
use crate::engine::{Parameters, Rank};
use crate::model::Objective;

pub(super) struct Linear {
    data: Rc<Dataset>,
    slots: Range<usize>,
    form: Form,
    objective: Objective,
    scale: f32,
    /// One for each feature, and then the bias.
    parameters: Parameters,
    /// The rows whose features may have a gradient.
    rows: Vec<usize>,
}

impl Linear {
    pub(super) fn new(setup: Setup) -> Self {
        Self {
            data: setup.data,
            slots: setup.slots,
            form: Form::of(setup.spec),
            objective: setup.spec.model.objective(),
            scale: 1.0 / setup.spec.data.batch as f32,
            parameters: setup.parameters,
            rows: Vec::new(),
        }
    }

    /// Scores a row, and gives the derivative of its loss by the model's output.
    fn score(&self, samples: &Samples, row: usize, weights: &[f32], score: &mut Score) -> f32 {
        let mut output = weights[samples.width()];
        samples.for_each_nonzero(row, |feature, value| output += weights[feature] * value);
        let sign = if samples.labels()[row] == 1 {
            1.0
        } else {
            -1.0
        };
        let margin = sign * output;
        let (loss, slope) = match self.objective {
            Objective::Hinge if margin >= 1.0 => (0.0, 0.0),
            Objective::Hinge => (1.0 - margin, -1.0),
            _ => (
                (-margin).max(0.0) + (-margin.abs()).exp().ln_1p(),
                -1.0 / (1.0 + margin.exp()),
            ),
        };
        score.add(loss, (output > 0.0) == (sign > 0.0));
        sign * slope
    }
}

impl Learner for Linear {
    fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    fn compute(&mut self, rank: &mut Rank, batch: usize) -> Result<()> {
        rank.await_input(self.slots.len(), self.slots.len())?;
        let (weights, mut gradient) = (
            self.parameters.weights.lease(..)?,
            self.parameters.gradient.lease(..)?,
        );
        let (weights, gradient) = (
            weights.span().as_slice()?,
            gradient.span_mut().into_slice::<f32>()?,
        );
        let (samples, bias) = (self.data.train(), self.data.train().width());
        if self.form == Form::Keyed && samples.is_sparse() {
            for &row in &self.rows {
                samples.for_each_nonzero(row, |feature, _| gradient[feature] = 0.0);
            }
            gradient[bias] = 0.0;
        } else {
            gradient.fill(0.0);
        }
        self.rows.clear();
        self.rows
            .extend(self.slots.clone().map(|slot| self.data.row(batch, slot)));
        let mut score = Score::default();
        for &row in &self.rows {
            let slope = self.scale * self.score(samples, row, weights, &mut score);
            samples.for_each_nonzero(row, |feature, value| gradient[feature] += slope * value);
            gradient[bias] += slope;
        }
        rank.add_to_totals(score.0)
    }

    fn test(&mut self, _rank: &mut Rank) -> Result<Score> {
        let (weights, mut score) = (self.parameters.weights.lease(..)?, Score::default());
        if let Some(samples) = self.data.test() {
            for row in 0..samples.len() {
                self.score(samples, row, weights.span().as_slice()?, &mut score);
            }
        }
        Ok(score)
    }

    fn keys(&self, batch: usize) -> Option<Vec<u32>> {
        let rows = self.slots.clone().map(|slot| self.data.row(batch, slot));
        let mut keys = self.data.train().features_used(rows)?;
        keys.push(self.data.train().width() as u32);
        Some(keys)
    }
}
