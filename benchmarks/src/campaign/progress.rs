//! What a campaign says while it runs: a bar on a terminal, and a line per block in a log.

use std::collections::HashSet;

use dmlbench_reports::{Case, printable};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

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
        let style =
            ProgressStyle::with_template("{bar:20} {pos}/{len} launches, {eta} left  {wide_msg}");
        bar.set_style(style.expect("the template is valid"));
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

    pub(super) fn show(&self, case: &Case) {
        self.bar.set_message(printable(&case.to_string()));
    }

    pub(super) fn warn(&self, line: String) {
        self.bar.suspend(|| output::note(line));
    }

    pub(super) fn tell(&self, line: String) {
        if !self.quiet {
            self.warn(line);
        }
    }

    /// Says the line where there is no bar.
    pub(super) fn log(&self, line: String) {
        if self.bar.is_hidden() {
            self.tell(line);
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
