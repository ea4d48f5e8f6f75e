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
mod slicer;
mod snapshot;
mod stepper;
mod trainer;
mod transfers;

pub(crate) use clock::{Activity, Clock, StepTime};
pub(crate) use executor::Executor;
pub(crate) use log::straggler_loss;
pub(crate) use network::Network;
pub(crate) use parameters::Parameters;
pub(crate) use rank::Rank;
pub(crate) use snapshot::Snapshot;
pub(crate) use stepper::AfterStep;
use stepper::Stepper;
pub use trainer::train;
