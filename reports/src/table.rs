//! Tables of text, and the split of cases into what they share and what tells them apart.

use indexmap::IndexMap;
use itertools::Itertools;

use crate::{Case, Value, names, units};

/// Text in rows and columns, ready for a terminal, Markdown or HTML.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Table {
    /// What all rows share.
    pub caption: String,
    /// The columns' titles.
    pub header: Vec<String>,
    /// The cells, a full row at a time.
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// A table of named cells. Columns come in the given order, and empty ones are left out.
    pub(crate) fn new(caption: String, header: Vec<String>, rows: Vec<Vec<String>>) -> Self {
        let used: Vec<bool> = (0..header.len())
            .map(|column| rows.iter().any(|row| !row[column].is_empty()))
            .collect();
        let keep = |cells: Vec<String>| {
            let cells = cells.into_iter().zip(&used);
            cells
                .filter_map(|(cell, used)| used.then_some(cell))
                .collect()
        };
        Self {
            caption,
            header: keep(header),
            rows: rows.into_iter().map(keep).collect(),
        }
    }

    /// The table in GitHub's Markdown, with every cell kept as text.
    pub fn markdown(&self) -> String {
        let line = |cells: &[String]| {
            format!(
                "| {} |\n",
                cells.iter().map(|cell| markdown_text(cell)).join(" | ")
            )
        };
        let mut text = String::new();
        if !self.caption.is_empty() {
            text += &format!("**{}**\n\n", markdown_text(self.caption.trim()));
        }
        text += &line(&self.header);
        text += &format!("|{}\n", "---|".repeat(self.header.len()));
        text.extend(self.rows.iter().map(|row| line(row)));
        text
    }
}

/// Text that Markdown shows as it is, on one line.
pub(crate) fn markdown_text(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in printable(text).chars() {
        if r"\`*_[]<>|&~$#!@".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// Text on one line that cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// A key's value for people: sizes get their prefix, where that loses nothing.
pub(crate) fn show_value(key: &str, value: &Value) -> String {
    let size = match value {
        Value::Int(bytes) if key == names::BYTES => *bytes as f64,
        _ => return printable(&value.to_string()),
    };
    let exact = (0..5).any(|power| {
        let scaled = size / 1024_f64.powi(power);
        scaled < 1024.0 && scaled.fract() == 0.0
    });
    if exact {
        units::quantity(size, "B")
    } else {
        format!("{size} B")
    }
}

/// A case for people, such as `algo=ring, bytes=4 KiB`.
pub(crate) fn show_case(case: &Case) -> String {
    let show = |(key, value)| format!("{}={}", printable(key), show_value(key, value));
    case.iter().map(show).join(", ")
}

/// The keys of some cases, split by whether they tell the cases apart.
#[derive(Clone, Debug, Default)]
pub(crate) struct Keys {
    /// The keys with the same value in all cases that have them.
    pub(crate) shared: Case,
    /// The others, in the order of their first use.
    pub(crate) varying: Vec<String>,
}

impl Keys {
    pub(crate) fn of<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Self {
        let cases: Vec<&Case> = cases.into_iter().unique().collect();
        let mut seen: IndexMap<&str, (&Value, bool, usize)> = IndexMap::new();
        for (key, value) in cases.iter().flat_map(|case| case.iter()) {
            let (first, varies, uses) = seen.entry(key).or_insert((value, false, 0));
            *varies |= *first != value;
            *uses += 1;
        }
        let split = |absence_varies: bool| {
            let mut keys = Self::default();
            for (&key, &(value, varies, uses)) in &seen {
                if varies || (absence_varies && uses < cases.len()) {
                    keys.varying.push(key.to_owned());
                } else {
                    keys.shared.set(key, value.clone());
                }
            }
            keys
        };
        // A key that only some cases have, such as one algorithm's segment size, gets a column only
        // if two cases would look alike without it.
        let brief = split(false);
        if cases.iter().map(|case| brief.cells(case)).all_unique() {
            brief
        } else {
            split(true)
        }
    }

    /// One cell for each varying key.
    pub(crate) fn cells(&self, case: &Case) -> Vec<String> {
        let cell = |key: &String| case.get(key).map(|value| show_value(key, value));
        self.varying
            .iter()
            .map(|key| cell(key).unwrap_or_default())
            .collect()
    }

    /// The varying keys of one case, or all of them if it is the only case.
    pub(crate) fn label(&self, case: &Case) -> String {
        let varying = case
            .iter()
            .filter(|(key, _)| self.varying.iter().any(|k| k == key));
        let brief: Case = varying.map(|(key, value)| (key, value.clone())).collect();
        show_case(if brief == Case::new() { case } else { &brief })
    }
}

/// What cases must share to stand in one table.
pub(crate) fn family(case: &Case) -> [Option<&Value>; 2] {
    [names::WORKLOAD, names::OPERATION].map(|key| case.get(key))
}
