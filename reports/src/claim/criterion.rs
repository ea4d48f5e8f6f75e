//! What a figure must be, and whether its interval says that it is.

use serde::{Deserialize, Serialize};

use super::ClaimVerdict;
use crate::{Estimate, units};

/// Bounds on a figure, in its metric's unit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Criterion {
    /// More than this.
    Above(f64),
    /// Less than this.
    Below(f64),
    /// From the first to the second, both included.
    Between(f64, f64),
    /// Within a share of a value.
    Near {
        /// The value.
        value: f64,
        /// The share, such as 0.05.
        within: f64,
    },
}

impl Criterion {
    /// Reproduced if the whole interval meets it, and not reproduced if no part does.
    pub(super) fn judge(self, estimate: Estimate) -> ClaimVerdict {
        let Some((lower, upper)) = estimate.interval else {
            return ClaimVerdict::Inconclusive;
        };
        let between = |least: f64, most: f64| {
            (
                least <= lower && upper <= most,
                upper < least || most < lower,
            )
        };
        let (holds, fails) = match self {
            Self::Above(bound) => (lower > bound, upper <= bound),
            Self::Below(bound) => (upper < bound, lower >= bound),
            Self::Between(least, most) => between(least, most),
            Self::Near { value, within } => {
                let margin = value.abs() * within;
                between(value - margin, value + margin)
            }
        };
        match (holds, fails) {
            (true, _) => ClaimVerdict::Reproduced,
            (_, true) => ClaimVerdict::NotReproduced,
            _ => ClaimVerdict::Inconclusive,
        }
    }

    /// In words, with each bound written by `show`.
    pub(super) fn describe(self, show: impl Fn(f64) -> String) -> String {
        match self {
            Self::Above(bound) => format!("above {}", show(bound)),
            Self::Below(bound) => format!("below {}", show(bound)),
            Self::Between(least, most) if least == most => format!("exactly {}", show(least)),
            Self::Between(least, most) => format!("{} to {}", show(least), show(most)),
            Self::Near { value, within } => {
                let percent = units::quantity((within * 1e6).round() / 1e4, "1");
                format!("within {percent}% of {}", show(value))
            }
        }
    }
}
