//! The crate's integration tests, in one binary.

mod allocation;
#[cfg(feature = "cuda")]
mod cuda;
mod failure;
mod graphs;
#[cfg(feature = "mpi")]
mod library;
mod link;
mod messages;
#[cfg(feature = "mpi")]
mod mpi;
mod plans;
mod simulation;
#[cfg(feature = "mpi")]
mod sites;
mod soundness;
#[cfg(feature = "mpi")]
mod spy;
mod values;

/// What a rank's closure returns.
type Outcome<T = ()> = Result<T, dmlbench_collectives::BoxError>;

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: dmlbench_collectives::Result<T>, cause: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}
