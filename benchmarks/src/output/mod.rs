//! Standard output and standard error, either of which may be a closed pipe.

mod table;

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use dmlbench_reports::{Case, Table, Warning, printable};
use itertools::Itertools;

const USUAL_WIDTH: usize = 100;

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

/// Writes warnings to standard error, and a line that sets them off from what follows.
pub(crate) fn warn(warnings: &[Warning]) {
    for warning in warnings {
        for (index, line) in warning.to_string().lines().enumerate() {
            note(match index {
                0 => sentence(&format!("warning: {line}"), ""),
                _ => sentence(line.trim_start(), "  "),
            });
        }
    }
    if !warnings.is_empty() {
        note("");
    }
}

/// The width of standard output, if it is a terminal.
fn terminal_width() -> Option<usize> {
    terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| usize::from(width.0))
}

/// The width that the user has asked for, or that of the terminal.
fn known_width() -> Option<usize> {
    let asked = std::env::var("COLUMNS").ok();
    let asked = asked.and_then(|columns| columns.parse().ok());
    asked.filter(|columns| *columns > 0).or_else(terminal_width)
}

/// Breaks lines at spaces only, and indents the first and the others.
pub(crate) fn wrap(text: &str, width: usize, first: &str, others: &str) -> String {
    let options = textwrap::Options::new(width)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(
        text,
        options.initial_indent(first).subsequent_indent(others),
    )
}

/// A sentence that fits the terminal. In a pipe it stays one line, which `grep` can find.
pub(crate) fn sentence(text: &str, indent: &str) -> String {
    let width = known_width().unwrap_or(usize::MAX);
    wrap(&printable(text), width, indent, &format!("{indent}  "))
}

/// Lays out rows under a header, within the terminal's width or else a hundred columns.
pub(crate) fn table(header: &[impl AsRef<str>], rows: &[Vec<String>]) -> String {
    captioned("", header, rows)
}

/// A table under its caption.
pub(crate) fn captioned(caption: &str, header: &[impl AsRef<str>], rows: &[Vec<String>]) -> String {
    table::fit(caption, header, rows, &[], width())
}

/// A table without its empty columns, and without as many of the `dispensable` as it must, in
/// their order.
pub(crate) fn abridged(header: &[&str], rows: Vec<Vec<String>>, dispensable: &[&str]) -> String {
    let header = header.iter().map(ToString::to_string).collect();
    let Table { header, rows, .. } = Table::new(String::new(), header, rows);
    table::fit("", &header, &rows, dispensable, width())
}

/// A table whose lines each begin with `indent`.
pub(crate) fn indented(header: &[String], rows: &[Vec<String>], indent: &str) -> String {
    let room = width().saturating_sub(indent.len());
    textwrap::indent(&table::fit("", header, rows, &[], room), indent)
}

/// The columns that tables must fit.
pub(crate) fn width() -> usize {
    known_width().unwrap_or(USUAL_WIDTH)
}

/// A table that scripts read: unless it goes to a terminal, each row is one whole line.
pub(crate) fn listing(header: &[impl AsRef<str>], rows: &[Vec<String>]) -> String {
    table::fit(
        "",
        header,
        rows,
        &[],
        terminal_width().unwrap_or(usize::MAX),
    )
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
