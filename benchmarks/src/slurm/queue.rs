//! Submitting a campaign's jobs, and finding out what became of them.
//!
//! `sacct` is never asked, since many sites have no accounting. `squeue` knows a job until a few
//! minutes after its end, and from then on its log tells.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::{FOLDER, Scripts};
use crate::results;

/// One line per submission: the measuring job's number, the collecting job's, and the blocks.
const LEDGER: &str = "jobs.jsonl";

/// What became of the job that was to run a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum BlockState {
    Done,
    Pending,
    Running,
    Failed,
    #[strum(serialize = "timed out")]
    TimedOut,
    Cancelled,
    #[strum(serialize = "not started")]
    NotStarted,
}

impl BlockState {
    pub(crate) fn is_active(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }

    fn of_slurm(state: &str) -> Self {
        match state {
            "TIMEOUT" | "DEADLINE" => Self::TimedOut,
            "CANCELLED" | "PREEMPTED" | "REVOKED" => Self::Cancelled,
            "COMPLETED" | "FAILED" | "NODE_FAIL" | "BOOT_FAIL" | "OUT_OF_MEMORY" => Self::Failed,
            "RUNNING" | "COMPLETING" | "SUSPENDED" | "STOPPED" | "SIGNALING" => Self::Running,
            _ => Self::Pending,
        }
    }

    /// Slurm writes `*** JOB 7 ON n1 CANCELLED AT ... DUE TO TIME LIMIT ***` into a job's log.
    fn of_log(log: &str) -> Self {
        let mut lines = log.lines().rev();
        match lines.find(|line| line.contains("*** JOB") && line.contains("CANCELLED AT")) {
            Some(line) if line.contains("TIME LIMIT") => Self::TimedOut,
            Some(line) if line.contains("NODE FAILURE") || line.contains("REQUEUE") => Self::Failed,
            Some(_) => Self::Cancelled,
            None => Self::Failed,
        }
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Submission {
    measure: u64,
    collect: u64,
    /// The array's tasks. Empty where one job runs all blocks.
    blocks: Vec<u32>,
}

/// The jobs that were submitted for one results file.
pub(crate) struct Jobs {
    folder: PathBuf,
    submissions: Vec<Submission>,
    /// States by job and array task, as `squeue` has them.
    queue: HashMap<(u64, Option<u32>), BlockState>,
}

/// The last words of a Slurm command: standard output, or standard error if it wrote only there.
fn slurm(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output();
    let output =
        output.with_context(|| format!("cannot run {program}; is this a Slurm cluster?"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        bail!("{program} refused: {}", errors.trim());
    }
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(if text.is_empty() { errors } else { text }
        .trim()
        .to_owned())
}

/// Has Slurm check a script without submitting it.
pub(crate) fn test_only(script: &str) -> Result<String> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(script.as_bytes())?;
    slurm(Command::new("sbatch").arg("--test-only").arg(file.path()))
}

impl Jobs {
    pub(crate) fn of(out: &Path) -> Result<Self> {
        let folder = results::beside(out, FOLDER);
        let ledger = folder.join(LEDGER);
        let text = if ledger.exists() {
            std::fs::read_to_string(&ledger)?
        } else {
            String::new()
        };
        let submissions = text.lines().map(serde_json::from_str).try_collect();
        let mut jobs = Self {
            submissions: submissions.with_context(|| format!("{} is damaged", ledger.display()))?,
            folder,
            queue: HashMap::new(),
        };
        jobs.refresh()?;
        Ok(jobs)
    }

    /// Asks `squeue` again.
    pub(crate) fn refresh(&mut self) -> Result<()> {
        if self.submissions.is_empty() {
            return Ok(());
        }
        let numbers = self
            .submissions
            .iter()
            .flat_map(|jobs| [jobs.measure, jobs.collect]);
        let mut squeue = Command::new("squeue");
        squeue.args([
            "--noheader",
            "--array",
            "--states=all",
            "--format=%F %K %T",
            "--jobs",
        ]);
        // With two numbers or more, squeue does not take a forgotten job for an error.
        let listing = slurm(squeue.arg(numbers.format(",").to_string()))?;
        let entry = |line: &str| {
            let (job, task, state) = line.split_whitespace().collect_tuple()?;
            Some((
                (job.parse().ok()?, task.parse().ok()),
                BlockState::of_slurm(state),
            ))
        };
        self.queue = listing.lines().filter_map(entry).collect();
        Ok(())
    }

    /// The jobs that are pending or running.
    pub(crate) fn active(&self) -> Vec<u64> {
        let active = self.queue.iter().filter(|(_, state)| state.is_active());
        active.map(|((job, _), _)| *job).sorted().dedup().collect()
    }

    /// What became of an unfinished block's latest job, and that job's log if it has one.
    pub(crate) fn state(&self, block: u32) -> (BlockState, Option<PathBuf>) {
        let covers = |jobs: &&Submission| jobs.blocks.is_empty() || jobs.blocks.contains(&block);
        let Some(latest) = self.submissions.iter().rfind(covers) else {
            return (BlockState::NotStarted, None);
        };
        let (job, task) = (latest.measure, (!latest.blocks.is_empty()).then_some(block));
        let suffix = task.map(|task| format!("-{task}")).unwrap_or_default();
        let path = self.folder.join(format!("measure-{job}{suffix}.log"));
        let log = std::fs::read(&path).ok();
        let state = match (self.queue.get(&(job, task)), &log) {
            (Some(state), _) => *state,
            (None, Some(log)) => BlockState::of_log(&String::from_utf8_lossy(log)),
            (None, None) => BlockState::NotStarted,
        };
        (state, log.map(|_| path))
    }

    /// Submits both scripts, and returns their jobs' numbers.
    pub(crate) fn submit(&mut self, scripts: &Scripts, blocks: Vec<u32>) -> Result<(u64, u64)> {
        let made = std::fs::create_dir_all(&self.folder);
        made.with_context(|| format!("cannot make {}", self.folder.display()))?;
        let measure = self.sbatch(Scripts::MEASURE, &scripts.measure, scripts.log, None)?;
        let after = format!("--dependency=afterany:{measure}");
        let collect = self.sbatch(
            Scripts::COLLECT,
            &scripts.collect,
            Scripts::COLLECT_LOG,
            Some(after),
        );
        let submission = Submission {
            measure,
            collect: *collect.as_ref().unwrap_or(&measure),
            blocks,
        };
        let mut ledger = std::fs::File::options();
        let mut ledger = ledger
            .create(true)
            .append(true)
            .open(self.folder.join(LEDGER))?;
        writeln!(ledger, "{}", serde_json::to_string(&submission)?)?;
        self.submissions.push(submission);
        let advice =
            || format!("job {measure} is queued; run `dmlbench collect` when it has ended");
        Ok((measure, collect.with_context(advice)?))
    }

    fn sbatch(&self, name: &str, script: &str, log: &str, option: Option<String>) -> Result<u64> {
        let path = self.folder.join(name);
        std::fs::write(&path, script)
            .with_context(|| format!("cannot write {}", path.display()))?;
        // The folder goes on the command line, since a directive cannot hold every name.
        // Slurm expands `%` in it all the same.
        let folder = std::path::absolute(&self.folder)?
            .to_string_lossy()
            .replace('%', "%%");
        let mut sbatch = Command::new("sbatch");
        sbatch.arg(format!("--output={folder}/{log}"));
        let answer = slurm(
            sbatch
                .current_dir(&self.folder)
                .arg("--parsable")
                .args(option)
                .arg(name),
        )?;
        let number = answer
            .lines()
            .last()
            .and_then(|line| line.split(';').next()?.parse().ok());
        number.with_context(|| format!("sbatch gave no job number, but `{answer}`"))
    }
}

#[test]
fn a_log_tells_how_its_job_ended() {
    let cancelled = "slurmstepd-n1: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00";
    let state = |ending: &str| BlockState::of_log(&format!("{cancelled}{ending} ***\nstopped"));
    assert_eq!(state(" DUE TO TIME LIMIT"), BlockState::TimedOut);
    assert_eq!(state(""), BlockState::Cancelled);
    assert_eq!(
        BlockState::of_log("error: no space left"),
        BlockState::Failed
    );
}
