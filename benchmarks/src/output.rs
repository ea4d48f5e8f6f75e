//! Standard output and standard error, either of which may be a closed pipe.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, ContentArrangement, presets};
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

/// The width of standard output, if it is a terminal.
fn terminal_width() -> Option<u16> {
    terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0)
}

/// Lays out rows under a header. On a terminal, cells wrap to fit it.
pub(crate) fn table(header: &[impl AsRef<str>], rows: &[Vec<String>]) -> String {
    lay_out(header, rows, terminal_width())
}

/// A table under its caption.
pub(crate) fn captioned(caption: &str, header: &[String], rows: &[Vec<String>]) -> String {
    captioned_within(caption, header, rows, terminal_width())
}

/// Where the table is too wide, the columns that say the same in every row join the caption.
fn captioned_within(
    caption: &str,
    header: &[String],
    rows: &[Vec<String>],
    width: Option<u16>,
) -> String {
    let (mut caption, whole) = (printable(caption), lay_out(header, rows, None));
    let Some(room) = width.map(usize::from) else {
        return format!("{caption}\n{whole}");
    };
    let (mut header, mut rows) = (header.to_vec(), rows.to_vec());
    if rows.len() > 1 && whole.lines().any(|line| line.chars().count() > room) {
        let mut shared = Vec::new();
        for column in (0..header.len()).rev() {
            if rows.iter().map(|row| &row[column]).all_equal() {
                shared.push(printable(&format!(
                    "{}={}",
                    header.remove(column),
                    rows[0][column]
                )));
                rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
        shared.extend((!caption.is_empty()).then_some(caption));
        caption = shared.iter().rev().join(", ");
    }
    let options = textwrap::Options::new(room).word_splitter(textwrap::WordSplitter::NoHyphenation);
    format!(
        "{}\n{}",
        textwrap::fill(&caption, options),
        lay_out(&header, &rows, width)
    )
}

/// Columns of figures are aligned to the right.
fn lay_out(header: &[impl AsRef<str>], rows: &[Vec<String>], width: Option<u16>) -> String {
    let mut table = comfy_table::Table::new();
    if let Some(width) = width {
        table.set_width(width);
        table.set_content_arrangement(ContentArrangement::Dynamic);
    }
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

#[test]
fn a_table_fits_its_terminal_and_loses_nothing() {
    let line = |cells: [&str; 3]| cells.map(str::to_owned).to_vec();
    let header = line(["algo", "time", "evidence"]);
    let rows = ["ring", "tree"].map(|algo| line([algo, "1.14 ms [0.989, 1.32]", "measured"]));
    let rows = [&rows[..], &[line(["mpi", "1 ms", "measured"])]].concat();
    let within = |width| captioned_within("ranks=2", &header, &rows, width);
    assert_eq!(within(Some(80)), within(None));
    let narrow = within(Some(30));
    assert!(
        narrow.starts_with("ranks=2, evidence=measured\n"),
        "{narrow}"
    );
    assert_eq!(narrow.lines().count(), 5, "{narrow}");
    assert!(within(Some(20)).lines().all(|line| line.len() <= 20));
}
