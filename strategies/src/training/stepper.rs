//! What the outer loop advances: a rank's list, or a replica that a protocol drives.

use std::ops::Range;

use crate::Result;
use crate::consistency::Participant;
use crate::engine::{AfterStep, Executor, Rank};
use crate::plan::Plan;
use crate::state::Snapshot;

pub(super) enum Stepper {
    Planned(Box<Executor>),
    Relaxed(Box<Participant>),
}

impl Stepper {
    /// With zero weights. Every rank calls it, and each method below, at the same point.
    pub(super) fn new(plan: Plan, rank: &mut Rank) -> Result<Self> {
        Ok(match rank.spec.sync.relaxed() {
            Some(relaxed) => Self::Relaxed(Box::new(Participant::new(relaxed, plan, rank)?)),
            None => Self::Planned(Box::new(Executor::new(plan, rank)?)),
        })
    }

    pub(super) fn plan(&self) -> &Plan {
        match self {
            Self::Planned(executor) => &executor.plan,
            Self::Relaxed(participant) => &participant.plan,
        }
    }

    /// The memory that it holds on its device, without the samples.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Planned(executor) => executor.bytes(),
            Self::Relaxed(participant) => participant.bytes(),
        }
    }

    /// Copies the state of one of this rank's layers to the host. If ranks divide it, all call this.
    pub(super) fn export(&self, rank: &mut Rank, layer: usize) -> Result<Snapshot> {
        match self {
            Self::Planned(executor) => executor.parameters.export(rank, layer),
            Self::Relaxed(participant) => participant.export(rank, layer),
        }
    }

    /// Goes back to the state that training starts from.
    pub(super) fn initialise(&mut self, rank: &mut Rank) -> Result<()> {
        match self {
            Self::Planned(executor) => {
                let position = executor.plan.layout.position(rank.comm.rank());
                let group = position.map_or(0, |position| position.group);
                executor.parameters.initialise(rank, group)
            }
            Self::Relaxed(participant) => participant.initialise(rank),
        }
    }

    /// Runs steps whose updates will be undone.
    pub(super) fn rehearse(&mut self, rank: &mut Rank, steps: usize) -> Result<()> {
        match self {
            Self::Planned(executor) => executor.train(rank, 0..steps, &mut |_, _| Ok(())),
            Self::Relaxed(participant) => participant.rehearse(rank, steps),
        }
    }

    pub(super) fn forget_graphs(&mut self) {
        match self {
            Self::Planned(executor) => executor.forget_graphs(),
            Self::Relaxed(participant) => participant.forget_graphs(),
        }
    }

    pub(super) fn train(
        &mut self,
        rank: &mut Rank,
        steps: Range<usize>,
        after: AfterStep,
    ) -> Result<()> {
        match self {
            Self::Planned(executor) => executor.train(rank, steps, after),
            Self::Relaxed(participant) => participant.train(rank, steps, after),
        }
    }

    /// Ends training after `steps` steps, so that all replicas agree.
    pub(super) fn finish(&mut self, rank: &mut Rank, steps: usize) -> Result<()> {
        match self {
            Self::Planned(executor) => executor.finish(rank, steps),
            Self::Relaxed(participant) => participant.finish(rank, steps),
        }
    }

    /// This rank's share of the summed loss and of the correct rows, over `rows` test samples.
    pub(super) fn evaluate(&mut self, rank: &mut Rank, rows: usize) -> Result<Vec<f64>> {
        match self {
            Self::Planned(executor) => executor.evaluate(rank, rows),
            Self::Relaxed(participant) => participant.evaluate(rank),
        }
    }

    pub(super) fn participant(&mut self) -> Option<&mut Participant> {
        match self {
            Self::Planned(_) => None,
            Self::Relaxed(participant) => Some(participant),
        }
    }
}
