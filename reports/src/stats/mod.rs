//! Inference over launches. `docs/method.md` gives the reasons.

mod estimate;
mod mean;
mod modes;

pub use estimate::Estimate;
pub(crate) use estimate::{CONFIDENCE, logarithms};
pub(crate) use mean::Mean;
pub(crate) use modes::Modes;
