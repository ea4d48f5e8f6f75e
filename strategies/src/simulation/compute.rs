//! What a kernel demands of a rank, and how fast the rank meets it.

use std::ops::{Index, IndexMut};

use dmlbench_kernels::Layer as Operation;
use strum::{EnumCount, VariantArray};

use crate::Options;
use crate::model::Layer;
use crate::optimizer::Optimizer;
use crate::program::{self, layer_work};

/// The kinds of kernel, each of which has a speed of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Kernel {
    DenseForward,
    /// The gradient of a dense layer's input.
    DenseInput,
    /// The gradient of a dense layer's weights.
    DenseWeights,
    ConvForward,
    /// The gradient of a convolution's input.
    ConvInput,
    /// The gradient of a convolution's weights.
    ConvWeights,
    PoolForward,
    /// The gradient of pooling's input.
    PoolInput,
    /// The optimizer's step.
    Update,
    /// The loss, reading a batch, and copies.
    Other,
}

/// The kernels of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Input to output.
    Forward,
    /// The output's gradient to the input's.
    InputGradient,
    /// The output's gradient to the weights'.
    WeightGradient,
}

impl Kernel {
    fn of_pass(layer: Operation, pass: Pass) -> Self {
        match (layer, pass) {
            (Operation::Dense { .. }, Pass::Forward) => Self::DenseForward,
            (Operation::Dense { .. }, Pass::InputGradient) => Self::DenseInput,
            (Operation::Dense { .. }, Pass::WeightGradient) => Self::DenseWeights,
            (Operation::Conv(_), Pass::Forward) => Self::ConvForward,
            (Operation::Conv(_), Pass::InputGradient) => Self::ConvInput,
            (Operation::Conv(_), Pass::WeightGradient) => Self::ConvWeights,
            (Operation::MaxPool(_), Pass::Forward) => Self::PoolForward,
            (Operation::MaxPool(_), _) => Self::PoolInput,
        }
    }
}

/// One call of a kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Demand {
    pub kernel: Kernel,
    pub flops: f64,
    /// The bytes of its operands.
    pub bytes: f64,
}

impl Demand {
    /// The demand of a kernel in a list.
    pub(super) fn of(listed: &program::Kernel) -> Self {
        let kernel = match *listed {
            program::Kernel::Forward { layer, .. } => Kernel::of_pass(layer, Pass::Forward),
            program::Kernel::InputGradient { layer, .. } => {
                Kernel::of_pass(layer, Pass::InputGradient)
            }
            program::Kernel::WeightGradient { layer, .. } => {
                Kernel::of_pass(layer, Pass::WeightGradient)
            }
            program::Kernel::Update { .. } => Kernel::Update,
            // Attention is made of products.
            program::Kernel::Transformer { operation, .. } if operation.flops() > 0.0 => {
                Kernel::DenseForward
            }
            _ => Kernel::Other,
        };
        let (flops, bytes) = listed.work();
        Self {
            kernel,
            flops,
            bytes,
        }
    }

    /// One pass of `layer` on `rows` samples of `value_size` bytes a value.
    pub fn of_pass(layer: &Layer, pass: Pass, rows: usize, value_size: usize) -> Self {
        let (flops, bytes) = layer_work(layer.operation, rows, value_size);
        Self {
            kernel: Kernel::of_pass(layer.operation, pass),
            flops,
            bytes,
        }
    }

    /// The optimizer's step, which reads a gradient and rewrites a weight and its state.
    pub fn of_update(parameters: usize, options: &Options) -> Self {
        Self::of_optimizer(parameters, &Optimizer::new(options))
    }

    pub(super) fn of_optimizer(parameters: usize, optimizer: &Optimizer) -> Self {
        let streams = program::update_streams(optimizer.state.len()) as f64;
        Self {
            kernel: Kernel::Update,
            flops: 0.0,
            bytes: streams * parameters as f64 * size_of::<f32>() as f64,
        }
    }

    /// Reading `bytes` and writing them elsewhere.
    pub fn copy(bytes: usize) -> Self {
        Self {
            kernel: Kernel::Other,
            flops: 0.0,
            bytes: 2.0 * bytes as f64,
        }
    }
}

/// A kernel takes its overhead, plus its operations over `flops`, plus its bytes over `bandwidth`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed {
    /// Seconds for each call.
    pub overhead: f64,
    /// Floating-point operations per second.
    pub flops: f64,
    /// Bytes of operands per second.
    pub bandwidth: f64,
}

impl Speed {
    /// No time at all.
    pub const FREE: Self = Self {
        overhead: 0.0,
        flops: f64::INFINITY,
        bandwidth: f64::INFINITY,
    };

    /// The seconds that `demand` takes.
    pub fn seconds(&self, demand: Demand) -> f64 {
        self.overhead + demand.flops / self.flops + demand.bytes / self.bandwidth
    }
}

/// The [`Speed`] of each [`Kernel`], by which it is indexed.
#[derive(Clone, Debug, PartialEq)]
pub struct Compute {
    speeds: [Speed; Kernel::COUNT],
    /// Equally likely factors on a rank's kernels, of which it draws one at each step.
    pub jitter: Vec<f64>,
}

impl Compute {
    /// The same speed for every kernel, with no jitter.
    pub fn uniform(speed: Speed) -> Self {
        Self {
            speeds: [speed; Kernel::COUNT],
            jitter: Vec::new(),
        }
    }

    /// The seconds that `demand` takes, before jitter.
    pub fn seconds(&self, demand: Demand) -> f64 {
        self[demand.kernel].seconds(demand)
    }
}

impl Index<Kernel> for Compute {
    type Output = Speed;

    fn index(&self, kernel: Kernel) -> &Speed {
        &self.speeds[kernel as usize]
    }
}

impl IndexMut<Kernel> for Compute {
    fn index_mut(&mut self, kernel: Kernel) -> &mut Speed {
        &mut self.speeds[kernel as usize]
    }
}
