//! Figures as people read them: three significant digits and a prefix.

use itertools::Itertools;

use crate::Estimate;

const DECIMAL: [&str; 9] = ["n", "µ", "m", "", "k", "M", "G", "T", "P"];
const BINARY: [&str; 6] = ["", "Ki", "Mi", "Gi", "Ti", "Pi"];

/// The divisor and the prefixed unit that suit a value. Sizes are binary, and rates decimal.
pub(crate) fn scale(value: f64, unit: &str) -> (f64, String) {
    // The nudge keeps 999.7 µs from rounding to 1000 µs.
    let power = |base: f64| {
        if value.is_normal() {
            (value.abs() * 1.0005).log(base).floor() as i32
        } else {
            0
        }
    };
    let decimal = |lowest, highest| {
        let power = power(1000.0).clamp(lowest, highest);
        (1000_f64.powi(power), DECIMAL[(power + 3) as usize])
    };
    let (divisor, prefix) = match unit {
        "1" | "" => return (1.0, String::new()),
        "s" => decimal(-3, 0),
        "B" => {
            let power = power(1024.0).clamp(0, 5);
            (1024_f64.powi(power), BINARY[power as usize])
        }
        "B/s" | "FLOP/s" | "FLOP" => decimal(0, 5),
        _ => {
            let (divisor, prefix) = decimal(0, 5);
            return (divisor, format!("{prefix} {unit}"));
        }
    };
    (divisor, format!(" {prefix}{unit}"))
}

/// A number to three significant digits, or to the unit where it has more than three.
pub fn number(value: f64) -> String {
    if !value.is_normal() {
        return value.to_string();
    }
    match (value.abs() * 1.0005).log10().floor() as i32 {
        magnitude @ -4..7 => format!("{value:.*}", (2 - magnitude).max(0) as usize),
        _ => format!("{value:.2e}"),
    }
}

/// A value with its unit, such as `12.3 µs`, `4 MiB` or `9.10k samples/s`.
pub fn quantity(value: f64, unit: &str) -> String {
    let (divisor, suffix) = scale(value, unit);
    let scaled = value / divisor;
    if scaled.fract() == 0.0 && scaled.abs() < 1e7 {
        format!("{scaled}{suffix}")
    } else {
        format!("{}{suffix}", number(scaled))
    }
}

/// A round value with no trailing zeros, for an axis.
pub fn tick(value: f64, unit: &str) -> String {
    let (divisor, suffix) = scale(value, unit);
    let rounded: f64 = format!("{:.3e}", value / divisor).parse().unwrap_or(value);
    if (1e-4..1e6).contains(&rounded.abs()) {
        format!("{rounded}{suffix}")
    } else {
        format!("{rounded:e}{suffix}")
    }
}

/// An estimate with its interval in the same unit, such as `12.3 µs [11.9, 12.8]`.
pub fn estimate(estimate: Estimate, unit: &str) -> String {
    let (divisor, suffix) = scale(estimate.value, unit);
    match estimate.interval {
        Some((lower, upper)) if lower < upper => {
            with_interval(estimate.map(|x| x / divisor), &suffix)
        }
        _ => quantity(estimate.value, unit),
    }
}

/// A ratio with its interval, such as `2.31× [2.10, 2.55]`.
pub fn ratio(estimate: Estimate) -> String {
    with_interval(estimate, "×")
}

/// A fraction with its interval, such as `93.1% [90.2, 96.0]`.
pub fn percent(estimate: Estimate) -> String {
    with_interval(estimate.map(|x| 100.0 * x), "%")
}

fn with_interval(estimate: Estimate, suffix: &str) -> String {
    let value = number(estimate.value);
    match estimate.interval {
        Some((lower, upper)) if lower < upper => {
            format!("{value}{suffix} [{}, {}]", number(lower), number(upper))
        }
        _ => format!("{value}{suffix}"),
    }
}

/// A count with its noun, such as `1 launch` or `3 launches`.
pub fn count(count: usize, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}

/// The range of some counts, such as `10 launches` or `8 to 10 launches`.
pub(crate) fn counts(counts: impl Iterator<Item = usize>, noun: &str) -> Option<String> {
    Some(match counts.minmax().into_option()? {
        (least, most) if least == most => count(most, noun),
        (least, most) => format!("{least} to {}", count(most, noun)),
    })
}
