//! The arguments of each kernel.
//!
//! Activations, their gradients, and the weights and biases that layers read
//! have the type [`Precision::dtype`](crate::Precision::dtype). Master weights,
//! their gradients and velocities are `f32`. Lengths must be exact.

use serde::{Deserialize, Serialize};

use crate::{Activation, Layer, Span, SpanMut};

/// `C = alpha·op(A)·op(B) + beta·C` on packed row-major matrices, where `op(A)`
/// is `m × k` and `op(B)` is `k × n`. With `beta` 0, `C` is not read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Gemm {
    /// Rows of `C`.
    pub m: usize,
    /// Columns of `C`.
    pub n: usize,
    /// The length of each dot product.
    pub k: usize,
    /// Whether `A` is stored as `k × m`.
    pub transpose_a: bool,
    /// Whether `B` is stored as `n × k`.
    pub transpose_b: bool,
    /// The product's factor.
    pub alpha: f32,
    /// The factor of `C`'s old value.
    pub beta: f32,
}

impl Gemm {
    /// The plain product `C = A·B`.
    pub fn new(m: usize, n: usize, k: usize) -> Self {
        Self {
            m,
            n,
            k,
            transpose_a: false,
            transpose_b: false,
            alpha: 1.0,
            beta: 0.0,
        }
    }
}

/// `output = activation(layer(input))`.
#[derive(Debug)]
pub struct Forward<'a> {
    /// The layer's shape.
    pub layer: Layer,
    /// Samples.
    pub batch: usize,
    /// The layer's own activation.
    pub activation: Activation,
    /// The layer's input.
    pub input: Span<'a>,
    /// Empty for pooling.
    pub weights: Span<'a>,
    /// Empty for pooling, and for a layer without a bias.
    pub bias: Span<'a>,
    /// The result.
    pub output: SpanMut<'a>,
}

/// The gradient at a layer's input, carried on through the activation below.
#[derive(Debug)]
pub struct BackwardInput<'a> {
    /// The layer's shape.
    pub layer: Layer,
    /// Samples.
    pub batch: usize,
    /// The activation that produced `input`, whose derivative is found from `input`.
    pub input_activation: Activation,
    /// The layer's input in the forward pass.
    pub input: Span<'a>,
    /// Empty for pooling.
    pub weights: Span<'a>,
    /// The gradient before this layer's own activation.
    pub output_gradient: Span<'a>,
    /// The result: the `output_gradient` of the layer below.
    pub input_gradient: SpanMut<'a>,
}

/// The gradients of a layer's weights and bias, summed over the batch.
#[derive(Debug)]
pub struct BackwardWeights<'a> {
    /// The layer's shape. For pooling nothing is done.
    pub layer: Layer,
    /// Samples. With none, the gradients are zero.
    pub batch: usize,
    /// Whether to add to the gradients rather than overwrite them.
    pub accumulate: bool,
    /// The layer's input in the forward pass.
    pub input: Span<'a>,
    /// The gradient before this layer's own activation.
    pub output_gradient: Span<'a>,
    /// The weights' gradient, in `f32`.
    pub weight_gradient: SpanMut<'a>,
    /// The bias's gradient, in `f32`. Empty for a layer without a bias.
    pub bias_gradient: SpanMut<'a>,
}

/// Softmax cross-entropy, with one row of logits per label.
#[derive(Debug)]
pub struct CrossEntropy<'a> {
    /// Logits per row.
    pub classes: usize,
    /// The gradient's factor: one over the global batch gives the mean loss's gradient.
    pub scale: f32,
    /// The last layer's output.
    pub logits: Span<'a>,
    /// One `i32` class per row. A class out of range makes the loss NaN.
    pub labels: Span<'a>,
    /// Receives `scale·(softmax − onehot)`; `None` only evaluates.
    pub gradient: Option<SpanMut<'a>>,
    /// Two `f64`s, added to: the rows' summed loss, and the number of rows whose
    /// first largest logit is the label's.
    pub totals: SpanMut<'a>,
}

/// PyTorch's rule: `g = gradient_scale·gradient + weight_decay·w`, then
/// `v = momentum·v + g`, then `w −= learning_rate·v`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sgd {
    /// The step size.
    pub learning_rate: f32,
    /// Ignored without a velocity.
    pub momentum: f32,
    /// The L2 penalty.
    pub weight_decay: f32,
    /// The gradient's factor.
    pub gradient_scale: f32,
}

impl Sgd {
    /// Plain descent, `w −= learning_rate·gradient`, which is also `axpy`.
    pub fn new(learning_rate: f32) -> Self {
        Self {
            learning_rate,
            momentum: 0.0,
            weight_decay: 0.0,
            gradient_scale: 1.0,
        }
    }
}

/// One optimizer step over a flat range of parameters.
#[derive(Debug)]
pub struct Update<'a> {
    /// The rule's constants.
    pub rule: Sgd,
    /// The gradient.
    pub gradient: Span<'a>,
    /// The master weights.
    pub weights: SpanMut<'a>,
    /// The momentum's state; without it `v = g`.
    pub velocity: Option<SpanMut<'a>>,
    /// A `bf16` copy of the weights, rewritten for the layers to read.
    pub shadow: Option<SpanMut<'a>>,
}

/// Picks a batch's rows: row `i` of `output` is `scale` times row
/// `order[(cursor + offset + i) % order.len()]` of `table`.
///
/// The cursor lives on the device so that a [`Replay`](crate::Replay) can
/// move it, with a [`Reduction::accumulate`].
#[derive(Debug)]
pub struct Gather<'a> {
    /// Values per row.
    pub row_len: usize,
    /// `u8`, `f32` or `bf16` rows, read into `f32` or `bf16`; or `i32` rows, copied unscaled.
    pub table: Span<'a>,
    /// The factor of each value.
    pub scale: f32,
    /// `i32` row numbers. One outside the table gives a row of NaN, or of −1.
    pub order: Span<'a>,
    /// One non-negative `i64`.
    pub cursor: Span<'a>,
    /// Added to the cursor.
    pub offset: usize,
    /// A whole number of rows.
    pub output: SpanMut<'a>,
}

/// How two values combine. Integers wrap around, and NaN spreads.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum ReduceOp {
    /// Addition.
    #[default]
    Sum,
    /// Multiplication.
    Prod,
    /// The lesser.
    Min,
    /// The greater.
    Max,
}

/// An element-wise fold of several inputs, from left to right, so that every
/// device gives the same bits. 16-bit floats are folded in `f32` and rounded once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reduction {
    /// The fold's operator.
    pub op: ReduceOp,
    /// Where the output's old value goes among the inputs: `Some(0)` is first,
    /// and `None` leaves it out.
    pub output_at: Option<usize>,
    /// What the result is divided by, for a mean.
    pub divisor: u32,
}

impl Reduction {
    /// `output = inputs[0] op inputs[1] op …`
    pub fn overwrite(op: ReduceOp) -> Self {
        Self {
            op,
            output_at: None,
            divisor: 1,
        }
    }

    /// `output = output op inputs[0] op …`
    pub fn accumulate(op: ReduceOp) -> Self {
        Self {
            op,
            output_at: Some(0),
            divisor: 1,
        }
    }
}
