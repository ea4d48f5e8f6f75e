//! A history's findings for people and for programs.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Event, FEWEST_NIGHTS, Findings, Kind, Series, Shift, State};
use crate::export::markdown;
use crate::label::case_label;
use crate::statement::abridged;
use crate::table::markdown_text;
use crate::{Decision, Estimate, Statement, Table, names, printable, units};

/// Tables list at most so many events, and so many cases of each. JSON lists all.
const MOST_EVENTS: usize = 20;
const MOST_CASES: usize = 30;

/// The caption of a table that belongs to the one before it.
pub(crate) const DIFFERENCES: &str = "What else differs there";

fn table(caption: String, header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Table {
    let header = header.iter().map(ToString::to_string).collect();
    Table::new(caption, header, rows.collect())
}

impl Findings {
    /// The decision and its grounds, in a few sentences.
    pub fn conclusion(&self) -> String {
        self.sentences().join(" ")
    }

    /// The decision, then its grounds and what could have been found.
    pub fn statement(&self) -> Statement {
        let worst = self
            .events
            .first()
            .filter(|event| event.stands())
            .map(|event| {
                let (series, shift) = &event.shifts[0];
                let subject = &self.series[*series].subject;
                let level = |value| units::quantity(value, &subject.unit);
                let (before, after) =
                    (level(shift.before), level(shift.before * shift.ratio.value));
                let ratio = units::ratio(shift.ratio);
                format!(
                    "{}: from {before} to {after}, {ratio}.",
                    self.label(subject)
                )
            });
        let mut sentences = self
            .sentences()
            .into_iter()
            .chain(worst)
            .chain([self.basis()]);
        Statement::new(self.decision(), sentences.next().unwrap_or_default()).with(sentences)
    }

    /// The places of the files on both sides of the gravest regression that stands.
    pub fn around_the_worst(&self) -> Option<[usize; 2]> {
        let worst = self.events.first().filter(|event| event.stands())?;
        Some(worst.bounds.into())
    }

    fn sentences(&self) -> Vec<String> {
        let cases = |count| units::count(count, "case");
        let mut sentences = Vec::new();
        if let Some(worst) = self.events.first().filter(|event| event.stands()) {
            let count = self.count(Shift::stands);
            let shifts = self.series.iter().flat_map(Series::shifts);
            let several = shifts.filter(|shift| shift.stands()).count() > 1;
            let place = match worst.kind {
                Kind::Drift => format!("in a drift up to {}", self.files[worst.bounds.1].title()),
                _ => format!("at {}", self.files[worst.file].title()),
            };
            sentences.push(format!(
                "Regressed: {count} of {} {} still worse than before a change. {} {}×, {place}.",
                cases(self.judged()),
                if count == 1 { "is" } else { "are" },
                if several { "The largest is" } else { "It is" },
                units::number(worst.shifts[0].1.ratio.value),
            ));
        }
        if !self.failing.is_empty() {
            sentences.push(format!(
                "{} failed when last run.",
                cases(self.failing.len())
            ));
        }
        match self.decision() {
            Decision::Fail => {}
            Decision::Undecided => sentences.push(format!(
                "Undecided: no case is in {FEWEST_NIGHTS} files or more; `dmlbench compare` judges two."
            )),
            Decision::Pass => sentences.push(format!(
                "No lasting regression in {} over {}.",
                cases(self.judged()),
                units::count(self.files.len(), "file")
            )),
        }
        match self.count(|shift| shift.kind == Kind::Unconfirmed && shift.state == State::Worse) {
            0 => {}
            count => sentences.push(format!(
                "The latest run of {} is worse; the next will show whether that lasts.",
                cases(count)
            )),
        }
        if self.events.len() > MOST_EVENTS {
            sentences.push(format!(
                "The gravest {MOST_EVENTS} of {} findings are listed.",
                self.events.len()
            ));
        }
        sentences
    }

    /// What could have been found: the metric, the threshold and the spread between files.
    pub fn basis(&self) -> String {
        let percent = |share: f64| units::tick(100.0 * share, "1") + "%";
        let metrics = self.series.iter().map(|series| &series.subject.metric);
        let mut text = format!(
            "Metric: {}. Threshold: {}.",
            printable(
                &self
                    .metric
                    .clone()
                    .unwrap_or_else(|| metrics.unique().join(", "))
            ),
            percent(self.threshold)
        );
        let courses = self
            .series
            .iter()
            .filter_map(|series| series.course.as_ref());
        if let Some((least, most)) = courses.map(|course| course.noise).minmax().into_option() {
            let ends = [least, most].map(|share| format!("{:.1}%", 100.0 * share));
            text += &format!(
                " Spread between files: {}.",
                ends.iter().dedup().join(" to ")
            );
        }
        text
    }

    /// The failing cases; then for each event its cases, and what else changed.
    pub fn tables(&self) -> Vec<Table> {
        let failing = self
            .failing
            .iter()
            .take(MOST_CASES)
            .map(|(case, since, why)| {
                vec![
                    case_label(&self.keys, case),
                    self.files[*since].title(),
                    abridged(why),
                ]
            });
        let mut tables = vec![table(
            "Failing".to_owned(),
            &["case", "since", "trouble"],
            failing,
        )];
        for event in self.events.iter().take(MOST_EVENTS) {
            tables.extend([self.cases_of(event), self.differences_of(event)]);
        }
        tables.retain(|table| !table.rows.is_empty());
        tables
    }

    fn heading(&self, event: &Event) -> String {
        let title = |file: usize| self.files[file].title();
        let (before, after) = event.bounds;
        let mut heading = match event.kind {
            Kind::Step if after == event.file => {
                format!("Step at {}, after {}", title(after), title(before))
            }
            Kind::Step => format!(
                "Step at {}, or elsewhere after {} and up to {}",
                title(event.file),
                title(before),
                title(after)
            ),
            Kind::Drift => format!("Drift from {} to {}", title(before), title(after)),
            Kind::Unconfirmed => format!("Off in the latest run alone, {}", title(event.file)),
            Kind::Outlier => format!("Off in one run alone, {}", title(event.file)),
        };
        if event.shifts.len() > MOST_CASES {
            heading += &format!("; {MOST_CASES} of {} cases", event.shifts.len());
        }
        heading
    }

    fn cases_of(&self, event: &Event) -> Table {
        let rows = event.shifts.iter().take(MOST_CASES).map(|(index, shift)| {
            let series = &self.series[*index];
            let level = |value| units::quantity(value, &series.subject.unit);
            vec![
                self.label(&series.subject),
                level(shift.before),
                level(shift.before * shift.ratio.value),
                units::ratio(shift.ratio),
                self.verdict(series, shift),
            ]
        });
        table(
            self.heading(event),
            &["case", "before", "after", "ratio", "verdict"],
            rows,
        )
    }

    fn verdict(&self, series: &Series, shift: &Shift) -> String {
        match (shift.state, shift.now) {
            (State::Worse, Some(now)) if now == shift.ratio => "still worse".to_owned(),
            (State::Worse, Some(now)) => format!("still worse, now {}", units::ratio(now)),
            (State::Worse, None) => "worse".to_owned(),
            (State::Recovered(night), _) => {
                format!(
                    "recovered at {}",
                    self.files[series.nights[night].file].brief()
                )
            }
            (State::Better, _) => "better".to_owned(),
            (State::Neutral, _) => "changed".to_owned(),
        }
    }

    fn differences_of(&self, event: &Event) -> Table {
        let differences = event.differences(&self.series, &self.files).into_iter();
        let rows = differences.map(|difference| {
            let fact = match difference.fact.as_str() {
                names::COMMIT => "commit of dmlbench",
                fact => fact,
            };
            let value = |value: Option<String>| abridged(value.as_deref().unwrap_or("(none)"));
            let note = if difference.varies {
                "varies between other runs too"
            } else {
                ""
            };
            vec![
                abridged(fact),
                value(difference.before),
                value(difference.after),
                note.to_owned(),
            ]
        });
        table(
            DIFFERENCES.to_owned(),
            &["fact", "before", "after", "note"],
            rows,
        )
    }

    /// The conclusion, the tables and the warnings in GitHub's Markdown.
    pub fn markdown(&self) -> String {
        format!(
            "**{}** {}\n\n{}",
            markdown_text(&self.conclusion()),
            markdown_text(&self.basis()),
            markdown(&self.tables(), &self.warnings)
        )
    }

    /// Everything, as one object.
    pub fn json(&self) -> String {
        let failing = self.failing.iter().map(|(case, since, why)| {
            json!({"case": case, "since": self.file_json(*since), "message": why})
        });
        let all = json!({
            "decision": match self.decision() {
                Decision::Pass => "pass",
                Decision::Fail => "fail",
                Decision::Undecided => "undecided",
            },
            "files": self.files.len(),
            "threshold": self.threshold,
            "changes": self.events.iter().map(|event| self.event_json(event)).collect_vec(),
            "failing": failing.collect_vec(),
            "warnings": self.warnings.iter().map(ToString::to_string).collect_vec(),
        });
        format!("{all:#}\n")
    }

    fn file_json(&self, index: usize) -> Value {
        let file = &self.files[index];
        json!({"index": index, "file": file.name, "started": file.started, "tags": file.tags})
    }

    fn event_json(&self, event: &Event) -> Value {
        let interval = |estimate: Estimate| {
            let (lower, upper) = estimate.interval.unzip();
            json!({"estimate": estimate.value, "lower": lower, "upper": upper})
        };
        let case = |(index, shift): &(usize, Shift)| {
            let Series {
                subject, nights, ..
            } = &self.series[*index];
            let (verdict, recovered) = match shift.state {
                State::Better => ("better", None),
                State::Neutral => ("changed", None),
                State::Worse => ("worse", None),
                State::Recovered(night) => ("recovered", Some(self.file_json(nights[night].file))),
            };
            json!({
                "case": subject.case,
                "baseline": subject.baseline.as_ref().map(|(_, case)| case),
                "metric": subject.metric,
                "unit": subject.unit,
                "before": shift.before,
                "after": shift.before * shift.ratio.value,
                "ratio": interval(shift.ratio),
                "now": shift.now.map(interval),
                "verdict": verdict,
                "recovered_at": recovered,
            })
        };
        json!({
            "kind": event.kind,
            "at": self.file_json(event.file),
            "last_before": self.file_json(event.bounds.0),
            "first_after": self.file_json(event.bounds.1),
            "cases": event.shifts.iter().map(case).collect_vec(),
            "differences": event.differences(&self.series, &self.files),
        })
    }
}
