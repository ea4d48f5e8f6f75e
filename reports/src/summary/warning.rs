//! What a reader should know before trusting the figures, each with its remedy.

use std::collections::HashMap;
use std::fmt;

use itertools::Itertools;

use super::{Outcome, Summary};
use crate::label::case_label;
use crate::stats::Modes;
use crate::table::{Keys, family, printable};
use crate::{Case, Estimate, Evidence, Status, Value, names, units};

/// How many cases a warning names when it is printed.
const CASES_PRINTED: usize = 4;
/// An interval whose ends are further apart than this ratio supports few conclusions.
const WIDE_INTERVAL: f64 = 2.0;

/// A reason for doubt that some cases share.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning {
    /// What is wrong, and what to do about it.
    pub text: String,
    /// A line for each case that it concerns. May be empty.
    pub cases: Vec<String>,
}

impl fmt::Display for Warning {
    /// Writes the text, and the first few cases on indented lines.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.text)?;
        for case in self.cases.iter().take(CASES_PRINTED) {
            write!(f, "\n  {case}")?;
        }
        match self.cases.len().saturating_sub(CASES_PRINTED) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}

/// Says what is wrong with a case, if anything. Empty details leave the case unnamed.
type Check = fn(&Outcome) -> Option<String>;

/// Each warning's text, its check, and its mark in a table's row. Other columns show the unmarked.
const CHECKS: [(&str, Check, &str); 14] = [
    (
        "failed or timed out. Any figures come from the other launches.",
        failed,
        "",
    ),
    (
        "diverged or missed the target, so no time to target is estimated. Try a smaller learning \
         rate or more steps.",
        fell_short,
        "",
    ),
    ("never ran. Finish the run with --resume.", never_ran, ""),
    (
        "gave values that are not finite, which are not estimated.",
        not_finite,
        "not finite",
    ),
    (
        "did not record the metric that is to be compared, so there is no speedup. Check its name.",
        uncompared,
        "no metric",
    ),
    (
        "fell back to another way of running, so the figures are those of the fallback.",
        fell_back,
        "fallback",
    ),
    (
        "had one rank that was always the late one. Unless it has more work, `dmlbench fabric` \
         tests its node.",
        late_rank,
        "late rank",
    ),
    (
        "ran on more than one kind of hardware, and the figures mix them.",
        mixed_hardware,
        "mixed hardware",
    ),
    (
        "ran under more than one kind of evidence, each with figures of its own.",
        mixed_evidence,
        "",
    ),
    (
        "had launches in two modes, so the estimate lies between them and its interval is \
         unreliable. Pin the ranks, quiet the machine, or rely on the paired speedups.",
        two_modes,
        "two modes",
    ),
    (
        "had an interval wider than a factor of two. Run more launches.",
        wide,
        "wide",
    ),
    (
        "ran in one launch only, which gives no interval. Run at least two.",
        one_launch,
        "",
    ),
    (
        "had more ranks than cores or GPUs, so the times say nothing about the hardware.",
        oversubscribed,
        "",
    ),
    (
        "ran on an emulated GPU, so the times say nothing about a real one.",
        on_the_emulator,
        "",
    ),
];

impl Summary {
    /// Names a case by what sets it apart from the others of its workload and operation.
    pub(crate) fn labels(&self) -> impl Fn(&Case) -> String {
        let own = |case: &Case| family(case).map(Option::<&Value>::cloned);
        let families = self.outcomes().map(|one| (own(&one.case), &one.case));
        let families = families.into_group_map().into_iter();
        let keys: HashMap<_, Keys> = families.map(|(one, all)| (one, Keys::of(all))).collect();
        move |case| case_label(&keys[&own(case)], case)
    }

    /// Reasons for doubt, the gravest first.
    pub fn warnings(&self) -> Vec<Warning> {
        let label = self.labels();
        let line = |(outcome, detail): &(&Outcome, String)| {
            format!("{}: {}", label(&outcome.case), printable(detail))
        };
        let warn = |(text, check, _): &(&str, Check, &str)| {
            let check = |outcome| Some((outcome, check(outcome)?));
            let found: Vec<(&Outcome, String)> = self.outcomes().filter_map(check).collect();
            let named = found.iter().filter(|(_, detail)| !detail.is_empty());
            (!found.is_empty()).then(|| Warning {
                text: format!("{} {text}", units::count(found.len(), "case")),
                cases: named.map(line).collect(),
            })
        };
        CHECKS.iter().filter_map(warn).collect()
    }
}

/// The warnings of a case in a word or two each.
pub(super) fn marks(outcome: &Outcome) -> String {
    let marked = CHECKS.iter().filter(|(.., mark)| !mark.is_empty());
    let found = marked.filter(|(_, check, _)| check(outcome).is_some());
    found.map(|(.., mark)| mark).join(", ")
}

/// Whether an interval supports few conclusions.
pub(crate) fn is_wide(estimate: Estimate) -> bool {
    (estimate.interval).is_some_and(|(lower, upper)| upper > WIDE_INTERVAL * lower)
}

fn failed(outcome: &Outcome) -> Option<String> {
    outcome.status.is_failure().then(|| outcome.explanation())
}

fn fell_short(outcome: &Outcome) -> Option<String> {
    matches!(outcome.status, Status::MissedTarget | Status::Diverged).then(|| outcome.explanation())
}

fn never_ran(outcome: &Outcome) -> Option<String> {
    outcome.endings.is_empty().then(|| outcome.trouble())
}

fn not_finite(outcome: &Outcome) -> Option<String> {
    (!outcome.not_finite.is_empty()).then(|| outcome.not_finite.join(", "))
}

fn uncompared(outcome: &Outcome) -> Option<String> {
    let wanted = outcome.uncompared.as_ref()?;
    let stored = outcome.rows.iter().filter(|row| !row.values.is_empty());
    let known = stored.map(|row| &row.metric).unique().join(", ");
    Some(format!("it has no `{wanted}`, but {known}"))
}

fn fell_back(outcome: &Outcome) -> Option<String> {
    outcome.fallback.clone()
}

fn late_rank(outcome: &Outcome) -> Option<String> {
    outcome.late_rank.clone()
}

fn mixed_hardware(outcome: &Outcome) -> Option<String> {
    let models = outcome.hardware.iter().find(|models| models.len() > 1)?;
    Some(models.iter().join("; "))
}

fn mixed_evidence(outcome: &Outcome) -> Option<String> {
    let kinds = outcome.kinds();
    (kinds.len() > 1).then(|| kinds.iter().join(", "))
}

fn two_modes(outcome: &Outcome) -> Option<String> {
    let time = outcome.row(names::TIME)?;
    let modes = Modes::find(&time.values().collect_vec())?;
    let show = |(value, count)| format!("{count} near {}", units::quantity(value, &time.unit));
    Some(format!("{}, {}", show(modes.low), show(modes.high)))
}

fn wide(outcome: &Outcome) -> Option<String> {
    let time = outcome.row(names::TIME)?;
    (is_wide(time.estimate) && two_modes(outcome).is_none()).then(|| time.show())
}

fn one_launch(outcome: &Outcome) -> Option<String> {
    let alone = outcome.launches() == 1 && outcome.evidence != Some(Evidence::Simulated);
    (alone && !outcome.rows.is_empty()).then(String::new)
}

fn on_the_emulator(outcome: &Outcome) -> Option<String> {
    outcome.ran_on_emulated_gpu().then(String::new)
}

fn oversubscribed(outcome: &Outcome) -> Option<String> {
    outcome.oversubscribed.then(String::new)
}
