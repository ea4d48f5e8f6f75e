//! The formats of services that track figures over commits. They know a figure by its name alone.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::to_json;
use crate::summary::lasting_baseline_name;
use crate::table::printable;
use crate::{Evidence, Row, names, units};

/// Bencher's limits on the names of benchmarks and of measures, in bytes.
const LONGEST_NAME: usize = 1024;
const LONGEST_MEASURE: usize = 64;

/// A name that stays the same from run to run, whatever else the file holds.
fn name(row: &Row) -> String {
    let keys = row.case.iter().sorted_by_key(|(key, _)| *key);
    let mut name = keys.map(|(key, value)| format!("{key}={value}")).join(" ");
    if let Some((kind, baseline)) = &row.baseline {
        name += &format!(
            " ({kind} over {})",
            lasting_baseline_name(*kind, &row.case, baseline)
        );
    }
    if row.evidence != Evidence::Measured {
        name += &format!(" ({})", row.evidence);
    }
    printable(&name)
}

/// Cuts a name to a limit, ending it with a hash of the whole so that it stays distinct.
fn shorten(name: String, limit: usize) -> String {
    if name.len() <= limit {
        return name;
    }
    // FNV-1a, because the standard library's hash may change between releases.
    let hash = name.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    });
    format!(
        "{}~{hash:016x}",
        &name[..name.floor_char_boundary(limit - 17)]
    )
}

/// Time is Bencher's built-in measure `latency`, in nanoseconds. Other metrics keep their unit.
pub(super) fn bencher(rows: &mut dyn Iterator<Item = &Row>) -> String {
    let mut benchmarks: BTreeMap<String, BTreeMap<String, Value>> = BTreeMap::new();
    for row in rows {
        let (measure, estimate) = match row.metric.as_str() {
            names::TIME => (
                "latency".to_owned(),
                row.estimate.map(|seconds| seconds * 1e9),
            ),
            other => (
                shorten(other.replace('_', "-"), LONGEST_MEASURE),
                row.estimate,
            ),
        };
        let figure = match estimate.interval {
            Some((lower, upper)) => {
                json!({"value": estimate.value, "lower_value": lower, "upper_value": upper})
            }
            None => json!({"value": estimate.value}),
        };
        benchmarks
            .entry(shorten(name(row), LONGEST_NAME))
            .or_default()
            .insert(measure, figure);
    }
    let line = |(name, measures)| format!("{}: {}", to_json(&name), to_json(&measures));
    format!("{{\n{}\n}}\n", benchmarks.into_iter().map(line).join(",\n"))
}

/// Seconds become microseconds. The unit never depends on the value, since the action compares
/// bare numbers.
pub(super) fn github_action(row: &Row) -> Value {
    let (unit, estimate) = match row.unit.as_str() {
        "s" => ("us", row.estimate.map(|seconds| seconds * 1e6)),
        "1" if row.baseline.is_some() => ("x", row.estimate),
        other => (other, row.estimate),
    };
    let launches = units::count(row.launches, "launch");
    let mut entry = json!({
        "name": name(row),
        "unit": unit,
        "value": estimate.value,
        "extra": format!("{}: {}, {launches}, {}", row.metric, row.show(), row.evidence),
    });
    if let Some((lower, upper)) = estimate.interval {
        entry["range"] = format!("± {}", units::number((upper - lower) / 2.0)).into();
    }
    entry
}
