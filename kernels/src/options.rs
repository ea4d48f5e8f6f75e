//! Choosing and opening a device.

use serde::{Deserialize, Serialize};

use crate::{DType, Device, Error, Place, Result};

/// A family of devices.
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
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's cores.
    #[default]
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
}

impl DeviceKind {
    /// Fails where no device of this kind computes in `precision`.
    #[doc(hidden)]
    pub fn check_precision(self, precision: Precision) -> Result<()> {
        if self == Self::Cpu && precision != Precision::Fp32 {
            return Err(Error::Unsupported(format!(
                "the CPU computes in fp32 only: {precision} needs `--device cuda`"
            )));
        }
        Ok(())
    }

    /// Fails as [`open`] would where this machine lacks the driver, a GPU or a
    /// library that every model needs. It takes none of a GPU's memory.
    #[doc(hidden)]
    pub fn check_present(self) -> Result<()> {
        match self {
            Self::Cpu => Ok(()),
            Self::Cuda => crate::cuda::check_present(),
        }
    }
}

/// The arithmetic of matrix products. Master weights are always `f32`.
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
#[non_exhaustive]
pub enum Precision {
    /// IEEE single precision throughout.
    #[default]
    Fp32,
    /// `f32` in memory, multiplied with 10-bit mantissas on tensor cores. CUDA only.
    Tf32,
    /// `bf16` activations and shadow weights, summed in `f32`. CUDA only.
    Bf16,
}

impl Precision {
    /// The type of activations, and of the weights that layers read.
    pub fn dtype(self) -> DType {
        match self {
            Self::Fp32 | Self::Tf32 => DType::F32,
            Self::Bf16 => DType::Bf16,
        }
    }
}

/// What [`open`] opens. The default is one CPU thread in `fp32`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeviceOptions {
    /// CPU or CUDA.
    pub kind: DeviceKind,
    /// The arithmetic.
    pub precision: Precision,
    /// CPU threads for this rank.
    pub threads: usize,
    /// This rank's number among those on its node. It gets GPU `local_rank`
    /// modulo the number it sees, so GPU 0 where it sees only its own.
    pub local_rank: usize,
}

impl Default for DeviceOptions {
    fn default() -> Self {
        Self {
            kind: DeviceKind::Cpu,
            precision: Precision::Fp32,
            threads: 1,
            local_rank: 0,
        }
    }
}

/// What an open device is.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Where its kernels' arguments must be.
    pub place: Place,
    /// Its arithmetic.
    pub precision: Precision,
    /// The instruction set, or the GPU's model.
    pub name: String,
    /// A GPU's UUID. Ranks that report the same one share a GPU.
    pub uuid: Option<String>,
    /// A GPU's memory in bytes.
    pub memory: Option<usize>,
    /// The versions of the driver and libraries in use, by name.
    pub versions: Vec<(&'static str, String)>,
}

/// Opens a device for one rank. Never falls back to another kind.
pub fn open(options: &DeviceOptions) -> Result<Box<dyn Device>> {
    options.kind.check_precision(options.precision)?;
    match options.kind {
        DeviceKind::Cpu => crate::cpu::open(options),
        DeviceKind::Cuda => crate::cuda::open(options),
    }
}
