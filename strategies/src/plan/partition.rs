//! Cuts a model into stages so that the slowest stage or link is as fast as it can be.
//!
//! This is PipeDream's dynamic programme (Narayanan et al. 2019), with the costs of this engine:
//! layers that take c seconds and hold w bytes, on r replicas in each of G groups, cost
//! c/r + 2w(n−1)/(nβ) with n = rG, and a cut that a bytes cross costs 2a/β.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use super::{Grid, Partition};
use crate::Options;
use crate::model::Layer;

/// What an unmeasured rank is taken to do in a second. Only their ratio affects a partition.
const NOMINAL_FLOPS: f64 = 1e11;
const NOMINAL_BYTES: f64 = 1e10;

/// What one layer costs in a step of one group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerCost {
    /// Its forward pass, backward pass and update on one rank.
    pub seconds: f64,
    /// The size of its gradient.
    pub weight_bytes: f64,
    /// The size of its output.
    pub output_bytes: f64,
}

/// A partitioning problem.
#[derive(Clone, Debug)]
pub struct Costs {
    /// One for each layer of the model.
    pub layers: Vec<LayerCost>,
    /// Bytes per second that a rank can send.
    pub bandwidth: f64,
    /// How many groups hold each stage.
    pub groups: usize,
}

/// The ranks on offer for one stage.
#[derive(Clone, Debug)]
pub struct Crew {
    /// How many it may have.
    pub replicas: RangeInclusive<usize>,
    /// How many times longer than [`LayerCost::seconds`] they take.
    pub slowdown: f64,
}

impl Costs {
    /// The costs on `grid`, from each layer's `seconds` for a group's share of a step.
    pub fn new(options: &Options, grid: &Grid, seconds: &[f64], bandwidth: f64) -> Self {
        let value_bytes = (grid.group_samples(options) * options.precision.dtype().size()) as f64;
        let cost = |(layer, &seconds): (&Layer, &f64)| LayerCost {
            seconds,
            weight_bytes: (layer.parameters().len() * size_of::<f32>()) as f64
                / options.sync_every as f64,
            output_bytes: layer.outputs() as f64 * value_bytes,
        };
        let layers = options
            .model
            .layers()
            .iter()
            .zip(seconds)
            .map(cost)
            .collect();
        Self {
            layers,
            bandwidth,
            groups: grid.groups,
        }
    }

    /// The costs on `grid`, from operation counts.
    pub fn estimated(options: &Options, grid: &Grid) -> Self {
        let samples = grid.group_samples(options) as f64;
        let seconds = |(index, layer): (usize, &Layer)| {
            let products = if index == 0 { 2.0 } else { 3.0 };
            samples * (products * layer.forward_flops() + layer.inputs() as f64) / NOMINAL_FLOPS
        };
        let seconds: Vec<f64> = options
            .model
            .layers()
            .iter()
            .enumerate()
            .map(seconds)
            .collect();
        Self::new(options, grid, &seconds, NOMINAL_BYTES)
    }

    /// Seconds of a step for which the stage, or the link into it, is busy.
    pub fn stage_seconds(&self, layers: Range<usize>, replicas: usize, slowdown: f64) -> f64 {
        let own = &self.layers[layers.clone()];
        let seconds = own.iter().map(|layer| layer.seconds).sum::<f64>() * slowdown;
        let weight_bytes = own.iter().map(|layer| layer.weight_bytes).sum();
        self.price(layers.start, seconds, weight_bytes, replicas)
    }

    fn price(&self, first_layer: usize, seconds: f64, weight_bytes: f64, replicas: usize) -> f64 {
        let holders = (replicas * self.groups) as f64;
        let sync = 2.0 * weight_bytes * (holders - 1.0) / (holders * self.bandwidth);
        let boundary = match first_layer {
            0 => 0.0,
            layer => 2.0 * self.layers[layer - 1].output_bytes / self.bandwidth,
        };
        boundary.max(seconds / replicas as f64 + sync)
    }

    /// The best partition with one stage for each crew and `ranks` ranks in all, and its
    /// bottleneck in seconds. `allowed(stage, layers, replicas)` can rule stages out.
    pub fn partition(
        &self,
        crews: &[Crew],
        ranks: usize,
        allowed: &dyn Fn(usize, Range<usize>, usize) -> bool,
    ) -> Option<(Partition, f64)> {
        // tables[k] maps (layers, ranks) taken by the first k stages to the best way there.
        let mut tables = vec![BTreeMap::from([((0, 0), (0.0_f64, (0, 0)))])];
        for (stage, crew) in crews.iter().enumerate() {
            let mut table = BTreeMap::new();
            for (&(start, used), &(so_far, _)) in &tables[stage] {
                let (mut seconds, mut weight_bytes) = (0.0, 0.0);
                for end in start + 1..=self.layers.len() {
                    seconds += self.layers[end - 1].seconds * crew.slowdown;
                    weight_bytes += self.layers[end - 1].weight_bytes;
                    for replicas in crew.replicas.clone().take_while(|r| used + r <= ranks) {
                        let cost = so_far.max(self.price(start, seconds, weight_bytes, replicas));
                        let key = (end, used + replicas);
                        let better = table.get(&key).is_none_or(|&(best, _)| cost < best);
                        if better && allowed(stage, start..end, replicas) {
                            table.insert(key, (cost, (start, used)));
                        }
                    }
                }
            }
            tables.push(table);
        }

        let mut key = (self.layers.len(), ranks);
        let bottleneck = tables.last()?.get(&key)?.0;
        let (mut ends, mut replicas) = (Vec::new(), Vec::new());
        for table in tables[1..].iter().rev() {
            let previous = table[&key].1;
            ends.insert(0, key.0);
            replicas.insert(0, key.1 - previous.1);
            key = previous;
        }
        Some((Partition { ends, replicas }, bottleneck))
    }
}
