//! Biases, activations and their derivatives, applied to a product's output while it is in cache.

use super::math::{LEAST_GRADIENT, exp, flush};
use crate::Activation;

/// What happens to each value of a finished product.
#[derive(Clone, Copy)]
pub(crate) enum Epilogue<'a> {
    None,
    /// Adds a bias to each column, unless there is none, and applies the function.
    Activate(&'a [f32], Activation),
    /// Multiplies by the function's derivative, found from its outputs in the forward pass.
    Derive(&'a [f32], Activation),
}

impl Epilogue<'_> {
    /// Finishes `values`, which start in column `col` and at `index` of the whole output.
    #[inline(always)]
    pub(super) fn apply(&self, values: &mut [f32], col: usize, index: usize) {
        match *self {
            Self::None | Self::Derive(_, Activation::Identity) => {}
            Self::Activate(bias, activation) => {
                let bias = bias.get(col..col + values.len());
                match activation {
                    Activation::Identity => activate(
                        values,
                        bias,
                        #[inline(always)]
                        |x| x,
                    ),
                    Activation::Relu => activate(
                        values,
                        bias,
                        #[inline(always)]
                        |x| if x < 0.0 { 0.0 } else { x },
                    ),
                    Activation::Sigmoid => activate(
                        values,
                        bias,
                        #[inline(always)]
                        |x| 1.0 / (1.0 + exp(-x)),
                    ),
                }
            }
            Self::Derive(outputs, Activation::Relu) => {
                for (value, &output) in values.iter_mut().zip(&outputs[index..]) {
                    *value = if output > 0.0 { *value } else { 0.0 };
                }
            }
            Self::Derive(outputs, Activation::Sigmoid) => {
                for (value, &output) in values.iter_mut().zip(&outputs[index..]) {
                    *value = flush(*value * (output * (1.0 - output)), LEAST_GRADIENT);
                }
            }
        }
    }
}

#[inline(always)]
fn activate(values: &mut [f32], bias: Option<&[f32]>, function: impl Fn(f32) -> f32) {
    if let Some(bias) = bias {
        for (value, bias) in values.iter_mut().zip(bias) {
            *value = function(*value + bias);
        }
    } else {
        for value in values {
            *value = function(*value);
        }
    }
}

/// Adds each row of `gradient` to `bias_gradient`, in order.
#[inline(always)]
pub(super) fn add_rows(gradient: &[f32], bias_gradient: &mut [f32]) {
    for row in gradient.chunks_exact(bias_gradient.len()) {
        for (sum, value) in bias_gradient.iter_mut().zip(row) {
            *sum += value;
        }
    }
}
