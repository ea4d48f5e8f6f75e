//! The layers of one stage on a device, and their kernels.

use std::collections::BTreeMap;
use std::ops::Range;

use dmlbench_kernels::{
    Activation, BackwardInput, BackwardWeights, CrossEntropy, Device, Forward, Layer as Operation,
    Lease, Result, SpanMut,
};

use super::activations::Activations;
use super::factors::FactorStore;
use super::feed::{Feed, Wanted};
use super::parameters::Parameters;
use super::slicer::Slicer;
use crate::model::Model;
use crate::plan::{Bucket, Slice};

/// A rank's part of one microbatch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    /// The microbatch's number since the pipeline was last empty, which picks its buffers.
    pub(crate) turn: usize,
    /// How many rows this rank has already taken in the same step.
    pub(crate) rows_before: usize,
    pub(crate) rows: usize,
    /// Which stashed weights its forward pass read, if they are no longer the latest.
    pub(crate) stashed: Option<usize>,
}

pub(crate) struct Network {
    pub(crate) model: Model,
    pub(crate) layers: Range<usize>,
    pub(crate) parameters: Parameters,
    pub(super) activations: Activations,
    /// By layer: where factors are kept in place of a weight gradient.
    pub(crate) factors: BTreeMap<usize, FactorStore>,
    /// By layer: what cuts the gradient of its output into slices.
    pub(super) slicers: BTreeMap<usize, Slicer>,
    /// One over the global batch, or `None` while evaluating.
    pub(super) gradient_scale: Option<f32>,
}

impl Network {
    /// Where a bucket lies in the arenas of the parameters.
    pub(crate) fn range_of(&self, bucket: &Bucket) -> Range<usize> {
        let own = bucket.parameters(&self.model);
        let before = own.start - self.model.parameter_range(bucket.layers.clone()).start;
        let start = self.parameters.range(bucket.layers.clone()).start + before;
        start..start + own.len()
    }

    pub(crate) fn load(
        &self,
        device: &mut dyn Device,
        feed: &mut Feed,
        wanted: Wanted,
        piece: Piece,
    ) -> Result<()> {
        let mut labels = self.activations.labels.lease(piece.turn, 0..piece.rows)?;
        feed.load(
            device,
            wanted,
            self.values(0, piece)?.span_mut(),
            labels.span_mut(),
        )
    }

    pub(crate) fn forward(
        &self,
        device: &mut dyn Device,
        index: usize,
        piece: Piece,
    ) -> Result<()> {
        let layer = &self.model.layers()[index];
        let parameters = self.parameters.read(index, None)?;
        device.forward(Forward {
            layer: layer.operation,
            batch: piece.rows,
            activation: layer.activation,
            input: self.values(index, piece)?.span(),
            weights: parameters.span().slice(..layer.weights.len()),
            bias: parameters.span().slice(layer.weights.len()..),
            output: self.values(index + 1, piece)?.span_mut(),
        })
    }

    /// Adds the summed loss and the count of correct rows to `totals`.
    pub(crate) fn loss(
        &self,
        device: &mut dyn Device,
        piece: Piece,
        totals: SpanMut,
    ) -> Result<()> {
        let boundary = self.layers.end;
        let mut gradient = self.gradients(boundary, piece)?;
        device.cross_entropy(CrossEntropy {
            classes: self.model.classes(),
            scale: self.gradient_scale.unwrap_or(1.0),
            logits: self.values(boundary, piece)?.span(),
            labels: self
                .activations
                .labels
                .lease(piece.turn, 0..piece.rows)?
                .span(),
            gradient: self.gradient_scale.map(|_| gradient.span_mut()),
            totals,
        })
    }

    pub(crate) fn input_gradient(
        &self,
        device: &mut dyn Device,
        index: usize,
        piece: Piece,
    ) -> Result<()> {
        let layers = self.model.layers();
        let below = index.checked_sub(1).map(|below| layers[below].activation);
        let parameters = self.parameters.read(index, piece.stashed)?;
        device.backward_input(BackwardInput {
            layer: layers[index].operation,
            batch: piece.rows,
            input_activation: below.unwrap_or(Activation::Identity),
            input: self.values(index, piece)?.span(),
            weights: parameters.span().slice(..layers[index].weights.len()),
            output_gradient: self.gradients(index + 1, piece)?.span(),
            input_gradient: self.gradients(index, piece)?.span_mut(),
        })
    }

    pub(crate) fn weight_gradient(
        &self,
        device: &mut dyn Device,
        index: usize,
        slice: Slice,
        piece: Piece,
    ) -> Result<()> {
        let (input, mut output_gradient) = (
            self.values(index, piece)?,
            self.gradients(index + 1, piece)?,
        );
        if let Some(factors) = self.factors.get(&index) {
            let (mut u, mut v) = factors.own(piece.rows_before..piece.rows_before + piece.rows)?;
            device.copy(output_gradient.span(), u.span_mut())?;
            return device.copy(input.span(), v.span_mut());
        }
        let layer = &self.model.layers()[index];
        let mut operation = layer.operation;
        if slice != Slice::WHOLE {
            output_gradient = self.slicers[&index].pack(device, output_gradient.span(), slice)?;
            operation = Operation::Dense {
                inputs: layer.inputs(),
                outputs: layer.outputs() / slice.count,
            };
        }
        // Earlier slices are already on their way, so only this one's ranges can be leased.
        let share = |start: usize, len: usize| {
            self.parameters
                .gradient
                .lease(start + slice.index * len..start + (slice.index + 1) * len)
        };
        let start = self.parameters.range(index..index + 1).start;
        device.backward_weights(BackwardWeights {
            layer: operation,
            batch: piece.rows,
            accumulate: piece.rows_before > 0,
            input: input.span(),
            output_gradient: output_gradient.span(),
            weight_gradient: share(start, operation.weight_len())?.span_mut(),
            bias_gradient: share(start + layer.weights.len(), operation.bias_len())?.span_mut(),
        })
    }

    fn values(&self, boundary: usize, piece: Piece) -> Result<Lease> {
        self.activations
            .values(boundary)
            .lease(piece.turn, 0..piece.rows)
    }

    fn gradients(&self, boundary: usize, piece: Piece) -> Result<Lease> {
        self.activations
            .gradients(boundary)
            .lease(piece.turn, 0..piece.rows)
    }

    pub(crate) fn bytes(&self) -> usize {
        let factors = self.factors.values().map(FactorStore::bytes).sum::<usize>();
        self.parameters.bytes()
            + self.activations.bytes()
            + factors
            + self.slicers.values().map(Slicer::bytes).sum::<usize>()
    }
}
