//! Why a figure is what it is: the parts of a step, and what `auto` chose.

use itertools::Itertools;

use super::bytes;
use crate::report::View;
use crate::report::contest::{Contest, Entrant, size};
use crate::statement::listed;
use crate::{Outcome, Value, names, printable, units};

/// The words for [`names::TIME_SPLIT`].
const PARTS: [&str; 4] = ["compute", "communication", "waiting", "input"];
/// A part that is a smaller share of a step, or of a saving, is not named.
const LEAST_SHARE: f64 = 0.005;
const LEAST_SHARE_OF_SAVING: f64 = 0.25;

fn value(outcome: &Outcome, metric: &str) -> Option<f64> {
    Some(outcome.row(metric)?.estimate.value)
}

/// The seconds of each part, if the case has any.
fn parts(outcome: &Outcome) -> Option<[f64; 4]> {
    let parts = names::TIME_SPLIT.map(|metric| value(outcome, metric));
    (parts.iter().any(Option::is_some)).then(|| parts.map(Option::unwrap_or_default))
}

fn seconds(seconds: f64) -> String {
    units::quantity(seconds, "s")
}

/// Where the step of one case goes.
pub(super) fn split(outcome: &Outcome) -> Option<String> {
    let parts = parts(outcome)?;
    let whole: f64 = parts.iter().sum();
    let shares = PARTS.into_iter().zip(parts.map(|part| part / whole));
    let shares = shares.filter(|(_, share)| *share >= LEAST_SHARE);
    let shares = shares.sorted_by(|a, b| b.1.total_cmp(&a.1));
    let shares = listed(shares.map(|(part, share)| format!("{:.0}% {part}", 100.0 * share)));
    (!shares.is_empty()).then(|| format!("The step is {shares}."))
}

/// What the winner saves against a rival.
pub(super) fn wins(
    contest: &Contest<'_>,
    winner: &Entrant<'_>,
    rival: &Entrant<'_>,
) -> Option<String> {
    let ([own], [other]) = (&winner.outcomes[..], &rival.outcomes[..]) else {
        return None;
    };
    let both = |metric| value(own, metric).zip(value(other, metric));
    if contest.metric == names::TIME_TO_TARGET {
        let ((steps, their_steps), (time, their_time)) =
            (both(names::STEPS_TO_TARGET)?, both(names::TIME)?);
        return Some(format!(
            "It needs {steps:.0} steps of {}, where {} needs {their_steps:.0} of {}.",
            seconds(time),
            rival.label,
            seconds(their_time)
        ));
    }
    if contest.metric != names::TIME {
        return None;
    }
    let pairs = itertools::izip!(PARTS, parts(own)?, parts(other)?);
    let saving = |(_, own, other): &(&str, f64, f64)| other - own;
    let pairs = pairs.sorted_by(|a, b| saving(b).total_cmp(&saving(a)));
    let pairs = pairs.collect_vec();
    // The parts are means over ranks, and explain nothing of a gain that only the slowest has.
    let gain = both(names::TIME).map(|(own, other)| other - own)?;
    let least = LEAST_SHARE_OF_SAVING * gain.max(saving(&pairs[0]));
    let told = |(part, own, other): &(&str, f64, f64)| {
        format!(
            "{part} ({} a step against {})",
            seconds(*own),
            seconds(*other)
        )
    };
    let saved = listed(pairs.iter().filter(|one| saving(one) >= least).map(told));
    let lost = listed(pairs.iter().filter(|one| -saving(one) >= least).map(told));
    match (saved.as_str(), lost.as_str()) {
        ("", _) => None,
        (_, "") => Some(format!("It wins by less {saved}.")),
        _ => Some(format!("It wins by less {saved}, despite more {lost}.")),
    }
}

/// What `auto` stood for, and how far a figure of shared memory holds.
pub(super) fn chose(view: &View<'_>, entrant: &Entrant<'_>) -> Option<String> {
    const INSIDE_A_NODE: &str = "this holds inside a node, not between nodes";
    let first = entrant.outcomes[0];
    let Some(Value::Text(algo)) = first.case.get_or_default("algo") else {
        return None;
    };
    if algo == "shm" {
        return Some(format!("shm is shared memory: {INSIDE_A_NODE}."));
    } else if algo != "auto" {
        return None;
    }
    let choice = |outcome: &&Outcome| {
        let notes = view.details.get(&outcome.case)?.notes.get("algorithm")?;
        Some((printable(&notes.iter().join(" or ")), size(outcome)))
    };
    let choices = entrant.outcomes.iter().filter_map(choice);
    let choices = choices.dedup_by(|a, b| a.0 == b.0).collect_vec();
    let told = listed(choices.iter().map(|(name, size)| match size {
        Some(size) if choices.len() > 1 => format!("{name} from {}", bytes(*size)),
        _ => name.clone(),
    }));
    let is_shared = choices.iter().any(|(name, _)| name.contains("shm"));
    // Training notes no choice, since each bucket has its own.
    let may_be_shared = entrant.label.starts_with("auto")
        && first.nodes == Some(1)
        && first.case.get("link").is_none()
        && first.case.get("device") != Some(&"cuda".into());
    match told.as_str() {
        "" => may_be_shared.then(|| format!("auto may use shared memory here: {INSIDE_A_NODE}.")),
        "shm" => Some(format!("auto chose shm, shared memory: {INSIDE_A_NODE}.")),
        _ if is_shared => Some(format!(
            "auto chose {told}. shm is shared memory: {INSIDE_A_NODE}."
        )),
        _ => Some(format!("auto chose {told}.")),
    }
}
