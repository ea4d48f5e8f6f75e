//! The harness behind the `dmlbench` binary: suites, launches, provenance and Slurm.
//!
//! To measure an algorithm of your own, implement [`Workload`] and build a binary whose `main` is
//! `Harness::new().with(YourWorkload).main()`. It has every command of `dmlbench`, and its suites
//! may name your workload. It depends on `anyhow` 1 and `clap` 4 too.
//!
//! ```no_run
//! use std::time::Instant;
//!
//! use dmlbench::reports::{Case, Metric, Record};
//! use dmlbench::{Harness, Keys, Rank, Workload, options};
//!
//! struct Barriers;
//!
//! #[derive(clap::Args)]
//! struct Options {
//!     /// How many barriers to time
//!     #[arg(long, default_value = "100")]
//!     iters: u32,
//! }
//!
//! impl Workload for Barriers {
//!     fn name(&self) -> &str {
//!         "barriers"
//!     }
//!
//!     fn keys(&self) -> Keys {
//!         Keys::of::<Options>()
//!     }
//!
//!     fn check(&self, case: &Case) -> anyhow::Result<()> {
//!         options::<Options>(case).map(drop)
//!     }
//!
//!     fn run(&self, case: &Case, rank: &mut Rank<'_>) -> anyhow::Result<Record> {
//!         let mut seconds = Vec::new();
//!         for _ in 0..options::<Options>(case)?.iters {
//!             let start = Instant::now();
//!             rank.comm.barrier()?;
//!             seconds.push(start.elapsed().as_secs_f64());
//!         }
//!         Ok(rank.record().with(Metric::time(vec![seconds])))
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Harness::new().with(Barriers).main()
//! }
//! ```

mod campaign;
mod claims;
mod closing;
mod cluster;
mod commands;
mod defaults;
mod exit;
#[cfg(test)]
mod fuzz;
mod harness;
mod launch;
mod output;
mod provenance;
mod quantity;
mod results;
mod shell;
mod slurm;
mod suggest;
mod suite;
mod tags;
mod workload;
mod workloads;

pub use dmlbench_collectives as collectives;
pub use dmlbench_kernels as kernels;
pub use dmlbench_reports as reports;
pub use dmlbench_strategies as strategies;
pub use harness::Harness;
pub use workload::{Keys, Rank, Transport, Workload, World, options};
pub use workloads::study::StudyWorkload;
