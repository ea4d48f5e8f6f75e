//! Every raw sample, as a tidy table: a line for each, and a column for each thing known of it.

use itertools::Itertools;

use super::chosen;
use super::spreadsheet::{csv_text, inert, key_cell, key_title};
use crate::plot::series::stated_keys;
use crate::summary::Observation;
use crate::{Error, Metric, Results, Shape, Summary, names, printable};

/// The text is made in memory, at some 150 bytes a line.
const MOST_LINES: usize = 20_000_000;
const COLUMNS: [&str; 12] = [
    "run",
    "block",
    "launch",
    "evidence",
    "status",
    "metric",
    "unit",
    "rank",
    "iteration",
    "step",
    "seconds",
    "value",
];

pub(super) fn csv(
    results: &Results,
    summary: &Summary,
    wanted: Option<&str>,
) -> Result<String, Error> {
    let series = chosen(results, summary).flatten().flat_map(|seen| {
        let metrics = seen.1.metrics.iter();
        let metrics = metrics.filter(|metric| wanted.is_none_or(|name| metric.name == name));
        metrics.map(move |metric| (seen, metric))
    });
    let series = series.collect_vec();
    let ranks = series.iter().flat_map(|(_, metric)| &metric.samples);
    match (ranks.map(Vec::len).sum(), wanted) {
        (0, Some(name)) => {
            return Err(Error::Request(format!(
                "{} is derived, and has no samples; --format csv has its estimates",
                printable(name)
            )));
        }
        (count @ MOST_LINES.., _) => {
            return Err(Error::Request(format!(
                "{count} samples are past the limit of {MOST_LINES}; choose some with --metric or --only"
            )));
        }
        _ => {}
    }
    let keys = stated_keys(summary.outcomes().map(|outcome| &outcome.case));
    let tags = results.tags().into_keys();
    let tags = Vec::from_iter(tags.map(|key| format!("{}{key}", names::TAG)));
    let header = (keys.iter().map(|key| key_title(key, &COLUMNS)))
        .chain(COLUMNS.map(str::to_owned))
        .chain(tags.iter().cloned());
    let lines = |((launch, record), metric): (Observation<'_>, &Metric)| {
        let of_case = keys.iter().map(|key| record.case.get_or_default(key));
        let mut before = of_case.map(key_cell).collect_vec();
        before.extend([
            inert(&launch.run),
            launch.block.to_string(),
            inert(&launch.id),
            record.evidence.to_string(),
            record.status.to_string(),
            inert(&metric.name),
            inert(&metric.unit),
        ]);
        let tag = |name: &String| inert(results.fact(launch, name).unwrap_or_default());
        let after = tags.iter().map(tag).collect_vec();
        let lines = samples(metric).map(|own| [&before[..], &own, &after].concat());
        lines.collect_vec()
    };
    Ok(csv_text(
        header.collect(),
        series.into_iter().flat_map(lines),
    ))
}

/// The last five columns. A row that stands for many ranks names none.
fn samples(metric: &Metric) -> impl Iterator<Item = [String; 5]> {
    let ranks = metric.samples.iter().enumerate();
    ranks.flat_map(move |(rank, values)| {
        values.iter().enumerate().map(move |(iteration, value)| {
            let [step, seconds] = match &metric.shape {
                Shape::Curve { steps, seconds } => [steps, seconds].map(|all| all.get(iteration)),
                _ => [None; 2],
            };
            [
                metric.digest.is_none().then_some(rank).iter().join(""),
                iteration.to_string(),
                step.iter().join(""),
                seconds.iter().join(""),
                value.to_string(),
            ]
        })
    })
}
