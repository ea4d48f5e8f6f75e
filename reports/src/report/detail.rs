//! What the figures need of a case beyond its estimates: curves, distributions and a timeline.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use crate::plot::Point;
use crate::plot::course::{self, Sample, estimates, mean};
use crate::stats::Mean;
use crate::summary::Observation;
use crate::table::group_by;
use crate::timeline::typical;
use crate::{Estimate, Evidence, Metric, Record, Shape, Span, Status, names};

/// The most points of a drawn curve.
const MOST_POINTS: usize = 30;

#[derive(Default)]
pub(super) struct Detail {
    /// Loss against seconds.
    pub(super) loss: Vec<Point>,
    /// Steps per second against the fall of the loss's logarithm per step.
    pub(super) descent: Option<Point>,
    /// Steps per second against the share of the way to the target per step.
    pub(super) approach: Option<Point>,
    /// For each distribution, with its unit: the share of observations up to each value.
    pub(super) distributions: IndexMap<String, (String, Vec<Point>)>,
    pub(super) timeline: Option<(Evidence, Vec<Span>)>,
    /// The distinct values of each note.
    pub(super) notes: IndexMap<String, IndexSet<String>>,
}

impl Detail {
    pub(super) fn of(observed: &[Observation<'_>]) -> Self {
        let sound = observed
            .iter()
            .map(|(_, record)| *record)
            .filter(|record| record.status.counts());
        let by_evidence = group_by(sound, |record| record.evidence);
        let mut detail = match by_evidence.iter().min_by_key(|(evidence, _)| **evidence) {
            Some((&evidence, records)) => Self::of_sound(records, evidence),
            None => Self::default(),
        };
        detail.timeline =
            typical(observed).map(|record| (record.evidence, record.timeline.clone()));
        let notes = observed.iter().flat_map(|(_, record)| &record.notes);
        for (key, note) in notes.filter(|(key, _)| *key != names::SURVEY) {
            detail
                .notes
                .entry(key.clone())
                .or_default()
                .insert(note.clone());
        }
        detail
    }

    fn of_sound(records: &[&Record], evidence: Evidence) -> Self {
        let point = |(x, y)| Point { x, y, evidence };
        let curves: Vec<Vec<Sample>> = records
            .iter()
            .filter_map(|record| course::samples(record, names::LOSS))
            .collect();
        let metrics = records.iter().flat_map(|record| &record.metrics);
        let distributions = group_by(
            metrics.filter(|metric| metric.shape == Shape::Distribution),
            |metric| metric.name.clone(),
        );
        let cumulated = |(name, launches): (String, Vec<&Metric>)| {
            let points = cumulative(&launches).into_iter().map(point).collect();
            (name, (launches[0].unit.clone(), points))
        };
        let loss = course::mean_curve(&curves, |sample| sample.seconds, MOST_POINTS);
        Self {
            loss: loss.into_iter().map(point).collect(),
            descent: estimates(curves.iter().map(|curve| descent(curve))).map(point),
            approach: estimates(records.iter().map(|record| approach(record))).map(point),
            distributions: distributions.into_iter().map(cumulated).collect(),
            ..Self::default()
        }
    }
}

/// From the first loss to the mean of the last tenth, which smooths the noise of single batches.
fn descent(curve: &[Sample]) -> Option<(f64, f64)> {
    let (first, last) = (curve.first()?, curve.last()?);
    let end = &curve[curve.len() - curve.len().div_ceil(10)..];
    let fall = (first.value / mean(end, |sample| sample.value)).ln();
    let steps = last.step - first.step;
    Some((steps / (last.seconds - first.seconds), fall / steps))
}

fn approach(record: &Record) -> Option<(f64, f64)> {
    let steps = record.metric(names::STEPS_TO_TARGET)?.value();
    let seconds = record.metric(names::TIME_TO_TARGET)?.value();
    (record.status == Status::Ok).then_some((steps / seconds, 1.0 / steps))
}

fn cumulative(launches: &[&Metric]) -> Vec<(Estimate, Estimate)> {
    let sorted = |metric: &&Metric| {
        let finite = metric
            .series()
            .into_iter()
            .filter(|value| value.is_finite());
        finite.sorted_by(f64::total_cmp).collect_vec()
    };
    let launches = launches
        .iter()
        .map(sorted)
        .filter(|values| !values.is_empty())
        .collect_vec();
    let values = launches
        .iter()
        .flatten()
        .copied()
        .sorted_by(f64::total_cmp)
        .dedup()
        .collect_vec();
    let share_up_to = |&value: &f64| {
        let share = |launch: &Vec<f64>| {
            launch.partition_point(|seen| *seen <= value) as f64 / launch.len() as f64
        };
        let shares = Mean::of(&launches.iter().map(share).collect_vec());
        (
            Estimate::exact(value),
            Estimate::from_mean(shares).map(|share| share.clamp(0.0, 1.0)),
        )
    };
    let thinned = values
        .iter()
        .rev()
        .step_by(values.len().div_ceil(MOST_POINTS).max(1));
    thinned.rev().map(share_up_to).collect()
}
