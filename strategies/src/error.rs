//! What can go wrong in training.

pub(crate) use dmlbench_collectives::require;

use crate::data::DataError;
use crate::weights::WeightsError;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why training could not start or finish.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options cannot work together, or not on these ranks.
    #[error("{0}")]
    Invalid(String),
    /// Training ran, but its result failed a check.
    #[error("{0}")]
    Wrong(String),
    /// The data could not be read.
    #[error(transparent)]
    Data(#[from] DataError),
    /// Weights could not be read or written.
    #[error(transparent)]
    Weights(#[from] WeightsError),
    /// A kernel or an allocation failed.
    #[error(transparent)]
    Device(#[from] dmlbench_kernels::Error),
    /// Communication failed, or another rank did.
    #[error(transparent)]
    Communication(#[from] dmlbench_collectives::Error),
}
