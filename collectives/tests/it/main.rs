//! The crate's integration tests, in one binary.

mod allocation;
#[cfg(feature = "cuda")]
mod cuda;
mod failure;
mod graphs;
mod link;
mod messages;
#[cfg(feature = "mpi")]
mod mpi;
mod plans;
mod simulation;
mod values;

/// What a rank's closure returns.
type Outcome<T = ()> = Result<T, dmlbench_collectives::BoxError>;
