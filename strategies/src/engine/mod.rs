//! The engine: runs a [`Plan`](crate::plan::Plan) on one rank.
//!
//! `trainer` is the outer loop, and `executor` runs the actions of a step. The rest is what they
//! work with.

mod activations;
mod blocks;
mod clock;
mod conditions;
mod executor;
mod feed;
mod log;
mod network;
mod parameters;
mod profile;
mod rank;
mod snapshot;
mod trainer;
mod transfers;

pub(crate) use clock::{Activity, Clock, StepTime};
use executor::Executor;
pub(crate) use log::straggler_loss;
pub(crate) use network::Network;
pub(crate) use rank::Rank;
pub use trainer::train;
