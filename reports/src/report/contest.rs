//! Finds the cases that are options for one problem, and ranks them.

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;

use super::View;
use crate::fabric::is_fabric;
use crate::label::{heading, option_label};
use crate::plot::{BASELINE, Look};
use crate::table::{Keys, family, group_by};
use crate::{Better, Case, ContrastKind, Estimate, Evidence, Outcome, Row, Value, names};

/// Where a suite names no baseline, cases that differ only in these keys are options.
const OPTION_KEYS: [&str; 5] = ["algo", "strategy", "segment", "placement", "function"];

const LEAST_LEAD: f64 = 1.005;

/// One option: a case, or in a sweep the same case at every size.
pub(super) struct Entrant<'a> {
    pub(super) label: String,
    pub(super) look: Look,
    pub(super) is_baseline: bool,
    /// The older file that its figures are from, or some of them.
    pub(super) old: Option<String>,
    /// In a sweep, from the smallest size to the largest.
    pub(super) outcomes: Vec<&'a Outcome>,
}

/// An option with its figure over all sizes.
pub(super) type Ranked<'a> = (&'a Entrant<'a>, Row);

/// The options for one problem.
pub(super) struct Contest<'a> {
    /// The keys that all its cases share.
    pub(super) context: Case,
    /// The metric that decides it.
    pub(super) metric: &'a str,
    /// The sizes of a sweep, in ascending order. Empty if there is no more than one.
    pub(super) sizes: Vec<f64>,
    pub(super) entrants: Vec<Entrant<'a>>,
}

/// What an option is compared with: its baseline or its own other keys, and a metric.
type Problem<'a> = (Case, bool, &'a str);

/// `time`, unless the case is a command whose figures the user has given another name.
fn lead_metric(outcome: &Outcome) -> &str {
    match outcome.case.get("metric") {
        Some(Value::Text(name)) if outcome.case.get("command").is_some() => name,
        _ => names::TIME,
    }
}

impl<'a> Contest<'a> {
    /// Every case, in a contest for each baseline that it has, or else with its like or alone.
    pub(super) fn all(view: &'a View<'_>) -> Vec<Self> {
        let mut problems: HashMap<&Case, Vec<Problem<'a>>> = HashMap::new();
        for contrast in view
            .contrasts
            .iter()
            .filter(|contrast| contrast.kind == ContrastKind::Speedup)
        {
            let problem = (
                contrast.baseline.without(&[names::BYTES]),
                true,
                contrast.metric.as_str(),
            );
            for case in [&contrast.case, &contrast.baseline] {
                let known = problems.entry(case).or_default();
                if !known.contains(&problem) {
                    known.push(problem.clone());
                }
            }
        }
        let mut contests: IndexMap<Problem<'a>, Vec<&Outcome>> = IndexMap::new();
        for outcome in view.summary.outcomes().filter(|one| !is_fabric(&one.case)) {
            let own = || {
                (
                    outcome.case.without(&OPTION_KEYS).without(&[names::BYTES]),
                    false,
                    lead_metric(outcome),
                )
            };
            for problem in problems
                .remove(&outcome.case)
                .unwrap_or_else(|| vec![own()])
            {
                contests.entry(problem).or_default().push(outcome);
            }
        }
        let contest = |((case, is_baseline, metric), outcomes): (Problem<'a>, Vec<&'a Outcome>)| {
            Self::new(view, outcomes, is_baseline.then_some(&case), metric)
        };
        let contests = contests.into_iter().map(contest);
        contests.map(|one| one.painted(view)).collect()
    }

    /// Cases that have no rival, put side by side for each workload so that figures can show them.
    pub(super) fn of_loners(view: &View<'_>, contests: &[Self]) -> Vec<Self> {
        let alone = contests.iter().filter(|contest| contest.is_one_case());
        let families = group_by(
            alone.map(|contest| contest.entrants[0].outcomes[0]),
            |&outcome| (family(&outcome.case), lead_metric(outcome)),
        );
        families
            .into_iter()
            .map(|((_, metric), outcomes)| Self::new(view, outcomes, None, metric).painted(view))
            .collect()
    }

    fn new(
        view: &View<'_>,
        outcomes: Vec<&'a Outcome>,
        baseline: Option<&Case>,
        metric: &'a str,
    ) -> Self {
        let context = Keys::of(outcomes.iter().map(|outcome| &outcome.case)).shared;
        let sizes = outcomes
            .iter()
            .filter_map(|outcome| size(outcome))
            .sorted_by(f64::total_cmp)
            .dedup()
            .collect_vec();
        // Steps per second say nothing of an option that needs more steps.
        let has_target = outcomes
            .iter()
            .any(|outcome| outcome.row(names::TIME_TO_TARGET).is_some());
        let options = group_by(outcomes, |outcome| outcome.case.without(&[names::BYTES]));
        let keys = Keys::of(options.keys());
        let mut looks = (0..).map(Look);
        let entrant = |(option, mut outcomes): (Case, Vec<&'a Outcome>)| {
            outcomes.sort_by(|a, b| size(a).unwrap_or(0.0).total_cmp(&size(b).unwrap_or(0.0)));
            let is_baseline = baseline == Some(&option);
            let look = if is_baseline { None } else { looks.next() };
            let older = outcomes.iter().map(|one| view.older_source(&one.case));
            let older = older.flatten().collect_vec();
            let age = match older.len() {
                0 => "",
                count if count == outcomes.len() => " (old)",
                _ => " (partly old)",
            };
            Entrant {
                label: option_label(&keys, &option) + age,
                old: older.first().map(|source| source.origin.title()),
                look: look.unwrap_or(BASELINE),
                is_baseline,
                outcomes,
            }
        };
        Self {
            context,
            metric: if has_target && metric == names::TIME {
                names::TIME_TO_TARGET
            } else {
                metric
            },
            sizes: if sizes.len() > 1 { sizes } else { Vec::new() },
            entrants: options.into_iter().map(entrant).collect(),
        }
    }

    /// The entrants by their figure over all sizes that they share, the best first. An entrant
    /// that ended worse than another, in any launch, is not ranked.
    pub(super) fn ranking(&self) -> Vec<Ranked<'_>> {
        let has_figures = |entrant: &&Entrant<'a>| {
            entrant
                .outcomes
                .iter()
                .any(|outcome| outcome.row(self.metric).is_some())
        };
        let ending =
            |entrant: &Entrant<'a>| entrant.outcomes.iter().map(|outcome| outcome.status).max();
        let sound = self
            .entrants
            .iter()
            .filter(has_figures)
            .min_set_by_key(|entrant| ending(entrant));
        let sizes = self.shared_sizes(&sound);
        let figure = |entrant: &Entrant<'a>| {
            if self.sizes.is_empty() {
                return entrant.outcomes[0].row(self.metric).cloned();
            }
            Row::geometric_mean(
                &sizes
                    .iter()
                    .filter_map(|size| entrant.at(*size, self.metric))
                    .collect_vec(),
            )
        };
        let figures = sound
            .iter()
            .filter_map(|&entrant| Some((entrant, figure(entrant)?)));
        figures
            .sorted_by(|a, b| cost(&a.1).total_cmp(&cost(&b.1)))
            .collect()
    }

    /// The sizes at which all these entrants have a figure.
    pub(super) fn shared_sizes(&self, entrants: &[&Entrant<'_>]) -> Vec<f64> {
        let is_shared = |size: &f64| {
            entrants
                .iter()
                .all(|entrant| entrant.at(*size, self.metric).is_some())
        };
        self.sizes.iter().copied().filter(is_shared).collect()
    }

    pub(super) fn is_one_case(&self) -> bool {
        self.entrants.len() == 1 && self.sizes.is_empty()
    }

    /// The two columns of an nccl-tests log are no rivals, unless a suite sets them against each other.
    pub(super) fn has_rivals(&self) -> bool {
        let options = self
            .entrants
            .iter()
            .map(|entrant| &entrant.outcomes[0].case);
        let mut options = options.map(|case| case.without(&[names::BYTES, "placement"]));
        self.entrants.len() > 1 && (self.has_baseline() || !options.all_equal())
    }

    /// Whether the suite asked this question, by naming a baseline.
    pub(super) fn has_baseline(&self) -> bool {
        self.entrants.iter().any(|entrant| entrant.is_baseline)
    }

    /// Where in a sweep the lead passes from one entrant to another, each having been clearly
    /// ahead of the other. A lead that changes within the noise is no crossover.
    pub(super) fn crossovers(&self) -> Vec<Crossover<'_>> {
        let mut crossovers = Vec::new();
        let mut holder: Option<&Entrant<'a>> = None;
        for (index, &size) in self.sizes.iter().enumerate() {
            let figures = self
                .entrants
                .iter()
                .filter_map(|entrant| Some((entrant, entrant.at(size, self.metric)?)));
            let Some((leader, _)) = figures.min_by(|a, b| cost(a.1).total_cmp(&cost(b.1))) else {
                continue;
            };
            let old = *holder.get_or_insert(leader);
            let beats = |a: &Entrant<'a>, b: &Entrant<'a>, size: f64| {
                a.at(size, self.metric)
                    .zip(b.at(size, self.metric))
                    .is_some_and(|(a, b)| is_clearly_ahead(a, b))
            };
            if beats(leader, old, size) || old.at(size, self.metric).is_none() {
                let since = crossovers
                    .last()
                    .map_or(0.0, |last: &Crossover<'_>| last.between.1);
                let mut earlier = self.sizes[..index]
                    .iter()
                    .rev()
                    .take_while(|earlier| **earlier >= since);
                let before = earlier.find(|earlier| beats(old, leader, **earlier));
                crossovers.extend(before.filter(|_| beats(leader, old, size)).map(|&before| {
                    Crossover {
                        from: &old.label,
                        to: &leader.label,
                        between: (before, size),
                    }
                }));
                holder = Some(leader);
            }
        }
        crossovers
    }

    /// The shared keys for a heading, such as `allreduce · ranks=2`.
    pub(super) fn heading(&self) -> String {
        heading(&self.context)
    }
}

pub(super) struct Crossover<'a> {
    pub(super) from: &'a str,
    pub(super) to: &'a str,
    /// The last size at which the old leader is clearly ahead, and the first for the new one.
    pub(super) between: (f64, f64),
}

impl<'a> Entrant<'a> {
    /// Its figure at one size of a sweep.
    pub(super) fn at(&self, wanted: f64, metric: &str) -> Option<&'a Row> {
        let index = self
            .outcomes
            .binary_search_by(|outcome| size(outcome).unwrap_or(0.0).total_cmp(&wanted));
        self.outcomes[index.ok()?].row(metric)
    }

    /// What went wrong in the case that ended worst. Empty if nothing did.
    pub(super) fn trouble(&self) -> String {
        let worst = self
            .outcomes
            .iter()
            .max_by_key(|outcome| (outcome.status, outcome.launches() == 0));
        worst.map(|outcome| outcome.trouble()).unwrap_or_default()
    }

    /// The label, with what went wrong.
    pub(super) fn full_label(&self) -> String {
        match self.trouble().as_str() {
            "" => self.label.clone(),
            trouble => format!("{}, {trouble}", self.label),
        }
    }
}

pub(super) fn size(outcome: &Outcome) -> Option<f64> {
    outcome
        .case
        .number(names::BYTES)
        .filter(|bytes| *bytes > 0.0)
}

/// Smaller is better.
fn cost(row: &Row) -> f64 {
    if row.better == Better::Higher {
        -row.estimate.value
    } else {
        row.estimate.value
    }
}

/// Whether the interval of the paired ratio lies above 1, by enough not to read as 1.00×.
/// A simulation needs no interval.
pub(super) fn is_clearly_ahead(own: &Row, other: &Row) -> bool {
    let simulated = own.evidence == Evidence::Simulated && other.evidence == Evidence::Simulated;
    own.speedup_over(other)
        .is_some_and(|Estimate { value, interval }| match interval {
            _ if value < LEAST_LEAD => false,
            Some((lower, _)) => lower > 1.0,
            None => simulated,
        })
}
