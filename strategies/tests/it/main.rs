//! Tests of the crate through its public interface.

mod checkpoints;
mod cuda;
mod equivalence;
mod measurements;
mod models;
mod objectives;
mod plans;
mod protocols;
mod reference;
mod relaxed;
mod runs;
mod server;
mod simulation;
mod weight_files;
