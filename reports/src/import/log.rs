//! What the logs of OSU and nccl-tests share: launchers' prefixes, signs of failure, and numbers.

use super::{ImportOptions, Run, nccl, osu};
use crate::{Case, names, printable};

/// What the benchmarks, MPI libraries and Slurm print when a run dies.
const FAILURES: [&str; 12] = [
    "Test NCCL failure",
    "Test CUDA failure",
    "Test failure",
    "Test timeout",
    "DATA VALIDATION ERROR",
    "MPI_ABORT was invoked",
    "exited on signal",
    "exited with non-zero status",
    "BAD TERMINATION",
    "Segmentation fault",
    "DUE TO TIME LIMIT",
    "Exited with exit code",
];

/// A line without its launcher's prefix and outer spaces.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub(super) number: usize,
    pub(super) text: &'a str,
}

impl<'a> Line<'a> {
    /// The text after a leading `#`.
    pub(super) fn comment(self) -> Option<&'a str> {
        self.text.strip_prefix('#').map(str::trim)
    }

    /// A complaint that names and quotes this line.
    pub(super) fn fault(self, reason: &str) -> String {
        let quoted = &self.text[..self.text.floor_char_boundary(160)];
        format!("line {}: {reason}: `{}`", self.number, printable(quoted))
    }

    /// A field of this line as a positive number.
    pub(super) fn positive(self, field: &str) -> Result<f64, String> {
        let number = field
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite() && *number > 0.0);
        number.ok_or_else(|| self.fault("a time or bandwidth is not a positive number"))
    }
}

/// Takes off the `[1,0]<stdout>:` of `mpirun --tag-output`, or the `0:` of `srun --label`.
fn without_prefix(line: &str) -> &str {
    let line = line.trim();
    let is_prefix = |head: &str| {
        (head.starts_with('[') && head.ends_with("<stdout>")) || head.parse::<u32>().is_ok()
    };
    match line.split_once(':') {
        Some((head, rest)) if is_prefix(head) => rest.trim(),
        _ => line,
    }
}

/// The runs in a log, or why it is refused.
pub(super) fn parse(text: &str, options: &ImportOptions) -> Result<Vec<Run>, String> {
    let text = anstream::adapter::strip_str(text).to_string();
    let (mut osu, mut nccl) = (osu::Parser::new(options), nccl::Parser::new(options));
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (number, text) in (1..).zip(lines.map(without_prefix)) {
        let line = Line { number, text };
        if FAILURES.iter().any(|sign| text.contains(sign)) {
            return Err(line.fault("the run failed"));
        }
        if nccl::begins_a_test(line) {
            osu.end_test()?;
        }
        osu.line(line)?;
        nccl.line(line)?;
    }
    let mut runs = osu.finish()?;
    runs.extend(nccl.finish()?);
    if runs.is_empty() {
        return Err(
            "it has neither an `# OSU ... Test` title nor a table of nccl-tests; for \
                    criterion, name its folder, such as target/criterion"
                .to_owned(),
        );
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

/// The ranks that a log states, which the user's must not contradict.
pub(super) fn ranks(stated: Option<u32>, options: &ImportOptions) -> Result<Option<u32>, String> {
    match (stated, options.ranks) {
        (Some(stated), Some(given)) if stated != given => Err(format!(
            "the log is of {stated} ranks, but --ranks says {given}"
        )),
        _ => Ok(stated.or(options.ranks)),
    }
}
