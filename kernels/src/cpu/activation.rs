//! Biases, activations and their derivatives, applied to a product's output while it is in cache.

use pulp::Simd;

use super::math::{LEAST_GRADIENT, exp, flush, greater};
use super::simd::prefetch_run;
use super::vector::{add, update};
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
    pub(super) fn apply<S: Simd>(&self, simd: S, values: &mut [f32], col: usize, index: usize) {
        let zero = simd.splat_f32s(0.0);
        match *self {
            Self::None | Self::Derive(_, Activation::Identity) => {}
            Self::Activate(bias, Activation::Relu) if !bias.is_empty() => {
                update(
                    simd,
                    values,
                    &bias[col..],
                    #[inline(always)]
                    |value, bias| {
                        let sum = simd.add_f32s(value, bias);
                        simd.select_f32s(simd.less_than_f32s(sum, zero), zero, sum)
                    },
                );
            }
            Self::Activate(bias, activation) => {
                if !bias.is_empty() {
                    add(simd, values, &bias[col..]);
                }
                activate(activation, values);
            }
            Self::Derive(outputs, Activation::Relu) => {
                update(
                    simd,
                    values,
                    &outputs[index..],
                    #[inline(always)]
                    |value, output| {
                        simd.select_f32s(simd.greater_than_f32s(output, zero), value, zero)
                    },
                );
            }
            Self::Derive(outputs, Activation::Sigmoid) => {
                for (value, &output) in values.iter_mut().zip(&outputs[index..]) {
                    *value = flush(*value * (output * (1.0 - output)), LEAST_GRADIENT);
                }
            }
        }
    }

    /// Asks for what [`apply`](Self::apply) will read to finish `len` values from `index` on.
    #[inline(always)]
    pub(super) fn prefetch(&self, index: usize, len: usize) {
        if let Self::Derive(outputs, Activation::Relu | Activation::Sigmoid) = self {
            prefetch_run(outputs.as_ptr().wrapping_add(index), len);
        }
    }
}

#[inline(always)]
fn activate(activation: Activation, values: &mut [f32]) {
    match activation {
        Activation::Identity => {}
        Activation::Relu => {
            for value in values {
                *value = greater(*value, 0.0);
            }
        }
        Activation::Sigmoid => {
            for value in values {
                *value = 1.0 / (1.0 + exp(-*value));
            }
        }
    }
}
