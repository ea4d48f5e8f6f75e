//! The forward and backward passes of a run of layers, and the buffers between its blocks.

use std::collections::BTreeMap;
use std::ops::Range;

use dmlbench_kernels::{Activation, DType};

use super::updates::Updates;
use crate::Spec;
use crate::model::blocks::{
    Block, GradientForm, Halves, Operands, Parameters, PerSample, Scoring, Site, block,
};
use crate::plan::Plan;
use crate::program::{Activity, Kernel, Lane, Life, Ops, Program, Slot};
use crate::spec::Zero;
use crate::sync::sharded::Unsharded;

/// Which parts of a backward pass a body has.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Work {
    pub(super) input: bool,
    pub(super) weights: bool,
    /// Whether it hands each bucket on, as the step's last does.
    pub(super) completes: bool,
}

/// All that sets a part of one microbatch's backward pass apart from another's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Piece {
    work: Work,
    rows: usize,
    /// Its forward pass read the weights of so many steps ago.
    lag: usize,
    accumulate: bool,
    /// Where factors are kept: how many of this rank's rows precede it.
    rows_before: usize,
}

/// The values between two layers, and their gradients.
#[derive(Clone, Copy)]
pub(super) struct Boundary {
    pub(super) values: PerSample,
    pub(super) gradients: PerSample,
}

/// A block, and by layer the weights that are gathered for its forward and its backward pass.
struct PlacedBlock<'a> {
    block: Box<dyn Block + 'a>,
    gathered: [BTreeMap<usize, Unsharded>; 2],
}

pub(super) struct Passes<'a> {
    plan: &'a Plan,
    spec: &'a Spec,
    rank: usize,
    updates: &'a Updates<'a>,
    layers: Range<usize>,
    blocks: Vec<PlacedBlock<'a>>,
    /// By layer: the gradients that each microbatch scatters.
    scattered: BTreeMap<usize, Unsharded>,
    /// From the input of the first layer to the output of the last.
    pub(super) boundaries: Vec<Boundary>,
    pub(super) labels: PerSample,
    /// Forward passes of later steps that it has made when a step ends.
    lead: usize,
    /// The weights that those read.
    stash: Slot,
}

impl<'a> Passes<'a> {
    pub(super) fn new(
        (plan, spec): (&'a Plan, &'a Spec),
        (rank, chunk): (usize, usize),
        site: Option<Site<'a>>,
        updates: &'a Updates<'a>,
        program: &mut Program,
    ) -> Self {
        let (model, layers) = (&spec.model, plan.layout.chunk(rank, chunk));
        // The first microbatch is never the shorter one.
        let (rows, dtype) = (
            plan.layout.rows(rank, 0).len(),
            spec.hardware.precision.dtype(),
        );
        let boundary = |layer: usize| {
            let (dtype, width) = match (site, layer) {
                (Some(_), 0) => (DType::I32, spec.data.sequence),
                _ => (
                    dtype,
                    spec.data.sequence / plan.layout.tensor.sequence_parts() * model.width(layer),
                ),
            };
            Boundary {
                values: PerSample::declare("activations", dtype, (rows, width), program),
                gradients: PerSample::declare(
                    "activations' gradients",
                    dtype,
                    (rows, width),
                    program,
                ),
            }
        };
        let boundaries = (layers.start..=layers.end).map(boundary).collect();
        let mut unshard = |layer: usize, declare: fn(_, _, _, &mut Program) -> _| {
            let (held, team) = (
                &updates.parameters.held[&layer],
                *updates.teams.get(&layer)?,
            );
            Some((layer, declare(spec, held, team, program)?))
        };
        let scattered = layers
            .clone()
            .filter_map(|layer| unshard(layer, Unsharded::gradient))
            .collect();
        let gathered = Vec::from_iter(layers.clone().map(|layer| {
            let tied = (model.is_tied() && layer + 1 == model.depth()).then_some(0);
            let read = || [layer].into_iter().chain(tied);
            [(); 2].map(|()| {
                read()
                    .filter_map(|held| unshard(held, Unsharded::weights))
                    .collect()
            })
        }));
        let placed = |(layer, gathered)| PlacedBlock {
            block: block(
                (model, layer),
                site,
                (rows, dtype),
                updates.slices(layer),
                program,
            ),
            gathered,
        };
        let blocks = layers.clone().zip(gathered).map(placed).collect();
        let weights = updates.parameters.flat.weights.len;
        Self {
            plan,
            spec,
            rank,
            updates,
            layers,
            blocks,
            scattered,
            boundaries,
            labels: PerSample::declare("labels", DType::I32, (rows, spec.data.sequence), program),
            lead: plan.lead(rank),
            stash: program.buffer("stashed weights", dtype, weights, Life::Step),
        }
    }

    pub(super) fn begins_model(&self) -> bool {
        self.layers.start == 0
    }

    /// Whether a layer's two gradients are computed together, as Megatron does, so that what lies
    /// between them need not be kept for all layers.
    pub(super) fn is_fused(&self) -> bool {
        self.spec.model.transformer().is_some() || self.spec.sync.zero() >= Some(Zero::Gradients)
    }

    pub(super) fn rows(&self, microbatch: usize) -> usize {
        self.plan.layout.rows(self.rank, microbatch).len()
    }

    pub(super) fn piece(&self, microbatch: usize, work: Work) -> Piece {
        let layout = &self.plan.layout;
        Piece {
            work,
            rows: self.rows(microbatch),
            lag: self
                .lead
                .saturating_sub(microbatch)
                .div_ceil(layout.microbatches),
            accumulate: work.weights && microbatch > 0,
            rows_before: match work.weights && !self.updates.factors.is_empty() {
                true => layout.samples_before(self.rank, microbatch),
                false => 0,
            },
        }
    }

    fn placed(&self, layer: usize) -> &PlacedBlock<'a> {
        &self.blocks[layer - self.layers.start]
    }

    /// The operands of a forward pass, or with a `piece` of a backward pass.
    fn at(&self, layer: usize, rows: usize, piece: Option<&Piece>) -> Operands {
        let (model, slots) = (&self.spec.model, &self.updates.parameters);
        let (lag, accumulate) = piece.map_or((0, false), |piece| (piece.lag, piece.accumulate));
        let gathered = &self.placed(layer).gathered[usize::from(piece.is_some())];
        let parameters = |layer: usize| {
            let held = &slots.held[&layer];
            let all = |lasting: Option<Slot>, passing: &BTreeMap<usize, Unsharded>| {
                lasting.map_or_else(|| passing[&layer].all, |slot| slot.part(0..held.len))
            };
            Parameters {
                values: match lag {
                    0 => all(held.values, gathered),
                    _ => self
                        .stash
                        .steps_ago(lag)
                        .part(slots.range(layer..layer + 1)),
                },
                gradient: all(held.gradient, &self.scattered),
                accumulate: accumulate && held.gradient.is_some(),
            }
        };
        let index = layer - self.layers.start;
        let (below, above) = (self.boundaries[index], self.boundaries[index + 1]);
        let previous = layer
            .checked_sub(1)
            .and_then(|below| model.layers().get(below));
        Operands {
            rows,
            input: below.values.of(rows),
            output: above.values.of(rows),
            input_activation: previous.map_or(Activation::Identity, |below| below.activation),
            input_gradient: below.gradients.of(rows),
            output_gradient: above.gradients.of(rows),
            own: parameters(layer),
            tied: (model.is_tied() && layer + 1 == model.depth()).then(|| parameters(0)),
            lane: if self.is_fused() {
                Lane::Main
            } else {
                Lane::Side(layer)
            },
        }
    }

    /// Has the weights of `layer` gathered for a pass, and those of the `next` one on their way.
    fn gather(
        &self,
        (layer, next): (usize, Option<usize>),
        is_first: bool,
        activity: Activity,
        ops: &mut Ops,
    ) {
        let of = |layer: usize| {
            self.placed(layer).gathered[usize::from(activity == Activity::Backward)].values()
        };
        let overlaps = self.plan.overlap;
        let started = [
            (is_first || !overlaps).then_some(layer),
            next.filter(|_| overlaps),
        ];
        for weights in started.into_iter().flatten().flat_map(of) {
            weights.start_gather(activity, ops);
        }
        of(layer).for_each(|weights| weights.finish_gather(ops));
    }

    pub(super) fn forward(&self, rows: usize, is_training: bool, ops: &mut Ops) {
        let labels = self.labels.of(rows);
        for layer in self.layers.clone() {
            let (at, next) = (self.at(layer, rows, None), Some(layer + 1));
            let next = next.filter(|next| self.layers.contains(next));
            self.gather(
                (layer, next),
                layer == self.layers.start,
                Activity::Forward,
                ops,
            );
            if layer == 0 {
                let load = Kernel::Load {
                    samples: rows,
                    features: at.input,
                    labels,
                };
                ops.kernel(Activity::Input, Lane::Main, load);
            }
            let scoring = (layer + 1 == self.spec.model.depth()).then_some(Scoring {
                labels,
                batch: is_training.then_some(self.spec.data.batch),
            });
            self.placed(layer).block.forward(&at, scoring, ops);
        }
    }

    pub(super) fn backward(&self, piece: &Piece, ops: &mut Ops) {
        let (work, mut in_flight) = (piece.work, None);
        for layer in self.layers.clone().rev() {
            // Nothing needs the gradient of the input, and so the first layer's weights.
            if work.input && layer > 0 {
                let next = Some(layer - 1).filter(|&next| next >= self.layers.start.max(1));
                self.gather(
                    (layer, next),
                    layer + 1 == self.layers.end,
                    Activity::Backward,
                    ops,
                );
            }
            self.layer_backward(layer, piece, ops);
            if let Some(gradient) = self.scattered.get(&layer).filter(|_| work.weights) {
                // Each hides behind the next layer, so two are whole at once.
                if let Some(earlier) = in_flight.replace(gradient) {
                    earlier.finish_scatter(piece.accumulate, ops);
                }
                gradient.start_scatter(ops);
            }
            let is_due = layer == self.layers.start || !self.plan.overlap;
            if let Some(gradient) = in_flight.take_if(|_| is_due) {
                gradient.finish_scatter(piece.accumulate, ops);
            }
        }
    }

    /// The weights' gradient comes first, since it is what other ranks wait for.
    fn layer_backward(&self, layer: usize, piece: &Piece, ops: &mut Ops) {
        let (updates, block) = (self.updates, &self.placed(layer).block);
        let (work, at) = (piece.work, self.at(layer, piece.rows, Some(piece)));
        let completed = if work.completes {
            updates.completed_by(layer)
        } else {
            &[]
        };
        let (input, is_fused) = (work.input && layer > 0, self.is_fused());
        for slice in 0..completed.len().max(1) {
            let wanted = match updates.factors.get(&layer) {
                Some(factors) => {
                    let (u, v) = factors.own(piece.rows_before..piece.rows_before + piece.rows);
                    GradientForm::Factors(u, v)
                }
                None if completed.len() > 1 => GradientForm::Slice(slice),
                None => GradientForm::Whole,
            };
            let halves = Halves {
                input: input && is_fused,
                weights: work.weights.then_some(wanted),
            };
            block.backward(&at, halves, ops);
            if let Some(bucket) = completed.get(slice) {
                updates.after_gradient(bucket, ops);
            }
        }
        if input && !is_fused {
            block.backward(
                &at,
                Halves {
                    input,
                    weights: None,
                },
                ops,
            );
        }
        for bucket in completed {
            updates.after_last_read(bucket, at.lane, ops);
        }
    }

    /// Keeps the weights that microbatches in flight still need, before they change.
    pub(super) fn stash(&self, ops: &mut Ops) {
        if self.lead > 0 {
            self.stash_as(0, ops);
        }
    }

    /// The forward passes that fill a pipeline count as those of steps before its first.
    pub(super) fn stash_initial_weights(&self, ops: &mut Ops) {
        for lag in (1..=self.lead.div_ceil(self.plan.layout.microbatches)).rev() {
            self.stash_as(lag, ops);
        }
    }

    fn stash_as(&self, lag: usize, ops: &mut Ops) {
        let (from, to) = (
            self.updates.parameters.flat.read(),
            self.stash.steps_ago(lag),
        );
        ops.kernel(Activity::Update, Lane::Main, Kernel::Copy { from, to });
    }
}
