//! A training whose step is to be predicted.

use super::{Arithmetic, GpuCluster, Software};
use crate::error::require;
use crate::{OptimizerKind, Options, Result};

/// The engine's options say what is computed, and where.
#[derive(Clone, Debug)]
pub struct Job {
    /// Its model must be a transformer.
    pub options: Options,
    pub gpus: usize,
    /// GPUs on each node.
    pub per_node: usize,
    /// Bytes per second from a GPU to other nodes, if they are not the cluster's.
    pub rail: Option<f64>,
    pub software: Software,
}

impl Job {
    /// What language models are trained with: AdamW, and a clipped gradient.
    pub fn usual_options() -> Options {
        Options {
            optimizer: OptimizerKind::AdamW,
            clip_norm: Some(1.0),
            ..Options::default()
        }
    }

    /// Refuses what the cluster's GPUs cannot do.
    pub fn check(&self, cluster: &GpuCluster) -> Result<()> {
        require!(
            self.software.arithmetic != Arithmetic::Fp8 || cluster.preset.has_fp8,
            "an {} has no fp8",
            cluster.preset.name
        );
        Ok(())
    }

    /// The share of its GPUs' peak that a step of so many seconds puts to use.
    pub fn utilisation(&self, cluster: &GpuCluster, seconds: f64) -> f64 {
        let peak = cluster.peak(self.software.arithmetic.precision());
        self.options.step_flops() / (seconds * peak * self.gpus as f64)
    }
}
