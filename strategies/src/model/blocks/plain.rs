//! A layer that a device computes whole, with its bias and activation: a convolution, pooling, or
//! a dense layer that is not taken apart.

use super::{Block, Halves, Operands, Scoring};
use crate::model::Layer;
use crate::program::{Activity, Kernel, Lane, Ops, Slot};

pub(super) struct Plain<'a>(pub(super) &'a Layer);

impl Block for Plain<'_> {
    fn forward(&self, at: &Operands, scoring: Option<Scoring>, ops: &mut Ops) {
        let (weights, bias) = at.own.values.split_at(self.0.weights.len());
        let kernel = Kernel::Forward {
            layer: self.0.operation,
            rows: at.rows,
            activation: self.0.activation,
            input: at.input,
            weights,
            bias,
            output: at.output,
        };
        ops.kernel(Activity::Forward, Lane::Main, kernel);
        if let Some(Scoring { labels, batch }) = scoring {
            let loss = Kernel::Loss {
                classes: self.0.outputs(),
                logits: at.output,
                labels,
                gradient: batch.map(|batch| (at.output_gradient, 1.0 / batch as f32)),
            };
            ops.kernel(Activity::Forward, Lane::Joined, loss);
        }
    }

    fn backward(&self, at: &Operands, halves: Halves, ops: &mut Ops) {
        if halves.weights.is_some() && !self.0.parameters().is_empty() {
            let factors = (at.input, at.output_gradient);
            let kernel = whole_weight_gradient(self.0, factors, at.own.gradient, at.own.accumulate);
            ops.kernel(Activity::Backward, at.lane, kernel);
        }
        if halves.input {
            let kernel = Kernel::InputGradient {
                layer: self.0.operation,
                rows: at.rows,
                input_activation: at.input_activation,
                input: Some(at.input),
                weights: at.own.values.part(0..self.0.weights.len()),
                output_gradient: at.output_gradient,
                input_gradient: at.input_gradient,
            };
            ops.kernel(Activity::Backward, Lane::Main, kernel);
        }
    }
}

/// The gradient of all of `layer`'s weights and bias.
pub(crate) fn whole_weight_gradient(
    layer: &Layer,
    (input, output_gradient): (Slot, Slot),
    gradient: Slot,
    accumulate: bool,
) -> Kernel {
    let (weight_gradient, bias_gradient) = gradient.split_at(layer.weights.len());
    Kernel::WeightGradient {
        layer: layer.operation,
        rows: input.len / layer.inputs(),
        accumulate,
        input,
        output_gradient,
        weight_gradient,
        bias_gradient,
    }
}
