//! The cases that failed or never ran, and the ranks that kept others waiting.

use itertools::Itertools;

use crate::fabric::is_fabric;
use crate::statement::abridged;
use crate::{Decision, Outcome, Statement, Summary, units};

const MOST_NAMED: usize = 3;

/// What a survey that failed leaves open.
pub const UNFINISHED_SURVEY: &str = "A survey did not finish, so no suspect can be ruled out.";

/// Counts the cases that `reason` holds for, and names the first few.
fn count(
    summary: &Summary,
    (decision, verdict): (Decision, &str),
    what: &str,
    reason: fn(&Outcome) -> Option<String>,
) -> Option<Statement> {
    let found = summary
        .outcomes()
        .filter_map(|one| Some((one, reason(one)?)));
    let found = found.collect_vec();
    if found.is_empty() {
        return None;
    }
    let label = summary.labels();
    let detail = |(outcome, reason): &(&Outcome, String)| {
        format!("{}: {}", label(&outcome.case), abridged(reason))
    };
    let all = units::count(summary.outcomes().count(), "case");
    let headline = format!("{verdict}: {} of {all} {what}.", found.len());
    Some(Statement::new(decision, headline).with(found.iter().take(MOST_NAMED).map(detail)))
}

/// The gravest first.
pub(super) fn statements(summary: &Summary) -> Vec<Statement> {
    let failed = count(
        summary,
        (Decision::Fail, "Failed"),
        "ended with an error or timed out",
        |one| one.status.is_failure().then(|| one.explanation()),
    );
    let is_broken_survey = |one: &Outcome| is_fabric(&one.case) && one.status.is_failure();
    let survey = (summary.outcomes().any(is_broken_survey)).then(|| UNFINISHED_SURVEY.to_owned());
    let unrun = count(
        summary,
        (Decision::Undecided, "Unfinished"),
        "never ran",
        |one| (one.launches() == 0).then(|| one.trouble()),
    );
    // On one node, a late rank stays a warning.
    let late = count(
        summary,
        (Decision::Undecided, "A node may be slow"),
        "always waited for the same rank",
        |one| one.late_rank.clone().filter(|_| one.nodes > Some(1)),
    );
    [failed.map(|failed| failed.with(survey)), unrun, late]
        .into_iter()
        .flatten()
        .collect()
}
