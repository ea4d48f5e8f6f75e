//! Verdicts for people, for programs and for CI services.

use itertools::Itertools;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde_json::json;

use super::{Acceptance, Figure, Verdict, gravest, gravity};
use crate::export::markdown;
use crate::label::case_label;
use crate::table::{Keys, markdown_text, show_case};
use crate::{Case, Decision, Estimate, MoreLaunches, Statement, Table, names, printable, units};

/// A requirement's table lists at most this many cases, the gravest first.
const MOST_LISTED: usize = 200;
/// How many requirements the conclusion names.
const MOST_NAMED: usize = 3;

fn word(decision: Decision) -> &'static str {
    match decision {
        Decision::Pass => "passed",
        Decision::Fail => "failed",
        Decision::Undecided => "undecided",
    }
}

impl Figure {
    fn cells(&self) -> [String; 5] {
        let show = |estimate| match self.unit == "1" && self.metric.ends_with(names::EFFICIENCY) {
            true => units::percent(estimate),
            false => units::estimate(estimate, &self.unit),
        };
        [
            show(self.estimate),
            self.ratio.map(units::percent).unwrap_or_default(),
            show(Estimate::exact(self.limit)),
            self.launches.to_string(),
            self.evidence.to_string(),
        ]
    }
}

impl Acceptance {
    /// The answer, in a sentence.
    pub fn conclusion(&self) -> String {
        let decision = self.decision();
        let is_alike = |(_, verdicts): &&(String, Vec<Verdict>)| {
            gravest(verdicts.iter().map(|one| one.decision)) == decision
        };
        let names = self
            .verdicts
            .iter()
            .filter(is_alike)
            .map(|(name, _)| name)
            .collect_vec();
        let all = units::count(self.verdicts.len(), "requirement");
        let more = if names.len() > MOST_NAMED {
            "; …"
        } else {
            ""
        };
        let listed = format!("{}{more}", names.iter().take(MOST_NAMED).join("; "));
        let share = format!("{} of {all}", names.len());
        let cases = self
            .all()
            .filter_map(|(_, one)| one.case.as_ref())
            .unique()
            .count();
        let answer = match decision {
            Decision::Pass => format!("Passed: {share} met, on {}", units::count(cases, "case")),
            Decision::Fail => format!("Failed: {share} not met ({listed})"),
            Decision::Undecided => format!("Undecided: {share} neither met nor missed ({listed})"),
        };
        let figures = self.all().filter_map(|(_, one)| one.figure.as_ref());
        match figures.filter(|figure| figure.is_by_value).count() {
            0 => format!("{answer}."),
            count => format!(
                "{answer}; {} from a single launch judged by value, with no interval.",
                units::count(count, "figure")
            ),
        }
    }

    /// The conclusion, and the figure that is furthest from its limit, or in a pass the nearest.
    pub fn statement(&self) -> Statement {
        let decision = self.decision();
        let alike = self.all().filter(|(_, one)| one.decision == decision);
        let alike = alike.map(|(_, verdict)| verdict).collect_vec();
        let distance = |figure: &Figure| {
            let (value, limit) = (figure.estimate.value, figure.limit);
            let distance = (value - limit).abs() / value.abs().max(limit.abs());
            if decision == Decision::Fail {
                distance
            } else {
                -distance
            }
        };
        let figures = alike
            .iter()
            .filter_map(|one| Some((one, one.figure.as_ref()?)));
        let detail = match figures.max_by(|a, b| distance(a.1).total_cmp(&distance(b.1))) {
            Some((verdict, figure)) => {
                let [value, _, limit, _, evidence] = figure.cells();
                let keys = Keys::of(self.all().filter_map(|(_, one)| one.case.as_ref()));
                let case = verdict.case.as_ref().filter(|_| !keys.varying.is_empty());
                let place = case.map(|case| format!(" with {}", case_label(&keys, case)));
                let launches = units::count(figure.launches, "launch");
                Some(format!(
                    "{} is {value}{}, and the limit {limit} ({evidence}, {launches}).",
                    printable(&figure.metric),
                    place.unwrap_or_default()
                ))
            }
            None => (alike.iter().find(|one| !one.note.is_empty()))
                .map(|one| format!("The reason: {}.", printable(&one.note))),
        };
        Statement::new(decision, self.conclusion()).with(detail)
    }

    /// The run that would settle the requirements, where only noise leaves them undecided.
    pub fn more(&self) -> Option<MoreLaunches> {
        if self.decision() != Decision::Undecided {
            return None;
        }
        let open = self
            .all()
            .filter(|(_, one)| one.decision == Decision::Undecided);
        let more = |one: &Figure| MoreLaunches::to_tell(one.estimate, one.limit, one.launches);
        open.filter_map(|(_, one)| one.figure.as_ref().map(more))
            .max()
    }

    /// A table for each requirement.
    pub fn tables(&self) -> Vec<Table> {
        self.verdicts
            .iter()
            .map(|(name, verdicts)| table(name, verdicts))
            .collect()
    }

    /// The conclusion, the tables and the warnings.
    pub fn markdown(&self) -> String {
        format!(
            "### {}\n\n{}",
            markdown_text(&self.conclusion()),
            markdown(&self.tables(), &self.warnings)
        )
    }

    /// An object with the decision, and with an element of `checks` for every verdict.
    pub fn json(&self) -> String {
        let check = |(name, verdict): (&str, &Verdict)| {
            let figure = verdict.figure.as_ref();
            let (lower, upper) = figure.and_then(|one| one.estimate.interval).unzip();
            json!({
                "requirement": name,
                "case": verdict.case,
                "metric": figure.map(|one| &one.metric),
                "unit": figure.map(|one| &one.unit),
                "estimate": figure.map(|one| one.estimate.value),
                "lower": lower,
                "upper": upper,
                "limit": figure.map(|one| one.limit),
                "of_baseline": figure.and_then(|one| one.ratio).map(|ratio| ratio.value),
                "launches": figure.map(|one| one.launches),
                "evidence": figure.map(|one| one.evidence),
                "verdict": word(verdict.decision),
                "note": verdict.note,
            })
        };
        let object = json!({
            "verdict": word(self.decision()),
            "conclusion": self.conclusion(),
            "checks": self.all().map(check).collect_vec(),
        });
        format!("{object:#}\n")
    }

    /// A test suite for each requirement, and a test for each case. An undecided one is skipped.
    pub fn junit(&self) -> String {
        let mut report = quick_junit::Report::new("dmlbench check");
        for (name, verdicts) in &self.verdicts {
            let mut suite = TestSuite::new(name.as_str());
            suite.add_test_cases(verdicts.iter().map(|verdict| test_case(name, verdict)));
            report.add_test_suite(suite);
        }
        report.to_string().expect("writing to a string cannot fail")
    }
}

fn test_case(requirement: &str, verdict: &Verdict) -> TestCase {
    let figure = verdict.figure.as_ref().map(|figure| {
        let [value, _, limit, _, evidence] = figure.cells();
        format!(
            "{} is {value} ({evidence}), and the limit {limit}",
            figure.metric
        )
    });
    let note = Some(verdict.note.clone()).filter(|note| !note.is_empty());
    let message = printable(&figure.into_iter().chain(note).join("; "));
    let mut status = match verdict.decision {
        Decision::Pass => TestCaseStatus::success(),
        Decision::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Decision::Undecided => TestCaseStatus::skipped(),
    };
    status.set_message(message.as_str());
    let name = verdict
        .case
        .as_ref()
        .map_or_else(|| "any case".to_owned(), show_case);
    let mut test = TestCase::new(name, status);
    test.set_classname(requirement).set_system_out(message);
    test
}

fn table(name: &str, verdicts: &[Verdict]) -> Table {
    let gravest = verdicts
        .iter()
        .enumerate()
        .sorted_by_key(|(_, one)| gravity(one.decision));
    let listed = gravest
        .take(MOST_LISTED)
        .sorted_by_key(|(index, _)| *index)
        .collect_vec();
    let keys = Keys::of(listed.iter().filter_map(|(_, one)| one.case.as_ref()));
    let metric = verdicts
        .iter()
        .find_map(|one| one.figure.as_ref())
        .map(|one| one.metric.replace('_', " "));
    let titles = [
        &metric.unwrap_or_default(),
        "of the baseline",
        "limit",
        "launches",
        "evidence",
        "verdict",
        "note",
    ];
    let header = keys
        .varying
        .iter()
        .map(String::as_str)
        .chain(titles)
        .map(printable);
    let rows = listed.iter().map(|(_, verdict)| {
        let mut cells = keys.cells(verdict.case.as_ref().unwrap_or(&Case::new()));
        cells.extend(
            verdict
                .figure
                .as_ref()
                .map(Figure::cells)
                .unwrap_or_default(),
        );
        cells.push(match verdict.decision {
            Decision::Fail => "FAILED".to_owned(),
            decision => word(decision).to_owned(),
        });
        cells.push(printable(&verdict.note));
        cells
    });
    let cut = (verdicts.len() > MOST_LISTED)
        .then(|| format!("the gravest {MOST_LISTED} of {}", verdicts.len()));
    let parts = [name.to_owned(), show_case(&keys.shared)]
        .into_iter()
        .chain(cut);
    Table::new(
        parts.filter(|part| !part.is_empty()).join(" · "),
        header.collect(),
        rows.collect(),
    )
}
