//! What a stage allocates: its list's memory, with what other trainers' kernels keep beside it.

use std::collections::BTreeSet;

use dmlbench_kernels::transformer::{NormKind, Operation};

use super::{Arithmetic, Constant, GpuCluster, Software};
use crate::program::{Buffer, Kernel, Life, MemoryMap, Op, Program, Section};

/// What RMSNorm keeps beside each value, if it is made of PyTorch's operations.
const UNFUSED_NORM_BYTES: usize = 4;

/// One stage's memory, in the parts that a cluster's constants apply to.
#[derive(Clone, Copy, Debug)]
pub(super) struct StageMemory {
    /// Bytes of weights and of the optimizer's state.
    state: f64,
    /// A count of values.
    gradients: f64,
    /// Bytes.
    pub(super) activations: f64,
    /// A count of values.
    logits: f64,
}

/// The memory of the stages that may be the fullest.
#[derive(Clone, Debug)]
pub struct Memory {
    pub(super) stages: Vec<StageMemory>,
    pub(super) arithmetic: Arithmetic,
    /// Bytes of one decoder layer's gradient, in the activations' type.
    pub(super) layer_gradient: f64,
}

impl StageMemory {
    /// What a kernel keeps beyond the list's joins a buffer of `f32`s that lives as long.
    pub(super) fn of(mut program: Program, software: Software, has_dropout: bool) -> Self {
        let (mut gradients, mut logits, mut passing) = (BTreeSet::new(), 0, 0.0_f64);
        let scores = software.attention.scores(has_dropout);
        for op in program.bodies.iter().flatten() {
            let Op::Kernel(launch) = op else { continue };
            let (operation, outputs) = match &launch.kernel {
                Kernel::Transformer {
                    operation, outputs, ..
                } => (*operation, outputs),
                Kernel::Update { gradient, .. } => {
                    gradients.insert(gradient.buffer.0);
                    continue;
                }
                _ => continue,
            };
            let kept = match (operation, &scores) {
                (Operation::Attend(of), Some(scores)) => {
                    let count = (of.batch * of.heads) as f64 * (of.sequence as f64).powi(2);
                    passing = passing.max(count * scores.passing as f64);
                    count * scores.kept as f64
                }
                (Operation::Norm(of), _) if of.kind == NormKind::Rms && !software.fuses_rms => {
                    (of.rows * of.width * UNFUSED_NORM_BYTES) as f64
                }
                (Operation::LossParts(of), _) => {
                    logits = logits.max(of.rows * of.width);
                    continue;
                }
                _ => continue,
            };
            // Far past any memory, and far from overflow.
            let more = (kept / size_of::<f32>() as f64).min(1e15) as usize;
            let len = &mut program.buffers[outputs[1].buffer.0].len;
            *len = (outputs[1].len + more).max(*len);
        }
        program.evaluation = Section::default();
        let bytes = |buffer: &Buffer| buffer.len as f64 * buffer.dtype.size() as f64;
        let lasts = |buffer: &&Buffer| matches!(buffer.life, Life::Training(_));
        let lasting: f64 = program.buffers.iter().filter(lasts).map(bytes).sum();
        let gradients = gradients
            .iter()
            .map(|&index| bytes(&program.buffers[index]));
        let gradients: f64 = gradients.sum();
        Self {
            state: lasting - gradients,
            gradients: gradients / size_of::<f32>() as f64,
            activations: MemoryMap::of(&program, true).bytes() - lasting + passing,
            logits: logits as f64,
        }
    }
}

impl Memory {
    /// The most bytes that tensors take on one GPU.
    pub fn allocated(&self, cluster: &GpuCluster) -> f64 {
        let bytes = |stage: &StageMemory| {
            stage.state
                + stage.gradients * self.arithmetic.gradient_bytes(cluster)
                + stage.activations * cluster[Constant::Activations]
                + stage.logits * cluster[Constant::LogitBytes]
        };
        self.stages.iter().map(bytes).fold(0.0, f64::max)
            + self.layer_gradient * cluster[Constant::LayerGradients]
    }

    pub fn fits(&self, cluster: &GpuCluster) -> bool {
        self.allocated(cluster) <= cluster.room()
    }

    /// The first stage's bytes that last for the whole training.
    pub(super) fn lasting(&self, cluster: &GpuCluster) -> f64 {
        self.stages[0].state + self.stages[0].gradients * self.arithmetic.gradient_bytes(cluster)
    }
}
