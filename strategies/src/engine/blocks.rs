//! Groups a program's kernels into runs that a GPU replays as one graph each.

use std::collections::HashMap;

use dmlbench_kernels::Replay;

use super::clock::{Activity, Interval};
use crate::model::Model;
use crate::plan::{Action, Method, Pass, Plan};

pub(super) enum Block {
    Kernels(Kernels),
    /// An action that needs the host.
    Host(Action),
}

/// Consecutive actions on one microbatch that only queue kernels.
pub(super) struct Kernels {
    pub(super) actions: Vec<Action>,
    pub(super) interval: Interval,
    /// Whether it touches the buffers of activations or labels that travel between stages.
    pub(super) forward: bool,
    /// Whether it touches those of gradients.
    pub(super) backward: bool,
    /// A graph holds addresses, so there is one for each set of buffers that it is run on.
    pub(super) replays: HashMap<(usize, Option<usize>), Replay>,
}

impl Block {
    pub(super) fn microbatch(&self) -> Option<usize> {
        match self {
            Self::Kernels(kernels) => kernels.interval.microbatch,
            Self::Host(action) => action.microbatch(),
        }
    }
}

/// Without `fuse` every action is a block of its own, and so is timed on its own.
pub(super) fn compile(actions: Vec<Action>, plan: &Plan, model: &Model, fuse: bool) -> Vec<Block> {
    let mut blocks = Vec::new();
    for action in actions {
        let Some(next) = Kernels::of(&action, plan, model) else {
            blocks.push(Block::Host(action));
            continue;
        };
        match blocks.last_mut() {
            Some(Block::Kernels(run)) if fuse && run.continues_with(&next) => run.append(next),
            _ => blocks.push(Block::Kernels(next)),
        }
    }
    blocks
}

impl Kernels {
    fn of(action: &Action, plan: &Plan, model: &Model) -> Option<Self> {
        let (activity, product) = match action {
            Action::Load { .. } => (Activity::Input, false),
            Action::Compute(work) => {
                let product = model.layers()[work.layer].forward_flops() > 0.0;
                match work.pass {
                    Pass::Forward => (Activity::Forward, product),
                    Pass::Loss => (Activity::Forward, false),
                    Pass::InputGradient | Pass::WeightGradient => (Activity::Backward, product),
                }
            }
            Action::Update(bucket) if plan.buckets[*bucket].method == Method::Local => {
                (Activity::Update, false)
            }
            _ => return None,
        };
        Some(Self {
            actions: vec![action.clone()],
            interval: Interval {
                activity,
                microbatch: action.microbatch(),
                product,
            },
            forward: matches!(activity, Activity::Input | Activity::Forward),
            backward: activity == Activity::Backward,
            replays: HashMap::new(),
        })
    }

    fn continues_with(&self, next: &Self) -> bool {
        next.interval.microbatch.is_none() || next.interval.microbatch == self.interval.microbatch
    }

    fn append(&mut self, next: Self) {
        self.actions.extend(next.actions);
        self.forward |= next.forward;
        self.backward |= next.backward;
        self.interval.product = false;
        self.interval.activity = match (self.forward, self.backward) {
            (true, true) => Activity::Compute,
            (true, false) => Activity::Forward,
            (false, true) => Activity::Backward,
            (false, false) => Activity::Update,
        };
    }
}
