//! Campaigns as Slurm jobs: an array with a task per block, and a job that collects them.

mod allocation;
mod options;
mod preemption;
mod queue;
mod resources;
mod scripts;
pub(crate) mod step;
mod time;
mod tools;

use allocation::Allocation;
pub(crate) use preemption::{is_preempted, requeue_if_preempted};
pub(crate) use queue::{BlockState, Jobs, test_only};
pub(crate) use resources::Resources;
pub(crate) use scripts::Scripts;
#[cfg(test)]
pub(crate) use time::TimeLimit;
pub(crate) use tools::{in_allocation, leave_job};

/// `F.h5.slurm/` holds a campaign's scripts, logs and job numbers.
pub(crate) const FOLDER: &str = "slurm";

/// The nodes of the job that this process is in.
pub(crate) fn allocated_nodes() -> Option<usize> {
    crate::launch::env_number("SLURM_JOB_NUM_NODES").filter(|nodes| *nodes > 0 && in_allocation())
}
