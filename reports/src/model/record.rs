//! A record: what happened to one case in one launch.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use super::{Case, Metric, names};

/// The ranks below this keep their timelines, and so does the slowest.
const MOST_TIMELINES: u32 = 64;

/// Where a figure comes from. Where several apply, the greatest wins: combine them with `max`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Evidence {
    /// Real code on hardware of its own. Only this supports a claim about hardware.
    Measured,
    /// More ranks than cores or GPUs.
    Oversubscribed,
    /// Real code over a throttled link, with injected delay, or on an emulated GPU.
    Emulated,
    /// Priced by a model.
    Simulated,
    /// Read from another tool's output.
    Imported,
}

/// How a case ended, from the best outcome to the worst.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Status {
    /// It ran, and its result was verified.
    Ok,
    /// It trained soundly but did not reach its target. Its other metrics count.
    MissedTarget,
    /// Its loss grew without bound or stopped being finite. Its metrics are kept but do not count.
    Diverged,
    /// It was stopped for taking too long.
    TimedOut,
    /// It ended with an error or a wrong result.
    Failed,
}

impl Status {
    /// Whether the benchmark broke, as opposed to training that went badly, which is a finding.
    pub fn is_failure(self) -> bool {
        self >= Self::TimedOut
    }

    /// Whether the metrics of a launch that ended so enter the figures.
    pub(crate) fn counts(self) -> bool {
        self <= Self::MissedTarget
    }
}

/// One bar of a timeline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// The rank that did it.
    pub rank: u32,
    /// The kind of activity, which picks the colour: `forward`, `backward`, `transfer`, ...
    pub activity: String,
    /// What the bar says, such as the microbatch.
    pub label: String,
    /// Seconds from an origin that all ranks share.
    pub start: f64,
    /// Seconds from the same origin.
    pub end: f64,
}

/// What happened to one case in one launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// What was run.
    pub case: Case,
    /// How it ended.
    pub status: Status,
    /// Why it did not end well. Empty otherwise.
    pub message: String,
    /// Where its figures come from.
    pub evidence: Evidence,
    /// Whether there were more ranks than cores or GPUs, whatever the evidence says.
    pub oversubscribed: bool,
    /// Tuned choices, the path that ran, and the like.
    pub notes: IndexMap<String, String>,
    /// The samples.
    pub metrics: Vec<Metric>,
    /// What each rank did during one step. May be empty.
    pub timeline: Vec<Span>,
}

impl Record {
    /// A record that ended well and has no metrics yet.
    pub fn new(case: Case, evidence: Evidence) -> Self {
        Self {
            case,
            status: Status::Ok,
            message: String::new(),
            evidence,
            oversubscribed: evidence == Evidence::Oversubscribed,
            notes: IndexMap::new(),
            metrics: Vec::new(),
            timeline: Vec::new(),
        }
    }

    /// This record with one more metric.
    #[must_use]
    pub fn with(mut self, metric: Metric) -> Self {
        self.metrics.push(metric);
        self
    }

    /// This record with another outcome, and the reason for it.
    #[must_use]
    pub fn ended(mut self, status: Status, message: impl Into<String>) -> Self {
        self.status = status;
        self.message = message.into();
        self
    }

    /// The metric of this name.
    pub fn metric(&self, name: &str) -> Option<&Metric> {
        self.metrics.iter().find(|metric| metric.name == name)
    }

    /// Finishes a record that has all its ranks' samples: derives its rates from its time, and
    /// drops what would grow with ranks times iterations.
    #[doc(hidden)]
    pub fn settle(&mut self) {
        self.metrics.iter_mut().for_each(Metric::condense);
        let time = self.metric(names::TIME);
        let seconds = time.map_or(f64::NAN, Metric::value);
        if self.timeline.iter().any(|span| span.rank >= MOST_TIMELINES) {
            let slowest = time.and_then(Metric::slowest).map(|slow| slow.rank as u32);
            self.timeline
                .retain(|span| span.rank < MOST_TIMELINES || Some(span.rank) == slowest);
            self.timeline.shrink_to_fit();
        }
        for metric in &mut self.metrics {
            if let Some(work) = metric.work.take() {
                metric.samples = vec![vec![work / seconds]];
            }
        }
    }
}
