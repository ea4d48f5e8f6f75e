//! Weights as one flat `f32` vector: their initial values, and PyTorch's files and layouts.
//!
//! The vector is laid out as [`Layer::weights`] and [`Layer::bias`] say. Functions that take a
//! range of layers work on [`Model::parameter_range`] of it, so a stage holds only its own part.

mod file;
mod layout;
mod pretrained;
mod sequential;
pub(crate) mod tensors;

use std::ops::Range;
use std::path::Path;

use dmlbench_kernels::Activation;

pub(crate) use file::{Reader, files, target};
pub use file::{load, replaced_by_saving, save};
pub use layout::from_pytorch;
pub use tensors::WeightsError;

use self::tensors::{Cause, TensorFile};
use crate::keyed::{self, Purpose};
use crate::model::transformer::Role;
use crate::model::{Layer, Model, Objective};

/// Writes the initial parameters of `layers`. Each depends only on the seed and its global index.
///
/// Biases are zero. Weights are uniform, with variance 2/fan-in before a ReLU (He et al. 2015),
/// and 1/fan-in elsewhere. Linear classifiers with an objective of their own start from zero.
/// A transformer's weights have the deviation of its config, and its norms start as the identity.
pub fn initial(model: &Model, seed: u64, layers: Range<usize>, out: &mut [f32]) {
    let key = keyed::key(seed, Purpose::Weights);
    if let Some(transformer) = model.transformer() {
        let (bound, first) = (
            3_f32.sqrt() * transformer.deviation,
            model.parameter_range(layers.clone()).start,
        );
        let mut values = out.iter_mut().zip(first as u64..);
        for stored in layers.flat_map(|layer| transformer.stored(layer)) {
            for (value, index) in values.by_ref().take(stored.range.len()) {
                *value = match stored.role {
                    Role::Weights(_) | Role::Positions => bound * keyed::signed_unit(key, index),
                    Role::NormWeight => 1.0,
                    Role::Bias(_) | Role::NormBias => 0.0,
                };
            }
        }
        return;
    }
    for (layer, weights, bias) in split(model, layers, out) {
        let gain = match (model.objective(), layer.activation) {
            (Objective::Logistic | Objective::Hinge | Objective::DualCrossEntropy, _) => 0.0,
            (_, Activation::Relu) => 2.0,
            _ => 1.0,
        };
        let bound = (3.0 * gain / layer.field.elements() as f32).sqrt();
        for (weight, index) in weights.iter_mut().zip(layer.weights.clone()) {
            *weight = bound * keyed::signed_unit(key, index as u64);
        }
        bias.fill(0.0);
    }
}

fn open_weights(path: &Path) -> Result<TensorFile, Cause> {
    let file = TensorFile::open(path)?;
    if crate::checkpoint::is_checkpoint(&file) {
        return Err("it is a checkpoint; to go on from it, use --resume-from".into());
    }
    Ok(file)
}

/// Those of `layers` that have parameters, each with its weights and its bias in `values`.
fn split<'a>(
    model: &'a Model,
    layers: Range<usize>,
    mut values: &'a mut [f32],
) -> impl Iterator<Item = (&'a Layer, &'a mut [f32], &'a mut [f32])> {
    assert_eq!(values.len(), model.parameter_range(layers.clone()).len());
    trainable(&model.layers()[layers]).map(move |layer| {
        let (own, rest) = std::mem::take(&mut values).split_at_mut(layer.parameters().len());
        values = rest;
        let (weights, bias) = own.split_at_mut(layer.weights.len());
        (layer, weights, bias)
    })
}

fn trainable(layers: &[Layer]) -> impl Iterator<Item = &Layer> {
    layers.iter().filter(|layer| !layer.bias.is_empty())
}
