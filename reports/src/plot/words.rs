//! The titles, units and scales that suit a key or a metric.

use itertools::Itertools;

use super::ticks::CARRIED_UNITS;
use super::{Axis, Scale};
use crate::{Row, names, printable};

/// Each strategy with the name that the field has for it, and its meaning in a sentence.
pub(crate) const STRATEGIES: [(&str, &str, &str); 4] = [
    ("vertical", "data parallel", "data parallel"),
    ("horizontal", "pipeline parallel", "pipeline parallel"),
    ("hove", "hybrid", "hybrid: several pipelines side by side"),
    (
        "sfb",
        "sufficient factors",
        "data parallel, sending the factors of gradients",
    ),
];
/// The stored bandwidths, the most telling first.
pub(crate) const BANDWIDTHS: [&str; 3] = ["busbw", "bandwidth", "algbw"];
const SIZE_KEYS: [&str; 5] = [names::BYTES, "segment", "mpi-segment", "memory", "window"];
const TIME_KEYS: [&str; 5] = [
    "straggler-delay",
    "wan-latency",
    "duration",
    "pause",
    "seconds",
];
/// Figures that lie further apart than this ratio get a logarithmic axis.
const WIDEST_LINEAR: f64 = 30.0;

/// An option's label with the field's name first: `hybrid (hove) groups=2`.
pub(crate) fn in_field_terms(label: &str) -> String {
    let part = |part: &str| {
        let (name, rest) = part.split_at(part.find(' ').unwrap_or(part.len()));
        match STRATEGIES.iter().find(|(own, ..)| *own == name) {
            Some((own, usual, _)) => format!("{usual} ({own}){rest}"),
            None => part.to_owned(),
        }
    };
    label.split(", ").map(part).join(", ")
}

/// A list of keys with the field's name added: `strategy=hove (hybrid), ranks=4`.
pub(crate) fn keys_in_field_terms(keys: &str) -> String {
    let part = |part: &str| {
        let name = part.rsplit_once("strategy=").map(|(_, name)| name);
        match STRATEGIES.iter().find(|(own, ..)| Some(*own) == name) {
            Some((_, usual, _)) => format!("{part} ({usual})"),
            None => part.to_owned(),
        }
    };
    keys.split(", ").map(part).join(", ")
}

pub(crate) fn metric_name(metric: &str) -> String {
    match metric {
        "busbw" => "bus bandwidth".to_owned(),
        "algbw" => "algorithm bandwidth".to_owned(),
        "mfu" => "model FLOPs utilisation".to_owned(),
        other => printable(&other.replace('_', " ")),
    }
}

pub(crate) fn key_name(key: &str) -> String {
    match key {
        names::BYTES => "message size".to_owned(),
        "algo" => "algorithm".to_owned(),
        "lr" => "learning rate".to_owned(),
        "seconds" => "training time".to_owned(),
        other => printable(other),
    }
}

/// The axis of a key's values, which is logarithmic where they were chosen by multiplying.
pub(crate) fn key_axis(key: &str, values: impl Iterator<Item = f64>) -> Axis {
    let values = values.sorted_by(f64::total_cmp).dedup().collect_vec();
    let gaps = values.iter().tuple_windows().map(|(a, b)| b - a);
    let grows = gaps.minmax().into_option();
    let grows = grows.is_some_and(|(least, most)| most > 1.9 * least);
    let scale = match grows && values[0] > 0.0 {
        true => Scale::Doubling,
        false => Scale::Linear,
    };
    let unit = match key {
        _ if SIZE_KEYS.contains(&key) => "B",
        _ if TIME_KEYS.contains(&key) => "s",
        _ => "1",
    };
    Axis::swept(key_name(key), unit, scale)
}

/// The axis of figures like `row`. Its title names the unit where the ticks do not.
pub(crate) fn metric_axis(name: &str, row: &Row, values: impl Iterator<Item = f64>) -> Axis {
    let (low, high) = values.minmax().into_option().unwrap_or_default();
    // A rate is read for its peak, and a loss for how it falls.
    let is_wide = high > WIDEST_LINEAR * low && !row.unit.ends_with("/s");
    let scale = match low > 0.0 && (is_wide || row.metric.ends_with(names::LOSS)) {
        true => Scale::Logarithmic,
        false => Scale::Linear,
    };
    let unit = match row.baseline {
        Some(_) if row.metric.ends_with(names::EFFICIENCY) => "%",
        Some(_) => "×",
        None => &row.unit,
    };
    let is_told = ["1", "", "×", "%"].contains(&unit)
        || CARRIED_UNITS.contains(&unit)
        || name.ends_with("per second");
    let title = match is_told {
        true => name.to_owned(),
        false => format!("{name} ({})", printable(unit)),
    };
    Axis::new(title, unit, scale)
}
