//! Tests of the crate through its public interface.

mod batches;
mod equivalence;
mod models;
mod readers;
mod reference;
mod runs;
mod weight_files;
