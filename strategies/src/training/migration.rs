//! Moves layers between ranks while they train.

use std::collections::BTreeMap;

use super::snapshot::{receive, send};
use crate::Result;
use crate::engine::{Executor, Rank};
use crate::plan::{Layout, Plan};
use crate::state::Snapshot;

/// Moves to another layout after `steps` steps. Layers travel inside their group, with their
/// optimizer's state.
///
/// Every rank calls it, with the pipeline empty. All go through the layers in the same order,
/// so no two wait for each other.
pub(super) fn migrate(
    executor: Executor,
    rank: &mut Rank,
    layout: Layout,
    steps: usize,
) -> Result<Executor> {
    let (comm, own) = (rank.comm.uncounted(), rank.comm.rank());
    let mut kept = BTreeMap::new();
    if let Some(position) = layout.position(own) {
        let (old, new) = (
            &executor.plan.layout.groups[position.group],
            &layout.groups[position.group],
        );
        for (layer, description) in rank.spec.model.layers().iter().enumerate() {
            let (from, to) = (old.holders(layer), new.holders(layer));
            let source = |target: usize| from.start + target % from.len();
            if from.contains(&own) {
                let snapshot = executor.parameters.export(rank, layer)?;
                for target in to
                    .clone()
                    .filter(|&target| from != to && source(target) == own)
                {
                    snapshot
                        .parts()
                        .try_for_each(|part| send(&comm, target, part))?;
                }
                kept.extend((from == to).then_some((layer, snapshot)));
            } else if to.contains(&own) {
                let weights = vec![0.0; description.parameters().len()];
                let state = vec![weights.clone(); rank.spec.optimizer.state.len()];
                let mut snapshot = Snapshot { weights, state };
                snapshot
                    .parts_mut()
                    .try_for_each(|part| receive(&comm, source(own), part))?;
                kept.insert(layer, snapshot);
            }
        }
    }
    rank.device.synchronize()?;
    drop(executor);
    let moved = Executor::new(Plan::new(rank.spec, layout), rank)?;
    for (layer, snapshot) in kept {
        moved.parameters.import(rank, layer, snapshot)?;
    }
    moved
        .parameters
        .set_steps_taken(rank.device, rank.spec.steps.before + steps)?;
    Ok(moved)
}
