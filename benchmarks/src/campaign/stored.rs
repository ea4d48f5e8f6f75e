//! A results file is data: the commands in its suite run only where the user allows it.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use dmlbench_reports::{Case, units};
use itertools::Itertools;

use super::Store;
use crate::provenance::{self, FOLDER};
use crate::suite::{Expansion, Suite};
use crate::workload::WORKLOAD;
use crate::workloads::time;

const MOST_SHOWN: usize = 20;

/// The flag of the commands that run a results file's suite.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct Permission {
    /// Run the shell commands that the file holds; they can do all that you can
    #[arg(long)]
    allow_commands: bool,
}

impl Permission {
    pub(crate) fn apply_to(&self, suite: &mut Suite) {
        suite.untrusted.take_if(|_| self.allow_commands);
    }
}

fn commands(expansion: &Expansion) -> impl Iterator<Item = &Case> {
    let cases = expansion.cases.iter();
    cases.filter(|case| {
        case.get(time::COMMAND).is_some() && case.get(WORKLOAD) == Some(&time::NAME.into())
    })
}

pub(crate) fn has_commands(expansion: &Expansion) -> bool {
    commands(expansion).next().is_some()
}

/// Refuses a suite that came from a results file and has commands, and shows them.
pub(super) fn check(suite: &Suite, expansion: &Expansion) -> Result<()> {
    let Some(file) = suite.untrusted.as_ref().filter(|_| has_commands(expansion)) else {
        return Ok(());
    };
    let entry = |case: &Case| {
        let command = case.get(time::COMMAND).iter().join("");
        let facts = time::inputs(case).map(|(key, value)| format!("{key}={value}"));
        let lines = facts
            .map(|fact| format!("\n    {}", visible(&fact)))
            .join("");
        format!("  {}{lines}\n", visible(&command))
    };
    let entries = commands(expansion).map(entry).unique().collect_vec();
    let mut list = entries.iter().take(MOST_SHOWN).join("");
    if entries.len() > MOST_SHOWN {
        let more = entries.len() - MOST_SHOWN;
        list += &format!("  and {more} more, which `dmlbench rerun --dry-run` lists\n");
    }
    bail!(
        "{} holds {}, to be run in {}:\n{list}Nothing was run. If you trust the file, add --allow-commands",
        file.display(),
        units::count(entries.len(), "shell command"),
        visible(&Path::new(".").join(&suite.folder).to_string_lossy())
    )
}

/// Slurm's jobs take the folder from the file. The same commands would be others in another one.
pub(crate) fn check_folder(suite: &Suite, expansion: &Expansion, store: &Store) -> Result<()> {
    let stored = provenance::of_run(&store.results, FOLDER).unwrap_or_default();
    let [then, now] = [Path::new(stored), &suite.folder]
        .map(|folder| Path::new(".").join(folder).canonicalize().ok());
    ensure!(
        then == now || !has_commands(expansion),
        "the run began in {}, which is not this suite's folder, and its commands would run there; \
         choose another --out",
        visible(stored)
    );
    Ok(())
}

/// Text with an escape for all that could hide some of it: controls, and invisible or reordering
/// characters.
fn visible(text: &str) -> String {
    let show = |letter: char| match letter {
        ' '..='~' => letter.to_string(),
        _ => letter.escape_debug().to_string(),
    };
    text.chars().map(show).collect()
}
