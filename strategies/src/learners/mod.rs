//! One replica of a model as a function from weights to a gradient, which is all that the
//! protocols of relaxed consistency need to know of it.

mod dual;
mod factors;
mod linear;
mod matrix;
mod metric;
mod network;

use std::ops::Range;
use std::rc::Rc;

use dmlbench_kernels::Device;

pub(crate) use factors::Factors;

use crate::data::Dataset;
use crate::engine::{Parameters, Rank};
use crate::model::Objective;
use crate::plan::Plan;
use crate::{Result, Sfb, Spec};

/// The summed loss of some samples, and how many were judged correctly.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Score(pub(crate) [f64; 2]);

impl Score {
    fn add(&mut self, loss: f32, correct: bool) {
        self.0[0] += f64::from(loss);
        self.0[1] += f64::from(correct);
    }
}

/// How a protocol takes the gradient.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// Whole, and it may overwrite it.
    Dense,
    /// Only at the [`Learner::keys`] of the batch, if there are such.
    Keyed,
    /// As [`Learner::factors`] where there are such; that part of the gradient is not written.
    Factored,
}

pub(crate) trait Learner {
    /// Laid out as the model says, with no gaps. Protocols change them between calls.
    fn parameters(&self) -> &Parameters;

    /// Finds this replica's share of the mean gradient of a global batch, and adds its samples to
    /// the rank's totals.
    fn compute(&mut self, rank: &mut Rank, batch: usize) -> Result<()>;

    /// Scores this replica's part of the test samples.
    fn test(&mut self, rank: &mut Rank) -> Result<Score>;

    /// Called when the devices have agreed on their tuned choices.
    fn forget_graphs(&mut self) {}

    /// The memory that it holds on its device.
    fn bytes(&self) -> usize {
        self.parameters().bytes()
    }

    /// The parameters that a batch reads and changes, in ascending order, unless that is all.
    fn keys(&self, _batch: usize) -> Option<Vec<u32>> {
        None
    }

    /// The factors of the latest gradient, in the order of the parameters.
    fn factors(&self) -> Vec<Factors> {
        Vec::new()
    }

    /// The dual variables of this replica's samples, which training changes as it does weights.
    fn duals(&mut self) -> &mut [f32] {
        &mut []
    }

    /// This replica's terms of the primal and the dual objective, if there is a dual.
    fn objectives(&mut self, _device: &mut dyn Device) -> Result<Option<[f64; 2]>> {
        Ok(None)
    }
}

impl Form {
    fn of(spec: &Spec) -> Self {
        match (spec.sync.factors(), spec.sync.server()) {
            (Sfb::Off, None) => Self::Dense,
            (Sfb::Off, Some(_)) => Self::Keyed,
            _ => Self::Factored,
        }
    }
}

/// What a model with an objective of its own is made from.
struct Setup<'a> {
    spec: &'a Spec,
    data: Rc<Dataset>,
    /// This replica's slots of each global batch.
    slots: Range<usize>,
    parameters: Parameters,
}

/// A worker's replica under a plan with no buckets, with zero weights.
pub(crate) fn open(plan: &Plan, rank: &mut Rank) -> Result<Box<dyn Learner>> {
    let (spec, slots) = (rank.spec, plan.layout.groups[rank.comm.rank()].rows.clone());
    if spec.model.objective() == Objective::CrossEntropy {
        return Ok(Box::new(network::Replica::new(plan.clone(), rank)?));
    }
    let setup = Setup {
        spec,
        data: rank
            .feed
            .as_ref()
            .expect("every worker of a vertical layout reads data")
            .dataset(),
        slots,
        parameters: Parameters::whole(rank)?,
    };
    Ok(match spec.model.objective() {
        Objective::DualCrossEntropy => {
            matrix::learner(dual::DualAscent::new(&setup)?, setup, rank.device)?
        }
        Objective::Metric => matrix::learner(metric::Metric::new(&setup), setup, rank.device)?,
        _ => Box::new(linear::Linear::new(setup)),
    })
}
