//! An estimate with its interval, from one value per launch.

use super::Mean;

/// The confidence of every two-sided interval.
pub(crate) const CONFIDENCE: f64 = 0.95;

/// A figure and its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Estimate {
    /// The best single figure.
    pub value: f64,
    /// The lower and upper bound. One launch gives none.
    pub interval: Option<(f64, f64)>,
}

/// The logarithms of values that are all positive.
pub(crate) fn logarithms(values: &[f64]) -> Option<Vec<f64>> {
    let logarithm = |value: &f64| (*value > 0.0).then(|| value.ln());
    values.iter().map(logarithm).collect()
}

impl Estimate {
    /// The geometric mean of one value per launch, with a t interval on the logarithms.
    ///
    /// Where a value is zero or negative, it is the arithmetic mean with a plain t interval.
    /// No values, or one that is not finite, give `None`.
    pub fn of(values: &[f64]) -> Option<Self> {
        let first = *values.first()?;
        if !values.iter().all(|value| value.is_finite()) {
            return None;
        }
        // A count that never varies must come out exact, not as the exponential of a logarithm.
        let varies = values.iter().any(|value| *value != first);
        Some(match logarithms(values) {
            Some(logs) if varies => Self::from_logarithm(Mean::of(&logs)),
            _ => Self::from_mean(Mean::of(values)),
        })
    }

    /// A figure that was set or computed, not estimated.
    pub(crate) fn exact(value: f64) -> Self {
        Self {
            value,
            interval: None,
        }
    }

    pub(crate) fn from_mean(mean: Mean) -> Self {
        Self {
            value: mean.center,
            interval: mean.interval(CONFIDENCE),
        }
    }

    pub(crate) fn from_logarithm(mean: Mean) -> Self {
        Self::from_mean(mean).map(f64::exp)
    }

    /// The estimate of a monotonic function of this quantity.
    #[must_use]
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        let ends = self.interval.map(|(a, b)| (function(a), function(b)));
        Self {
            value: function(self.value),
            interval: ends.map(|(a, b)| (a.min(b), a.max(b))),
        }
    }
}
