//! The mean of a sample, and Student's t around it.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// An estimated mean, or a difference of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Mean {
    pub(crate) center: f64,
    /// The standard error of `center`.
    pub(crate) error: f64,
    /// Degrees of freedom. Zero where one value leaves the spread unknown.
    pub(crate) freedom: f64,
}

impl Mean {
    /// The mean of at least one value.
    pub(crate) fn of(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let constant = values.iter().all(|value| *value == values[0]);
        let (center, error) = if constant {
            (values[0], 0.0)
        } else {
            (values.mean(), values.std_dev() / count.sqrt())
        };
        Self {
            center,
            error,
            freedom: count - 1.0,
        }
    }

    /// The difference of two independent means, with Welch's degrees of freedom.
    pub(crate) fn minus(self, other: Self) -> Self {
        let error = self.error.hypot(other.error);
        let freedom = if self.freedom == 0.0 || other.freedom == 0.0 {
            0.0
        } else if error == 0.0 {
            self.freedom + other.freedom
        } else {
            let share = |mean: Self| (mean.error / error).powi(4) / mean.freedom;
            1.0 / (share(self) + share(other))
        };
        Self {
            center: self.center - other.center,
            error,
            freedom,
        }
    }

    /// The same mean, moved by a constant.
    pub(crate) fn plus(self, offset: f64) -> Self {
        Self {
            center: self.center + offset,
            ..self
        }
    }

    fn student(self) -> Option<StudentsT> {
        StudentsT::new(0.0, 1.0, self.freedom).ok()
    }

    /// The distance from the center to a one-sided bound that holds with this probability.
    pub(crate) fn margin(self, probability: f64) -> Option<f64> {
        let student = self.student()?;
        if self.error == 0.0 {
            return Some(0.0);
        }
        Some(student.inverse_cdf(probability) * self.error)
    }

    /// The mean with its sign changed.
    pub(crate) fn negated(self) -> Self {
        Self {
            center: -self.center,
            ..self
        }
    }

    /// The same mean and spread, had they come from `count` values instead of `own`.
    pub(crate) fn resampled(self, own: usize, count: usize) -> Self {
        Self {
            error: self.error * (own as f64 / count as f64).sqrt(),
            freedom: count as f64 - 1.0,
            ..self
        }
    }

    /// The one-sided p-value against the hypothesis that the true mean is at most zero.
    pub(crate) fn p_positive(self) -> f64 {
        match self.student() {
            Some(student) if self.error > 0.0 => student.sf(self.center / self.error),
            Some(_) if self.center > 0.0 => 0.0,
            _ => 1.0,
        }
    }

    /// The two-sided interval at this confidence.
    pub(crate) fn interval(self, confidence: f64) -> Option<(f64, f64)> {
        let margin = self.margin(confidence.midpoint(1.0))?;
        Some((self.center - margin, self.center + margin))
    }
}
