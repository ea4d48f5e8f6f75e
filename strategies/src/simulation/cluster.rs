//! The machine that is simulated.

use dmlbench_collectives::simulation::Topology;
use dmlbench_kernels::{DeviceKind, Place};

use super::{Compute, Speed};
use crate::{LrSchedule, Options};

/// A network, and the ranks on it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Cluster {
    /// What carries messages. Where its buffers are on GPUs, messages do not slow kernels.
    pub topology: Topology,
    /// How fast one rank computes.
    pub compute: Compute,
    /// The bytes of memory of one rank.
    pub memory: Option<usize>,
    /// The samples that one node can read in a second.
    pub input_rate: Option<f64>,
}

impl Cluster {
    /// `topology` with free arithmetic, and no limit on memory or input.
    pub fn new(topology: Topology) -> Self {
        Self {
            topology,
            compute: Compute::uniform(Speed::FREE),
            memory: None,
            input_rate: None,
        }
    }

    /// `options` for its kind of device. The rate's schedule has no price worth knowing.
    pub(super) fn adapt(&self, options: &Options) -> Options {
        let mut options = options.clone();
        (options.lr_schedule, options.lr_warmup) = (LrSchedule::Constant, 0);
        options.on(match self.topology.place {
            Place::Host => DeviceKind::Cpu,
            _ => DeviceKind::Cuda,
        })
    }
}
