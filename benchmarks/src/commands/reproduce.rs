//! `dmlbench reproduce`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use dmlbench_reports::{Decision, Finding, Results, Statement, Stopping, Summary};

use super::Command;
use crate::campaign::claims::Terms;
use crate::campaign::{Budget, RunFlags};
use crate::claims::{self, text};
use crate::closing::{Closing, Next, results_in};
use crate::exit::Exit;
use crate::suite::{NamedFile, Settings};
use crate::{Harness, output, quantity, results};

const BUDGET: Duration = Duration::from_mins(14);
const MOST_LAUNCHES: u32 = 500;
/// The flags that leave no room for a sequential rule.
const FIXING: [&str; 5] = [
    "launches",
    "relative_precision",
    "block",
    "base_binary",
    "from",
];

#[derive(clap::Args)]
#[command(mut_args = adapt)]
pub(super) struct Reproduce {
    /// Built-in claims, the first words of their names, or claim files [default: all built in]
    #[arg(value_name = "CLAIM")]
    claims: Vec<String>,
    /// Name each claim with its system and source, and run nothing
    #[arg(long)]
    list: bool,
    /// Print the claims' files, to read or to start your own from, and run nothing
    #[arg(long, conflicts_with = "list")]
    show: bool,
    /// Judge the claims that a results file holds, and run nothing
    #[arg(long, value_name = "F.h5", conflicts_with_all = ["claims", "list", "show"])]
    from: Option<PathBuf>,
    /// Print the findings as Markdown
    #[arg(long)]
    markdown: bool,
    /// Start no block of launches that would end after this [default: 14min]
    #[arg(long, value_name = "TIME", value_parser = quantity::timeout)]
    #[arg(conflicts_with_all = FIXING, help_heading = "Launches")]
    budget: Option<Duration>,
    /// A claimed gain that is shown to be at most this counts as none [default: 2.5%]
    #[arg(long, value_name = "SHARE", value_parser = quantity::share)]
    #[arg(conflicts_with_all = FIXING, help_heading = "Launches")]
    threshold: Option<f64>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    run: RunFlags,
}

fn adapt(flag: clap::Arg) -> clap::Arg {
    match flag.get_long().unwrap_or_default() {
        "launches" => {
            flag.help("Launch every case this often, instead of until its checks are decided")
        }
        "max-launches" => flag.help(format!(
            "The most launches of a case [default: {MOST_LAUNCHES}]"
        )),
        "out" => flag.help("The HDF5 file for the results [default: reproduce-TIME.h5]"),
        "resume" => flag.help("Go on with the launches in the file, on a fresh budget"),
        _ => flag,
    }
}

impl Command for Reproduce {
    const ABOUT: &str = "Test the papers' claims, or your own\n\n\
        Only the undecided checks are launched again. Each claim ends as reproduced, not \
        reproduced or inconclusive. All three are findings: the exit status is 1 only if a case failed to run.";
    const EXAMPLES: &str = "dmlbench reproduce --list\n\
        dmlbench reproduce --out claims.h5\n\
        dmlbench reproduce hove firecaffe --budget 1min\n\
        dmlbench reproduce my-claim.toml";

    fn run(mut self, harness: &Harness) -> Result<Exit> {
        if let Some(path) = &self.from {
            return judge(&results::open(path)?, path, None, self.markdown);
        }
        let trials = claims::select(&self.claims, harness)?;
        if self.list {
            let row = |trial: &claims::Trial| {
                let claim = &trial.claim;
                vec![
                    claim.name.clone(),
                    claim.system.clone(),
                    claim.source.clone(),
                ]
            };
            let rows: Vec<_> = trials.iter().map(row).collect();
            output::print(output::table(&["claim", "system", "source"], &rows))?;
            return Ok(Exit::Success);
        }
        if self.show {
            trials
                .iter()
                .try_for_each(|trial| output::print(&trial.text))?;
            return Ok(Exit::Success);
        }
        let mut suite = claims::suite(trials)?;
        suite.settings = self.settings.clone();
        self.run.until_decided = self.terms();
        // It may change on a resume, and the stored suite may not.
        suite
            .settings
            .max_launches
            .take_if(|_| self.run.until_decided.is_some());
        let path = self.run.output.default_to(&suite).to_owned();
        let files = self
            .claims
            .iter()
            .map(Path::new)
            .filter(|path| path.is_file());
        let files = files.map(|path| NamedFile::read("the claim", path));
        self.run.output.files.extend(files);
        let budget = self.run.until_decided.map(|terms| terms.budget);
        match self.run.measure(suite, harness)? {
            Some(results) => judge(&results, &path, budget, self.markdown),
            None => Ok(Exit::Success),
        }
    }
}

impl Reproduce {
    /// What decides the launches, unless flags fix their number.
    fn terms(&self) -> Option<Terms> {
        let settings = &self.settings;
        let is_fixed = settings.launches.is_some()
            || settings.relative_precision.is_some()
            || self.run.fixes_launches();
        (!is_fixed).then(|| Terms {
            stopping: Stopping {
                threshold: self.threshold.unwrap_or(Stopping::default().threshold),
            },
            budget: Budget {
                time: self.budget.unwrap_or(BUDGET),
                blocks: settings.max_launches.unwrap_or(MOST_LAUNCHES),
            },
        })
    }
}

/// Prints every finding, and last the answer. `budget` is that of a run that has just ended.
pub(super) fn judge(
    results: &Results,
    path: &Path,
    budget: Option<Budget>,
    markdown: bool,
) -> Result<Exit> {
    let mut summary = Summary::of(results);
    let findings = Finding::all(results, &summary)?;
    ensure!(
        !findings.is_empty(),
        "these results hold no claim; `dmlbench reproduce --out` stores them"
    );
    if Stopping::of(results).is_some() {
        // The other warnings are about means of times, on which the sequential rule does not rest.
        let troubled = summary.outcomes().filter(|one| one.status.is_failure());
        let troubled = Vec::from_iter(troubled.map(|outcome| outcome.case.clone()));
        summary.retain(|case| troubled.contains(case));
    }
    let exit = results::conclude(&summary);
    let closing = closing(results, &findings, path, budget);
    if markdown {
        output::print(Finding::all_markdown(&findings))?;
        closing.note();
        return Ok(exit);
    }
    output::print(String::from_iter(findings.iter().map(text::finding)))?;
    if let Some(legend) = Finding::legend(&findings) {
        output::print(text::paragraph(&legend, "") + "\n")?;
    }
    if findings.len() > 1 {
        output::print(text::overview(&findings))?;
    }
    closing.print().map(|()| exit)
}

fn closing(
    results: &Results,
    findings: &[Finding],
    path: &Path,
    budget: Option<Budget>,
) -> Closing {
    const ADVICE: &str = "To go on, repeat the `dmlbench reproduce` command with --resume.";
    let is_open = Stopping::of(results).is_some() && findings.iter().any(Finding::is_unfinished);
    let blocks = results
        .launches
        .iter()
        .map(|launch| launch.block as usize + 1);
    Closing {
        statements: vec![Statement::new(Decision::Pass, Finding::answer(findings))],
        place: results_in(&[path]),
        next: match budget.filter(|_| is_open) {
            Some(budget) => Next::go_on(path, budget, blocks.max().unwrap_or(0)),
            None => Next::report(&[path]).advising(is_open.then(|| ADVICE.to_owned())),
        },
    }
}
