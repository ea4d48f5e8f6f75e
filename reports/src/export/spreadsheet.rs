//! CSV whose cells a spreadsheet takes for text, and never for formulas.

use itertools::Itertools;

use crate::Value;

/// A spreadsheet runs a cell that begins like a formula; a leading apostrophe keeps it text.
pub fn inert(text: &str) -> String {
    let is_formula = text
        .trim_start_matches(' ')
        .starts_with(['=', '+', '-', '@', '\t', '\r', '\n']);
    format!("{}{text}", if is_formula { "'" } else { "" })
}

/// The title of a key's column, which must not be that of another column.
pub(super) fn key_title(key: &str, columns: &[&str]) -> String {
    match columns.contains(&key) {
        true => format!("case.{key}"),
        false => inert(key),
    }
}

pub(super) fn key_cell(value: Option<&Value>) -> String {
    match value {
        Some(Value::Text(text)) => inert(text),
        other => other.iter().join(""),
    }
}

pub(super) fn csv_text(
    header: Vec<String>,
    lines: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for line in [header].into_iter().chain(lines) {
        writer
            .write_record(line)
            .expect("all lines are equally long");
    }
    let bytes = writer.into_inner().expect("writing to memory cannot fail");
    String::from_utf8(bytes).expect("the cells are UTF-8")
}
