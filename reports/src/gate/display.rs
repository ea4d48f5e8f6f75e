//! A comparison for people and for programs.

use itertools::Itertools;
use serde_json::json;

use super::paired::no_worse_than;
use super::{Change, Comparison, Decision, Verdict};
use crate::export::{json_lines, markdown};
use crate::label::case_label;
use crate::summary::baseline_name;
use crate::table::{Keys, family, group_by, markdown_text, printable, show_case};
use crate::{Better, Estimate, Row, Statement, Table, units};

/// Tables list at most this many cases, the gravest first, so that a pull request's comment fits.
const MOST_LISTED: usize = 200;

impl Comparison {
    /// The decision and the count of each verdict, in one sentence.
    pub fn conclusion(&self) -> String {
        [self.tally()].into_iter().chain(self.excluded()).join(" ")
    }

    /// The decision, and the gravest case with its change.
    #[doc(hidden)]
    pub fn statement(&self) -> Statement {
        let details = self.gravest().into_iter().chain(self.excluded());
        Statement::new(self.decision(), self.tally()).with(details)
    }

    /// Of the cases with the gravest verdict, the one that has changed most.
    fn gravest(&self) -> Option<String> {
        let alike = self.changes.iter().min_set_by_key(|change| change.verdict);
        let size = |change: &Change| {
            let is_rate = change.row().is_some_and(|row| row.better == Better::Higher);
            let rises = is_rate == (change.verdict == Verdict::Improved);
            let size = |ratio: f64| if rises { ratio.ln() } else { -ratio.ln() };
            match change.ratio.map(|ratio| ratio.map(size)) {
                // What is still open is as bad as it may be.
                Some(Estimate {
                    interval: Some((_, most)),
                    ..
                }) if change.verdict == Verdict::Inconclusive => most,
                size => size.map_or(0.0, |size| size.value),
            }
        };
        let change = alike.iter().max_by(|a, b| size(a).total_cmp(&size(b)))?;
        let keys = Keys::of(self.changes.iter().map(|change| &change.case));
        let which = match (alike.len(), change.verdict) {
            (1, _) => "",
            (_, Verdict::Improved) => "The best is ",
            _ => "The worst is ",
        };
        let subject = match self.changes.len() {
            1 => format!("The {}", printable(&self.gate.metric)),
            _ => format!("{which}{}:", case_label(&keys, &change.case)),
        };
        let Some(((base, new), ratio)) =
            (change.base.as_ref().zip(change.new.as_ref())).zip(change.ratio)
        else {
            let note = Some(&change.note).filter(|note| !note.is_empty())?;
            return Some(match self.changes.len() {
                1 => format!("The reason: {note}."),
                _ => format!("{subject} {note}."),
            });
        };
        let basis = match change.pairs {
            Some(pairs) => units::count(pairs.count, "pair"),
            None => units::count(base.launches.min(new.launches), "launch"),
        };
        Some(format!(
            "{subject} {}{} to {}, {} ({}, {basis}).",
            if self.changes.len() == 1 {
                "went from "
            } else {
                "from "
            },
            bare_value(base),
            bare_value(new),
            percent_change(ratio),
            new.evidence
        ))
    }

    fn tally(&self) -> String {
        let decision = match self.decision() {
            Decision::Pass => "Passed",
            Decision::Fail => "Failed",
            Decision::Undecided if !self.shares_a_case => {
                "Not comparable, as the runs share no case"
            }
            Decision::Undecided => "Undecided",
        };
        let counts = self.changes.iter().counts_by(|change| change.verdict);
        let mut counts = counts
            .into_iter()
            .sorted()
            .map(|(verdict, count)| format!("{count} {verdict}"));
        let listed = match self.changes.len() {
            count if count > MOST_LISTED => format!("; the gravest {MOST_LISTED} are listed"),
            _ => String::new(),
        };
        let threshold = format!("{:.4}", 100.0 * self.gate.threshold);
        format!(
            "{decision}: {} ({}, threshold {}%{listed}).",
            Some(counts.join(", "))
                .filter(|counts| !counts.is_empty())
                .unwrap_or("no figures".to_owned()),
            printable(&self.gate.metric),
            threshold.trim_end_matches('0').trim_end_matches('.'),
        )
    }

    /// What a sequential gate has excluded, where nothing but too few pairs left it undecided.
    fn excluded(&self) -> Option<String> {
        let gravest = self.changes.iter().map(|change| change.verdict).min();
        let open = (self.changes.iter()).filter(|change| change.verdict == Verdict::Inconclusive);
        let pairs: Vec<_> = open.map(|change| change.pairs).collect::<Option<_>>()?;
        if gravest != Some(Verdict::Inconclusive) {
            return None;
        }
        let bounds: Option<Vec<f64>> = pairs.iter().map(|pairs| pairs.no_worse_than).collect();
        let Some(bound) = bounds.and_then(|bounds| bounds.into_iter().reduce(f64::max)) else {
            return Some("There were too few pairs to exclude anything.".to_owned());
        };
        let passed = pairs.len() < self.changes.len();
        let bound = if passed {
            bound.max(self.gate.threshold)
        } else {
            bound
        };
        Some(format!(
            "With 95% confidence the median launch is {}; a slowdown of only some launches is \
             not excluded.",
            no_worse_than(bound)
        ))
    }

    /// The verdicts, as a table for each workload and operation.
    #[doc(hidden)]
    pub fn tables(&self) -> Vec<Table> {
        let gravest = self
            .changes
            .iter()
            .enumerate()
            .sorted_by_key(|(_, change)| change.verdict);
        let listed = gravest.take(MOST_LISTED).sorted_by_key(|(index, _)| *index);
        let families = group_by(listed.map(|(_, change)| change), |change| {
            family(&change.case)
        });
        families.values().map(|changes| table(changes)).collect()
    }

    /// The conclusion, the tables and the warnings, for a pull request.
    pub fn markdown(&self) -> String {
        let conclusion = markdown_text(&self.conclusion());
        format!(
            "### {conclusion}\n\n{}",
            markdown(&self.tables(), &self.warnings)
        )
    }

    /// A JSON array with an object for every verdict. Changes are fractions: 0.1 is 10% more.
    pub fn json(&self) -> String {
        json_lines(self.changes.iter().map(|change| {
            let value = |row: &Option<Row>| row.as_ref().map(|row| row.estimate.value);
            let fraction = change.ratio.map(|ratio| ratio.map(|ratio| ratio - 1.0));
            let (lower, upper) = fraction.and_then(|fraction| fraction.interval).unzip();
            let row = change.row();
            json!({
                "case": change.case,
                "metric": self.gate.metric,
                "unit": row.map(|row| &row.unit),
                "baseline": row.and_then(|row| row.baseline.as_ref()).map(|(_, case)| case),
                "evidence": row.map(|row| row.evidence),
                "base": value(&change.base),
                "new": value(&change.new),
                "change": fraction.map(|fraction| fraction.value),
                "lower": lower,
                "upper": upper,
                "verdict": change.verdict,
                "launches_needed": change.launches_needed,
                "pairs": change.pairs.map(|pairs| pairs.count),
                "no_worse_than": change.pairs.and_then(|pairs| pairs.no_worse_than),
                "note": change.note,
            })
        }))
    }
}

impl Change {
    fn row(&self) -> Option<&Row> {
        self.new.as_ref().or(self.base.as_ref())
    }
}

fn table(changes: &[&Change]) -> Table {
    let keys = Keys::of(changes.iter().map(|change| &change.case));
    let mut header: Vec<String> = keys.varying.iter().map(|key| printable(key)).collect();
    let is_paired = changes.iter().any(|change| change.pairs.is_some());
    let titles = [
        "over",
        "base",
        "new",
        if is_paired {
            "median change [90% interval]"
        } else {
            "change [90% interval]"
        },
        "pairs",
        "evidence",
        "verdict",
        "note",
    ];
    header.extend(titles.map(str::to_owned));
    let rows = changes.iter().map(|change| {
        let row = change.row();
        let against = row.and_then(|row| row.baseline.as_ref());
        let verdict = change.verdict.to_string();
        let mut cells = keys.cells(&change.case);
        cells.extend([
            against
                .map(|(kind, case)| baseline_name(*kind, &change.case, case))
                .unwrap_or_default(),
            change.base.as_ref().map(bare_value).unwrap_or_default(),
            change.new.as_ref().map(bare_value).unwrap_or_default(),
            change.ratio.map(percent_change).unwrap_or_default(),
            change.pairs.map(|pairs| pairs.count).iter().join(""),
            row.map(|row| row.evidence).iter().join(""),
            if change.verdict <= Verdict::Vanished {
                verdict.to_uppercase()
            } else {
                verdict
            },
            change.note.clone(),
        ]);
        cells
    });
    Table::new(show_case(&keys.shared), header, rows.collect())
}

fn bare_value(row: &Row) -> String {
    match row.baseline {
        Some(_) => format!("{}×", units::number(row.estimate.value)),
        None => units::quantity(row.estimate.value, &row.unit),
    }
}

fn percent_change(ratio: Estimate) -> String {
    let change = ratio.map(|ratio| 100.0 * (ratio - 1.0));
    match change.interval {
        Some((lower, upper)) => format!("{:+.1}% [{lower:+.1}, {upper:+.1}]", change.value),
        None => format!("{:+.1}%", change.value),
    }
}
