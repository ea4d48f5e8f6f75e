//! The report's reference part: warnings, every case's figures, and provenance.

use std::collections::HashSet;

use indexmap::IndexSet;
use itertools::Itertools;
use maud::{Markup, html};

use super::{Source, View};
use crate::label::heading;
use crate::table::{Keys, group_by};
use crate::{Outcome, Table, Warning, printable, tags, units};

/// A longer table is folded until it is asked for.
const LONGEST_OPEN_TABLE: usize = 40;
/// How many cases a warning lists, and how many values a fact does.
const MOST_CASES: usize = 50;
const MOST_VALUES: usize = 6;
/// How many cases have all their metrics and notes listed.
const MOST_DETAILED: usize = 200;

pub(super) fn table(table: &Table) -> Markup {
    let class = |title: &String| match title.as_str() {
        "verdict" | "holds" => Some("pinned"),
        title if Table::NOTES.contains(&title) => Some("note"),
        _ => None,
    };
    let mark = |row: &[String]| {
        let cells = || table.header.iter().zip(row);
        let has = |wanted: &str| cells().any(|(title, cell)| title == wanted && !cell.is_empty());
        let is_grave = |(title, cell): (&String, &String)| {
            title == "verdict" && cell.starts_with(|first: char| first.is_uppercase())
        };
        match cells().any(is_grave) || has("trouble") {
            true => Some("grave"),
            false => has("warning").then_some("doubtful"),
        }
    };
    let grid = html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for title in &table.header { th scope="col" class=[class(title)] { (title) } } } }
                tbody { @for row in &table.rows {
                    tr class=[mark(row)] { @for (title, cell) in table.header.iter().zip(row) { td class=[class(title)] { (cell) } } }
                } }
            }
        }
    };
    html! {
        @if table.rows.len() > LONGEST_OPEN_TABLE {
            details { summary { (table.caption) " (" (table.rows.len()) " rows)" } (grid) }
        } @else {
            @if !table.caption.is_empty() { p.caption { (table.caption) } }
            (grid)
        }
    }
}

pub(super) fn warnings(warnings: &[Warning]) -> Markup {
    html! {
        @for warning in warnings {
            div.warning {
                @if warning.cases.is_empty() { (warning.text) } @else {
                    details open[warning.cases.len() <= MOST_VALUES] {
                        summary { (warning.text) }
                        ul {
                            @for case in warning.cases.iter().take(MOST_CASES) { li { (case) } }
                            @if warning.cases.len() > MOST_CASES { li { "and " (warning.cases.len() - MOST_CASES) " more" } }
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn cases(view: &View<'_>) -> Markup {
    let is_detailed = view.summary.outcomes().count() <= MOST_DETAILED;
    html! {
        @for summary in tables_by_file(view.sources) { (table(&summary)) }
        @if is_detailed {
            details {
                summary { "Every metric and note" }
                @for details in detailed_tables(view) { (table(&details)) }
            }
        } @else {
            p.remark { code { "dmlbench export" } " lists every other metric." }
        }
    }
}

/// The cases of the newest file, and then those that only an older one has, marked as old.
fn tables_by_file(sources: &[Source]) -> Vec<Table> {
    let mut seen = HashSet::new();
    let mut tables = Vec::new();
    for (age, source) in sources.iter().rev().enumerate() {
        let cases = source.summary.outcomes().map(|outcome| &outcome.case);
        let own: HashSet<_> = cases.filter(|case| seen.insert(*case)).collect();
        if own.is_empty() {
            continue;
        }
        let mut summary = source.summary.clone();
        summary.retain(|case| own.contains(case));
        for mut table in summary.tables() {
            if age > 0 {
                table.caption = format!("Older, from {}: {}", source.origin.title(), table.caption);
            }
            tables.push(table);
        }
    }
    tables
}

/// For each workload, a column for each stored metric and each note.
fn detailed_tables(view: &View<'_>) -> Vec<Table> {
    let of_family = |outcomes: Vec<&Outcome>| {
        let keys = Keys::of(outcomes.iter().map(|outcome| &outcome.case));
        let cells = |outcome: &&Outcome| {
            let stored = outcome.rows.iter().filter(|row| row.baseline.is_none());
            let figures = stored.map(|row| (printable(&row.metric), row.show()));
            let notes = view
                .details
                .get(&outcome.case)
                .into_iter()
                .flat_map(|detail| &detail.notes);
            let older = view.older_source(&outcome.case);
            let older = older.map(|source| ("old, from".to_owned(), source.origin.title()));
            let figures = older.into_iter().chain(figures);
            let cells = figures.chain(notes.map(|(key, notes)| (printable(key), values(notes))));
            group_by(cells, |(title, _)| title.clone())
        };
        let lines = outcomes.iter().map(cells).collect_vec();
        let titles: IndexSet<&String> = lines.iter().flat_map(|line| line.keys()).collect();
        let rows = outcomes.iter().zip(&lines).map(|(outcome, line)| {
            let cell = |title: &&String| {
                line.get(*title)
                    .into_iter()
                    .flatten()
                    .map(|(_, text)| text)
                    .join("; ")
            };
            keys.cells(&outcome.case)
                .into_iter()
                .chain(titles.iter().map(cell))
                .collect()
        });
        let header = keys.varying.iter().chain(titles.iter().copied()).cloned();
        Table::new(heading(&keys.shared), header.collect(), rows.collect())
    };
    view.summary.families().into_iter().map(of_family).collect()
}

fn values(values: &IndexSet<String>) -> String {
    let listed = values.iter().take(MOST_VALUES).join("; ");
    match values.len().saturating_sub(MOST_VALUES) {
        0 => listed,
        more => format!("{listed}; and {more} more"),
    }
}

pub(super) fn provenance(sources: &[Source]) -> Markup {
    html! {
        @for (index, source) in sources.iter().enumerate() {
            details open[index + 1 == sources.len()] {
                summary {
                    @if sources.len() > 1 { (index + 1) ". " }
                    (source.origin.name) ": " (units::count(source.launches, "launch"))
                    @if let Some(started) = &source.origin.started { ", started " (started) }
                    @if !source.origin.tags.is_empty() { ", " (tags::show(&source.origin.tags)) }
                }
                dl { @for (key, facts) in &source.origin.facts { dt { (key) } dd { (values(facts)) } } }
                @for (name, text) in &source.texts { details { summary { (name) } pre { (text) } } }
            }
        }
    }
}
