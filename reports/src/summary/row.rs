//! One figure of one case.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{Observation, Summary};
use crate::stats::{Mean, logarithms};
use crate::{
    Better, Case, ContrastKind, Estimate, Evidence, Launch, Metric, Prediction, names, units,
};

/// One figure of one case, with its interval and its evidence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Row {
    /// What was measured.
    pub case: Case,
    /// A stored metric, or a derived one: `speedup`, `efficiency`, `predicted_time`, or the
    /// speedup of another metric than time, such as `time_to_target_speedup`.
    pub metric: String,
    /// The unit of the estimate.
    pub unit: String,
    /// Which way the figure improves.
    pub better: Better,
    /// The figure and its interval.
    pub estimate: Estimate,
    /// The launches, or pairs of launches, behind it.
    pub launches: usize,
    /// Where it comes from. A ratio has the weaker evidence of its two sides.
    pub evidence: Evidence,
    /// Whether any launch behind it had more ranks than cores or GPUs.
    pub oversubscribed: bool,
    /// For a ratio: what it asks, and against which case.
    pub baseline: Option<(ContrastKind, Case)>,
    /// The evidence of the case's own launches, whatever they are set against.
    pub(crate) own_evidence: Evidence,
    /// The mean of the logarithms, on which tests are made. Only positive figures have one.
    pub(crate) logarithm: Option<Mean>,
    /// Each launch's block and value. Derived figures have none.
    pub(crate) values: Vec<(Block, f64)>,
    /// For a ratio: its value, up to a constant factor, in each block that has both its sides.
    pub(crate) ratios: Vec<(Block, f64)>,
}

/// Stands for a run's name and a block's number in it.
pub(crate) type Block = u64;

pub(crate) fn block_of(launch: &Launch) -> Block {
    let mut hasher = DefaultHasher::new();
    (&launch.run, launch.block).hash(&mut hasher);
    hasher.finish()
}

impl Row {
    /// The estimate of a stored metric over launches of one kind of evidence.
    pub(super) fn measured(launches: &[(Observation<'_>, &Metric)]) -> Option<Self> {
        let &((_, record), metric) = launches.first()?;
        let values: Vec<f64> = launches.iter().map(|(_, metric)| metric.value()).collect();
        let blocks = launches.iter().map(|((launch, _), _)| block_of(launch));
        Some(Self {
            case: record.case.clone(),
            metric: metric.name.clone(),
            unit: metric.unit.clone(),
            better: metric.better,
            estimate: Estimate::of(&values)?,
            launches: values.len(),
            evidence: record.evidence,
            own_evidence: record.evidence,
            oversubscribed: launches
                .iter()
                .any(|((_, record), _)| record.oversubscribed),
            baseline: None,
            logarithm: logarithms(&values).map(|logs| Mean::of(&logs)),
            values: blocks.zip(values).collect(),
            ratios: Vec::new(),
        })
    }

    /// A prediction, beside the figure that it predicts.
    pub(super) fn predicted(summary: &Summary, prediction: &Prediction) -> Option<Self> {
        let measured = summary.row(&prediction.case, &prediction.metric)?;
        Some(Self {
            metric: format!("{}{}", names::PREDICTED, prediction.metric),
            estimate: Estimate::of(&[prediction.value])?,
            launches: 0,
            evidence: Evidence::Simulated,
            oversubscribed: false,
            logarithm: None,
            values: Vec::new(),
            ..measured.clone()
        })
    }

    /// Each launch's value. Derived figures have none.
    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.values.iter().map(|(_, value)| *value)
    }

    /// Whether it has no interval for want of a second launch. A simulation needs none.
    pub(crate) fn is_of_one_launch(&self) -> bool {
        self.launches == 1 && self.evidence != Evidence::Simulated
    }

    /// The figure and its interval for people, such as `12.3 µs [11.9, 12.8]`.
    pub fn show(&self) -> String {
        if self.metric.ends_with(names::EFFICIENCY) && self.baseline.is_some() {
            units::percent(self.estimate)
        } else if self.baseline.is_some() {
            units::ratio(self.estimate)
        } else {
            units::estimate(self.estimate, &self.unit)
        }
    }
}
