//! The time of a list's kernel on a GPU, and the launches that a PyTorch trainer makes of it.

use dmlbench_kernels::transformer::{NormKind, Operation};
use dmlbench_kernels::{Layer, Precision};

use super::{Arithmetic, Attention, Constant, GpuCluster, Part, Software};
use crate::program::{Activity, Kernel, Launch};

/// Seconds of a kernel that does nothing.
pub(super) const SHORTEST: f64 = 4e-6;
/// The share of the memory's bandwidth that long, plain streams reach.
const STREAMING: f64 = 0.8;
/// cuBLAS's tiles of outputs, each with its speed against the largest.
const TILES: [([usize; 2], f64); 5] = [
    ([256, 128], 1.0),
    ([128, 256], 1.0),
    ([128, 128], 0.95),
    ([128, 64], 0.8),
    ([64, 64], 0.65),
];
/// Starting a tile takes as long as so many terms of its sums.
const RAMP: f64 = 64.0;
/// The side of FlashAttention's tiles. Those on the diagonal are computed whole.
const FLASH_TILE: f64 = 128.0;
/// FlashAttention 1's speed against that of 2.
const FIRST_FLASH: f64 = 0.6;
/// An operand is read in bf16 and written twice in fp8, once transposed, for two products.
const FP8_CAST_BYTES: f64 = 2.0;
/// RMSNorm is so many of PyTorch's operations.
const UNFUSED_NORM_LAUNCHES: f64 = 6.0;

/// All that a kernel's time depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Demand {
    work: Work,
    /// Whether a backward pass repeats it.
    is_recomputed: bool,
    /// Whether a trainer that pads no vocabulary would miss the tensor cores' alignment.
    is_unaligned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Work {
    Product {
        outputs: [usize; 2],
        terms: usize,
        /// Trainers keep the head out of fp8.
        is_head: bool,
        /// For a weight gradient: how often its outputs are read or written.
        gradient_passes: Option<u8>,
    },
    Attention {
        /// Over all samples.
        heads: usize,
        sequence: usize,
        width: usize,
        is_backward: bool,
    },
    /// This and the following hold the bytes that they move.
    RmsNorm(u64),
    Elementwise(u64),
    Loss(u64),
    Update(u64),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Price {
    pub(super) seconds: f64,
    pub(super) launches: f64,
    pub(super) part: Part,
}

/// Attention that writes its scores out, in bytes for each score.
pub(super) struct Scores {
    /// Of the forward pass, and of the backward pass.
    traffic: [f64; 2],
    launches: f64,
    /// Between the passes.
    pub(super) kept: usize,
    /// During one.
    pub(super) passing: usize,
}

impl Attention {
    /// Dropout reads and writes them once more in each pass, and keeps a mask and its result.
    pub(super) fn scores(self, has_dropout: bool) -> Option<Scores> {
        let (traffic, launches, kept, passing) = match self {
            Self::FusedSoftmax => ([8.0, 14.0], 3.0, 2, 4),
            Self::Plain => ([33.0, 41.0], 7.0, 6, 8),
            Self::Flash | Self::Flash2 | Self::Flash3 => return None,
        };
        let dropout = f64::from(has_dropout);
        Some(Scores {
            traffic: traffic.map(|bytes| bytes + 5.0 * dropout),
            launches: launches + dropout,
            kept: kept + 3 * usize::from(has_dropout),
            passing,
        })
    }
}

impl Demand {
    /// `logits` is the width of the head's outputs, on a stage that has them.
    pub(super) fn of(launch: &Launch, logits: Option<usize>, has_odd_vocabulary: bool) -> Self {
        let is_forward = match launch.kernel {
            Kernel::Transformer { operation, .. } => matches!(
                operation,
                Operation::Attend(_) | Operation::Norm(_) | Operation::Activate(_)
            ),
            ref other => matches!(other, Kernel::Forward { .. }),
        };
        let work = Work::of(&launch.kernel, logits);
        Self {
            work,
            is_recomputed: is_forward && launch.activity == Activity::Backward,
            is_unaligned: has_odd_vocabulary && matches!(work, Work::Product { is_head: true, .. }),
        }
    }
}

impl Work {
    fn of(kernel: &Kernel, logits: Option<usize>) -> Self {
        let product = |layer: Layer, outputs, terms, gradient_passes| Self::Product {
            outputs,
            terms,
            is_head: Some(layer.output_len()) == logits,
            gradient_passes,
        };
        let sides = |layer: Layer| (layer.input_len(), layer.output_len());
        let bytes = || kernel.work().1 as u64;
        match *kernel {
            Kernel::Forward { layer, rows, .. } => {
                product(layer, [rows, sides(layer).1], sides(layer).0, None)
            }
            Kernel::InputGradient { layer, rows, .. } => {
                product(layer, [rows, sides(layer).0], sides(layer).1, None)
            }
            Kernel::WeightGradient {
                layer,
                rows,
                accumulate,
                ..
            } => product(
                layer,
                sides(layer).into(),
                rows,
                Some(1 + u8::from(accumulate)),
            ),
            Kernel::Transformer { operation, .. } => match operation {
                Operation::Attend(of) | Operation::AttendBackward(of) => Self::Attention {
                    heads: of.batch * of.heads,
                    sequence: of.sequence,
                    width: of.head_width,
                    is_backward: matches!(operation, Operation::AttendBackward(_)),
                },
                Operation::Norm(of) | Operation::NormBackward { of, .. }
                    if of.kind == NormKind::Rms =>
                {
                    Self::RmsNorm(bytes())
                }
                Operation::LossParts(_) | Operation::LossFinish { .. } => Self::Loss(bytes()),
                _ => Self::Elementwise(bytes()),
            },
            Kernel::Update { .. } | Kernel::SquaredNorm { .. } => Self::Update(bytes()),
            _ => Self::Elementwise(bytes()),
        }
    }
}

/// A GPU under some software.
pub(super) struct Device<'a> {
    pub(super) cluster: &'a GpuCluster,
    pub(super) software: Software,
    pub(super) has_dropout: bool,
}

impl Device<'_> {
    pub(super) fn price(&self, demand: Demand) -> Price {
        let cluster = self.cluster;
        let elementwise = cluster.bandwidth * cluster[Constant::Elementwise];
        let (part, launches, seconds) = match demand.work {
            Work::Product {
                outputs,
                terms,
                is_head,
                gradient_passes,
            } => {
                let product = |speed| self.product(outputs, terms, gradient_passes, speed);
                if self.software.arithmetic == Arithmetic::Fp8 && !is_head {
                    let casts = FP8_CAST_BYTES * (outputs[0] + outputs[1]) as f64 * terms as f64;
                    (
                        Part::Products,
                        2.0,
                        product(cluster[Constant::Fp8]) + casts / elementwise,
                    )
                } else {
                    (Part::Products, 1.0, product(1.0))
                }
            }
            Work::Attention {
                heads,
                sequence,
                width,
                is_backward,
            } => {
                let (launches, seconds) = self.attention(heads, sequence, width, is_backward);
                (Part::Attention, launches, seconds)
            }
            Work::RmsNorm(bytes) if !self.software.fuses_rms => {
                let (launches, traffic) = (UNFUSED_NORM_LAUNCHES, cluster[Constant::UnfusedNorm]);
                (
                    Part::Elementwise,
                    launches,
                    traffic * bytes as f64 / self.streaming(),
                )
            }
            Work::RmsNorm(bytes) | Work::Elementwise(bytes) => {
                (Part::Elementwise, 1.0, bytes as f64 / elementwise)
            }
            Work::Loss(bytes) => {
                let traffic = cluster[Constant::Loss] * bytes as f64;
                (Part::Elementwise, 1.0, traffic / self.streaming())
            }
            // One launch takes many layers.
            Work::Update(bytes) => (Part::Optimizer, 0.0, bytes as f64 / self.streaming()),
        };
        let factor = |applies, constant| if applies { cluster[constant] } else { 1.0 };
        let factor = factor(demand.is_recomputed, Constant::Recomputed)
            * factor(demand.is_unaligned, Constant::OddVocabulary);
        Price {
            seconds: factor * seconds + launches * SHORTEST,
            launches,
            part,
        }
    }

    fn precision(&self) -> Precision {
        self.software.arithmetic.precision()
    }

    fn streaming(&self) -> f64 {
        STREAMING * self.cluster.bandwidth
    }

    /// Tiles run in waves over the multiprocessors, and then write their outputs. Where there are
    /// few, each one's sums are split.
    fn product(
        &self,
        outputs: [usize; 2],
        terms: usize,
        gradient_passes: Option<u8>,
        speed: f64,
    ) -> f64 {
        let (cluster, arithmetic) = (self.cluster, self.software.arithmetic);
        let rate = speed * cluster.peak(self.precision()) * cluster[Constant::Products];
        let ([rows, columns], terms) = (outputs.map(|side| side as f64), terms as f64);
        let size = self.precision().dtype().size() as f64;
        let output_size = gradient_passes.map_or(size, |passes| {
            f64::from(passes) * arithmetic.gradient_bytes(cluster)
        });
        let (processors, mut least) = (cluster.preset.multiprocessors as f64, f64::INFINITY);
        for ([height, width], speed) in TILES {
            let tiles = outputs[0].div_ceil(height) as f64 * outputs[1].div_ceil(width) as f64;
            for splits in [1.0, 4.0] {
                // A last wave that is part empty runs faster, with more power and cache for each.
                let waves = tiles * splits / processors;
                let waves = f64::midpoint(waves.max(1.0), waves.ceil());
                let flops = 2.0 * (height * width) as f64 * (terms / splits + RAMP);
                let written = rows * columns * (output_size + 4.0 * (splits - 1.0));
                let seconds = waves * processors * flops / (rate * speed);
                least = least.min(seconds + written / cluster.bandwidth);
            }
        }
        least.max(
            ((rows + columns) * terms * size + rows * columns * output_size) / self.streaming(),
        )
    }

    /// Its launches, and its seconds.
    fn attention(
        &self,
        heads: usize,
        sequence: usize,
        width: usize,
        is_backward: bool,
    ) -> (f64, f64) {
        let (preset, peak) = (self.cluster.preset, self.cluster.peak(self.precision()));
        let (sequence, width) = (sequence as f64, width.next_multiple_of(32) as f64);
        let scores = heads as f64 * sequence * sequence;
        let size = self.precision().dtype().size() as f64;
        // Queries, keys, values and context, and their gradients, are each rearranged and read.
        let passes = 1.0 + f64::from(is_backward);
        let operands = passes * 8.0 * heads as f64 * sequence * width * size / self.streaming();
        if let Some(unfused) = self.software.attention.scores(self.has_dropout) {
            let products = passes * 4.0 * width / (peak * self.cluster[Constant::Products]);
            let traffic = unfused.traffic[usize::from(is_backward)] * size / 2.0 / self.streaming();
            let seconds = scores * (products + traffic) + operands;
            return (unfused.launches, seconds / self.cluster[Constant::Scores]);
        }
        let share = match self.software.attention {
            Attention::Flash => FIRST_FLASH * preset.flash,
            Attention::Flash2 => preset.flash,
            _ => preset.best_flash,
        };
        let unmasked = (0.5 + 0.5 * FLASH_TILE / sequence).min(1.0);
        let products = if is_backward { 5.0 } else { 2.0 };
        let flops = products * 2.0 * width * scores * unmasked;
        (
            1.0,
            (flops / (peak * share * self.cluster[Constant::Flash])).max(operands),
        )
    }
}
