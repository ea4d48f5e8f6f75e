//! One collective call on one buffer, timed and verified.

mod buffers;
mod calls;
mod check;
mod library;
mod measure;
mod options;
mod pattern;
mod simulate;
mod timer;

use anyhow::Result;
use dmlbench_collectives::Algorithm;
use dmlbench_kernels::DeviceKind;
use dmlbench_reports::{Case, Record, names};

use self::options::Timing;
pub(crate) use self::options::{Options, nccl_name, operation};
use crate::workload::Findings;
use crate::{Keys, Rank, Workload, World, options};

/// The largest buffer.
pub(crate) const MOST_BYTES: usize = 64 << 30;

#[derive(Default)]
pub(crate) struct Collective;

impl Workload for Collective {
    fn name(&self) -> &str {
        "collective"
    }

    fn keys(&self) -> Keys {
        Keys::of::<Options>()
            .stated(&[names::OPERATION, "algo"])
            .taking_all(&["datatype", "op"])
            .work(names::BYTES)
    }

    fn simplify(&self, case: &mut Case) {
        let (Ok(options), Ok(world)) = (options::<Options>(case), World::of(case)) else {
            return;
        };
        for (key, _) in check::foreign_keys(&options).idle {
            case.remove(key);
        }
        if !options.is_forced() {
            case.remove("mpi-algorithm");
        }
        if options.timing(&world) == Timing::default_on(world.device) {
            case.remove("timing");
        }
        let mut algo = options.algo;
        if algo == Algorithm::AUTO && options.needs_nccl() && world.device == DeviceKind::Cuda {
            algo = Algorithm::NCCL;
            case.set("algo", algo.name());
        }
        // In place, NCCL would be charged for a copy that its users never make.
        if algo == Algorithm::NCCL && options.collective.swaps() {
            case.set("placement", "out-of-place");
        }
        let elements = options.count(world.ranks) * options.blocks(world.ranks);
        case.set(names::BYTES, elements * options.dtype().size());
    }

    fn check(&self, case: &Case) -> Result<()> {
        self.examine(case).map(drop)
    }

    fn examine(&self, case: &Case) -> Result<Findings> {
        check::examine(&options(case)?, &World::of(case)?)
    }

    fn run(&self, case: &Case, rank: &mut Rank<'_>) -> Result<Record> {
        measure::measure(&options(case)?, rank)
    }

    fn simulate(&self, case: &Case, _seed: u64) -> Result<Record> {
        simulate::record(&options(case)?, &World::of(case)?)
    }
}
