//! What a figure must be.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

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

/// One end of a criterion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bound {
    pub(crate) value: f64,
    /// How a figure that meets it compares with the value.
    side: Ordering,
    is_included: bool,
}

impl Bound {
    pub(super) fn admits(self, figure: f64) -> bool {
        figure.partial_cmp(&self.value) == Some(self.side)
            || (self.is_included && figure == self.value)
    }
}

impl Criterion {
    /// A figure meets the criterion if each of these admits it.
    pub(crate) fn bounds(self) -> Vec<Bound> {
        let bound = |value, side, is_included| Bound {
            value,
            side,
            is_included,
        };
        match self {
            Self::Above(least) => vec![bound(least, Ordering::Greater, false)],
            Self::Below(most) => vec![bound(most, Ordering::Less, false)],
            Self::Between(least, most) => vec![
                bound(least, Ordering::Greater, true),
                bound(most, Ordering::Less, true),
            ],
            Self::Near { value, within } => {
                let margin = value.abs() * within;
                Self::Between(value - margin, value + margin).bounds()
            }
        }
    }

    pub(super) fn admits(self, figure: f64) -> bool {
        self.bounds().iter().all(|bound| bound.admits(figure))
    }

    /// If it asks a ratio only for its direction: what a gain of more than `share` meets.
    pub(super) fn gain_over(self, share: f64) -> Option<Self> {
        match self {
            Self::Above(1.0) => Some(Self::Above(1.0 + share)),
            Self::Below(1.0) => Some(Self::Below(1.0 - share)),
            _ => None,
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
                format!("within {} of {}", percentage(within), show(value))
            }
        }
    }
}

/// A share as it was typed, such as `5%`.
pub(super) fn percentage(share: f64) -> String {
    format!("{}%", (share * 1e6).round() / 1e4)
}
