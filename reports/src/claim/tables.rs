//! Findings as tables, for the terminal, Markdown and the report.

use itertools::Itertools;

use super::criterion::percentage;
use super::finding::{Trial, ruling};
use super::range::Range;
use super::reading::Reading;
use super::rule::Ruling;
use super::{Check, Criterion, Finding};
use crate::table::markdown_text;
use crate::{Estimate, Evidence, Table, printable, units};

impl Finding {
    /// One line for each claim, under a count of the verdicts.
    pub fn overview(findings: &[Self]) -> Table {
        let verdicts = findings.iter().map(|finding| finding.verdict).sorted();
        let counts = verdicts.dedup_with_count();
        let caption = counts.map(|(count, verdict)| format!("{count} {verdict}"));
        let row = |finding: &Self| {
            vec![
                printable(&finding.claim.name),
                finding.verdict.to_string(),
                finding.shown_in_words(),
                finding.means().unwrap_or_default(),
            ]
        };
        Table::new(
            caption.format(", ").to_string(),
            titles(["claim", "verdict", "shown", "by"]),
            findings.iter().map(row).collect(),
        )
    }

    /// Our figure and interval beside the source's, for each check.
    pub fn table(&self) -> Table {
        let checks = self.claim.checks.iter().zip(&self.trials);
        let rows = checks.flat_map(|(check, trial)| self.rows(check, trial));
        let header = [
            "figure",
            "source",
            "ours",
            "criterion",
            "holds",
            "met",
            "evidence",
        ];
        Table::new(
            format!("{}: {}", printable(&self.claim.name), self.verdict),
            titles(header),
            rows.collect(),
        )
    }

    /// What the verdict shows and by what means, as a sentence.
    pub fn showing(&self) -> Option<String> {
        let means = self.means()?;
        Some(match self.shown_in_words().as_str() {
            "" => format!("Tried by {means}."),
            shown => format!("Shown by {means}: {shown}."),
        })
    }

    /// Each sweep's figures, under a sentence that says where the claim holds.
    pub fn sweep_tables(&self) -> Vec<Table> {
        self.ranges()
            .map(|range| self.sweep_table(&range))
            .collect()
    }

    /// A section in GitHub's Markdown: the verdict, the paragraphs and the tables.
    pub fn markdown(&self) -> String {
        let mut table = self.table();
        let title = markdown_text(&std::mem::take(&mut table.caption));
        let paragraphs = self.showing().into_iter().chain(self.paragraphs());
        let paragraphs = paragraphs.map(|text| markdown_text(&text));
        let tables = [table].into_iter().chain(self.sweep_tables());
        format!(
            "### {title}\n\n{}\n\n{}\n",
            paragraphs.format("\n\n"),
            tables.map(|table| table.markdown()).format("\n")
        )
    }

    /// How to read these findings' tables, where that is not as usual.
    pub fn legend(findings: &[Self]) -> Option<String> {
        let mut tested = findings.iter().flat_map(|one| one.trials.iter().flatten());
        let is_sequential = tested.any(|tested| tested.tally.is_some());
        let is_swept = findings.iter().any(|one| one.ranges().next().is_some());
        let notes = [
            is_sequential.then_some(
                "A figure is that of the median launch, and each end of its bracket a one-sided \
                 95% bound. \"Met\" counts the launches that met the criterion.",
            ),
            is_swept.then_some("In a sweep, ✗ marks what fails and ? what is unsure."),
        ];
        Some(notes.iter().flatten().join(" ")).filter(|text| !text.is_empty())
    }

    /// A section for each claim, the overview, the counts and the answer.
    pub fn all_markdown(findings: &[Self]) -> String {
        let mut sections = findings.iter().map(Self::markdown).join("");
        sections.extend(Self::legend(findings).map(|text| markdown_text(&text) + "\n\n"));
        let tables = [Self::overview(findings), Self::counts(findings)];
        let tables = tables.iter().filter(|table| !table.rows.is_empty());
        let tables = tables.map(Table::markdown).join("\n");
        format!(
            "{sections}{tables}\n{}\n",
            markdown_text(&Self::answer(findings))
        )
    }

    /// The statement with its source, then any remark, missed targets, and reason why it was not run.
    pub fn paragraphs(&self) -> Vec<String> {
        let claim = &self.claim;
        let stated = format!("{} ({})", claim.statement.trim_end(), claim.source);
        let tested = self.trials.iter().flatten();
        let misses = tested.flat_map(|tested| &tested.reading.misses).unique();
        let misses = misses.map(|misses| format!("One case {misses}, which count as the slowest."));
        let misses = misses.format(" ").to_string();
        let texts = [&stated, &claim.remark, &misses, &claim.skipped].into_iter();
        texts
            .map(|text| printable(&text.split_whitespace().join(" ")))
            .filter(|text| !text.is_empty())
            .collect()
    }

    /// A check's row, and one more for a size that its criterion does not test.
    fn rows(&self, check: &Check, trial: &Trial) -> Vec<Vec<String>> {
        let tested = trial.as_ref().ok();
        let describe = |criterion: Criterion| {
            printable(&criterion.describe(|value| match tested {
                Some(tested) => tested.reading.scale.value(value),
                None => units::quantity(value, "1"),
            }))
        };
        let holds = |ruling: Option<Ruling>| ruling.map_or(String::new(), |one| self.word(one));
        let ours = match trial {
            Ok(tested) => tested.reading.scale.estimate(tested.estimate),
            Err(reason) => reason.clone(),
        };
        let tally = tested.and_then(|tested| tested.tally);
        let mut rows = vec![vec![
            printable(&check.what),
            printable(&check.paper),
            printable(&ours),
            check.criterion.map(describe).unwrap_or_default(),
            holds(tested.and_then(|tested| tested.ruling)),
            tally.map_or(String::new(), |(met, all)| format!("{met}/{all}")),
            tested.map_or(String::new(), |tested| evidence(&tested.reading)),
        ]];
        if let Some(size) = check.further_size() {
            let holds = holds(tested.and_then(|tested| tested.size));
            rows.push(titles([
                "(the source's size)",
                "",
                "",
                &describe(size),
                &holds,
                "",
                "",
            ]));
        }
        rows
    }

    fn word(&self, ruling: Ruling) -> String {
        match ruling {
            Ruling::Holds => "yes".to_owned(),
            Ruling::Open => "unsure".to_owned(),
            Ruling::NoGain => format!("no gain over {}", percentage(self.threshold)),
            Ruling::Fails => "no".to_owned(),
        }
    }

    /// A column for each condition. A figure that does not hold there is marked.
    fn sweep_table(&self, range: &Range<'_>) -> Table {
        let conditions = || range.sweep.conditions.iter();
        let cell = |check: &Check, trial: &Trial| {
            let Ok(tested) = trial else {
                return "none".to_owned();
            };
            let figure = Estimate::exact(tested.estimate.value);
            let mark = match ruling((check, trial)) {
                Some(Ruling::Open) => " ?",
                Some(Ruling::NoGain | Ruling::Fails) => " ✗",
                Some(Ruling::Holds) | None => "",
            };
            printable(&tested.reading.scale.estimate(figure)) + mark
        };
        let figures = range.sweep.checks.iter().enumerate().map(|(place, own)| {
            let cells = conditions().zip(range.trials);
            let cells = cells.map(|(one, trials)| cell(&one.checks[place], &trials[place]));
            line(&self.claim.checks[*own].what, cells)
        });
        let rulings = range.rulings.iter().map(|ruling| self.word(*ruling));
        Table::new(
            range.sentence(),
            line(
                &range.sweep.key,
                conditions().map(|one| printable(&one.label)),
            ),
            figures.chain([line("the claim holds", rulings)]).collect(),
        )
    }
}

fn titles<const N: usize>(titles: [&str; N]) -> Vec<String> {
    titles.map(str::to_owned).into()
}

fn line(title: &str, cells: impl Iterator<Item = String>) -> Vec<String> {
    [printable(title)].into_iter().chain(cells).collect()
}

fn evidence(reading: &Reading) -> String {
    match reading.evidence {
        Evidence::Emulated if reading.oversubscribed => "emulated, oversubscribed".into(),
        evidence => evidence.to_string(),
    }
}
