//! Campaigns as Slurm jobs: an array with a task per block, and a job that collects them.

mod queue;
mod resources;
mod scripts;
mod time;

pub(crate) use queue::{BlockState, Jobs, test_only};
pub(crate) use resources::Resources;
pub(crate) use scripts::Scripts;
#[cfg(test)]
pub(crate) use time::TimeLimit;

/// `F.h5.slurm/` holds a campaign's scripts, logs and job numbers.
pub(crate) const FOLDER: &str = "slurm";
