//! What a trainer chooses that the engine's options do not say.

use std::str::FromStr;

use dmlbench_kernels::Precision;

use super::{Constant, GpuCluster};

/// Where trainers differ in how they run one list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Software {
    pub attention: Attention,
    /// Whether RMSNorm is one kernel. PyTorch's LayerNorm always is.
    pub fuses_rms: bool,
    pub arithmetic: Arithmetic,
    pub placement: Placement,
}

/// How attention is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attention {
    /// By PyTorch's own operations, with a softmax in fp32.
    Plain,
    /// By two products around Megatron's kernel that scales, masks and takes the softmax.
    FusedSoftmax,
    /// FlashAttention 1, or a kernel of its time.
    Flash,
    /// FlashAttention-2.
    Flash2,
    /// FlashAttention-3, or cuDNN's.
    Flash3,
}

/// What products are taken in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Arithmetic {
    /// Without tensor cores
    #[value(alias = "float32")]
    Fp32,
    /// fp32 in memory
    Tf32,
    /// With gradients in fp32
    #[value(alias = "bfloat16")]
    Bf16,
    /// With gradients in fp16
    #[value(alias = "float16")]
    Fp16,
    /// As bf16, apart from the dense layers' products
    Fp8,
}

/// Which ranks are neighbours, after those that share a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The replicas of a stage, as in Megatron and torchtitan.
    Replicas,
    /// The stages of a pipeline, as in this engine.
    Stages,
}

impl Arithmetic {
    /// The engine's precision with the same buffers.
    pub fn precision(self) -> Precision {
        match self {
            Self::Fp32 => Precision::Fp32,
            Self::Tf32 => Precision::Tf32,
            Self::Bf16 | Self::Fp16 | Self::Fp8 => Precision::Bf16,
        }
    }

    pub(super) fn gradient_bytes(self, cluster: &GpuCluster) -> f64 {
        match self {
            Self::Fp32 | Self::Tf32 => 4.0,
            Self::Fp16 => 2.0,
            Self::Bf16 | Self::Fp8 => cluster[Constant::GradientBytes],
        }
    }
}

/// From the name of its attention, such as `flash2+rms`, in bf16 and with Megatron's placement.
impl FromStr for Software {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.to_lowercase().replace([' ', '-', '_'], "");
        let bare = ["attention", "attn", "norm"]
            .iter()
            .fold(bare, |bare, word| bare.replace(word, ""));
        let kernel = bare.strip_suffix("+rms").unwrap_or(&bare);
        let major = kernel.split('.').next().unwrap_or_default();
        let attention = match major.replace("flashv", "flash").as_str() {
            "plain" | "torch" | "pytorch" | "eager" | "unfused" | "naive" | "standard" => {
                Attention::Plain
            }
            "fusedsoftmax" | "fused" => Attention::FusedSoftmax,
            "flash" | "flash1" | "triton" => Attention::Flash,
            "flash2" | "sdpa" => Attention::Flash2,
            "flash3" | "cudnn" => Attention::Flash3,
            _ => {
                return Err(format!(
                    "`{text:.40}` is none of plain, fused-softmax, flash, flash2 and flash3, with \
                     or without +rms"
                ));
            }
        };
        Ok(Self {
            attention,
            fuses_rms: kernel != bare,
            arithmetic: Arithmetic::Bf16,
            placement: Placement::Replicas,
        })
    }
}
