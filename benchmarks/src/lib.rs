//! The harness behind the `dmlbench` binary: suites, launches, provenance and Slurm.
//!
//! To measure an algorithm of your own, implement [`Workload`] and build a binary whose `main` is
//! `Harness::new().with(YourWorkload).main()`. It has every command of `dmlbench`, and its suites
//! may name your workload.

mod campaign;
mod claims;
mod cluster;
mod commands;
mod exit;
mod harness;
mod launch;
mod output;
mod provenance;
mod quantity;
mod results;
mod slurm;
mod suggest;
mod suite;
mod workload;
mod workloads;

pub use dmlbench_collectives as collectives;
pub use dmlbench_kernels as kernels;
pub use dmlbench_reports as reports;
pub use dmlbench_strategies as strategies;
pub use harness::Harness;
pub use workload::{Keys, Rank, Transport, Workload, World, options};
pub use workloads::study::StudyWorkload;
