//! Chooses a timeline to show, and lays it out, for both the trace and the report.

use itertools::Itertools;

use crate::summary::Observation;
use crate::{Metric, Record, Span, names};

/// Spans of one rank that do not overlap. Work that overlaps them is in the rank's next lane.
pub(crate) struct Lane<'a> {
    pub(crate) rank: u32,
    pub(crate) spans: Vec<&'a Span>,
}

/// Of the launches with a timeline, the one whose time is the median.
pub(crate) fn typical<'a>(observed: &[Observation<'a>]) -> Option<&'a Record> {
    let time = |record: &Record| record.metric(names::TIME).map_or(f64::NAN, Metric::value);
    let records = observed.iter().map(|(_, record)| *record);
    let sorted = records
        .filter(|record| !record.timeline.is_empty())
        .map(|record| (time(record), record))
        .sorted_by(|a, b| a.0.total_cmp(&b.0))
        .collect_vec();
    sorted
        .get(sorted.len().saturating_sub(1) / 2)
        .map(|(_, record)| *record)
}

/// Lanes in the order of ranks. An activity keeps to one lane for as long as it fits there.
pub(crate) fn lanes(timeline: &[Span]) -> Vec<Lane<'_>> {
    let valid = timeline
        .iter()
        .filter(|span| (span.end - span.start).is_finite() && span.start <= span.end);
    let by_rank = valid.into_group_map_by(|span| span.rank);
    let mut all = Vec::new();
    for (rank, mut spans) in by_rank.into_iter().sorted_by_key(|(rank, _)| *rank) {
        spans.sort_by(|a, b| a.start.total_cmp(&b.start));
        let mut lanes: Vec<Vec<&Span>> = Vec::new();
        for span in spans {
            let last = |lane: &[&'_ Span]| {
                (
                    lane[lane.len() - 1].end <= span.start,
                    lane[lane.len() - 1].activity == span.activity,
                )
            };
            let same = lanes.iter().position(|lane| last(lane) == (true, true));
            match same.or_else(|| lanes.iter().position(|lane| last(lane).0)) {
                Some(free) => lanes[free].push(span),
                None => lanes.push(vec![span]),
            }
        }
        all.extend(lanes.into_iter().map(|spans| Lane { rank, spans }));
    }
    all
}
