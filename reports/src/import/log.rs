//! What the logs of OSU and nccl-tests share: lines, signs of failure, and the keys of a case.

use std::time::SystemTime;

use super::prefix::Prefix;
use super::run::typed;
use super::{ImportOptions, Run, nccl, osu};
use crate::{Case, names, printable};

/// What the benchmarks and MPI libraries print when a run dies.
const FAILURES: [&str; 22] = [
    "Test NCCL failure",
    "Test CUDA failure",
    "Test HIP failure",
    ": Test failure ",
    "Test timeout (",
    "DATA VALIDATION ERROR",
    "MPI_ABORT was invoked",
    "called MPI_Abort",
    "*** An error occurred in MPI",
    "Fatal error in PMPI",
    "Fatal error in MPI",
    "Process received signal",
    "] Caught signal ",
    "exited on signal",
    "died from signal",
    "exited with non-zero status",
    "returned a non-zero exit code",
    "BAD TERMINATION",
    "Segmentation fault",
    "Bus error",
    "(core dumped)",
    "Exited with exit code",
];

/// What schedulers and test drivers print when they stop a job.
const STOPS: [&str; 16] = [
    "CANCELLED AT",
    "DUE TO TIME LIMIT",
    "DUE TO PREEMPTION",
    "DUE TO NODE FAILURE",
    "Job step aborted",
    "Force Terminated",
    "oom-kill event",
    "oom_kill event",
    "PBS: job killed",
    "TERM_RUNLIMIT",
    "TERM_MEMLIMIT",
    "TERM_PREEMPT",
    "TERM_OWNER",
    "TERM_ADMIN",
    "time limit for job execution has been reached",
    "***Timeout",
];

/// How a line of the shell or of `srun` ends, when a signal has stopped a process.
const SIGNALS: [&str; 5] = ["Killed", "Terminated", "Aborted", "Out Of Memory", "^C"];

/// A line without its launcher's prefix and outer spaces.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub(super) number: usize,
    pub(super) text: &'a str,
    /// The date in the prefix of the last heading.
    pub(super) date: Option<SystemTime>,
    /// Whether the file ends in it, without a line end.
    pub(super) is_cut: bool,
}

impl<'a> Line<'a> {
    /// The text after a leading `#`.
    pub(super) fn comment(self) -> Option<&'a str> {
        self.text.strip_prefix('#').map(str::trim)
    }

    /// A complaint that names and quotes this line.
    pub(super) fn fault(self, reason: &str) -> String {
        fault(self.number, self.text, reason)
    }
}

/// As much of a text as a complaint quotes.
pub(super) fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(160)]
}

pub(super) fn fault(line: usize, text: &str, reason: &str) -> String {
    format!("line {line}: {reason}: `{}`", printable(excerpt(text)))
}

pub(super) const NOT_POSITIVE: &str = "a time or bandwidth is not a positive number";

/// The lines with their numbers. A progress bar's `\r` begins a new line only where nothing else does.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let end = if text.contains('\n') { '\n' } else { '\r' };
    (1..).zip(text.split(end)).flat_map(|(number, line)| {
        let parts = line.trim_end_matches('\r').split('\r');
        parts.map(move |part| (number, part))
    })
}

pub(super) fn check_for_failures(text: &str) -> Result<(), String> {
    let first = |signs: &[&str]| signs.iter().filter_map(|sign| text.find(sign)).min();
    let mut offset = 0;
    let signal = text.split_inclusive(['\n', '\r']).find_map(|line| {
        offset += line.len();
        let last = line.rsplit(": ").next()?.trim();
        SIGNALS.contains(&last).then_some(offset - line.len())
    });
    let found = [
        (first(&FAILURES), "the run failed"),
        (first(&STOPS), "the job did not finish"),
        (signal, "the job did not finish"),
    ];
    let found = found.map(|(at, reason)| Some((at?, reason)));
    let Some((at, reason)) = found.into_iter().flatten().min() else {
        return Ok(());
    };
    let (number, before) = lines(&text[..at]).last().unwrap_or((1, ""));
    let after = text[at..].split(['\n', '\r']).next().unwrap_or_default();
    Err(fault(number, format!("{before}{after}").trim(), reason))
}

/// The runs in a log, or why it is refused.
pub(super) fn parse(text: &str, options: &ImportOptions) -> Result<Vec<Run>, String> {
    check_for_failures(text)?;
    let (mut osu, mut nccl) = (osu::Parser::new(options), nccl::Parser::new(options));
    let mut prefix = Prefix::default();
    let mut lines = lines(text).peekable();
    while let Some((number, text)) = lines.next() {
        let text = prefix.strip(text);
        let line = Line {
            number,
            text: &text,
            date: prefix.date,
            is_cut: lines.peek().is_none(),
        };
        if nccl::begins_a_test(line) {
            osu.end_test()?;
        }
        if osu::is_title(line) {
            nccl.forget_heading();
        }
        osu.line(line)?;
        nccl.line(line)?;
    }
    let mut runs = osu.finish()?;
    runs.extend(nccl.finish()?);
    if runs.is_empty() {
        return Err("it has no table of times or bandwidths".to_owned());
    }
    Ok(runs)
}

/// The keys that both tools' cases begin with.
pub(super) fn collective(tool: &str, operation: &str, algo: &str, ranks: Option<u32>) -> Case {
    let case = Case::new()
        .with(names::WORKLOAD, "collective")
        .with(names::OPERATION, operation)
        .with("tool", tool)
        .with("algo", algo);
    match ranks {
        Some(ranks) => case.with(names::RANKS, ranks),
        None => case,
    }
}

/// The keys in the comment that dmlbench prints above its tables in these tools' formats:
/// ``dmlbench 0.1.0, measured: `algo=ring ranks=2` ``.
pub(super) fn own_keys(comment: &str) -> Option<Case> {
    let (_, keys) = comment.strip_prefix("dmlbench ")?.split_once(": `")?;
    let mut entries: Vec<(&str, String)> = Vec::new();
    for word in keys.strip_suffix('`')?.split_whitespace().take(256) {
        match (word.split_once('='), entries.last_mut()) {
            (Some((key, value)), _) => entries.push((key, value.to_owned())),
            (None, Some((_, value))) => *value += &format!(" {word}"),
            (None, None) => return None,
        }
    }
    let keys = entries.into_iter().map(|(key, value)| (key, typed(&value)));
    Some(Case::from_iter(keys).with("tool", "dmlbench"))
}

/// The ranks among such keys, which the user's must not contradict.
pub(super) fn own_ranks(keys: &Case, options: &ImportOptions) -> Result<Option<u32>, String> {
    let stated = keys.number(names::RANKS).map(|ranks| ranks as u32);
    let stated = stated.filter(|ranks| *ranks > 0);
    match (stated, options.ranks) {
        (Some(stated), Some(given)) if stated != given => Err(other_ranks(stated, given)),
        _ => Ok(stated),
    }
}

pub(super) fn other_ranks(stated: u32, given: u32) -> String {
    format!("the log is of {stated} ranks, but --ranks says {given}")
}

/// `case` with every key of `keys`.
pub(super) fn with_keys(case: Case, keys: &Case) -> Case {
    keys.iter()
        .fold(case, |case, (key, value)| case.with(key, value.clone()))
}
