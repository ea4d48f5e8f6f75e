//! One launch: fresh processes that run the cases of one shape.
//!
//! The parent writes a [`Job`] and starts this binary's hidden rank command through a launcher.
//! Rank 0 appends each finished record to the job's journal, and ranks print events that the
//! parent watches. No rank writes results, so the ranks of a killed run cannot spoil a resumed one.

mod alarm;
mod hub;
mod input;
mod interruption;
mod job;
mod launcher;
mod mpi;
mod outer;
mod placement;
pub(crate) mod process_tree;
mod quick_start;
mod ranks;
mod share;
mod steps;
mod supervise;

pub(crate) use hub::Hub;
pub(crate) use input::{Input, Stamp, hex, names_file, sha256};
pub(crate) use interruption::Interrupted;
pub(crate) use job::{Job, Journal};
pub(crate) use launcher::Launcher;
pub(crate) use mpi::library as mpi_library;
pub(crate) use outer::{Outer, env_number};
pub(crate) use quick_start::skip_absent_fabrics;
pub(crate) use ranks::{run_as_child, run_in_place};
pub(crate) use share::join_records;
pub(crate) use steps::{Step, Steps};
pub(crate) use supervise::supervise;

/// The command that the parent starts. Another version's parent may start it, so it stays.
pub(crate) const RANK_COMMAND: &str = "rank";
