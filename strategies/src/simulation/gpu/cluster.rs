//! Nodes of GPUs: a preset, with what a site has changed or fitted.

use std::ops::{Index, IndexMut};

use dmlbench_collectives::simulation::nccl::Fabric;
use dmlbench_collectives::simulation::{Topology, Wire};
use dmlbench_kernels::{Place, Precision};
use strum::{EnumCount, VariantArray};

use super::{Constant, Preset};
use crate::simulation::{Cluster, Compute, Speed};

/// It is indexed by [`Constant`]. Rates are per second, and in each direction.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuCluster {
    pub preset: &'static Preset,
    /// GPUs in a node.
    pub per_node: usize,
    /// Bytes of one GPU.
    pub memory: f64,
    /// One GPU's peak in bf16.
    pub flops: f64,
    /// The bandwidth of its memory.
    pub bandwidth: f64,
    /// Its bandwidth to the others of its node.
    pub inside: f64,
    /// Its share of the bandwidth of its node's network.
    pub rail: f64,
    constants: [f64; Constant::COUNT],
}

impl GpuCluster {
    /// Nodes of eight.
    pub fn new(preset: &'static Preset) -> Self {
        Self {
            preset,
            per_node: 8,
            memory: preset.memory,
            flops: preset.peak(Precision::Bf16),
            bandwidth: preset.bandwidth,
            inside: preset.inside,
            rail: preset.rail,
            constants: std::array::from_fn(|index| preset.constant(Constant::VARIANTS[index])),
        }
    }

    /// One GPU's FLOP/s.
    pub fn peak(&self, precision: Precision) -> f64 {
        self.flops * self.preset.peak(precision) / self.preset.peak(Precision::Bf16)
    }

    /// What NCCL gets of it, with its own rails or others.
    pub fn fabric(&self, rail: Option<f64>) -> Fabric {
        Fabric {
            inside: self.inside * self[Constant::Inside],
            rail: rail.unwrap_or(self.rail) * self[Constant::Network],
            send_share: self[Constant::Sends],
            start: self[Constant::CallLatency],
            inside_hop: self[Constant::InsideLatency],
            network_hop: self[Constant::NetworkLatency],
            reduces_in_switch: self.preset.reduces_in_switch,
        }
    }

    /// The share that the slowest of so many GPUs adds to a step.
    pub(super) fn straggling(&self, gpus: usize) -> f64 {
        self[Constant::Stragglers] * (gpus as f64 / 8.0).log2().max(0.0)
    }

    /// The most bytes that tensors can take, beside the runtime and the allocator's waste.
    pub fn room(&self) -> f64 {
        (self.memory - self[Constant::Reserve]).max(0.0) / (1.0 + self[Constant::Fragmentation])
    }

    /// This cluster for the simulator of messages, with one speed for all kernels, in bf16.
    pub fn plain(&self) -> Cluster {
        let fabric = self.fabric(None);
        let network = Wire::new(fabric.rail * self.per_node as f64, fabric.network_hop);
        let mut topology = Topology::flat(network);
        topology.inside = Wire::new(fabric.inside, fabric.inside_hop);
        (topology.ranks_per_node, topology.place) = (self.per_node, Place::Cuda(0));
        Cluster {
            compute: Compute::uniform(Speed {
                overhead: super::kernels::SHORTEST,
                flops: self.flops * self[Constant::Products],
                bandwidth: self.bandwidth,
            }),
            memory: Some(self.room() as usize),
            ..Cluster::new(topology)
        }
    }
}

impl Index<Constant> for GpuCluster {
    type Output = f64;

    fn index(&self, constant: Constant) -> &f64 {
        &self.constants[constant as usize]
    }
}

impl IndexMut<Constant> for GpuCluster {
    fn index_mut(&mut self, constant: Constant) -> &mut f64 {
        &mut self.constants[constant as usize]
    }
}
