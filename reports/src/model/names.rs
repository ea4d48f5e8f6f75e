//! The names that statistics and reports give a meaning to. Any other name is carried along as is.

/// Case key: the kind of benchmark. Each gets a table of its own.
pub const WORKLOAD: &str = "workload";
/// How the name of a study's workload begins.
#[doc(hidden)]
pub const STUDY_PREFIX: &str = "study-";
/// Case key: the collective operation.
pub const OPERATION: &str = "collective";
/// Case key: the number of ranks.
pub const RANKS: &str = "ranks";
/// Case key: the size of a message.
pub const BYTES: &str = "bytes";
/// Case key, or note: the number of nodes.
#[doc(hidden)]
pub const NODES: &str = "nodes";

/// Metric: seconds per operation or step.
pub const TIME: &str = "time";
/// Metric: payload per operation or step, summed over ranks.
pub const BYTES_SENT: &str = "bytes_sent";
/// Metric: the training loss, as a curve.
pub const LOSS: &str = "loss";
/// Metric: the share of test samples that are classified correctly.
pub const TEST_ACCURACY: &str = "test_accuracy";
/// Metric: seconds of training until the target loss or accuracy.
pub const TIME_TO_TARGET: &str = "time_to_target";
/// Metric: steps of training until the target loss or accuracy.
pub const STEPS_TO_TARGET: &str = "steps_to_target";
/// Metrics of a parameter server's joining or leaving: the seconds for which workers stand still,
/// the bytes that servers send each other, and the share of the keys in those.
#[doc(hidden)]
pub const HANDOVER: [&str; 3] = ["handover_pause", "bytes_moved", "keys_moved"];
/// The ending of metrics that exist only where a launch reached its target.
pub(crate) const TO_TARGET: &str = "_to_target";
/// Metrics: the seconds of a step that go to each activity, with no overlap between them.
#[doc(hidden)]
pub const TIME_SPLIT: [&str; 4] = [
    "compute_time",
    "communication_time",
    "wait_time",
    "input_time",
];
/// Metrics that tables show beside the time, where a case has them.
pub(crate) const HEADLINES: [&str; 13] = [
    "busbw",
    "bandwidth",
    "slowest_pair_bandwidth",
    "pair_latency",
    "flops",
    "share_of_ceiling",
    "compression_ratio",
    "prediction_rmse",
    "samples_per_second",
    "tokens_per_second",
    "mfu",
    TEST_ACCURACY,
    TIME_TO_TARGET,
];
/// Derived metric: the baseline's time over the case's.
pub const SPEEDUP: &str = "speedup";
/// Derived metric: the speedup of a scaling study over its ideal.
pub const EFFICIENCY: &str = "efficiency";
/// The beginning of derived metrics that are predictions.
pub(crate) const PREDICTED: &str = "predicted_";

/// Note: what ran in place of what the case asked for, or why.
#[doc(hidden)]
pub const FALLBACK: &str = "fallback";
/// Note: the readings of a launch of the workload `fabric`, as JSON.
pub(crate) const SURVEY: &str = "survey";

/// Provenance: the hosts of a launch, with commas between them.
pub(crate) const HOSTS: &str = "hosts";
/// Provenance: the processor's model. Times compare only between equal models.
pub const CPU: &str = "cpu";
/// Provenance: the model of the GPU in use. Times compare only between equal models.
pub const GPU: &str = "gpu";
/// Provenance: `HOST:PID` of each rank in order, with spaces between them.
pub(crate) const PROCESSES: &str = "processes";
/// Provenance: the commit that was measured.
pub const COMMIT: &str = "commit";
/// Provenance: the beginning of the names of the user's tags.
#[doc(hidden)]
pub const TAG: &str = "tag.";
/// Provenance: the beginning of the name of an input file's checksum. The path follows.
#[doc(hidden)]
pub const SHA256: &str = "sha256:";
/// Provenance: where an import's date comes from, and what it says where the log has none.
pub(crate) const DATED_BY: &str = "dated_by";
pub(crate) const FILE_TIME: &str = "the file's time";
/// Provenance: when the run or launch began, in RFC 3339 and UTC.
pub const STARTED: &str = "started";

/// Whether a value of the fact [`GPU`] names the emulator of the project's tests.
#[doc(hidden)]
pub fn is_emulated_gpu(model: &str) -> bool {
    model.contains("Emulated")
}
