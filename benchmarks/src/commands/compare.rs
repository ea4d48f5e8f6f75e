//! `dmlbench compare`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use dmlbench_reports::{Comparison, Decision, Gate, MoreLaunches, Pairing, Verdict, compare};

use super::Command;
use super::selection::Selection;
use crate::closing::{Closing, Line, Next, Whence, results_in};
use crate::exit::Exit;
use crate::{Harness, output, quantity, results};

#[derive(clap::Args)]
pub(super) struct Compare {
    /// The results before the change
    #[arg(value_name = "BASE.h5")]
    base: PathBuf,
    /// The results after it
    #[arg(value_name = "NEW.h5")]
    new: PathBuf,
    /// The change that counts as a regression [default: 5%, or that of the gate that made the files]
    #[arg(long, value_name = "SHARE", value_parser = quantity::share)]
    threshold: Option<f64>,
    /// What to compare; `speedup` also compares across machines [default: time, or the gate's]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// What to write
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Markdown,
    Json,
}

impl Command for Compare {
    const ABOUT: &str = "Say of each case whether it has regressed\n\n\
        The exit status is 0 if none has, 1 if a case regressed, failed or vanished, and 3 if one \
        is inconclusive or not comparable. The two files of one `dmlbench gate` are judged by its \
        rule.";
    const EXAMPLES: &str = "dmlbench compare base.h5 new.h5\n\
        dmlbench compare base.h5 new.h5 --metric speedup --threshold 10% --format markdown";

    fn run(self, harness: &Harness) -> Result<Exit> {
        // One file's raw samples are dropped before the other's are read.
        let summary = |path| self.selection.summary(path, harness);
        let (base, new) = (summary(&self.base)?, summary(&self.new)?);
        let mut gate = Gate::between(&base, &new);
        gate.metric = self.metric.unwrap_or(gate.metric);
        gate.threshold = self.threshold.unwrap_or(gate.threshold);
        let verdicts = compare(&base, &new, &gate)?;
        let closing = closing(&verdicts, &[self.base, self.new]);
        conclude(&verdicts, self.format, &closing)
    }
}

/// Whether only more launches stand between these verdicts and a decision.
pub(super) fn is_open(verdicts: &Comparison) -> bool {
    let mut all = verdicts.changes.iter().map(|change| change.verdict);
    verdicts.decision() == Decision::Undecided && all.any(|one| one == Verdict::Inconclusive)
}

/// The last lines for the verdicts on a base's file and a new one.
pub(super) fn closing(verdicts: &Comparison, files: &[PathBuf; 2]) -> Closing {
    let settled = is_open(verdicts).then(|| settle(verdicts, &files[1]));
    Closing {
        statements: vec![verdicts.statement()],
        place: results_in(files),
        next: match settled {
            Some(Ok(next)) => next,
            Some(Err(advice)) => Next::report(files).advising(Some(advice)),
            None => Next::report(files),
        },
    }
}

/// Only the new side can be run again from here: this binary is not the one that the base measured.
fn settle(verdicts: &Comparison, new: &Path) -> Result<Next, String> {
    const BY_GATE: &str = "`dmlbench gate` launches both sides in turn until it knows.";
    let results = results::open(new).map_err(|_| BY_GATE)?;
    if Pairing::of(&results).is_some() {
        return Err("To go on, repeat the `dmlbench gate` command with --resume.".to_owned());
    }
    let needs = verdicts.changes.iter();
    let needs = needs.filter_map(|one| Some((one.launches_needed?, one.base.as_ref()?.launches)));
    let (launches, of_base) = needs.max().ok_or(BY_GATE)?;
    if of_base < launches {
        return Err(format!(
            "About {launches} launches of each side would settle it; {BY_GATE}"
        ));
    }
    let more = MoreLaunches {
        launches,
        should_decide: true,
    };
    let (rerun, out) = Next::rerun(&results, more, new, Whence::read(new))?;
    Ok(rerun.then(Line::typed().replacing(new, &out)))
}

/// Prints the verdicts. As text, they end with the closing lines.
pub(super) fn conclude(comparison: &Comparison, format: Format, closing: &Closing) -> Result<Exit> {
    match format {
        Format::Markdown => output::print(comparison.markdown())?,
        Format::Json => {
            output::warn(&comparison.warnings);
            output::print(comparison.json())?;
        }
        Format::Text => {
            results::print_tables(&comparison.tables())?;
            output::warn(&comparison.warnings);
            closing.print()?;
        }
    }
    Ok(comparison.decision().into())
}
