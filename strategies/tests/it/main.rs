//! Tests of the crate through its public interface.

mod batches;
mod cuda;
mod equivalence;
mod measurements;
mod models;
mod plans;
mod readers;
mod reference;
mod relaxed;
mod runs;
mod weight_files;
