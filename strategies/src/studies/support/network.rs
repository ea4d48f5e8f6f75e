//! A perceptron on one rank, with its parameters in plain memory for a study to move about.

use std::iter::repeat_n;
use std::ops::Range;

use dmlbench_kernels::{
    BackwardInput, BackwardWeights, CrossEntropy, Device, Forward, Sgd, Update,
};

use super::{Table, require_room};
use crate::model::Model;
use crate::{Error, Result, weights};

/// Rows that go through the layers together: few enough to stay in cache for the backward pass.
const BLOCK_ROWS: usize = 192;

pub(crate) struct Network {
    model: Model,
    pub(crate) weights: Vec<f32>,
    pub(crate) gradient: Vec<f32>,
    pub(crate) velocity: Vec<f32>,
    /// By layer: its output, and that output's gradient.
    values: Vec<Vec<f32>>,
    slopes: Vec<Vec<f32>>,
    labels: Vec<i32>,
}

impl Network {
    /// The last width may be a multiple of the classes: that many classifiers share the input.
    pub(crate) fn new(widths: &[usize], seed: u64) -> Result<Self> {
        widths
            .windows(2)
            .try_for_each(|pair| require_room("a layer", &[pair[0].max(BLOCK_ROWS), pair[1]]))?;
        let model = perceptron(widths)?;
        let zeros = vec![0.0; model.parameters()];
        let mut weights = zeros.clone();
        weights::initial(&model, seed, 0..model.layers().len(), &mut weights);
        let values: Vec<_> = widths[1..]
            .iter()
            .map(|width| vec![0.0; BLOCK_ROWS * width])
            .collect();
        Ok(Self {
            model,
            weights,
            gradient: zeros.clone(),
            velocity: zeros,
            slopes: values.clone(),
            values,
            labels: Vec::new(),
        })
    }

    /// Leaves the logits in the last of `values`.
    fn forward(&mut self, device: &mut dyn Device, input: &[f32], batch: usize) -> Result<()> {
        let mut below = None;
        for (layer, values) in self.model.layers().iter().zip(&mut self.values) {
            let output = &mut values[..batch * layer.outputs()];
            device.forward(Forward {
                layer: layer.operation,
                batch,
                activation: layer.activation,
                input: below.unwrap_or(input).into(),
                weights: (&self.weights[layer.weights.clone()]).into(),
                bias: (&self.weights[layer.bias.clone()]).into(),
                output: (&mut *output).into(),
            })?;
            below = Some(&*output);
        }
        Ok(())
    }

    fn backward(
        &mut self,
        device: &mut dyn Device,
        features: &[f32],
        batch: usize,
        accumulate: bool,
    ) -> Result<()> {
        let layers = self.model.layers();
        for (index, layer) in layers.iter().enumerate().rev() {
            let (below, above) = self.slopes.split_at_mut(index);
            let output_gradient = (&above[0][..batch * layer.outputs()]).into();
            let input = if index == 0 {
                features
            } else {
                &self.values[index - 1][..batch * layer.inputs()]
            };
            let (weights, bias) =
                self.gradient[layer.parameters()].split_at_mut(layer.weights.len());
            device.backward_weights(BackwardWeights {
                layer: layer.operation,
                batch,
                accumulate,
                input: input.into(),
                output_gradient,
                weight_gradient: weights.into(),
                bias_gradient: bias.into(),
            })?;
            if let Some(below) = below.last_mut() {
                device.backward_input(BackwardInput {
                    layer: layer.operation,
                    batch,
                    input_activation: layers[index - 1].activation,
                    input: input.into(),
                    weights: (&self.weights[layer.weights.clone()]).into(),
                    output_gradient,
                    input_gradient: (&mut below[..input.len()]).into(),
                })?;
            }
        }
        Ok(())
    }

    /// Sets the gradient to `scale` times the sum over the table's rows.
    pub(crate) fn differentiate(
        &mut self,
        device: &mut dyn Device,
        table: &Table,
        scale: f32,
    ) -> Result<()> {
        let (last, outputs, mut totals) = (self.values.len() - 1, self.model.classes(), [0.0; 2]);
        if table.rows() == 0 {
            self.gradient.fill(0.0);
        }
        for block in blocks(table.rows()) {
            let (features, batch) = (table.features_of(block.clone()), block.len());
            self.forward(device, features, batch)?;
            let labels = table.labels[block.clone()].iter();
            self.labels.clear();
            self.labels
                .extend(labels.flat_map(|&label| repeat_n(label, outputs / table.classes)));
            device.cross_entropy(CrossEntropy {
                classes: table.classes,
                scale,
                logits: (&self.values[last][..batch * outputs]).into(),
                labels: self.labels.as_slice().into(),
                gradient: Some((&mut self.slopes[last][..batch * outputs]).into()),
                totals: totals.as_mut_slice().into(),
            })?;
            self.backward(device, features, batch, block.start > 0)?;
        }
        Ok(())
    }

    /// One step of SGD on some of the parameters.
    pub(crate) fn descend(
        &mut self,
        device: &mut dyn Device,
        rule: Sgd,
        range: Range<usize>,
    ) -> Result<()> {
        Ok(device.update(Update {
            rule,
            gradient: (&self.gradient[range.clone()]).into(),
            weights: (&mut self.weights[range.clone()]).into(),
            velocity: Some((&mut self.velocity[range]).into()),
            shadow: None,
        })?)
    }

    /// The outputs for every row.
    pub(crate) fn logits(&mut self, device: &mut dyn Device, table: &Table) -> Result<Vec<f32>> {
        let mut logits = Vec::with_capacity(table.rows() * self.model.classes());
        for block in blocks(table.rows()) {
            self.forward(device, table.features_of(block.clone()), block.len())?;
            logits
                .extend(&self.values[self.values.len() - 1][..block.len() * self.model.classes()]);
        }
        Ok(logits)
    }
}

fn blocks(rows: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows)
        .step_by(BLOCK_ROWS)
        .map(move |start| start..rows.min(start + BLOCK_ROWS))
}

/// SGD with the usual momentum.
pub(crate) fn momentum_rule(learning_rate: f64) -> Sgd {
    Sgd {
        momentum: 0.9,
        ..Sgd::new(learning_rate as f32)
    }
}

/// Dense layers of these widths, with ReLU between them.
pub(super) fn perceptron(widths: &[usize]) -> Result<Model> {
    let description = format!("mlp:{}", itertools::join(widths, "-"));
    description
        .parse()
        .map_err(|error| Error::Invalid(format!("{error}")))
}
