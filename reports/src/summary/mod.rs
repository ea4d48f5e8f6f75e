//! Everything that is derived from raw samples: estimates, speedups, outcomes and warnings.

mod contrast;
mod late_rank;
mod outcome;
mod row;
mod tables;
mod warning;

use indexmap::IndexMap;
use itertools::Itertools;

pub use outcome::Outcome;
pub use row::Row;
pub(crate) use row::{Block, block_of};
pub(crate) use tables::{baseline_name, lasting_baseline_name, shared_names};
pub use warning::Warning;
pub(crate) use warning::is_wide;

use crate::gate::Side;
use crate::stats::CONFIDENCE;
use crate::table::printable;
use crate::{Case, Error, Launch, Record, Results, names};

/// A record and the launch that it came from.
pub(crate) type Observation<'a> = (&'a Launch, &'a Record);

/// The records of each case, in the order for display. A case that never ran has none.
pub(crate) fn observations(results: &Results) -> IndexMap<&Case, Vec<Observation<'_>>> {
    let planned = results.cases.iter().map(|case| (case, Vec::new()));
    let mut by_case: IndexMap<&Case, Vec<Observation<'_>>> = planned.collect();
    for launch in &results.launches {
        for record in &launch.records {
            by_case
                .entry(&record.case)
                .or_default()
                .push((launch, record));
        }
    }
    by_case
}

/// What a results file says.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    outcomes: IndexMap<Case, Outcome>,
    /// Set if the results are one side of a sequential gate.
    pub(crate) side: Option<Side>,
}

impl Summary {
    /// Derives every figure from the raw samples.
    pub fn of(results: &Results) -> Self {
        let outcomes = observations(results)
            .into_iter()
            .map(|(case, observed)| (case.clone(), Outcome::new(results, case, &observed)));
        let mut summary = Self {
            outcomes: outcomes.collect(),
            side: Side::of(results),
        };
        for contrast in &results.contrasts {
            let rows = contrast::rows(&summary, contrast);
            summary.add(&contrast.case, rows);
            let outcome = summary.outcomes.get_mut(&contrast.case);
            if let Some(outcome) = outcome.filter(|outcome| outcome.lacks(&contrast.metric)) {
                outcome.uncompared = Some(contrast.metric.clone());
            }
        }
        for prediction in &results.predictions {
            let row = Row::predicted(&summary, prediction);
            summary.add(&prediction.case, row);
        }
        summary
    }

    fn add(&mut self, case: &Case, rows: impl IntoIterator<Item = Row>) {
        if let Some(outcome) = self.outcomes.get_mut(case) {
            outcome.rows.extend(rows);
        }
    }

    /// Each case as the last of the summaries that has it shows it, the last summary's cases first.
    pub(crate) fn newest<'a>(summaries: impl DoubleEndedIterator<Item = &'a Self>) -> Self {
        let mut outcomes = IndexMap::new();
        for (case, outcome) in summaries.rev().flat_map(|summary| &summary.outcomes) {
            outcomes
                .entry(case.clone())
                .or_insert_with(|| outcome.clone());
        }
        Self {
            outcomes,
            side: None,
        }
    }

    /// The same figures, of cases that lack one key.
    pub(crate) fn without(&self, key: &str) -> Self {
        let rename = |mut outcome: Outcome| {
            outcome.case.remove(key);
            for row in &mut outcome.rows {
                row.case = outcome.case.clone();
            }
            (outcome.case.clone(), outcome)
        };
        Self {
            outcomes: self.outcomes().cloned().map(rename).collect(),
            side: self.side.clone(),
        }
    }

    /// Drops the other cases. Those that stay keep their speedups over them.
    pub fn retain(&mut self, mut keep: impl FnMut(&Case) -> bool) {
        self.outcomes.retain(|case, _| keep(case));
    }

    /// Drops the other metrics, and the cases that are left with neither a figure nor trouble.
    pub(crate) fn retain_metric(&mut self, metric: &str) {
        self.outcomes.retain(|_, outcome| {
            outcome.rows.retain(|row| row.metric == metric);
            !outcome.rows.is_empty() || !outcome.trouble().is_empty()
        });
    }

    /// Every case, in the order for display.
    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.outcomes.values()
    }

    /// One case.
    pub fn outcome(&self, case: &Case) -> Option<&Outcome> {
        self.outcomes.get(case)
    }

    /// Every figure, case by case.
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.outcomes().flat_map(|outcome| &outcome.rows)
    }

    /// One figure of one case. See [`Outcome::row`].
    pub fn row(&self, case: &Case, metric: &str) -> Option<&Row> {
        self.outcome(case)?.row(metric)
    }

    /// Fails, naming the metrics that there are, unless some case has this one.
    pub(crate) fn require(&self, metric: &str) -> Result<(), Error> {
        if self.rows().any(|row| row.metric == metric) {
            return Ok(());
        }
        let known = self
            .rows()
            .map(|row| printable(&row.metric))
            .unique()
            .join(", ");
        let known = if known.is_empty() { "none" } else { &known };
        Err(Error::Request(format!(
            "no case has the metric {metric:?}; there are: {known}"
        )))
    }

    /// Whether a case failed or timed out in any launch.
    pub fn has_failures(&self) -> bool {
        self.outcomes().any(|outcome| outcome.status.is_failure())
    }

    /// Stein's two-stage rule: taking these launches as the pilot, how many in all put every time
    /// within `precision` (0.05 for 5%) of the truth with 95% confidence. Never fewer than two,
    /// nor than the pilot has.
    pub fn launches_for(&self, precision: f64) -> usize {
        let needed = |row: &Row| {
            let margin = row.logarithm?.margin(CONFIDENCE.midpoint(1.0))?;
            let launches = row.launches as f64 * (margin / precision.ln_1p()).powi(2);
            Some((launches.ceil() as usize).max(row.launches))
        };
        let times = self.rows().filter(|row| row.metric == names::TIME);
        times.filter_map(needed).fold(2, usize::max)
    }
}
