//! Standard output and standard error, either of which may be a closed pipe.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, presets};
use dmlbench_reports::{Case, printable};
use itertools::Itertools;

/// Writes to standard output. A reader that has left, as `head` does, is no error.
pub(crate) fn print(text: impl Display) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes a line to standard error, in one piece so that ranks' lines do not mix.
pub(crate) fn note(text: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Lays out rows under a header, with columns of figures aligned to the right.
pub(crate) fn table(header: &[impl AsRef<str>], rows: &[Vec<String>]) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(header.iter().map(|title| printable(title.as_ref())));
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        let mut cells = rows.iter().filter_map(|row| row.get(index));
        if cells.all(|cell| !cell.starts_with(char::is_alphabetic)) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}

/// A case on one line, for a message.
pub(crate) fn case(case: &Case) -> String {
    format!("`{}`", printable(&case.to_string()))
}

/// `0-3,8`, as `taskset` and `sbatch` write a set of numbers.
pub(crate) fn ranges(numbers: impl Iterator<Item = usize>) -> String {
    let sorted = numbers.sorted().collect_vec();
    let runs = sorted.chunk_by(|a, b| a + 1 == *b);
    runs.map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    })
    .join(",")
}
