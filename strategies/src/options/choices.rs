//! The values of flags that choose among names.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// How training is spread over ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Strategy {
    /// Data parallel: every rank holds the whole model
    #[value(alias = "data")]
    Vertical,
    /// Pipeline parallel: the ranks are one pipeline
    #[value(alias = "pipeline")]
    Horizontal,
    /// Several pipelines, each stage synchronised with its peers in the others
    #[value(alias = "hybrid")]
    Hove,
    /// Vertical, with dense layers broadcasting sufficient factors in place of gradients
    Sfb,
}

impl Strategy {
    /// Whether the model is cut into stages.
    #[doc(hidden)]
    pub fn has_stages(self) -> bool {
        matches!(self, Self::Horizontal | Self::Hove)
    }
}

/// Which dense layers broadcast sufficient factors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Sfb {
    /// None
    Off,
    /// All
    On,
    /// Those whose factors are fewer bytes than a ring allreduce of their gradient
    Auto,
}

/// The rule that turns gradients into updates.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, strum::Display, Serialize, Deserialize,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
#[non_exhaustive]
pub enum OptimizerKind {
    /// torch.optim.SGD
    #[default]
    Sgd,
    /// torch.optim.AdamW
    AdamW,
}

/// How the learning rate goes on after its warm-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum LrSchedule {
    /// It stays
    Constant,
    /// It falls along half a cosine, to reach zero after the last step
    Cosine,
}

/// What a transformer's backward pass computes again, so that the forward pass need not keep it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Recompute {
    /// Nothing
    None,
    /// Attention, from its queries, keys and values
    Selective,
    /// Each layer, from its input
    Full,
}
