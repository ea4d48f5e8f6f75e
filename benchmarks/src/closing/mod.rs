//! How a command ends: with its answer, the place of its results, and the command to run next.

mod line;
mod next;
mod overall;
mod shown;

use std::path::Path;

use anyhow::Result;
use dmlbench_reports::{Statement, printable};

pub(crate) use line::Line;
pub(crate) use next::{Next, Whence, free_file, free_name};
pub(crate) use shown::{Shown, print_surveys};

use crate::output;

pub(crate) const NOTHING_SAVED: &str = "Nothing was saved.";

/// A command's last lines.
#[must_use]
pub(crate) struct Closing {
    /// The gravest first.
    pub(crate) statements: Vec<Statement>,
    /// Where the results are, in a sentence.
    pub(crate) place: String,
    pub(crate) next: Next,
}

fn name(file: impl AsRef<Path>) -> String {
    printable(&file.as_ref().to_string_lossy())
}

/// The sentence for any other file, such as the `"report"`.
pub(crate) fn place_of(what: &str, file: &Path) -> String {
    format!("The {what} is in {}.", name(file))
}

/// The sentence for results in these files. There may be none.
pub(crate) fn results_in(files: &[impl AsRef<Path>]) -> String {
    match files {
        [] => NOTHING_SAVED.to_owned(),
        [only] => format!("Results are in {}.", name(only)),
        [first, last] => format!("Results are in {} and {}.", name(first), name(last)),
        [first, .., last] => format!(
            "Results are in {} files, from {} to {}.",
            files.len(),
            name(first),
            name(last)
        ),
    }
}

impl Closing {
    pub(crate) fn print(&self) -> Result<()> {
        output::print(format_args!("{}\n", self.text()))
    }

    /// For a command whose standard output is for a program.
    pub(crate) fn note(&self) {
        output::note(self.text());
    }

    fn text(&self) -> String {
        let mut lines = Vec::new();
        for statement in &self.statements {
            lines.push(output::sentence(&statement.headline, ""));
            let details = statement.details.iter();
            lines.extend(details.map(|detail| output::sentence(detail, "  ")));
        }
        lines.extend(
            self.next
                .advice
                .iter()
                .map(|text| output::sentence(text, "")),
        );
        let next = format!("{} Next, {}:", self.place, self.next.purpose);
        lines.push(output::sentence(&next, ""));
        // Never wrapped, and alone on its line, so that it can be pasted.
        lines.push(format!("  {}", line::pasteable(&self.next.lines)));
        lines.join("\n")
    }
}
