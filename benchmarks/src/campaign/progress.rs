//! What a campaign says while it runs: a bar on a terminal, and a line per block in a log.

use std::collections::HashSet;

use dmlbench_reports::{Case, printable, units};
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use itertools::Itertools;

use crate::output;

pub(super) struct Progress {
    bar: ProgressBar,
    quiet: bool,
    /// What has been said, so that each launch does not say it again.
    said: HashSet<String>,
}

impl Progress {
    pub(super) fn new(quiet: bool) -> Self {
        let bar = if quiet {
            ProgressBar::hidden()
        } else {
            ProgressBar::new(0)
        };
        let style = ProgressStyle::with_template("{bar:20} {pos}/{len} launches{left}  {wide_msg}");
        let left = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            // Before the first launch has ended, there is nothing to estimate from.
            if state.pos() > 0 {
                let _ = write!(out, ", {:#} left", HumanDuration(state.eta()));
            }
        };
        bar.set_style(style.expect("the template is valid").with_key("left", left));
        Self {
            bar: bar.with_finish(ProgressFinish::AndClear),
            quiet,
            said: HashSet::new(),
        }
    }

    pub(super) fn expect(&self, launches: usize) {
        self.bar.set_length(self.bar.position() + launches as u64);
    }

    pub(super) fn advance(&self) {
        self.bar.inc(1);
    }

    /// Shows the running case by its values alone, since a line has no room for the keys.
    pub(super) fn show(&self, case: &Case) {
        let values = case.iter().map(|(_, value)| value).join(" ");
        self.bar.set_message(printable(&values));
    }

    pub(super) fn warn(&self, line: String) {
        self.bar.suspend(|| output::note(line));
    }

    pub(super) fn tell(&self, line: String) {
        if !self.quiet {
            self.warn(line);
        }
    }

    /// Says how far the run is, where no bar does.
    pub(super) fn log(&self) {
        if self.bar.is_hidden() {
            let total = units::count(self.bar.length().unwrap_or(0) as usize, "launch");
            self.tell(format!("Finished {} of {total}", self.bar.position()));
        }
    }

    /// Passes on what launchers and libraries printed.
    pub(super) fn relay(&mut self, lines: Vec<String>) {
        for line in lines {
            if self.said.insert(line.clone()) {
                self.tell(line);
            }
        }
    }
}
