//! Where each case's level changed over many results files. `docs/history.md` gives the rules.

mod course;
mod display;
mod events;
mod fit;
pub(crate) mod order;
mod origin;
mod outliers;
#[cfg(test)]
mod simulations;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

pub(crate) use course::{Course, Kind, Shift, State};
use course::{FEWEST_NIGHTS, Rules};
pub(crate) use display::DIFFERENCES;
pub(crate) use events::Event;
pub(crate) use origin::Origin;
pub use origin::is_incidental;

use crate::label::case_label;
use crate::summary::baseline_name;
use crate::table::Keys;
use crate::{
    Better, Case, ContrastKind, Decision, Error, Estimate, Evidence, Outcome, Results, Row, Status,
    Summary, Warning, names, printable, units,
};

/// Collects results files, oldest first, and keeps of each only one figure for each case.
pub struct History {
    /// Without one, each case is followed by its time, or else by its first metric.
    metric: Option<String>,
    threshold: f64,
    files: Vec<Origin>,
    series: IndexMap<Subject, Series>,
    cases: IndexMap<Case, Presence>,
    /// Every metric that was seen, for the message about one that was not.
    metrics: IndexSet<String>,
}

/// What one series measures.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Subject {
    pub(crate) case: Case,
    pub(crate) metric: String,
    pub(crate) unit: String,
    baseline: Option<(ContrastKind, Case)>,
}

/// A figure of one file.
#[derive(Clone, Copy)]
pub(crate) struct Night {
    pub(crate) file: usize,
    pub(crate) estimate: Estimate,
    pub(crate) evidence: Evidence,
}

pub(crate) struct Series {
    pub(crate) subject: Subject,
    pub(crate) better: Better,
    pub(crate) nights: Vec<Night>,
    /// Absent where there are too few nights.
    pub(crate) course: Option<Course>,
}

/// How a case has fared, apart from its figures.
#[derive(Default)]
struct Presence {
    last_file: usize,
    had_a_figure: bool,
    /// The file since which it has failed every time, and its latest trouble.
    failing: Option<(usize, String)>,
    /// The files in which it failed, and those in which its figure has no logarithm.
    failures: usize,
    not_positive: usize,
}

/// What a history shows.
pub struct Findings {
    metric: Option<String>,
    threshold: f64,
    pub(crate) files: Vec<Origin>,
    pub(crate) series: Vec<Series>,
    /// The gravest first, and then the latest.
    pub(crate) events: Vec<Event>,
    /// The cases that failed when they last ran: since which file, and why.
    failing: Vec<(Case, usize, String)>,
    keys: Keys,
    /// Reasons for doubt.
    pub warnings: Vec<Warning>,
}

impl History {
    /// The most files of one history.
    pub const MOST_FILES: usize = 10_000;

    /// A history with no files yet. A change under `threshold`, a share, is passed over.
    pub fn new(metric: Option<String>, threshold: f64) -> Self {
        Self {
            metric,
            threshold,
            files: Vec::new(),
            series: IndexMap::new(),
            cases: IndexMap::new(),
            metrics: IndexSet::new(),
        }
    }

    /// Adds the next file. `summary` holds the cases of `results` that are to be followed.
    pub fn add(&mut self, name: String, results: &Results, summary: &Summary) {
        self.add_summary(Origin::new(name, results), summary);
    }

    pub(crate) fn add_summary(&mut self, origin: Origin, summary: &Summary) {
        for outcome in summary.outcomes().filter(|outcome| outcome.launches() > 0) {
            self.add_case(outcome);
        }
        self.files.push(origin);
    }

    fn add_case(&mut self, outcome: &Outcome) {
        let file = self.files.len();
        for row in &outcome.rows {
            if !self.metrics.contains(&row.metric) {
                self.metrics.insert(row.metric.clone());
            }
        }
        let lead = outcome.row(names::TIME).or(outcome.rows.first());
        let metric = self.metric.as_ref().or(lead.map(|row| &row.metric));
        let wanted = outcome
            .rows
            .iter()
            .filter(|row| Some(&row.metric) == metric);
        // Of several kinds of evidence, the strongest comes first.
        let rows: Vec<&Row> = wanted.unique_by(|row| &row.baseline).collect();

        let presence = self.cases.entry(outcome.case.clone()).or_default();
        let lost_its_figure =
            presence.had_a_figure && rows.is_empty() && outcome.status != Status::Ok;
        let since = presence.failing.take().map_or(file, |(since, _)| since);
        if outcome.status.is_failure() || lost_its_figure {
            presence.failing = Some((since, outcome.explanation()));
            presence.failures += 1;
        }
        presence.last_file = file;
        presence.had_a_figure |= !rows.is_empty();
        for row in rows {
            if row.estimate.value <= 0.0 || !row.estimate.value.is_finite() {
                presence.not_positive += 1;
                continue;
            }
            let subject = Subject {
                case: row.case.clone(),
                metric: row.metric.clone(),
                unit: row.unit.clone(),
                baseline: row.baseline.clone(),
            };
            let series = self
                .series
                .entry(subject)
                .or_insert_with_key(|subject| Series {
                    subject: subject.clone(),
                    better: row.better,
                    nights: Vec::new(),
                    course: None,
                });
            series.nights.push(Night {
                file,
                estimate: row.estimate,
                evidence: row.evidence,
            });
        }
    }

    /// Finds the changes, and warns of an order of the files that looks unintended.
    pub fn finish(self) -> Result<Findings, Error> {
        let absent = self
            .metric
            .as_ref()
            .filter(|name| !self.metrics.contains(*name));
        if let Some(metric) = absent.filter(|_| !self.metrics.is_empty()) {
            return Err(Error::Request(format!(
                "no case has the metric {metric:?}; there are: {}",
                printable(&self.metrics.iter().join(", "))
            )));
        }
        let doubt = order::doubt(&self.files.iter().collect_vec());
        let mut findings = self.analyse();
        findings.warnings.splice(..0, doubt);
        Ok(findings)
    }

    pub(crate) fn analyse(self) -> Findings {
        let mut series = self.series.into_values().collect_vec();
        let judged = series
            .iter()
            .filter(|series| series.nights.len() >= FEWEST_NIGHTS)
            .count();
        for series in &mut series {
            let values = series.nights.iter().map(|night| night.estimate.value);
            let rules = Rules {
                better: series.better,
                threshold: self.threshold,
                series: judged,
            };
            series.course = Course::of(&values.collect_vec(), rules);
        }
        let failing = self.cases.iter().filter_map(|(case, presence)| {
            let (since, why) = presence.failing.clone()?;
            Some((case.clone(), since, why))
        });
        let mut findings = Findings {
            metric: self.metric,
            threshold: self.threshold,
            files: self.files,
            events: events::group(&series),
            series,
            failing: failing.collect(),
            keys: Keys::of(self.cases.keys()),
            warnings: Vec::new(),
        };
        findings.warnings = findings.doubts(&self.cases);
        findings
    }
}

impl Series {
    pub(crate) fn shifts(&self) -> &[Shift] {
        self.course.as_ref().map_or(&[], |course| &course.shifts)
    }
}

impl Findings {
    /// It fails if a case is still worse than before a change, or failed when it last ran. It is
    /// undecided if no case is in enough files.
    pub fn decision(&self) -> Decision {
        if self.count(Shift::stands) > 0 || !self.failing.is_empty() {
            Decision::Fail
        } else if self.judged() == 0 {
            Decision::Undecided
        } else {
            Decision::Pass
        }
    }

    fn judged(&self) -> usize {
        self.series
            .iter()
            .filter(|series| series.course.is_some())
            .count()
    }

    /// How many series have such a shift.
    pub(crate) fn count(&self, wanted: impl Fn(&Shift) -> bool) -> usize {
        let has = |series: &&Series| series.shifts().iter().any(&wanted);
        self.series.iter().filter(has).count()
    }

    /// Names a series by what sets it apart from the others.
    pub(crate) fn label(&self, subject: &Subject) -> String {
        let mut label = case_label(&self.keys, &subject.case);
        if let Some((kind, baseline)) = &subject.baseline {
            label += &format!(" (over {})", baseline_name(*kind, &subject.case, baseline));
        } else if self.metric.is_none() && subject.metric != names::TIME {
            label += &format!(" ({})", printable(&subject.metric));
        }
        label
    }

    fn doubts(&self, cases: &IndexMap<Case, Presence>) -> Vec<Warning> {
        let of_cases = |detail: &dyn Fn(&Presence) -> Option<String>| {
            let line = |(case, presence)| {
                Some(format!(
                    "{}: {}",
                    case_label(&self.keys, case),
                    detail(presence)?
                ))
            };
            cases.iter().filter_map(line).collect_vec()
        };
        let in_files = |count| (count > 0).then(|| format!("in {}", units::count(count, "file")));
        let short = self.series.iter().filter(|series| series.course.is_none());
        let last_seen = |presence: &Presence| {
            let file = &self.files[presence.last_file];
            (presence.last_file + 1 < self.files.len()).then(|| format!("last in {}", file.title()))
        };
        let kinds = [
            (
                format!(
                    "had fewer than {FEWEST_NIGHTS} files, which show no spread between runs, and went unjudged."
                ),
                short.map(|series| self.label(&series.subject)).collect(),
            ),
            (
                "did not run in the latest file, so the verdict is an old one.".to_owned(),
                of_cases(&last_seen),
            ),
            (
                "failed in earlier files.".to_owned(),
                of_cases(&|presence| {
                    in_files(presence.failures).filter(|_| presence.failing.is_none())
                }),
            ),
            (
                "gave zero or less, which has no ratio and is left out.".to_owned(),
                of_cases(&|presence| in_files(presence.not_positive)),
            ),
        ];
        let found = kinds.into_iter().filter(|(_, cases)| !cases.is_empty());
        let warn = |(text, cases): (String, Vec<String>)| Warning {
            text: format!("{} {text}", units::count(cases.len(), "case")),
            cases,
        };
        found.map(warn).collect()
    }
}
