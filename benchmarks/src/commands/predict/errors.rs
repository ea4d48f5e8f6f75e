//! How far predictions may be from the truth, and how far they are from measurements.

use dmlbench_reports::{Estimate, units};
use itertools::Itertools;

use super::Judged;

/// Around a predicted time that is right to within the share `error`.
pub(super) fn interval(seconds: f64, error: f64) -> (f64, f64) {
    (seconds / (1.0 + error), seconds * (1.0 + error))
}

pub(in crate::commands) fn with_interval(seconds: f64, error: f64) -> String {
    let Some(mut estimate) = Estimate::of(&[seconds]) else {
        return units::quantity(seconds, "s");
    };
    estimate.interval = Some(interval(seconds, error));
    units::estimate(estimate, "s")
}

/// A sentence for each kind of measurement that there is.
pub(super) fn summary(judged: &[Judged<'_>]) -> Vec<String> {
    let (mut covered, mut memories, mut verdicts) = (vec![], vec![], vec![]);
    let times = judged.iter().filter_map(Judged::error).collect_vec();
    for Judged {
        predicted,
        measured,
        ..
    } in judged
    {
        let Ok(predicted) = predicted else { continue };
        let (low, high) = interval(predicted.seconds, predicted.error);
        covered.extend(
            measured
                .seconds
                .map(|seconds| (low..=high).contains(&seconds)),
        );
        if let Some((bytes, fits)) = predicted.memory {
            memories.extend(measured.bytes.map(|peak| bytes / peak - 1.0));
            verdicts.extend(measured.has_fitted.map(|has_fitted| has_fitted == fits));
        }
    }
    let lines = [
        spread(times, "row").map(|times| {
            format!(
                "Time: {times}; {} are inside their interval.",
                share(&covered)
            )
        }),
        spread(memories, "row").map(|memories| format!("Memory: {memories}.")),
        (!verdicts.is_empty()).then(|| {
            let rows = units::count(verdicts.len(), "row");
            format!("Whether it fits: right for {} of {rows}.", share(&verdicts))
        }),
    ];
    lines.into_iter().flatten().collect()
}

fn share(answers: &[bool]) -> String {
    let count = answers.iter().filter(|&&answer| answer).count();
    format!("{:.0}%", 100.0 * count as f64 / answers.len() as f64)
}

/// Of the errors' sizes, in per cent.
pub(super) fn quantile(errors: &[f64], share: f64) -> Option<f64> {
    let sizes = errors.iter().map(|error| 100.0 * error.abs());
    let sizes = sizes.sorted_by(f64::total_cmp).collect_vec();
    let place = share * sizes.len().checked_sub(1)? as f64;
    let [below, above] = [place.floor(), place.ceil()].map(|index| sizes[index as usize]);
    Some(below + place.fract() * (above - below))
}

pub(in crate::commands) fn spread(errors: Vec<f64>, noun: &str) -> Option<String> {
    Some(format!(
        "over {}, the median error is {:.1}%, the 90th percentile {:.1}% and the worst {:.1}%",
        units::count(errors.len(), noun),
        quantile(&errors, 0.5)?,
        quantile(&errors, 0.9)?,
        quantile(&errors, 1.0)?
    ))
}
