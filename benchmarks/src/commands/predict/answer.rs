//! The sentence that `predict` ends with.

use dmlbench_reports::units;
use itertools::Itertools;

use super::errors::with_interval;
use super::{Judged, Prediction, errors};

/// Rows that agree in these do the same work, so one of them is the fastest.
const WORK: [&str; 8] = [
    "layers",
    "hidden",
    "kv_heads",
    "ffn",
    "vocab",
    "seq",
    "global_batch",
    "bytes",
];

pub(super) fn sentence(judged: &[Judged<'_>], has_runs: bool) -> String {
    let possible = judged
        .iter()
        .filter_map(|one| Some((one, one.predicted.as_ref().ok()?)));
    let impossible = judged.len() - possible.clone().count();
    let fitting = possible.filter(|(_, predicted)| predicted.memory.is_none_or(|(_, fits)| fits));
    let fitting = fitting
        .sorted_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds))
        .collect_vec();
    let mut text = match has_runs {
        true => format!(
            "{} of {} would fit",
            fitting.len(),
            units::count(judged.len(), "run")
        ),
        false => format!(
            "{} of {} can be made",
            fitting.len(),
            units::count(judged.len(), "call")
        ),
    };
    if impossible > 0 {
        text += &format!(" ({impossible} impossible)");
    }
    let work =
        |(one, _): &(&Judged<'_>, _)| WORK.map(|column| one.row.text(column).map(str::to_owned));
    let time = |predicted: &Prediction| with_interval(predicted.seconds, predicted.error);
    text += &match fitting[..] {
        [] => String::new(),
        [(_, only)] => format!(", and takes {}", time(only)),
        [(first, fastest), ..] if fitting.iter().map(work).all_equal() => {
            format!(
                ", and line {} is the fastest at {}",
                first.row.line,
                time(fastest)
            )
        }
        [(_, fastest), .., (_, slowest)] => {
            let [least, most] = [fastest, slowest].map(|one| units::quantity(one.seconds, "s"));
            format!(", and they take from {least} to {most}")
        }
    };
    let errors = judged.iter().filter_map(Judged::error).collect_vec();
    match errors::quantile(&errors, 0.5) {
        Some(median) => format!("{text}; the median prediction is off by {median:.1}%."),
        None => format!("{text} (simulated)."),
    }
}
