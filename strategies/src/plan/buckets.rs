//! Which layers are synchronised together, among which ranks, and how.

use std::ops::Range;

use dmlbench_collectives::Operation::Allgather;
use dmlbench_collectives::{Algorithm, Collective};
use dmlbench_kernels::Layer as Operation;

use super::Layout;
use crate::model::{Layer, Model};
use crate::{Options, Sfb};

/// Consecutive layers whose gradients become an update together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bucket {
    /// Indices into the model's layers. The first and the last have parameters.
    pub layers: Range<usize>,
    /// The ranks that hold them, then any dedicated servers.
    pub members: Vec<usize>,
    /// How they are synchronised.
    pub method: Method,
}

/// How a bucket's gradients become an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Method {
    /// One rank holds the layers, and nothing is sent.
    Local,
    /// The gradients are summed at every step.
    Allreduce,
    /// The gradient's sufficient factors are broadcast, and every rank rebuilds it.
    Factors,
    /// Groups train alone, and average their weights now and then.
    Periodic,
}

impl Bucket {
    /// The collective that synchronises it: an allreduce, or an allgather of each factor.
    pub fn collective(&self, options: &Options) -> Collective {
        let allgather = match self.method {
            Method::Factors if options.algo.is_plan() && options.algo.supports(Allgather) => {
                Collective::allgather(options.algo)
            }
            Method::Factors => Collective::allgather(Algorithm::AUTO),
            _ => return options.allreduce(),
        };
        allgather.segment(options.segment)
    }
}

impl Options {
    pub(crate) fn allreduce(&self) -> Collective {
        Collective::allreduce(self.algo)
            .servers(self.servers)
            .segment(self.segment)
    }

    /// With B samples on each of P ranks, factors beat the ring when P·B·(J + D) < 2·J·D.
    pub(crate) fn factors_beat_ring(&self, dense: &Layer) -> bool {
        let (inputs, outputs) = (dense.inputs(), dense.outputs());
        self.batch * (inputs + outputs) * self.precision.dtype().size()
            < 2 * inputs * outputs * size_of::<f32>()
    }
}

/// The buckets in the order in which the backward pass completes them.
pub(super) fn buckets(model: &Model, layout: &Layout, options: &Options) -> Vec<Bucket> {
    let mut buckets: Vec<Bucket> = Vec::new();
    for (index, layer) in model.layers().iter().enumerate().rev() {
        if layer.parameters().is_empty() {
            continue;
        }
        let mut members = layout.holders(index);
        let method = method(layer, members.len(), layout, options);
        if method == Method::Allreduce {
            members.extend(layout.servers.clone());
        }
        let has_room = |bucket: &Bucket| {
            let bytes = model.parameter_range(bucket.layers.clone()).len() * size_of::<f32>();
            !matches!(method, Method::Local | Method::Factors) && bytes < options.bucket
        };
        match buckets.last_mut() {
            Some(last) if last.method == method && last.members == members && has_room(last) => {
                last.layers.start = index;
            }
            _ => buckets.push(Bucket {
                layers: index..index + 1,
                members,
                method,
            }),
        }
    }
    buckets
}

fn method(layer: &Layer, holders: usize, layout: &Layout, options: &Options) -> Method {
    if holders == 1 && layout.servers.is_empty() {
        return Method::Local;
    }
    if options.sync_every > 1 && layout.groups.len() > 1 {
        return Method::Periodic;
    }
    if !matches!(layer.operation, Operation::Dense { .. }) {
        return Method::Allreduce;
    }
    match options.factor_choice() {
        Sfb::On => Method::Factors,
        Sfb::Auto if options.factors_beat_ring(layer) => Method::Factors,
        Sfb::Auto | Sfb::Off => Method::Allreduce,
    }
}
