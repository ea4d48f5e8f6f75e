//! What one rank learns from a training run.

use std::collections::BTreeMap;

use crate::plan::{Layout, Plan};

/// One rank's measurements. Fields that describe the whole run are equal on all ranks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// How the run ended.
    pub verdict: Verdict,
    /// This rank's seconds in each step.
    pub steps: Vec<StepSeconds>,
    /// The mean training loss since the point before.
    pub loss: Vec<Point>,
    /// The mean loss on the test set.
    pub test_loss: Vec<Point>,
    /// The share of the test set that was classified correctly.
    pub test_accuracy: Vec<Point>,
    /// Payload that this rank sent to neighbouring stages, per step.
    pub pipeline_bytes: f64,
    /// Payload that it sent to synchronise, per step, unless some rank's could not be counted.
    pub sync_bytes: Option<f64>,
    /// The most bytes that it held on its device: model, optimizer, activations and samples.
    pub peak_memory: usize,
    /// The busiest worker's time in kernels, over the workers' mean.
    pub imbalance: f64,
    /// The share of its speed that the run lost in steps with a straggler, if others had none.
    pub straggler_loss: Option<f64>,
    /// The layout at step 0, and after each migration with the first step that ran on it.
    #[doc(hidden)]
    pub layouts: Vec<(usize, Layout)>,
    /// The plan at the end.
    #[doc(hidden)]
    pub plan: Plan,
    /// Choices that were made by measuring, the path that ran, and a checksum of the weights.
    pub notes: BTreeMap<String, String>,
    /// What this rank did during one late step.
    pub timeline: Vec<Bar>,
    /// What a protocol of relaxed consistency saw on this rank.
    pub observations: Observations,
}

/// One rank's view of a protocol of relaxed consistency. It is empty where the plan's own
/// synchronisation ran.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Observations {
    /// For each step that it computed, how many earlier steps were not fully in its weights.
    pub staleness: Vec<usize>,
    /// Events on this rank: `repeats`, `steps_overtaken`, `values_filtered`, `failovers`.
    pub counts: BTreeMap<&'static str, usize>,
    /// Figures of the whole run, known to workers: `spectral_gap`, `disagreement`,
    /// `dual_objective`, `duality_gap`, `server_imbalance`.
    pub figures: BTreeMap<&'static str, f64>,
    /// The bytes of all requests to a parameter server on this rank.
    pub served: Option<usize>,
    /// On the first worker: each time that a server joined or left.
    #[doc(hidden)]
    pub handovers: Vec<Handover>,
    /// By step, how many gradients it computed.
    pub(crate) gradients: Vec<usize>,
    /// The memory of the protocol's own buffers.
    pub(crate) buffer_bytes: usize,
}

/// What it cost that a parameter server joined or left.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Handover {
    /// Seconds from the last worker's stop until all could go on.
    pub pause: f64,
    /// The share of the keys that changed servers.
    pub keys: f64,
    /// What servers sent each other: weights, the optimizer's state and headers.
    pub bytes: usize,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It had no target, and ran all its steps.
    Finished,
    /// It stopped at its target.
    ReachedTarget,
    /// It ran all its steps without reaching its target.
    MissedTarget,
    /// Its loss or its weights stopped being finite.
    Diverged,
}

/// The seconds of one step on one rank.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct StepSeconds {
    /// The whole step: the sum of the next four.
    pub total: f64,
    /// In kernels, including a straggler's slowness.
    pub compute: f64,
    /// Moving messages, and blocked on synchronisation that no kernel hides.
    pub communication: f64,
    /// Blocked on a neighbouring stage, or on a slower replica.
    pub waiting: f64,
    /// Getting samples.
    pub input: f64,
    /// The part of `compute` in dense and convolution kernels. A GPU's graphs do not tell.
    pub products: f64,
    /// The part of `compute` that is the backward pass, where that can be told.
    pub backward: f64,
    /// The part of `compute` that was injected.
    pub delay: f64,
}

/// A value at one moment of training.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Point {
    /// Steps so far.
    pub step: usize,
    /// Seconds of training so far, on the slowest rank. Evaluation is not counted.
    pub seconds: f64,
    /// The value.
    pub value: f64,
}

/// An interval of a rank's time.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Bar {
    /// `forward`, `backward`, `update`, `input`, `transfer`, `sync`, `wait`, `delay`, ...
    pub activity: &'static str,
    /// The microbatch, counted from the step's first.
    pub microbatch: Option<usize>,
    /// Seconds since the first rank began the step.
    pub start: f64,
    /// Its end, on the same clock.
    pub end: f64,
}
