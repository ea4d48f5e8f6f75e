//! A table's predictions, for people and for programs.

use anyhow::Result;
use dmlbench_reports::{inert, units};
use itertools::{Itertools, chain};

use super::errors::{interval, with_interval};
use super::{Judged, Prediction};
use crate::cluster::runs::GIB;
use crate::cluster::sheet::Sheet;
use crate::output;

const OF_RUNS: [&str; 9] = [
    "model",
    "seq",
    "gpus",
    "tp",
    "pp",
    "dp",
    "micro_batch",
    "zero",
    "recompute",
];
const DISPENSABLE: [&str; 6] = ["gpus", "seq", "zero", "recompute", "model", "micro_batch"];
const OF_CALLS: [&str; 4] = ["collective", "ranks", "nodes", "bytes"];
const ADDED_TO_RUNS: [&str; 6] = [
    "predicted_step_s",
    "predicted_mem_gb",
    "fits",
    "predicted_step_low_s",
    "predicted_step_high_s",
    "problem",
];
const ADDED_TO_CALLS: [&str; 4] = [
    "predicted_time_us",
    "predicted_time_low_us",
    "predicted_time_high_us",
    "problem",
];

pub(super) fn table(judged: &[Judged<'_>], has_runs: bool) -> String {
    let given = if has_runs { &OF_RUNS[..] } else { &OF_CALLS };
    let added = ["predicted", "memory", "fits", "measured", "error"];
    let header = chain!(&["line"], given, &added).copied().collect_vec();
    let row = |one: &Judged<'_>| {
        let cells = given
            .iter()
            .map(|column| one.row.text(column).unwrap_or_default().to_owned());
        let (predicted, measured) = (one.predicted.as_ref().ok(), one.measured.seconds);
        let memory = predicted.and_then(|predicted| predicted.memory);
        let time = |predicted: &Prediction| with_interval(predicted.seconds, predicted.error);
        let added = [
            Some(predicted.map_or("impossible".to_owned(), time)),
            memory.map(|(bytes, _)| units::quantity(bytes, "B")),
            memory.map(|(_, fits)| if fits { "yes" } else { "no" }.to_owned()),
            measured.map(|seconds| units::quantity(seconds, "s")),
            one.error().map(|error| format!("{:+.1}%", 100.0 * error)),
        ];
        chain!(
            [one.row.line.to_string()],
            cells,
            added.map(Option::unwrap_or_default)
        )
        .collect_vec()
    };
    let rows = judged.iter().map(row).collect_vec();
    let table = output::abridged(&header, rows, &DISPENSABLE);
    format!("simulated, with 90% intervals\n{table}\n")
}

/// Earlier predictions in the table give way to the new ones.
pub(super) fn csv(sheet: &Sheet, judged: &[Judged<'_>], has_runs: bool) -> Result<String> {
    let added = if has_runs {
        &ADDED_TO_RUNS[..]
    } else {
        &ADDED_TO_CALLS
    };
    let earlier = added
        .iter()
        .filter_map(|name| sheet.column(name))
        .collect_vec();
    let own = |cells: &[String]| {
        let kept = (0..sheet.titles.len()).filter(|column| !earlier.contains(column));
        let cell = |column: usize| match cells.get(column).map_or("", String::as_str) {
            number if number.parse::<f64>().is_ok() => number.to_owned(),
            text => inert(text),
        };
        kept.map(cell).collect_vec()
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(chain(
        own(&sheet.titles),
        added.iter().map(ToString::to_string),
    ))?;
    let number = |value: f64| (value as f32).to_string();
    for Judged { row, predicted, .. } in judged {
        let mut cells = vec![String::new(); added.len()];
        match predicted {
            Ok(predicted) => {
                let unit = if has_runs { 1.0 } else { 1e6 };
                let (low, high) = interval(predicted.seconds, predicted.error);
                let memory = predicted.memory.into_iter();
                let memory =
                    memory.flat_map(|(bytes, fits)| [number(bytes / GIB), fits.to_string()]);
                let [time, low, high] =
                    [predicted.seconds, low, high].map(|time| number(unit * time));
                cells = chain!([time], memory, [low, high, String::new()]).collect();
            }
            Err(cause) => {
                cells[added.len() - 1] = inert(&format!("{cause:#}"));
                if has_runs {
                    cells[2] = false.to_string();
                }
            }
        }
        writer.write_record(chain(own(row.cells), cells))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
