//! Results in the formats of other tools.

mod latex;
mod methods;
mod ranks;
mod rows;
mod samples;
mod spreadsheet;
mod trace;
mod trackers;

use std::collections::HashSet;

use strum::{Display, EnumString, VariantNames};

pub use self::spreadsheet::inert;
use crate::summary::{Observation, observations};
use crate::table::markdown_text;
use crate::{Case, Error, Results, Row, Summary, Table, Warning};

/// A format of [`export`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[non_exhaustive]
pub enum Format {
    /// An array with an object for each figure.
    Json,
    /// A line for each figure, and a column for each key.
    Csv,
    /// The Bencher Metric Format.
    Bmf,
    /// The custom format of github-action-benchmark, for one metric.
    Gha,
    /// The summary's tables and warnings.
    Markdown,
    /// The steps' timelines as a Chrome trace, which Perfetto opens.
    Trace,
    /// CSV with the slowest rank of each case in each launch, and its host.
    Ranks,
    /// The summary's tables for LaTeX, with the package booktabs.
    Latex,
    /// CSV with a line for each raw sample.
    Samples,
    /// A paragraph on what was measured, where and how.
    Methods,
}

/// Which figures to export. By default, all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// Only this metric, in the formats that list figures. For [`Format::Gha`] it defaults to `time`.
    pub metric: Option<String>,
    /// Only these cases, with their speedups over any others.
    pub cases: Option<HashSet<Case>>,
    /// Whether [`Format::Methods`] is to be read by LaTeX.
    #[doc(hidden)]
    pub for_latex: bool,
}

/// The results as text in another format.
pub fn export(results: &Results, format: Format, options: &ExportOptions) -> Result<String, Error> {
    let metric = options.metric.as_deref();
    if metric.is_some() && matches!(format, Format::Methods | Format::Trace | Format::Ranks) {
        return Err(Error::Request(format!(
            "the {format} format cannot be limited to one metric"
        )));
    }
    let mut summary = Summary::of(results);
    let stated = rows::stated_keys(&summary);
    if let Some(cases) = &options.cases {
        summary.retain(|case| cases.contains(case));
    }
    let metric = metric.or((format == Format::Gha).then_some(crate::names::TIME));
    if let Some(metric) = metric {
        summary.require(metric)?;
    }
    let wanted = |row: &&Row| metric.is_none_or(|metric| row.metric == metric);
    let rows = || summary.rows().filter(wanted);
    let tables = || {
        let mut summary = summary.clone();
        metric.inspect(|metric| summary.retain_metric(metric));
        summary.tables()
    };
    Ok(match format {
        Format::Json => json_lines(rows::list(&summary, metric, &stated)),
        Format::Csv => rows::csv(&rows::list(&summary, metric, &stated)),
        Format::Bmf => trackers::bencher(&mut rows()),
        Format::Gha => json_lines(rows().map(trackers::github_action)),
        Format::Markdown => tag_line(results) + &markdown(&tables(), &summary.warnings()),
        Format::Latex => latex::tables(&tables(), &summary.warnings()),
        Format::Samples => samples::csv(results, &summary, metric)?,
        Format::Methods => match methods::paragraph(results, &summary)? {
            text if options.for_latex => latex::escape(&text) + "\n",
            text => text + "\n",
        },
        Format::Trace => json_lines(trace::events(results, &summary)?),
        Format::Ranks => ranks::csv(results, &summary)?,
    })
}

/// The records of each case that the summary has kept.
fn chosen<'a>(
    results: &'a Results,
    summary: &Summary,
) -> impl Iterator<Item = Vec<Observation<'a>>> {
    let by_case = observations(results).into_iter();
    by_case.filter_map(|(case, observed)| summary.outcome(case).map(|_| observed))
}

fn tag_line(results: &Results) -> String {
    match crate::tags::show(&results.tags()).as_str() {
        "" => String::new(),
        tags => format!("Tags: {}\n\n", markdown_text(tags)),
    }
}

/// A JSON array with an element on each line, which both people and `diff` can read.
pub(crate) fn json_lines<T: serde::Serialize>(elements: impl IntoIterator<Item = T>) -> String {
    let lines: Vec<String> = elements
        .into_iter()
        .map(|element| to_json(&element))
        .collect();
    format!("[\n{}\n]\n", lines.join(",\n"))
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("maps with text keys are valid JSON")
}

/// Tables, then warnings as a list.
pub(crate) fn markdown(tables: &[Table], warnings: &[Warning]) -> String {
    let mut text = String::new();
    for table in tables {
        text += &table.markdown();
        text += "\n";
    }
    for warning in warnings {
        let warning = warning.to_string();
        for (index, line) in warning.lines().enumerate() {
            let indent = if index == 0 { "" } else { "  " };
            text += &format!("{indent}- {}\n", markdown_text(line.trim()));
        }
    }
    text
}
