//! A launcher of the user's own, around this process.

use std::time::Duration;

use anyhow::{Result, bail};

/// This process's place among those that a launcher started.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outer {
    pub(crate) rank: usize,
    /// PMIx alone does not tell.
    pub(crate) size: Option<usize>,
}

pub(crate) fn env_number(variable: &str) -> Option<usize> {
    std::env::var(variable).ok()?.parse().ok()
}

impl Outer {
    /// Reads step and PMI variables. `SLURM_PROCID` alone says nothing: a batch script has it too.
    pub(crate) fn detect() -> Option<Self> {
        let place = |rank, size| {
            Some(Self {
                rank: env_number(rank)?,
                size: Some(env_number(size)?),
            })
        };
        // A shell from `srun --pty` or `salloc` is a step too. The latter has a reserved number.
        let shell = std::env::var_os("SLURM_PTY_PORT").is_some()
            || env_number("SLURM_STEP_ID").is_some_and(|step| step >= 0xffff_fff0);
        let pmix = || env_number("PMIX_RANK").map(|rank| Self { rank, size: None });
        place("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE").or_else(|| {
            let pmi = place("PMI_RANK", "PMI_SIZE");
            let step = place("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
            match pmi {
                Some(pmi) if !shell || pmi.size > Some(1) => Some(pmi),
                _ if shell => None,
                _ => step.or_else(pmix),
            }
        })
    }

    /// Open MPI may abort while it starts under such an `srun`, with advice to rebuild it.
    pub(super) fn warn_of_missing_plugin(self) {
        let set = |variable| std::env::var_os(variable).is_some();
        let wired = ["PMIX_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK"]
            .into_iter()
            .any(set);
        if self.rank == 0 && self.size > Some(1) && !wired {
            crate::output::note(
                "warning: srun was started without an MPI plugin; if MPI does not start, \
                 add --mpi=pmix (Open MPI) or --mpi=pmi2 (MPICH)",
            );
        }
    }

    /// Refuses a world of another size than was started, which a foreign launcher makes silently.
    pub(super) fn expect_world(started: usize, found: usize) -> Result<()> {
        if started != found {
            bail!(
                "the launcher started {started} processes, but MPI sees a world of {found}: \
                 it does not match the library ({}). Use that library's own mpirun, \
                 or srun with --mpi=pmix (Open MPI) or --mpi=pmi2 (MPICH)",
                super::mpi_library().unwrap_or_default()
            );
        }
        Ok(())
    }

    /// Before an error that every rank probably has. Rank 0 reports it, and the launcher ends the
    /// others while they wait here; a rank that is alone with its error speaks afterwards.
    pub(crate) fn let_rank_zero_speak() {
        if Self::detect().is_some_and(|outer| outer.rank > 0) {
            std::thread::sleep(Duration::from_secs(4));
        }
    }
}
