//! The list of figures behind the JSON and CSV exports. Its field names are promised forever.

use std::borrow::Cow;
use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use serde::Serialize;

use super::spreadsheet::{csv_text, inert, key_cell, key_title};
use crate::{
    Case, ContrastKind, Evidence, Outcome, Provenance, Row, Status, Summary, Value, names,
};

#[derive(Serialize)]
pub(super) struct Figure<'a> {
    case: &'a Case,
    metric: Cow<'a, str>,
    unit: &'a str,
    estimate: f64,
    lower: Option<f64>,
    upper: Option<f64>,
    launches: usize,
    evidence: Evidence,
    oversubscribed: bool,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline: Option<&'a Case>,
    #[serde(skip_serializing_if = "Option::is_none")]
    contrast: Option<ContrastKind>,
    #[serde(skip_serializing_if = "str::is_empty")]
    message: &'a str,
    #[serde(skip_serializing_if = "Provenance::is_empty")]
    tags: &'a Provenance,
    /// The keys that `case` omits and another case of its workload states.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    defaults: IndexMap<&'a str, &'a Value>,
}

/// For each workload, the keys that any of its cases states.
pub(super) type Stated = HashMap<Option<Value>, IndexSet<String>>;

pub(super) fn stated_keys(summary: &Summary) -> Stated {
    let mut stated = Stated::new();
    for Outcome { case, .. } in summary.outcomes() {
        let keys = stated.entry(case.get(names::WORKLOAD).cloned());
        let keys = keys.or_default();
        keys.extend(case.iter().map(|(key, _)| key.to_owned()));
    }
    stated
}

/// Every figure, or those of one metric. The counts of launches that ended badly are always
/// listed, so that no filter hides a failure.
pub(super) fn list<'a>(
    summary: &'a Summary,
    metric: Option<&str>,
    stated: &'a Stated,
) -> Vec<Figure<'a>> {
    let mut figures = Vec::new();
    for outcome in summary.outcomes() {
        let wanted = |row: &&Row| metric.is_none_or(|metric| row.metric == metric);
        let case = &outcome.case;
        let keys = stated[&case.get(names::WORKLOAD).cloned()].iter();
        let defaults: IndexMap<&str, &Value> = keys
            .filter(|key| case.get(key).is_none())
            .filter_map(|key| Some((key.as_str(), case.get_or_default(key)?)))
            .collect();
        let rows = outcome.rows.iter().filter(wanted);
        let own = rows.map(|row| figure(outcome, row));
        figures.extend(own.chain(bad_endings(outcome)).map(|figure| Figure {
            defaults: defaults.clone(),
            ..figure
        }));
    }
    figures
}

fn figure<'a>(outcome: &'a Outcome, row: &'a Row) -> Figure<'a> {
    Figure {
        case: &row.case,
        metric: Cow::from(&row.metric),
        unit: &row.unit,
        estimate: row.estimate.value,
        lower: row.estimate.interval.map(|(lower, _)| lower),
        upper: row.estimate.interval.map(|(_, upper)| upper),
        launches: row.launches,
        evidence: row.evidence,
        oversubscribed: row.oversubscribed,
        status: outcome.status,
        baseline: row.baseline.as_ref().map(|(_, case)| case),
        contrast: row.baseline.as_ref().map(|(kind, _)| *kind),
        message: "",
        tags: &outcome.tags,
        defaults: IndexMap::new(),
    }
}

fn bad_endings(outcome: &Outcome) -> impl Iterator<Item = Figure<'_>> {
    let bad = outcome
        .endings
        .iter()
        .filter(|(status, _)| **status != Status::Ok);
    bad.filter_map(|(&status, &count)| {
        Some(Figure {
            case: &outcome.case,
            metric: format!("{status}_launches").replace('-', "_").into(),
            unit: "1",
            estimate: count as f64,
            lower: None,
            upper: None,
            launches: outcome.launches(),
            evidence: outcome.evidence?,
            oversubscribed: outcome.oversubscribed,
            status,
            baseline: None,
            contrast: None,
            message: if status == outcome.status {
                &outcome.message
            } else {
                ""
            },
            tags: &outcome.tags,
            defaults: IndexMap::new(),
        })
    })
}

const COLUMNS: [&str; 12] = [
    "metric",
    "unit",
    "estimate",
    "lower",
    "upper",
    "launches",
    "evidence",
    "oversubscribed",
    "status",
    "baseline",
    "contrast",
    "message",
];

pub(super) fn csv(figures: &[Figure<'_>]) -> String {
    let cases = figures.iter().dedup_by(|a, b| a.case == b.case);
    let stated = cases.clone().flat_map(|figure| figure.case.iter());
    let omitted = cases.flat_map(|figure| figure.defaults.keys().copied());
    let keys: IndexSet<&str> = stated.map(|(key, _)| key).chain(omitted).collect();
    let tags: IndexSet<&String> = figures
        .iter()
        .flat_map(|figure| figure.tags.keys())
        .collect();
    let header = keys
        .iter()
        .map(|key| key_title(key, &COLUMNS))
        .chain(COLUMNS.map(str::to_owned))
        .chain(tags.iter().map(|key| format!("{}{key}", names::TAG)))
        .collect_vec();
    let lines = figures.iter().map(|figure| {
        let mut cells = keys
            .iter()
            .map(|key| key_cell(figure.case.get_or_default(key)))
            .collect_vec();
        cells.extend([
            inert(&figure.metric),
            inert(figure.unit),
            figure.estimate.to_string(),
            figure.lower.iter().join(""),
            figure.upper.iter().join(""),
            figure.launches.to_string(),
            figure.evidence.to_string(),
            figure.oversubscribed.to_string(),
            figure.status.to_string(),
            inert(&figure.baseline.iter().join("")),
            figure.contrast.iter().join(""),
            inert(figure.message),
        ]);
        let tag = |key: &&String| figure.tags.get(*key).map(|value| inert(value));
        cells.extend(tags.iter().map(|key| tag(key).unwrap_or_default()));
        cells
    });
    csv_text(header, lines)
}
