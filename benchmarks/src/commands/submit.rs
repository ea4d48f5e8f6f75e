//! `dmlbench submit`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use itertools::chain;

use super::{Command, collect, status};
use crate::campaign::{self, Inputs, OutputFlags, Store};
use crate::exit::Exit;
use crate::slurm::{self, Jobs, Resources, Scripts};
use crate::suite::{ClusterSize, Expansion, Files, NamedFile, Settings, Suite};
use crate::{Harness, output, results};

/// How long `--wait` bears with a controller that does not answer.
const LONGEST_OUTAGE: Duration = Duration::from_hours(1);

#[derive(clap::Args)]
pub(super) struct Submit {
    /// The suite, or `acceptance` for the built-in one of that name
    #[arg(value_name = "SUITE.toml")]
    suite: PathBuf,
    /// Stay until the jobs have ended, show the results, and end with the status of `dmlbench status`
    #[arg(long)]
    wait: bool,
    /// Start MPI ranks with this instead of srun, plus `-n RANKS` unless it holds {ranks}
    #[arg(long, value_name = "COMMAND")]
    launcher: Option<String>,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    settings: Settings,
}

impl Command for Submit {
    const ABOUT: &str = "Run a suite as Slurm jobs\n\n\
        An array task runs each block, and a last job merges their launches. \
        The flags override the suite's [slurm] table.";
    const EXAMPLES: &str = "dmlbench submit sweep.toml --dry-run\n\
        dmlbench submit sweep.toml --out sweep.h5 --nodes 8 --time 30 --partition gpu\n\
        dmlbench submit acceptance --nodes 16 --gpus-per-node 8 --out acceptance.h5\n\
        dmlbench submit sweep.toml --out sweep.h5 --resume --time 2:00:00";

    fn run(mut self, harness: &Harness) -> Result<Exit> {
        let is_built_in = ClusterSize::is_named(&self.suite);
        let mut suite = if is_built_in {
            let nodes = self.resources.nodes;
            let size = ClusterSize {
                nodes: Some(nodes.context("the acceptance suite needs --nodes")?),
                ranks_per_node: self.resources.ranks_per_node,
                gpus_per_node: self.resources.gpu_count(),
            };
            size.suite(harness)?
        } else {
            Suite::read(&self.suite, harness)?
        };
        suite.settings.override_with(&self.settings);
        suite.embed_clusters();
        suite.tags = self.output.tags.clone();
        suite.slurm.override_with(self.resources);
        let out = self.output.default_to(&suite).to_owned();
        let expansion = Expansion::of(&suite, harness)?;
        let files = Files::of(&suite, &expansion, harness)?;
        let inputs = Inputs::of(&files)?;
        let files = files.and((!is_built_in).then(|| NamedFile::read("the suite", &self.suite)));
        self.output.check_files(files, suite.settings.launches())?;
        let submitting = self
            .output
            .claim(Some(&results::beside(&out, slurm::FOLDER)))?;
        let mut jobs = Jobs::of(&out)?;
        if !self.output.dry_run {
            jobs.refresh(status::PATIENCE)?;
        }
        if let Some(cancel) = jobs.active() {
            let out = out.display();
            bail!("jobs for {out} are still queued or running: wait, or `{cancel}`");
        }
        let writing = self.output.claim(Some(&out))?;
        let earlier = self.output.earlier(&suite, &expansion, Some(&out))?;
        if let Some(store) = &earlier {
            campaign::check_folder(&suite, &expansion, store)?;
            store.check(&inputs)?;
        }
        let mut blocks = match &earlier {
            Some(store) => campaign::unfinished_blocks(&suite, &expansion, store),
            None => (0..suite.settings.launches()).collect(),
        };
        if blocks.is_empty() {
            output::note(format_args!("Every launch of {} has run", out.display()));
            drop(writing);
            return if self.output.dry_run {
                Ok(Exit::Success)
            } else {
                collect::collect(&out, harness)
            };
        }
        // A path that starts with a dash must not become a flag in the script.
        let file = std::path::Path::new(".").join(&out);
        let launcher = self
            .launcher
            .map(|launcher| format!("--launcher={launcher}"));
        // The first jobs leave a case that has failed in another block, as one run would.
        let keeps = earlier.is_none() || self.output.keep_failures;
        let flags = chain(launcher, keeps.then(|| "--keep-failures".to_owned()));
        let scripts = Scripts::new(&suite, &expansion, &blocks, &file, flags)?;
        if self.output.dry_run {
            let Scripts {
                measure,
                collect,
                cost,
                ..
            } = scripts;
            let (first, second) = (Scripts::MEASURE, Scripts::COLLECT);
            output::print(format_args!(
                "==> {first} <==\n{measure}\n==> {second} <==\n{collect}\n{cost}\n"
            ))?;
            return Ok(Exit::Success);
        }

        let mut store = match earlier {
            Some(store) => store,
            None => {
                // A refusal should leave no file behind.
                slurm::test_only(&scripts.measure)?;
                Store::create(&suite, &expansion, Some(&out), self.output.force)?
            }
        };
        store.pin(&inputs)?;
        // A job may start at once, and takes the lock if it runs all blocks.
        drop((store, writing));
        if suite.settings.relative_precision.is_some() {
            blocks.clear();
        }
        let (measure, collect) = jobs.submit(&scripts, blocks)?;
        drop(submitting);
        let (file, cost) = (out.display(), &scripts.cost);
        match &collect {
            Ok(collect) => output::print(format_args!(
                "Submitted job {measure}, and job {collect} to merge its launches into {file}.\n{cost}\n"
            ))?,
            Err(error) => {
                output::print(format_args!(
                    "Submitted job {measure}, for {file}.\n{cost}\n"
                ))?;
                output::note(format_args!(
                    "warning: no job will merge its launches, since {error:#}. Every command \
                     reads them all the same, and `dmlbench collect` merges them"
                ));
            }
        }
        if !self.wait {
            return Ok(Exit::Success);
        }
        wait(&mut jobs)?;
        let exit = status::report(&out, harness)?;
        output::print("\n")?;
        collect::collect(&out, harness).map(|_| exit)
    }
}

fn wait(jobs: &mut Jobs) -> Result<()> {
    let mut pause = Duration::from_millis(500);
    loop {
        std::thread::sleep(pause);
        jobs.refresh(LONGEST_OUTAGE)?;
        if jobs.active().is_none() {
            return Ok(());
        }
        pause = pause.mul_f64(1.1).min(Duration::from_mins(1));
    }
}
