//! The options of a training run. Their flags are also the keys of suites.

mod choices;
mod consistency;
pub(crate) mod effect;
mod parsers;

use std::ops::Bound;
use std::path::PathBuf;

use clap::Parser;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use dmlbench_collectives::Algorithm;
use dmlbench_kernels::{DeviceKind, Precision};
use strum::VariantNames;

pub use choices::{LrSchedule, OptimizerKind, Recompute, Sfb, Strategy};
pub use consistency::{Consistency, Priority, Protocol, Topology};
pub use parsers::PerStage;
pub(crate) use parsers::{count, real};

use self::parsers::allreduces;
use crate::data::Source;
use crate::model::Model;
use crate::plan::Schedule;

const MOST_TOKENS: u64 = 1 << 20;
const MOST_CHUNKS: u64 = 64;
const MOST_SAMPLES: u64 = 1 << 24;
const MOST_STEPS: u64 = 10_000_000;
pub(crate) const MOST_MICROBATCHES: u64 = 4096;
pub(crate) const MOST_RANKS: u64 = 1 << 20;

/// What to train, and how. Start from [`Options::default`] or parse flags with [`clap::Parser`].
#[derive(Clone, Debug, Parser)]
#[command(about = None, long_about = None, next_help_heading = "Training")]
#[non_exhaustive]
pub struct Options {
    /// How training is spread over the ranks
    #[arg(long, default_value = "vertical")]
    pub strategy: Strategy,
    /// gpt2, llama3-8b, a config.json, llama:layers=4,hidden=512,..., mlp:784-1024-10, cnn, vgg19, a list of layers, logistic:784, svm:784, mlr:784-10, l2-mlr:784-10 or metric:784-64
    #[arg(long, value_name = "MODEL", default_value = "mlp:784-1024-1024-10")]
    pub model: Model,
    /// A CSV, LIBSVM or IDX file, a folder of IDX files, a .npy of tokens, text, or generated[:ROWS]
    #[arg(long, value_name = "PATH", default_value = "generated")]
    pub data: Source,
    /// A file of test samples, in place of any that come with the data
    #[arg(long, value_name = "PATH")]
    pub test_data: Option<PathBuf>,
    /// The CSV column of the labels: its name, its number from 1, first or last [default: the one named label, else the last]
    #[arg(long, value_name = "COLUMN")]
    pub label_column: Option<String>,
    /// Samples in a step, over all ranks
    #[arg(long, value_name = "GLOBAL", default_value = "256", value_parser = count(1, MOST_SAMPLES))]
    pub batch: usize,
    /// Steps to train and time
    #[arg(long, value_name = "N", default_value = "20", value_parser = count(1, MOST_STEPS))]
    pub steps: usize,
    /// Untimed steps before those, whose updates are undone
    #[arg(long, value_name = "N", default_value = "3", value_parser = count(0, MOST_STEPS))]
    pub warmup: usize,
    /// The learning rate
    #[arg(long, value_name = "X", default_value = "0.01", value_parser = real(0.0..))]
    pub lr: f64,
    /// The momentum of SGD, by PyTorch's rule
    #[arg(long, value_name = "X", default_value = "0.9", value_parser = real(0.0..1.0))]
    pub momentum: f64,
    /// The L2 penalty of SGD, or AdamW's decay
    #[arg(long, value_name = "X", default_value = "0", value_parser = real(0.0..))]
    pub weight_decay: f64,
    /// Seeds the initial weights, the order of samples, the generator and stragglers
    #[arg(long, value_name = "N", default_value = "0")]
    pub seed: u64,
    /// Step t takes rows t·batch onward
    #[arg(long)]
    pub no_shuffle: bool,
    /// The arithmetic of matrix products; tf32 and bf16 need a GPU
    #[arg(long, default_value = "fp32")]
    #[arg(value_parser = PossibleValuesParser::new(Precision::VARIANTS).try_map(|name| name.parse::<Precision>()))]
    pub precision: Precision,
    /// Start from these weights, or from a Hugging Face folder
    #[arg(long, value_name = "W.safetensors")]
    pub init: Option<PathBuf>,
    /// Write the trained weights here; for a transformer, `DIR/` gives a Hugging Face folder
    #[arg(long, value_name = "W.safetensors")]
    pub save: Option<PathBuf>,

    /// Tokens in a sample [default: the model's context, up to 1024]
    #[arg(long, value_name = "S", value_parser = count(1, MOST_TOKENS), help_heading = "Transformers")]
    pub sequence: Option<usize>,
    /// Split each layer over this many consecutive ranks, as Megatron does
    #[arg(long, value_name = "T", default_value = "1", value_parser = count(1, MOST_RANKS), help_heading = "Transformers")]
    pub tensor_parallel: usize,
    /// Those ranks also split the tokens of norms and residuals
    #[arg(long, help_heading = "Transformers")]
    pub sequence_parallel: bool,
    /// What the backward pass computes again, to save memory
    #[arg(long, default_value = "none", help_heading = "Transformers")]
    pub recompute: Recompute,
    /// One rank's peak in TFLOP/s, which utilisation is a share of [default: measured on a CPU, the datasheet's on a GPU]
    #[arg(long, value_name = "X", value_parser = real(1e-6..=1e9), help_heading = "Transformers")]
    pub peak_tflops: Option<f64>,

    /// The rule that turns gradients into updates
    #[arg(long, default_value = "sgd", help_heading = "Optimizer")]
    pub optimizer: OptimizerKind,
    /// How fast AdamW forgets gradients
    #[arg(long, value_name = "X", default_value = "0.9", value_parser = real(0.0..1.0), help_heading = "Optimizer")]
    pub beta1: f64,
    /// How fast AdamW forgets their squares
    #[arg(long, value_name = "X", default_value = "0.999", value_parser = real(0.0..1.0), help_heading = "Optimizer")]
    pub beta2: f64,
    /// What AdamW adds to its denominator
    #[arg(long, value_name = "X", default_value = "1e-8", value_parser = real(1e-30..=1.0), help_heading = "Optimizer")]
    pub eps: f64,
    /// Scale the gradient down to this global norm, if it is above it
    #[arg(long, value_name = "X", value_parser = real((Bound::Excluded(0.0), Bound::Unbounded)), help_heading = "Optimizer")]
    pub clip_norm: Option<f64>,
    /// How the learning rate goes on after its warm-up
    #[arg(long, default_value = "constant", help_heading = "Optimizer")]
    pub lr_schedule: LrSchedule,
    /// The learning rate rises to --lr in this many equal steps
    #[arg(long, value_name = "STEPS", default_value = "0", value_parser = count(0, MOST_STEPS), help_heading = "Optimizer")]
    pub lr_warmup: usize,

    /// The allreduce that synchronises replicas
    #[arg(long, default_value = "auto", value_parser = allreduces(), help_heading = "Synchronisation")]
    pub algo: Algorithm,
    /// The size of the allreduce's messages; 0 sends whole chunks
    #[arg(long, value_name = "SIZE", help_heading = "Synchronisation")]
    pub segment: Option<usize>,
    /// With --algo ps or a parameter server, the last N ranks only serve; 0 puts a shard on every worker
    #[arg(long, value_name = "N", default_value = "0", value_parser = count(0, MOST_RANKS), help_heading = "Synchronisation")]
    pub servers: usize,
    /// Layers' gradients are reduced together once they reach this size
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "1048576",
        help_heading = "Synchronisation"
    )]
    pub bucket: usize,
    /// Synchronise only after the backward pass
    #[arg(long, help_heading = "Synchronisation")]
    pub no_overlap: bool,
    /// Above 1, groups train alone and average their weights every N steps
    #[arg(long, value_name = "N", default_value = "1", value_parser = count(1, MOST_STEPS), help_heading = "Synchronisation")]
    pub sync_every: usize,
    /// Shard among replicas: 1 the optimizer's state, 2 gradients too, 3 weights too (FSDP)
    #[arg(long, value_name = "STAGE", default_value = "0", value_parser = count(0, 3), help_heading = "Synchronisation")]
    pub zero: usize,
    /// Which dense layers broadcast sufficient factors [default: on for --strategy sfb, else off]
    #[arg(long, help_heading = "Synchronisation")]
    pub sfb: Option<Sfb>,

    /// Hove's number of pipelines [default: the squarest grid]
    #[arg(long, value_name = "G", value_parser = count(1, MOST_RANKS), help_heading = "Pipelines")]
    pub groups: Option<usize>,
    /// Stages in a pipeline; spare ranks replicate the costliest [default: one for each rank]
    #[arg(long, value_name = "K", value_parser = count(1, MOST_RANKS), help_heading = "Pipelines")]
    pub stages: Option<usize>,
    /// The number of layers before each cut [default: from measured costs]
    #[arg(long, value_name = "2/5/9", help_heading = "Pipelines")]
    pub cuts: Option<PerStage>,
    /// The number of ranks in each stage [default: from measured costs]
    #[arg(long, value_name = "3/1", help_heading = "Pipelines")]
    pub replicas: Option<PerStage>,
    /// The order of forward and backward passes
    #[arg(long, default_value = "1f1b", help_heading = "Pipelines")]
    pub schedule: Schedule,
    /// The runs of layers that each stage holds under --schedule interleaved
    #[arg(long, value_name = "V", default_value = "2", value_parser = count(2, MOST_CHUNKS), help_heading = "Pipelines")]
    pub chunks: usize,
    /// Pieces of a group's batch, whose gradients are accumulated [default: 4 for each stage of a flushing pipeline, else 1]
    #[arg(long, value_name = "M", value_parser = count(1, MOST_MICROBATCHES), help_heading = "Pipelines")]
    pub microbatches: Option<usize>,
    /// Look for slow ranks every N steps, and move layers or samples away from them
    #[arg(long, value_name = "N", value_parser = count(1, MOST_STEPS), help_heading = "Pipelines")]
    pub tune_every: Option<usize>,
    /// The memory of one rank, which its stage must fit in [default: the device's]
    #[arg(long, value_name = "SIZE", help_heading = "Pipelines")]
    pub memory: Option<usize>,

    /// A straggler computes this many times slower
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = real(1.0..=1000.0), help_heading = "Emulated conditions")]
    pub straggler: f64,
    /// A straggler loses this much time in a step
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = real(0.0..=3600.0), help_heading = "Emulated conditions")]
    pub straggler_delay: f64,
    /// Which rank straggles [default: the last worker, or with a probability every worker]
    #[arg(long, value_name = "RANK", help_heading = "Emulated conditions")]
    pub straggler_rank: Option<usize>,
    /// The step at which straggling starts
    #[arg(
        long,
        value_name = "STEP",
        default_value = "0",
        help_heading = "Emulated conditions"
    )]
    pub straggler_from: usize,
    /// Straggle at random, with this chance at each step
    #[arg(long, value_name = "P", value_parser = real(0.0..=1.0), help_heading = "Emulated conditions")]
    pub straggler_probability: Option<f64>,
    /// The most samples that a rank can read in a second
    #[arg(long, value_name = "SAMPLES", value_parser = real(1.0..), help_heading = "Emulated conditions")]
    pub input_rate: Option<f64>,

    /// Stop at this test accuracy (0 to 1), and record the time to it
    #[arg(long, value_name = "X", value_parser = real(0.0..=1.0), help_heading = "Progress")]
    pub target_accuracy: Option<f64>,
    /// Stop at this test loss, and record the time to it
    #[arg(long, value_name = "X", value_parser = real(0.0..), help_heading = "Progress")]
    pub target_loss: Option<f64>,
    /// Test every N steps, off the clock; 0 never [default: 50 times with a target, else at the end]
    #[arg(long, value_name = "N", help_heading = "Progress")]
    pub eval_every: Option<usize>,
    /// Record the mean training loss of every N steps [default: at most 500 points]
    #[arg(long, value_name = "N", value_parser = count(1, MOST_STEPS), help_heading = "Progress")]
    pub log_every: Option<usize>,
    /// Keep the weights, the optimizer's state and the step here
    #[arg(long, value_name = "FILE", help_heading = "Progress")]
    pub checkpoint: Option<PathBuf>,
    /// Write the checkpoint every N steps, on the clock [default: only at the end]
    #[arg(long, value_name = "N", value_parser = count(1, MOST_STEPS), help_heading = "Progress")]
    pub checkpoint_every: Option<usize>,
    /// Go on from this checkpoint; --steps stays the total
    #[arg(long, value_name = "FILE", help_heading = "Progress")]
    pub resume_from: Option<PathBuf>,

    /// How the replicas may fall out of step.
    #[command(flatten)]
    pub consistency: Consistency,

    /// Whether kernels may run beside each other, and so cannot share scratch memory.
    #[arg(skip)]
    pub(crate) on_gpu: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self::parse_from(["train"])
    }
}

impl Options {
    /// Whether any delay is injected, which makes the timings emulated.
    pub fn is_emulated(&self) -> bool {
        self.has_straggler()
            || self.input_rate.is_some()
            || self.consistency.fail_server_at.is_some()
    }

    /// The same, for a kind of device. Its memory depends on that.
    #[doc(hidden)]
    #[must_use]
    pub fn on(self, device: DeviceKind) -> Self {
        let on_gpu = device != DeviceKind::Cpu;
        Self { on_gpu, ..self }
    }

    /// Whether any rank is made to straggle.
    #[doc(hidden)]
    pub fn has_straggler(&self) -> bool {
        self.straggler > 1.0 || self.straggler_delay > 0.0
    }

    /// A transformer's tokens in a sample, if the model is one.
    #[doc(hidden)]
    pub fn tokens_per_sample(&self) -> Option<usize> {
        let default = self.model.default_sequence()?;
        Some(self.sequence.unwrap_or(default))
    }

    pub(crate) fn rows_per_sample(&self) -> usize {
        self.tokens_per_sample().unwrap_or(1)
    }

    /// The floating-point operations of a step's products, with nothing computed twice.
    #[doc(hidden)]
    pub fn step_flops(&self) -> f64 {
        self.model.sample_flops(self.rows_per_sample()) * self.batch as f64
    }

    /// Which dense layers broadcast sufficient factors, with the strategy's default.
    #[doc(hidden)]
    pub fn factor_choice(&self) -> Sfb {
        let default = if self.strategy == Strategy::Sfb {
            Sfb::On
        } else {
            Sfb::Off
        };
        self.sfb.unwrap_or(default)
    }
}
