//! L2-regularised multiclass logistic regression by stochastic dual coordinate ascent.
//!
//! Each of the N samples a has duals z, and W = Σ z aᵀ / (λN). A step on B distinct samples moves
//! each z by θ·(onehot − softmax(Wa) − z), where θ = λN / (λN + B‖a‖²) is small enough that the
//! dual objective never falls. The "gradient" is minus the change in W, for a learning rate of 1.

use dmlbench_kernels::Device;

use super::matrix::{Matrix, MatrixModel, squared_norm};
use super::{Factors, Score, Setup};
use crate::Result;
use crate::data::Samples;
use crate::state::zeros;

pub(super) struct DualAscent {
    batch: usize,
    lambda: f32,
    /// One row for each sample held.
    duals: Vec<f32>,
}

impl DualAscent {
    pub(super) fn new(setup: &Setup) -> Result<Self> {
        Ok(Self {
            duals: zeros(setup.data.train().len() * setup.spec.model.classes())?,
            batch: setup.spec.data.batch,
            lambda: setup.spec.lambda,
        })
    }
}

/// Scores some rows, and leaves their class probabilities in u.
fn predict(
    matrix: &mut Matrix,
    device: &mut dyn Device,
    samples: &Samples,
    rows: &[usize],
    score: &mut Score,
) -> Result<()> {
    for (&row, v) in rows
        .iter()
        .zip(matrix.factors.v.chunks_exact_mut(samples.width()))
    {
        samples.copy_row(row, v);
    }
    matrix.project(device)?;
    for (&row, u) in rows
        .iter()
        .zip(matrix.factors.u.chunks_exact_mut(matrix.factors.outputs))
    {
        let (label, largest) = (
            samples.labels()[row] as usize,
            u.iter().copied().fold(f32::MIN, f32::max),
        );
        let (chosen, shortfall) = (u.iter().position(|&x| x == largest), largest - u[label]);
        u.iter_mut().for_each(|x| *x = (*x - largest).exp());
        let sum: f32 = u.iter().sum();
        u.iter_mut().for_each(|x| *x /= sum);
        score.add(shortfall + sum.ln(), chosen == Some(label));
    }
    Ok(())
}

fn score_all(matrix: &mut Matrix, device: &mut dyn Device, samples: &Samples) -> Result<Score> {
    let (rows, mut score) = (Vec::from_iter(0..samples.len()), Score::default());
    for rows in rows.chunks(matrix.rows()) {
        predict(matrix, device, samples, rows, &mut score)?;
    }
    Ok(score)
}

impl MatrixModel for DualAscent {
    fn factorise(
        &mut self,
        matrix: &mut Matrix,
        device: &mut dyn Device,
        batch: usize,
    ) -> Result<Score> {
        let data = matrix.data.clone();
        let rows = Vec::from_iter(matrix.slots.clone().map(|slot| data.row(batch, slot)));
        let (samples, mut score) = (data.train(), Score::default());
        predict(matrix, device, samples, &rows, &mut score)?;
        let Factors {
            outputs,
            inputs,
            u,
            v,
            ..
        } = &mut matrix.factors;
        let lambda_n = self.lambda * samples.total() as f32;
        for ((&row, u), v) in rows
            .iter()
            .zip(u.chunks_exact_mut(*outputs))
            .zip(v.chunks_exact(*inputs))
        {
            let theta = lambda_n / (lambda_n + self.batch as f32 * squared_norm(v));
            let label = samples.labels()[row] as usize;
            for (class, (u, z)) in u
                .iter_mut()
                .zip(&mut self.duals[row * *outputs..])
                .enumerate()
            {
                let change = theta * (f32::from(class == label) - *u - *z);
                *z += change;
                *u = -change / lambda_n;
            }
        }
        Ok(score)
    }

    fn test(&self, matrix: &mut Matrix, device: &mut dyn Device) -> Result<Score> {
        let data = matrix.data.clone();
        data.test().map_or(Ok(Score::default()), |samples| {
            score_all(matrix, device, samples)
        })
    }

    fn duals(&mut self) -> &mut [f32] {
        &mut self.duals
    }

    fn objectives(&self, matrix: &mut Matrix, device: &mut dyn Device) -> Result<Option<[f64; 2]>> {
        let data = matrix.data.clone();
        let samples = data.train();
        let loss = score_all(matrix, device, samples)?.0[0];
        let mut entropy = 0.0;
        for (duals, &label) in self
            .duals
            .chunks_exact(matrix.factors.outputs)
            .zip(samples.labels())
        {
            let chances = duals
                .iter()
                .zip(0..)
                .map(|(&z, class)| f64::from(class == label) - f64::from(z));
            entropy -= chances
                .filter(|&p| p > 0.0)
                .map(|p| p * p.ln())
                .sum::<f64>();
        }
        let weights = matrix
            .parameters
            .weights
            .lease(..)?
            .span()
            .to_vec::<f32>()?;
        let norm: f64 = weights
            .iter()
            .map(|&weight| f64::from(weight).powi(2))
            .sum();
        let penalty = f64::from(self.lambda) / 2.0 * norm * samples.len() as f64;
        Ok(Some(
            [loss + penalty, entropy - penalty].map(|sum| sum / samples.total() as f64),
        ))
    }
}
