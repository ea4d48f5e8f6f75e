//! The shapes of layers.

use serde::{Deserialize, Serialize};

/// The function applied to a layer's output.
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
pub enum Activation {
    /// No function.
    #[default]
    Identity,
    /// `max(x, 0)`, whose derivative at 0 is 0.
    Relu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
}

/// One sample's image, stored with its channels innermost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Image {
    /// Rows.
    pub height: usize,
    /// Columns.
    pub width: usize,
    /// Values per pixel.
    pub channels: usize,
}

impl Image {
    /// Values per image.
    pub fn elements(&self) -> usize {
        self.height * self.width * self.channels
    }

    /// The image of a sliding window's positions: empty if the window never fits.
    fn windows(&self, size: usize, stride: usize, padding: usize, channels: usize) -> Self {
        let positions = |extent: usize| {
            let room = (extent + 2 * padding).checked_sub(size);
            room.and_then(|room| room.checked_div(stride))
                .map_or(0, |steps| steps + 1)
        };
        Self {
            height: positions(self.height),
            width: positions(self.width),
            channels,
        }
    }
}

/// A two-dimensional convolution (cross-correlation, as in PyTorch) with a square kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Conv {
    /// The input's shape.
    pub input: Image,
    /// Output channels.
    pub filters: usize,
    /// The kernel's side.
    pub kernel: usize,
    /// The step between windows.
    pub stride: usize,
    /// Zeros added on each side.
    pub padding: usize,
}

impl Conv {
    /// The output's shape.
    pub fn output(&self) -> Image {
        self.input
            .windows(self.kernel, self.stride, self.padding, self.filters)
    }
}

/// Max pooling with a square window and no padding. A tie goes to the first
/// maximum in row-major order, as in PyTorch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pool {
    /// The input's shape.
    pub input: Image,
    /// The window's side.
    pub kernel: usize,
    /// The step between windows.
    pub stride: usize,
}

impl Pool {
    /// The output's shape.
    pub fn output(&self) -> Image {
        self.input
            .windows(self.kernel, self.stride, 0, self.input.channels)
    }
}

/// What a layer computes before its activation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Layer {
    /// `y = x·Wᵀ + b`, with `W` as `[outputs, inputs]`.
    Dense {
        /// Values per input sample.
        inputs: usize,
        /// Values per output sample.
        outputs: usize,
    },
    /// A convolution, with filters as `[filters, kernel, kernel, channels]`.
    Conv(Conv),
    /// Max pooling, which has no weights, bias or activation.
    MaxPool(Pool),
}

impl Layer {
    /// Values per input sample.
    pub fn input_len(&self) -> usize {
        match self {
            Self::Dense { inputs, .. } => *inputs,
            Self::Conv(conv) => conv.input.elements(),
            Self::MaxPool(pool) => pool.input.elements(),
        }
    }

    /// Values per output sample.
    pub fn output_len(&self) -> usize {
        match self {
            Self::Dense { outputs, .. } => *outputs,
            Self::Conv(conv) => conv.output().elements(),
            Self::MaxPool(pool) => pool.output().elements(),
        }
    }

    /// The number of weights, without the bias.
    pub fn weight_len(&self) -> usize {
        match self {
            Self::Dense { inputs, outputs } => inputs * outputs,
            Self::Conv(conv) => conv.filters * conv.kernel * conv.kernel * conv.input.channels,
            Self::MaxPool(_) => 0,
        }
    }

    /// The number of biases.
    pub fn bias_len(&self) -> usize {
        match self {
            Self::Dense { outputs, .. } => *outputs,
            Self::Conv(conv) => conv.filters,
            Self::MaxPool(_) => 0,
        }
    }
}
