//! The two sbatch scripts of a campaign.

use std::path::Path;

use anyhow::{Result, ensure};
use dmlbench_reports::printable;
use itertools::chain;

use super::Allocation;
use super::options::Directive;
use crate::output;
use crate::shell::quote;
use crate::suite::{Expansion, Suite};

/// A job's script.
pub(crate) struct Script {
    heading: String,
    pub(super) options: Vec<Directive>,
    body: String,
    /// The name of its log, as sbatch takes it.
    pub(super) log: &'static str,
}

/// The scripts, and what they may cost.
pub(crate) struct Scripts {
    pub(crate) measure: Script,
    pub(crate) collect: Script,
    /// For a site that refuses the small `collect`: the same with all that `measure` asks for.
    pub(super) large_collect: Script,
    pub(crate) cost: String,
}

impl Scripts {
    pub(crate) const MEASURE: &str = "measure.sbatch";
    pub(crate) const COLLECT: &str = "collect.sbatch";

    /// The scripts that run `blocks` into `out`, with these flags of `resume`. Where a pilot
    /// chooses the number of blocks, no array can be laid out beforehand, and one job runs them all.
    pub(crate) fn new(
        suite: &Suite,
        expansion: &Expansion,
        blocks: &[u32],
        out: &Path,
        flags: impl IntoIterator<Item = String>,
    ) -> Result<Self> {
        let slurm = &suite.slurm;
        let whole = std::path::absolute(out)?;
        ensure!(
            !whole.to_string_lossy().contains('\\'),
            "Slurm cannot write logs beside {}: the path has a backslash",
            whole.display()
        );
        let (program, out) = (quote(std::env::current_exe()?)?, quote(out)?);
        let timeout = humantime::format_duration(suite.settings.timeout()).to_string();
        let mut command = format!("{program} resume {out} --timeout {}", quote(&timeout)?);
        if crate::campaign::has_commands(expansion) {
            // They are those of the suite that the user has just submitted.
            command += " --allow-commands";
        }
        for flag in flags {
            command += &format!(" {}", quote(&flag)?);
        }
        let mut options = Vec::new();
        let (jobs, log, purpose) = if suite.settings.relative_precision.is_some() {
            (
                1,
                "measure-%j.log",
                "Runs a pilot, then as many more launches as it asks for",
            )
        } else {
            let parallel = slurm
                .parallel
                .map(|most| format!("%{most}"))
                .unwrap_or_default();
            let tasks = output::ranges(blocks.iter().map(|block| *block as usize));
            options.push(Directive::new("array", tasks + &parallel)?);

            command += " --block \"$SLURM_ARRAY_TASK_ID\"";
            (
                blocks.len(),
                "measure-%A-%a.log",
                "Each array task runs one block: a launch of each shape",
            )
        };
        let allocation = slurm.allocation(expansion)?;
        let resources = slurm.options(&allocation)?;
        options.extend(["requeue", "open-mode=append"].map(Directive::flag));
        options.extend(resources.iter().cloned());
        // Whatever starts the ranks, srun must hand them the modules of this script.
        let variable = Allocation::VARIABLE;
        let command =
            format!("export SLURM_EXPORT_ENV=ALL {variable}={allocation}\nexec {command}");
        let measure = Script::new(suite, "", purpose, log, options, &command)?;

        let merging = "Merges the launches, however the measuring jobs ended";
        let command = format!("exec {program} collect {out}");
        let collect = |options| {
            Script::new(
                suite,
                "-collect",
                merging,
                "collect-%j.log",
                options,
                &command,
            )
        };
        let small = ["ntasks=1", "time=00:10:00"].map(Directive::flag);
        let site = resources.iter().filter(|option| option.is_about_the_site());

        let nodes = allocation.nodes;
        let cost = match slurm.time.and_then(|time| time.hours()) {
            Some(hours) => format!("at most {:.2} node-hours", hours * (jobs * nodes) as f64),
            None => "no time limit is set, so the node-hours have no bound".to_owned(),
        };
        Ok(Self {
            measure,
            collect: collect(chain(small, site.cloned()).collect())?,
            large_collect: collect(resources)?,
            cost: format!("Jobs: {jobs}. Nodes for each: {nodes}. Cost: {cost}."),
        })
    }
}

impl Script {
    fn new(
        suite: &Suite,
        suffix: &str,
        purpose: &str,
        log: &'static str,
        options: Vec<Directive>,
        command: &str,
    ) -> Result<Self> {
        let slurm = &suite.slurm;
        // Only a login shell is sure to have `module`.
        let login = if slurm.modules.is_empty() { "" } else { " -l" };
        let name = printable(&suite.name);
        let naming = [
            Directive::new("job-name", suite.file_name() + suffix)?,
            Directive::new("output", log)?,
        ];
        let mut lines = vec!["set -e".to_owned()];
        for module in &slurm.modules {
            lines.push(format!("module load {}", quote(module)?));
        }
        lines.push(format!("cd {}", quote(std::env::current_dir()?)?));
        lines.extend(slurm.setup.iter().cloned());
        lines.push(command.to_owned());
        Ok(Self {
            heading: format!("#!/bin/bash{login}\n# dmlbench suite: {name}\n# {purpose}."),
            options: chain(naming, options).collect(),
            body: lines.join("\n"),
            log,
        })
    }
}

impl std::fmt::Display for Script {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "{}", self.heading)?;
        for option in &self.options {
            writeln!(f, "{option}")?;
        }
        writeln!(f, "\n{}", self.body)
    }
}
