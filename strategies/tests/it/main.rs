//! Tests of the crate through its public interface.

mod batches;
mod models;
mod readers;
mod weight_files;
