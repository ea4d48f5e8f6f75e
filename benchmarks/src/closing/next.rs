//! The command to run next.

use std::path::{Path, PathBuf};

use dmlbench_reports::{MoreLaunches, Page, Pairing, Results, Stopping, names};
use itertools::Itertools;

use super::Line;
use crate::campaign::Budget;
use crate::provenance::RUN;
use crate::results::{PARTS, beside};
use crate::suite::MOST_LAUNCHES;
use crate::workloads::time::COMMAND;
use crate::{provenance, slurm};

/// What to do next.
pub(crate) struct Next {
    /// Goes on from "Next, ".
    pub(super) purpose: String,
    /// Each runs if the one before succeeds.
    pub(super) lines: Vec<Line>,
    /// What would help, where no line can do it.
    pub(super) advice: Option<String>,
}

/// How some results came to be shown.
#[derive(Clone, Copy, Default)]
pub(crate) struct Whence<'a> {
    pub(crate) file: Option<&'a Path>,
    /// Whether this process has run their suite. Otherwise they are data from anywhere.
    pub(crate) has_run: bool,
    pub(crate) launcher: Option<&'a str>,
}

impl<'a> Whence<'a> {
    pub(crate) fn read(file: &'a Path) -> Self {
        Self {
            file: Some(file),
            ..Self::default()
        }
    }
}

/// `like` with this extension, or else the first such name with a number, that `is_free` allows.
fn first_name(like: &Path, extension: &str, is_free: impl Fn(&Path) -> bool) -> PathBuf {
    let numbered = (2..).map(|number| {
        let mut stem = like.file_stem().unwrap_or_default().to_owned();
        stem.push(format!("-{number}.{extension}"));
        like.with_file_name(stem)
    });
    let mut names = [like.with_extension(extension)].into_iter().chain(numbered);
    names
        .find(|name| is_free(name))
        .expect("the names never end")
}

/// A name for new results that replaces nothing.
pub(crate) fn free_name(like: impl AsRef<Path>) -> PathBuf {
    free_file(like, "h5")
}

/// A name with this extension that replaces nothing.
pub(crate) fn free_file(like: impl AsRef<Path>, extension: &str) -> PathBuf {
    first_name(like.as_ref(), extension, |name| {
        name.symlink_metadata().is_err()
    })
}

/// A name in this folder, which may be written to even if the results' is not.
fn here(file: &Path) -> &Path {
    Path::new(file.file_name().unwrap_or_default())
}

impl Next {
    pub(crate) fn new(purpose: impl Into<String>, line: Line) -> Self {
        Self {
            purpose: purpose.into(),
            lines: vec![line],
            advice: None,
        }
    }

    pub(crate) fn then(mut self, line: Line) -> Self {
        self.lines.push(line);
        self
    }

    pub(crate) fn advising(mut self, advice: Option<String>) -> Self {
        self.advice = advice;
        self
    }

    /// The report of these files, named after the last.
    pub(crate) fn report(files: &[impl AsRef<Path>]) -> Self {
        let last = files.last().map_or(Path::new("report"), AsRef::as_ref);
        Self::report_by(Line::new("report").files(files), last)
    }

    /// A line of `report` that lacks its page, which is named after `file`.
    pub(crate) fn report_by(line: Line, file: &Path) -> Self {
        let is_free = |page: &Path| page.symlink_metadata().is_err() || Page::is_at(page);
        let page = first_name(here(file), "html", is_free);
        Self::new("to see the figures", line.set("--out", page))
    }

    /// After one set of results: finishing them, settling what is open, or else `fallback`.
    pub(crate) fn after(
        results: &Results,
        more: Option<MoreLaunches>,
        whence: Whence<'_>,
        fallback: fn(&Path) -> Self,
    ) -> Self {
        let Some(file) = whence.file else {
            return Self::save(results, more);
        };
        if let Some(next) = Self::finish(results, file, whence) {
            return next;
        }
        let Some(more) = more else {
            return fallback(file);
        };
        match Self::rerun(results, more, file, whence) {
            Ok((next, _)) => next,
            Err(advice) => fallback(file).advising(Some(advice)),
        }
    }

    /// The line as it was typed, with a file to keep its results.
    fn save(results: &Results, more: Option<MoreLaunches>) -> Self {
        let line = Line::repeating(results);
        let out = free_name(line.command());
        match more {
            Some(more) => Self::new(purpose(more), launching(line, more).set("--out", out)),
            None => Self::keep(line),
        }
    }

    /// A line that saves nothing, with a file for its results.
    pub(crate) fn keep(line: Line) -> Self {
        let out = free_name(line.command());
        Self::new("to keep them for a report", line.set("--out", out))
    }

    /// The line of a sequential run again, with more of whatever ran out after so many blocks.
    pub(crate) fn go_on(out: &Path, budget: Budget, blocks: usize) -> Self {
        const FEWEST_BLOCKS: i64 = 200;
        let line = Line::typed().without_words(&["--force", "--resume"]);
        let line = line.set("--out", out).with(["--resume"]);
        let line = if blocks >= budget.blocks as usize {
            let most = (2 * i64::from(budget.blocks)).clamp(FEWEST_BLOCKS, MOST_LAUNCHES);
            line.set("--max-launches", most.to_string())
        } else {
            let minutes = (2 * budget.time).as_secs().div_ceil(60).max(1);
            line.set("--budget", format!("{minutes}min"))
        };
        Self::new("to launch what is undecided", line)
    }

    /// Runs what a file lacks and what has failed, if there is any and it can be run from here.
    fn finish(results: &Results, file: &Path, whence: Whence<'_>) -> Option<Self> {
        let mut records = results.launches.iter().flat_map(|launch| &launch.records);
        let has_failed = records.any(|record| record.status.is_failure());
        let is_unfinished = results.launches.is_empty() || beside(file, PARTS).is_dir();
        let run = results.provenance.get(RUN)?;
        let is_one_run = results.launches.iter().all(|one| one.id.starts_with(run));
        if !(has_failed || is_unfinished) || !is_one_run {
            return None;
        } else if is_submitted(file) {
            let line = Line::new("status").files([file]);
            return Some(Self::new("to see what became of its jobs", line));
        }
        let purpose = match has_failed {
            true => "to try the failed cases again",
            false => "to run the rest",
        };
        let line = from_file("resume", results, file, whence).ok()?;
        Some(Self::new(purpose, line))
    }

    /// A fresh run with more launches and the file that it writes, or else what to do by hand.
    pub(crate) fn rerun(
        results: &Results,
        more: MoreLaunches,
        file: &Path,
        whence: Whence<'_>,
    ) -> Result<(Self, PathBuf), String> {
        let line = from_file("rerun", results, file, whence).map_err(|how| {
            let aim = if more.should_decide {
                "decide it"
            } else {
                "be surer"
            };
            format!("It would take {} launches to {aim}: {how}.", launches(more))
        })?;
        let out = free_name(if whence.has_run { file } else { here(file) });
        let line = launching(line, more).set("--out", &out);
        Ok((Self::new(purpose(more), line), out))
    }
}

fn purpose(more: MoreLaunches) -> String {
    match more.should_decide {
        true => format!("to decide it with {} launches", launches(more)),
        false => format!("to be surer with {} launches", launches(more)),
    }
}

fn launches(more: MoreLaunches) -> usize {
    more.launches.min(MOST_LAUNCHES as usize)
}

fn launching(line: Line, more: MoreLaunches) -> Line {
    line.set("--launches", launches(more).to_string())
}

fn is_submitted(file: &Path) -> bool {
    beside(file, slurm::FOLDER).is_dir()
}

/// A command that runs a file's suite, or what to do instead where it cannot or must not.
fn from_file(
    command: &str,
    results: &Results,
    file: &Path,
    whence: Whence<'_>,
) -> Result<Line, &'static str> {
    let has_commands = results.cases.iter().any(|case| case.get(COMMAND).is_some());
    let facts = |name| {
        let launches = results.launches.iter();
        launches.filter_map(move |launch| results.fact(launch, name))
    };
    let is_elsewhere = || {
        let cpu = provenance::here().swap_remove(names::CPU);
        !facts(names::CPU)
            .dedup()
            .all(|model| Some(model) == cpu.as_deref())
            || facts("SLURM_JOB_ID").next().is_some() && !slurm::in_allocation()
    };
    if results.suite.is_empty() {
        return Err("import or merge several runs together");
    } else if Pairing::of(results).is_some() {
        return Err("repeat the `dmlbench gate` command with --resume");
    } else if Stopping::of(results).is_some() {
        return Err("repeat the `dmlbench reproduce` command with --resume");
    } else if is_submitted(file) {
        return Err("submit the suite again with that --launches");
    } else if !whence.has_run && is_elsewhere() {
        return Err("give that --launches to `dmlbench rerun` where this file was measured");
    } else if !whence.has_run && has_commands {
        // A pasted line must not run a stranger's commands.
        return Err(
            "give `dmlbench rerun` that --launches and, if you trust the file, --allow-commands",
        );
    }
    let line = Line::new(command).files([file]);
    let line = line.with(has_commands.then_some("--allow-commands"));
    Ok(match whence.launcher {
        Some(launcher) => line.set("--launcher", launcher),
        None => line,
    })
}
