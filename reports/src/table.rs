//! Tables of text, and the split of cases into what they share and what tells them apart.

use std::hash::Hash;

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
    /// The titles of columns that hold remarks on their row.
    pub const NOTES: [&str; 2] = ["note", "trouble"];

    /// A table of named cells. Columns come in the given order, and empty ones are left out.
    #[doc(hidden)]
    pub fn new(caption: String, header: Vec<String>, rows: Vec<Vec<String>>) -> Self {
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
    /// The keys that all cases have, with the same value.
    pub(crate) shared: Case,
    /// The others, in the order of their first use.
    pub(crate) varying: Vec<String>,
}

impl Keys {
    pub(crate) fn of<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Self {
        let mut seen: IndexMap<&str, (&Value, usize)> = IndexMap::new();
        let mut count = 0;
        for case in cases {
            count += 1;
            for (key, value) in case.iter() {
                let (first, agreeing) = seen.entry(key).or_insert((value, 0));
                *agreeing += usize::from(*first == value);
            }
        }
        let mut keys = Self::default();
        for (key, (value, agreeing)) in seen {
            if agreeing == count {
                keys.shared.set(key, value.clone());
            } else {
                keys.varying.push(key.to_owned());
            }
        }
        keys
    }

    /// One cell for each varying key.
    pub(crate) fn cells(&self, case: &Case) -> Vec<String> {
        let cell = |key: &String| case.get_or_default(key).map(|value| show_value(key, value));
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
        let omitted = self.varying.iter().filter(|key| case.get(key).is_none());
        let defaults = omitted.filter_map(|key| Some((key.as_str(), case.get_or_default(key)?)));
        let brief: Case = (varying.chain(defaults))
            .map(|(key, value)| (key, value.clone()))
            .collect();
        show_case(if brief == Case::new() { case } else { &brief })
    }
}

/// What cases must share to stand in one table.
pub(crate) fn family(case: &Case) -> [Option<&Value>; 2] {
    [names::WORKLOAD, names::OPERATION].map(|key| case.get(key))
}

/// Groups items by a key, keeping the order in which keys first appear.
pub(crate) fn group_by<T, K: Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> IndexMap<K, Vec<T>> {
    let mut groups: IndexMap<K, Vec<T>> = IndexMap::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}
