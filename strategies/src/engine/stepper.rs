//! What the outer loop advances: a plan's program, or a replica that a protocol drives.

use std::ops::Range;

use dmlbench_kernels::Device;

use super::{Executor, Rank, Snapshot};
use crate::Result;
use crate::consistency::Driven;
use crate::plan::Plan;

/// Called with the number of each step when it has ended.
pub(crate) type AfterStep<'a> = &'a mut dyn FnMut(&mut Rank, usize) -> Result<()>;

pub(super) enum Stepper {
    Planned(Box<Executor>),
    Driven(Box<Driven>),
}

impl Stepper {
    /// With zero weights. Every rank calls it, and each method below, at the same point.
    pub(super) fn new(plan: Plan, this: &mut Rank) -> Result<Self> {
        Ok(match this.options.is_driven() {
            true => Self::Driven(Box::new(Driven::new(plan, this)?)),
            false => Self::Planned(Box::new(Executor::new(plan, this)?)),
        })
    }

    pub(super) fn plan(&self) -> &Plan {
        match self {
            Self::Planned(executor) => &executor.plan,
            Self::Driven(driven) => &driven.plan,
        }
    }

    /// The memory that it holds on its device, without the samples.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Planned(executor) => executor.network.bytes(),
            Self::Driven(driven) => driven.bytes(),
        }
    }

    /// Copies the state of one of this rank's layers to the host.
    pub(super) fn export(&self, device: &mut dyn Device, layer: usize) -> Result<Snapshot> {
        match self {
            Self::Planned(executor) => Ok(executor.network.parameters.export(device, layer)?),
            Self::Driven(driven) => driven.export(device, layer),
        }
    }

    /// Goes back to the state that training starts from.
    pub(super) fn initialise(&mut self, this: &mut Rank) -> Result<()> {
        match self {
            Self::Planned(executor) => executor.initialise(this),
            Self::Driven(driven) => driven.initialise(this),
        }
    }

    /// Runs steps whose updates will be undone.
    pub(super) fn rehearse(&mut self, this: &mut Rank, steps: usize) -> Result<()> {
        match self {
            Self::Planned(executor) => executor.train(this, 0..steps, &mut |_, _| Ok(())),
            Self::Driven(driven) => driven.rehearse(this, steps),
        }
    }

    pub(super) fn forget_graphs(&mut self, this: &Rank) {
        match self {
            Self::Planned(executor) => executor.forget_graphs(this),
            Self::Driven(driven) => driven.forget_graphs(this),
        }
    }

    pub(super) fn train(
        &mut self,
        this: &mut Rank,
        steps: Range<usize>,
        after: AfterStep,
    ) -> Result<()> {
        match self {
            Self::Planned(executor) => executor.train(this, steps, after),
            Self::Driven(driven) => driven.train(this, steps, after),
        }
    }

    /// Ends training after `steps` steps, so that all replicas agree.
    pub(super) fn finish(&mut self, this: &mut Rank, steps: usize) -> Result<()> {
        match self {
            Self::Planned(executor) => executor.finish(this, steps),
            Self::Driven(driven) => driven.finish(this, steps),
        }
    }

    /// This rank's share of the summed loss and of the correct rows, over `rows` test samples.
    pub(super) fn evaluate(&mut self, this: &mut Rank, rows: usize) -> Result<Vec<f64>> {
        match self {
            Self::Planned(executor) => executor.evaluate(this, rows),
            Self::Driven(driven) => driven.evaluate(this),
        }
    }

    pub(super) fn driven(&mut self) -> Option<&mut Driven> {
        match self {
            Self::Planned(_) => None,
            Self::Driven(driven) => Some(driven),
        }
    }
}
