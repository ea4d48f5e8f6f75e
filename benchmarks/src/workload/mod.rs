//! The contract between the harness and the things that it measures.

mod findings;
mod key;
mod keys;
mod memory;
pub(crate) mod parameters;
mod rank;
mod support;
mod world;

use anyhow::{Result, bail};
use dmlbench_reports::{Case, Record};

pub(crate) use findings::{Findings, Idle};
pub(crate) use key::{Key, Kind};
pub use keys::{Keys, options};
pub(crate) use keys::{METRIC, WORKDIR, WORKLOAD, one_of};
pub(crate) use memory::{host_memory, installed_memory};
pub use rank::Rank;
pub(crate) use world::LaunchShape;
pub use world::{Transport, World};

/// Something to measure, such as a collective or a training step.
///
/// Each method gets a case with its defaults filled in; [`options`] turns that into a struct.
pub trait Workload: Send + Sync {
    /// What a suite calls it.
    fn name(&self) -> &str;

    /// The keys that its cases may have.
    fn keys(&self) -> Keys;

    /// Removes keys that have no effect on this case, so that a sweep over them runs it once.
    /// A key that is removed from every case gets a warning.
    fn simplify(&self, _case: &mut Case) {}

    /// Refuses a case that cannot run. It is called before any launch, perhaps on a login node.
    fn check(&self, case: &Case) -> Result<()>;

    /// [`check`](Self::check), with what it has found out. The harness calls this one.
    #[doc(hidden)]
    fn examine(&self, case: &Case) -> Result<Findings> {
        self.check(case).map(|()| Findings::default())
    }

    /// Runs the case on one rank, verifies the result, and returns this rank's share of the record.
    ///
    /// Start from [`Rank::record`], and give each metric one row of samples. The harness joins the
    /// ranks' rows by metric name, and keeps the worst status and the weakest evidence. An error or
    /// a panic on any rank fails the case.
    fn run(&self, case: &Case, rank: &mut Rank<'_>) -> Result<Record>;

    /// Prices the case for `transport = "simulated"`, in one process, and returns all ranks' record.
    fn simulate(&self, _case: &Case, _seed: u64) -> Result<Record> {
        bail!("the workload `{}` cannot be simulated", self.name())
    }
}
