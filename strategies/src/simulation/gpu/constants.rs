//! What no datasheet says: how much of the hardware a cluster's software gets.

use strum::{EnumCount, EnumMessage, IntoStaticStr, VariantArray};

/// A figure that calibration may move. Its description is its comment in a cluster file.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, EnumCount, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Constant {
    /// share of the peak that a large product reaches
    Products,
    /// speed of FlashAttention, against the usual one of its version
    Flash,
    /// the same, for attention that writes its scores out
    Scores,
    /// share of the memory's bandwidth for norms, activations and residuals
    Elementwise,
    /// traffic of an RMSNorm made of PyTorch's operations, against a fused one's
    UnfusedNorm,
    /// the loss's traffic, against that of a fused one
    Loss,
    /// speed of a product in fp8 against bf16, apart from its casts
    Fp8,
    /// time of the head's products on a whole vocabulary that 8 does not divide; 1 if it is padded
    OddVocabulary,
    /// share of a forward pass that is repeated; PyTorch's checkpoints stop early
    Recomputed,
    /// 1 if pipelines are cut by FLOPs, with the head; 0 if into equal numbers of layers
    BalancedStages,
    /// of the host, for each kernel
    Launch,
    /// how far the host gets ahead of the GPU
    Lead,
    /// of each step: data, logging, the scheduler
    StepOverhead,
    /// share that the slowest GPU adds to a step, with each doubling past eight
    Stragglers,
    /// share of NVLink that NCCL reaches
    Inside,
    /// share of the network that its collectives reach
    Network,
    /// share of that for a single send
    Sends,
    /// of any call of NCCL
    CallLatency,
    /// of a hop inside a node
    InsideLatency,
    /// of a hop between nodes
    NetworkLatency,
    /// share of the gradients' sum that stalls the kernels beside it
    GradientsExposed,
    /// the same, for the collectives within a pass
    LayersExposed,
    /// of a gradient's value, unless in fp16
    GradientBytes,
    /// memory of activations, against the list's
    Activations,
    /// that the loss allocates beside each logit
    LogitBytes,
    /// layers whose gradient autograd holds before it is accumulated
    LayerGradients,
    /// of memory, for CUDA's context and NCCL's buffers
    Reserve,
    /// share of the allocated memory that the allocator wastes
    Fragmentation,
    /// 90% of steps are within this share of their prediction, or more where they wait
    StepError,
    /// the same, for collectives
    CollectiveError,
}

/// How a constant is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Number,
    Seconds,
    Bytes,
}

impl Constant {
    /// Its unit, and its greatest value.
    pub fn range(self) -> (Unit, f64) {
        match self {
            Self::Products
            | Self::BalancedStages
            | Self::Inside
            | Self::Network
            | Self::Sends
            | Self::Elementwise
            | Self::GradientsExposed
            | Self::LayersExposed
            | Self::Stragglers
            | Self::Fragmentation => (Unit::Number, 1.0),
            Self::Fp8 | Self::Recomputed => (Unit::Number, 2.0),
            Self::GradientBytes => (Unit::Number, 4.0),
            Self::Flash
            | Self::Scores
            | Self::UnfusedNorm
            | Self::Loss
            | Self::OddVocabulary
            | Self::LayerGradients
            | Self::Activations
            | Self::LogitBytes
            | Self::StepError
            | Self::CollectiveError => (Unit::Number, 100.0),
            Self::Launch
            | Self::Lead
            | Self::StepOverhead
            | Self::CallLatency
            | Self::InsideLatency
            | Self::NetworkLatency => (Unit::Seconds, 100.0),
            Self::Reserve => (Unit::Bytes, 1e12),
        }
    }

    /// The least that a fit may make of it: what is unfused or unaligned is never the faster.
    pub(super) fn floor(self) -> f64 {
        f64::from(matches!(
            self,
            Self::UnfusedNorm | Self::Loss | Self::OddVocabulary
        ))
    }

    /// Whether times are divided by it, so that it cannot be zero.
    pub fn is_speed(self) -> bool {
        use Constant::{Elementwise, Flash, Fp8, Inside, Network, Products, Scores, Sends};
        matches!(
            self,
            Products | Flash | Scores | Elementwise | Fp8 | Inside | Network | Sends
        )
    }

    /// If it is fitted to times: by how much clusters differ in it, as a deviation of its logarithm.
    pub(super) fn deviation(self) -> Option<f64> {
        Some(match self {
            Self::Products => 0.08,
            Self::Fp8 | Self::Inside | Self::Recomputed => 0.15,
            Self::Flash | Self::Scores => 0.25,
            Self::Elementwise | Self::Network | Self::GradientsExposed => 0.3,
            Self::UnfusedNorm
            | Self::Stragglers
            | Self::Launch
            | Self::Sends
            | Self::CallLatency
            | Self::InsideLatency => 0.4,
            Self::Loss | Self::NetworkLatency | Self::LayersExposed | Self::OddVocabulary => 0.5,
            Self::StepOverhead | Self::Lead => 0.7,
            _ => return None,
        })
    }
}
