//! Collective algorithms as checkable plans, over MPI and threads.
//!
//! Each rank gets a [`Communicator`] from [`run_threads`] or `run_mpi`. It runs a [`Collective`]
//! on a borrowed buffer, or starts one on a lease and polls it while it computes.
//!
//! ```
//! use dmlbench_collectives::{Algorithm, Collective, run_threads};
//!
//! let sums = run_threads(4, |communicator| {
//!     let mut values = [communicator.rank() as f32, 1.0];
//!     communicator.run(&Collective::allreduce(Algorithm::RING), values.as_mut_slice().into())?;
//!     Ok(values)
//! })?;
//! assert_eq!(sums, [[6.0, 4.0]; 4]);
//! # Ok::<(), dmlbench_collectives::Error>(())
//! ```

mod algorithms;
mod auto;
mod collective;
mod communicator;
mod error;
mod gpu;
mod graph;
mod library_algorithm;
mod operation;
#[doc(hidden)]
pub mod plan;
mod region;
mod runtime;
mod shared;
#[doc(hidden)]
pub mod simulation;
mod transport;
mod tuning;

pub use algorithms::Algorithm;
pub use collective::Collective;
#[doc(hidden)]
pub use communicator::Nccl;
pub use communicator::{Communicator, Completed, Request};
pub use dmlbench_kernels::ReduceOp;
pub use error::{BoxError, Error, Result};
pub use graph::Graph;
#[doc(hidden)]
pub use library_algorithm::LibraryAlgorithm;
pub use operation::Operation;
pub use runtime::Traffic;
pub use transport::{Link, run_threads};
#[cfg(feature = "mpi")]
pub use transport::{abort_mpi, mpi_library, run_mpi, run_mpi_through};
pub use tuning::{Rule, Tuning};
