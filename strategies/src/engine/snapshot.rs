//! A layer's state on the host: how it starts, how it moves between ranks, and how it ends.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::path::Path;

use dmlbench_collectives::{Communicator, ReduceOp};
use itertools::Itertools;

use super::{Executor, Rank};
use crate::plan::{Layout, Plan};
use crate::{Error, Options, Result, weights};

/// Values in one message, well below the transport's limit.
const MESSAGE_LEN: usize = 1 << 24;
/// Past the tags of a pipeline's own messages.
const TAG: u16 = 16;

/// One layer's weights and bias, and their velocity unless they are at rest.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pub(crate) weights: Vec<f32>,
    pub(crate) velocity: Vec<f32>,
}

impl Snapshot {
    fn initial(options: &Options, layer: usize) -> Result<Self> {
        let (model, layers) = (&options.model, layer..layer + 1);
        let mut values = vec![0.0; model.parameter_range(layers.clone()).len()];
        match &options.init {
            Some(path) => weights::load(path, model, layers, &mut values)?,
            None => weights::initial(model, options.seed, layers, &mut values),
        }
        Ok(Self {
            weights: values,
            velocity: Vec::new(),
        })
    }
}

impl Executor {
    /// Goes back to the initial weights, at rest.
    pub(super) fn initialise(&mut self, this: &mut Rank) -> Result<()> {
        for layer in self.plan.layout.layers(this.comm.rank()) {
            let state = Snapshot::initial(this.options, layer)?;
            self.network.parameters.import(this.device, layer, &state)?;
        }
        Ok(())
    }

    /// Moves to another layout. Layers travel inside their group, with their optimizer state.
    ///
    /// Every rank calls it, with the pipeline empty. All go through the layers in the same order,
    /// so no two wait for each other.
    pub(super) fn migrate(self, this: &mut Rank, layout: Layout) -> Result<Self> {
        let (comm, rank) = (this.comm.uncounted(), this.comm.rank());
        let mut kept = BTreeMap::new();
        if let Some(position) = layout.position(rank) {
            let (old, new) = (
                &self.plan.layout.groups[position.group],
                &layout.groups[position.group],
            );
            for (layer, description) in this.options.model.layers().iter().enumerate() {
                let (from, to) = (old.holders(layer), new.holders(layer));
                let source = |target: usize| from.start + target % from.len();
                if from.contains(&rank) {
                    let state = self.network.parameters.export(this.device, layer)?;
                    for target in to
                        .clone()
                        .filter(|&target| from != to && source(target) == rank)
                    {
                        send(&comm, target, &state.weights)?;
                        send(&comm, target, &state.velocity)?;
                    }
                    kept.extend((from == to).then_some((layer, state)));
                } else if to.contains(&rank) {
                    let len = description.parameters().len();
                    let mut state = Snapshot {
                        weights: vec![0.0; len],
                        velocity: Vec::new(),
                    };
                    if this.options.momentum as f32 != 0.0 {
                        state.velocity = vec![0.0; len];
                    }
                    receive(&comm, source(rank), &mut state.weights)?;
                    receive(&comm, source(rank), &mut state.velocity)?;
                    kept.insert(layer, state);
                }
            }
        }
        this.device.synchronize()?;
        drop(self);
        let mut moved = Self::new(Plan::new(this.options, layout), this)?;
        for (layer, state) in kept {
            moved
                .network
                .parameters
                .import(this.device, layer, &state)?;
        }
        Ok(moved)
    }

    /// Checks that all holders of each layer have the same bits. Returns a checksum of the model,
    /// or `None` if a weight is not finite. Every rank calls it.
    pub(super) fn verify(&self, this: &mut Rank) -> Result<Option<u64>> {
        // For each layer the greatest hash and, complemented, the least; then "not finite".
        let mut extremes = vec![i64::MIN; 2 * this.options.model.layers().len() + 1];
        let flag = extremes.len() - 1;
        for layer in self.plan.layout.layers(this.comm.rank()) {
            let weights = self.network.parameters.export(this.device, layer)?.weights;
            let hash = checksum(bytemuck::cast_slice(&weights)) as i64;
            (extremes[2 * layer], extremes[2 * layer + 1]) = (hash, !hash);
            extremes[flag] = extremes[flag].max(i64::from(weights.iter().any(|w| !w.is_finite())));
        }
        this.comm.combine(&mut extremes, ReduceOp::Max)?;
        if extremes[flag] == 1 {
            return Ok(None);
        }
        match extremes
            .iter()
            .tuples()
            .position(|(greatest, least)| *greatest != !least)
        {
            Some(layer) => Err(Error::Wrong(format!(
                "the replicas of layer {layer} ended with different weights"
            ))),
            None => Ok(Some(checksum(bytemuck::cast_slice(&extremes)))),
        }
    }

    /// Gathers the first group's weights on rank 0, which writes them. Every rank calls it.
    pub(super) fn save(&self, this: &mut Rank, path: &Path) -> Result<()> {
        let (comm, rank, model) = (this.comm.uncounted(), this.comm.rank(), &this.options.model);
        let mut all = vec![0.0; if rank == 0 { model.parameters() } else { 0 }];
        for (layer, description) in model.layers().iter().enumerate() {
            let holder = self.plan.layout.groups[0].holders(layer).start;
            if rank == holder {
                let weights = self.network.parameters.export(this.device, layer)?.weights;
                match rank {
                    0 => all[description.parameters()].copy_from_slice(&weights),
                    _ => send(&comm, 0, &weights)?,
                }
            } else if rank == 0 {
                receive(&comm, holder, &mut all[description.parameters()])?;
            }
        }
        if rank == 0 {
            weights::save(path, model, &all)?;
        }
        Ok(())
    }
}

fn send(comm: &Communicator, to: usize, values: &[f32]) -> Result<()> {
    Ok(values
        .chunks(MESSAGE_LEN)
        .try_for_each(|chunk| comm.send(to, TAG, chunk.into()))?)
}

fn receive(comm: &Communicator, from: usize, values: &mut [f32]) -> Result<()> {
    let receive = |chunk: &mut [f32]| comm.receive(Some(from), TAG, chunk.into()).map(drop);
    Ok(values.chunks_mut(MESSAGE_LEN).try_for_each(receive)?)
}

fn checksum(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}
