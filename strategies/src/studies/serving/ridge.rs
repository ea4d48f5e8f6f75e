//! Ridge regression, in one batch and one sample at a time.

use crate::studies::support::algebra::{identity, solve, vectorized};

const PENALTY: f64 = 0.1;

/// The normal equations `(λI + Σxxᵀ)·w = Σxy`.
fn normal_equations<'a>(
    size: usize,
    samples: impl Iterator<Item = (&'a [f32], f32)>,
) -> (Vec<f64>, Vec<f64>) {
    let (mut gram, mut moments) = (identity(size), vec![0.0; size]);
    gram.iter_mut().for_each(|value| *value *= PENALTY);
    let mut wide = vec![0.0; size];
    vectorized(
        #[inline(always)]
        || {
            for (features, target) in samples {
                wide.iter_mut()
                    .zip(features)
                    .for_each(|(wide, &value)| *wide = value.into());
                for ((row, moment), &scale) in
                    gram.chunks_exact_mut(size).zip(&mut moments).zip(&wide)
                {
                    row.iter_mut()
                        .zip(&wide)
                        .for_each(|(sum, value)| *sum += scale * value);
                    *moment += scale * f64::from(target);
                }
            }
        },
    );
    (gram, moments)
}

pub(super) fn fit<'a>(weights: &mut [f32], samples: impl Iterator<Item = (&'a [f32], f32)>) {
    let (mut gram, mut moments) = normal_equations(weights.len(), samples);
    solve(&mut gram, &mut moments, weights.len());
    weights
        .iter_mut()
        .zip(moments)
        .for_each(|(weight, value)| *weight = value as f32);
}

/// A fit that takes further samples in quadratic time, by the Sherman–Morrison formula.
pub(super) struct Online {
    inverse: Vec<f64>,
    weights: Vec<f64>,
    gain: Vec<f64>,
}

impl Online {
    pub(super) fn new<'a>(size: usize, samples: impl Iterator<Item = (&'a [f32], f32)>) -> Self {
        let ((mut gram, moments), mut inverse) = (normal_equations(size, samples), identity(size));
        solve(&mut gram, &mut inverse, size);
        let weights = inverse
            .chunks(size)
            .map(|row| row.iter().zip(&moments).map(|(a, b)| a * b).sum())
            .collect();
        Self {
            inverse,
            weights,
            gain: moments,
        }
    }

    /// Takes one sample, and writes the new weights.
    pub(super) fn learn(&mut self, features: &[f32], target: f32, output: &mut [f32]) {
        let along = |vector: &[f64]| {
            vector
                .iter()
                .zip(features)
                .map(|(a, &b)| a * f64::from(b))
                .sum::<f64>()
        };
        self.gain
            .iter_mut()
            .zip(self.inverse.chunks(features.len()))
            .for_each(|(gain, row)| *gain = along(row));
        let scale = (1.0 + along(&self.gain)).recip();
        let step = scale * (f64::from(target) - along(&self.weights));
        for (at, row) in self.inverse.chunks_mut(features.len()).enumerate() {
            row.iter_mut()
                .zip(&self.gain)
                .for_each(|(value, gain)| *value -= scale * (self.gain[at] * gain));
            self.weights[at] += step * self.gain[at];
            output[at] = self.weights[at] as f32;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keyed::signed_unit;
    use crate::studies::support::algebra::agree;

    #[test]
    fn online_updates_equal_batch_ridge() {
        let values: Vec<f32> = (0..200 * 7).map(|at| signed_unit(0, at)).collect();
        let samples = || {
            values
                .chunks(7)
                .map(|row| (&row[..6], row[0] - 2.0 * row[3] + 0.1 * row[6]))
        };
        let (mut online, mut found, mut expected) =
            (Online::new(6, samples().take(3)), [0.0; 6], [0.0; 6]);
        for (seen, (features, target)) in samples().enumerate().skip(3) {
            online.learn(features, target, &mut found);
            fit(&mut expected, samples().take(seen + 1));
            assert!(agree(&found, &expected, 1e-6), "after {seen} samples");
        }
        assert!(agree(&found, &[1.0, 0.0, 0.0, -2.0, 0.0, 0.0], 0.02));
    }
}
