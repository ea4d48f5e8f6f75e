//! The unit that a command prints its figures in, and the one that results store.

use anyhow::{Context, Result, ensure};
use dmlbench_reports::{Better, Metric, names};

use crate::quantity;

const SECONDS: &str = "s";

pub(super) struct Unit {
    /// Without a prefix, as in every results file.
    pub(super) name: String,
    pub(super) better: Better,
    factor: f64,
}

impl Unit {
    pub(super) fn of(metric: &str, printed: Option<&str>, better: Option<Better>) -> Result<Self> {
        let implied = if metric.ends_with(names::TIME) {
            SECONDS
        } else {
            "1"
        };
        let printed = printed.filter(|unit| !unit.is_empty()).unwrap_or(implied);
        let (factor, name) = unprefixed(printed);
        ensure!(
            metric != names::TIME
                || (name == SECONDS && better.is_none_or(|way| way == Better::Lower)),
            "the metric `time` is a duration, of which less is better; \
             name this one, as with --metric throughput"
        );
        let usual = Some(Metric::new(metric, &name, Vec::new()).better);
        let better = better.or(usual.filter(|way| *way != Better::Neither));
        Ok(Self {
            better: better.with_context(|| {
                format!("say which way `{metric}` improves, with --better lower or --better higher")
            })?,
            name,
            factor,
        })
    }

    pub(super) fn allows(&self, figure: f64) -> bool {
        self.name != SECONDS || figure >= 0.0
    }

    pub(super) fn convert(&self, figures: &[f64]) -> Vec<f64> {
        figures.iter().map(|figure| figure * self.factor).collect()
    }
}

/// How many of which stored unit the printed one is. An unknown one is kept as it is.
fn unprefixed(unit: &str) -> (f64, String) {
    let seconds = |unit: &str| {
        let is_word = !unit.is_empty() && unit.chars().all(char::is_alphabetic);
        let time = quantity::duration(&format!("1{unit}")).ok();
        // These capitals stand for millions and watts, not for minutes and weeks.
        time.filter(|_| is_word && !["M", "W"].contains(&unit))
            .map(|time| time.as_secs_f64())
    };
    let (amount, per) = unit.split_once('/').unwrap_or((unit, ""));
    if let Some(factor) = seconds(amount.trim()) {
        // `ms/step` is the time of a step.
        return (factor, SECONDS.to_owned());
    }
    let (factor, amount) = scaled(amount.trim());
    match seconds(per.trim()) {
        Some(period) => (factor / period, format!("{amount}/s")),
        None if per.is_empty() => (factor, amount.to_owned()),
        None => (1.0, unit.to_owned()),
    }
}

/// Bytes and operations, with decimal or binary prefixes.
fn scaled(amount: &str) -> (f64, &str) {
    let known = ["B", "FLOP"].into_iter().find_map(|base| {
        let factor = match amount.strip_suffix(base)? {
            "" => 1,
            prefix if prefix.chars().all(char::is_alphabetic) => {
                parse_size::parse_size(format!("1{prefix}B")).ok()?
            }
            _ => return None,
        };
        Some((factor as f64, base))
    });
    known.unwrap_or((1.0, amount))
}

#[test]
fn printed_units_become_stored_ones() {
    for (printed, factor, stored) in [
        ("ms", 1e-3, "s"),
        ("µs", 1e-6, "s"),
        ("ms/step", 1e-3, "s"),
        ("tokens/s", 1.0, "tokens/s"),
        ("images/sec", 1.0, "images/s"),
        ("steps/min", 1.0 / 60.0, "steps/s"),
        ("GB/s", 1e9, "B/s"),
        ("MiB", 1_048_576.0, "B"),
        ("TFLOP/s", 1e12, "FLOP/s"),
        ("tokens/s/GPU", 1.0, "tokens/s/GPU"),
        ("W", 1.0, "W"),
        ("tokens/W", 1.0, "tokens/W"),
        ("1", 1.0, "1"),
        ("%", 1.0, "%"),
    ] {
        assert_eq!(
            unprefixed(printed),
            (factor, stored.to_owned()),
            "{printed}"
        );
    }
}
