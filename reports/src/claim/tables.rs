//! Findings as tables, for the terminal, Markdown and the report.

use itertools::Itertools;

use super::finding::{Reading, Scale, judge};
use super::{Check, ClaimVerdict, Finding};
use crate::table::markdown_text;
use crate::{Evidence, Table, printable, units};

impl Finding {
    /// One line for each claim, under a count of the verdicts.
    pub fn overview(findings: &[Self]) -> Table {
        let verdicts = findings.iter().map(|finding| finding.verdict).sorted();
        let counts = verdicts.dedup_with_count();
        let caption = counts.map(|(count, verdict)| format!("{count} {verdict}"));
        let row = |finding: &Self| {
            let readings = finding.readings.iter().flatten();
            let evidence = readings.map(|reading| reading.evidence).sorted().dedup();
            vec![
                printable(&finding.claim.name),
                printable(&finding.claim.system),
                finding.verdict.to_string(),
                evidence.format(", ").to_string(),
            ]
        };
        Table::new(
            caption.format(", ").to_string(),
            titles(["claim", "system", "verdict", "evidence"]),
            findings.iter().map(row).collect(),
        )
    }

    /// Our figure and interval beside the source's, for each check.
    pub fn table(&self) -> Table {
        let checks = self.claim.checks.iter().zip(&self.readings);
        let rows = checks.map(|(check, reading)| row(check, reading));
        Table::new(
            format!("{}: {}", printable(&self.claim.name), self.verdict),
            titles(["figure", "source", "ours", "criterion", "holds", "evidence"]),
            rows.collect(),
        )
    }

    /// A section in GitHub's Markdown: the verdict, the paragraphs and the table.
    pub fn markdown(&self) -> String {
        let mut table = self.table();
        let title = markdown_text(&std::mem::take(&mut table.caption));
        let paragraphs = self.paragraphs();
        let paragraphs = paragraphs.iter().map(|text| markdown_text(text));
        format!(
            "### {title}\n\n{}\n\n{}\n",
            paragraphs.format("\n\n"),
            table.markdown()
        )
    }

    /// The statement with its source, then any remark and any reason why it was not run.
    pub fn paragraphs(&self) -> Vec<String> {
        let claim = &self.claim;
        let stated = format!("{} ({})", claim.statement.trim_end(), claim.source);
        let texts = [&stated, &claim.remark, &claim.skipped].into_iter();
        texts
            .map(|text| printable(&text.split_whitespace().join(" ")))
            .filter(|text| !text.is_empty())
            .collect()
    }
}

fn titles<const N: usize>(titles: [&str; N]) -> Vec<String> {
    titles.map(str::to_owned).into()
}

fn row(check: &Check, reading: &Result<Reading, String>) -> Vec<String> {
    let bound = |value: f64| match reading.as_ref().map(|reading| &reading.scale) {
        Ok(Scale::Unit(unit)) => units::quantity(value, unit),
        Ok(Scale::Times) => units::quantity(value, "1") + "×",
        Ok(Scale::Percent) => units::quantity(100.0 * value, "1") + "%",
        Err(_) => units::quantity(value, "1"),
    };
    let ours = match reading {
        Ok(reading) => match &reading.scale {
            Scale::Unit(unit) => units::estimate(reading.estimate, unit),
            Scale::Times => units::ratio(reading.estimate),
            Scale::Percent => units::percent(reading.estimate),
        },
        Err(reason) => reason.clone(),
    };
    let holds = judge(check, reading).map_or("", |verdict| match verdict {
        ClaimVerdict::Reproduced => "yes",
        ClaimVerdict::NotReproduced => "no",
        _ if reading.is_err() => "",
        _ => "unsure",
    });
    let criterion = check.criterion.map(|criterion| criterion.describe(bound));
    vec![
        printable(&check.what),
        printable(&check.paper),
        printable(&ours),
        printable(&criterion.unwrap_or_default()),
        holds.to_owned(),
        reading.as_ref().map(evidence).unwrap_or_default(),
    ]
}

fn evidence(reading: &Reading) -> String {
    match reading.evidence {
        Evidence::Emulated if reading.oversubscribed => "emulated, oversubscribed".into(),
        evidence => evidence.to_string(),
    }
}
