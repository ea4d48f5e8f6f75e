//! The keys that every workload has: the ranks, and what they run on.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use dmlbench_collectives::{Link, Tuning};
use dmlbench_kernels::DeviceKind;
use dmlbench_reports::Case;
use serde::{Deserialize, Serialize};

use super::{one_of, options};

const MOST_RANKS: u64 = 1 << 20;
/// The most threads of one process.
const MOST_THREADS: usize = 1024;
const DEFAULT_TRANSPORT: &str = if cfg!(feature = "mpi") {
    "mpi"
} else {
    "threads"
};

/// What carries messages between ranks.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Transport {
    /// Each rank is an MPI process
    Mpi,
    /// Each rank is a thread of one process
    Threads,
    /// Nothing is sent: a model prices the case
    Simulated,
}

/// The ranks of a case, and what they run on.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "World")]
#[non_exhaustive]
pub struct World {
    /// How many ranks take part
    #[arg(long, value_name = "N", default_value = "2", value_parser = count(MOST_RANKS))]
    pub ranks: usize,
    /// How many ranks share a node, where the launcher can place them
    #[arg(long, value_name = "N", value_parser = count(MOST_RANKS))]
    pub ranks_per_node: Option<usize>,
    /// CPU threads for each rank
    #[arg(long, value_name = "N", default_value = "1", value_parser = count(MOST_THREADS as u64))]
    pub threads: usize,
    /// Where kernels run and buffers live
    #[arg(long, default_value = "cpu", value_parser = one_of::<DeviceKind>())]
    pub device: DeviceKind,
    /// What carries messages between ranks
    #[arg(long, default_value = DEFAULT_TRANSPORT)]
    pub transport: Transport,
    /// Throttle each rank's link and add latency, as in 1Gbit,50us; repeat the flag to sweep
    #[arg(long, value_name = "RATE[,LATENCY]")]
    pub link: Option<Link>,
    /// For a simulation: a file from `dmlbench calibrate`, or a name from the suite's `clusters`
    #[arg(long, value_name = "CLUSTER.toml")]
    pub(crate) cluster: Option<PathBuf>,
    /// A table from `dmlbench tune`, which the algorithm `auto` then follows
    #[arg(long, value_name = "F.toml")]
    pub(crate) tuning: Option<PathBuf>,
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

/// What a launch starts. Cases of one shape share launches.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct LaunchShape {
    pub(crate) transport: Transport,
    pub(crate) ranks: usize,
    pub(crate) ranks_per_node: Option<usize>,
    pub(crate) threads: usize,
    pub(crate) device: DeviceKind,
}

impl World {
    /// The world of a case.
    pub fn of(case: &Case) -> Result<Self> {
        let world: Self = options(case)?;
        ensure!(
            world.transport != Transport::Mpi || cfg!(feature = "mpi"),
            "this dmlbench was built without MPI; use the transport `threads`"
        );
        ensure!(
            world.transport != Transport::Threads || world.ranks * world.threads <= MOST_THREADS,
            "{} threads in all are past the limit of {MOST_THREADS} for the transport `threads`",
            world.ranks * world.threads
        );
        Ok(world)
    }

    pub(crate) fn read_tuning(&self) -> Result<Option<Tuning>> {
        let Some(path) = &self.tuning else {
            return Ok(None);
        };
        let text = crate::suite::read_text(path, "tuning table")?;
        let parse = || -> Result<Tuning> {
            let tuning: Tuning = toml::from_str(&text)?;
            tuning.check()?;
            Ok(tuning)
        };
        parse()
            .map(Some)
            .with_context(|| format!("in the tuning table {}", path.display()))
    }

    pub(crate) fn shape(&self) -> LaunchShape {
        match self.transport {
            // One process prices them all.
            Transport::Simulated => LaunchShape {
                transport: self.transport,
                ranks: 1,
                ranks_per_node: None,
                threads: 1,
                device: DeviceKind::Cpu,
            },
            transport => LaunchShape {
                transport,
                ranks: self.ranks,
                ranks_per_node: self.ranks_per_node,
                threads: self.threads,
                device: self.device,
            },
        }
    }
}

impl LaunchShape {
    /// How many processes a launch has.
    pub(crate) fn processes(&self) -> usize {
        if self.transport == Transport::Mpi {
            self.ranks
        } else {
            1
        }
    }
}

impl std::fmt::Display for LaunchShape {
    /// A name that is unique to the shape, and fit for a file.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}-{}-{}x{}",
            self.transport, self.device, self.ranks, self.threads
        )?;
        self.ranks_per_node
            .map_or(Ok(()), |count| write!(f, "-{count}pn"))
    }
}
