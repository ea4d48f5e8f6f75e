//! The flags that every measuring command shares, and what they do.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dmlbench_reports::Results;
use itertools::{Itertools, chain};

use super::{Campaign, Contender, Lock, Store, Tuned, claims, in_place, unfinished_blocks};
use crate::closing::{Closing, Line, Next, Shown, Whence, results_in};
use crate::exit::Exit;
use crate::launch::Outer;
use crate::suite::{Expansion, Files, NamedFile, Suite};
use crate::tags::Tags;
use crate::{Harness, Transport, output, provenance, results};

/// Where results go.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Results")]
pub(crate) struct OutputFlags {
    /// The HDF5 file for the results
    #[arg(long, value_name = "F.h5")]
    pub(crate) out: Option<PathBuf>,
    /// Run only what the file lacks and what has failed, or all if there is no file yet
    #[arg(long, conflicts_with = "force")]
    pub(crate) resume: bool,
    /// With --resume, do not try failed cases again
    #[arg(long, requires = "resume")]
    pub(crate) keep_failures: bool,
    /// Replace the file if it exists
    #[arg(long)]
    pub(crate) force: bool,
    /// Check everything and show what would run
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// The command's other files, such as its suite, which no output may collide with.
    #[arg(skip)]
    pub(crate) files: Vec<NamedFile>,
    #[command(flatten)]
    pub(crate) tags: Tags,
}

/// How ranks are started.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Starting ranks")]
pub(crate) struct LaunchFlags {
    /// Start MPI ranks with this, plus `-n RANKS` unless it holds {ranks} [default: srun in an
    /// allocation, else mpirun]
    #[arg(long, value_name = "COMMAND", env = "DMLBENCH_LAUNCHER")]
    pub(crate) launcher: Option<String>,
    /// Show no progress; the tables and the answer stay
    #[arg(long)]
    pub(crate) quiet: bool,
}

/// All flags of a command that runs a suite.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct RunFlags {
    #[command(flatten)]
    pub(crate) output: OutputFlags,
    #[command(flatten)]
    pub(crate) launch: LaunchFlags,
    /// Under your own mpirun or srun: launches with the same block are paired when merged
    #[arg(long, value_name = "N")]
    block: Option<u32>,
    /// Interleave each launch with one of this other dmlbench, for `compare`
    #[arg(long, value_name = "PATH", requires = "base_out")]
    base_binary: Option<PathBuf>,
    /// The HDF5 file for the base binary's results
    #[arg(long, value_name = "F.h5", requires = "base_binary")]
    base_out: Option<PathBuf>,
    /// What the run that this one repeats had tuned.
    #[arg(skip)]
    pub(crate) tuned: Tuned,
    /// Set to launch until the suite's claims are decided, and not a fixed number of times.
    #[arg(skip)]
    pub(crate) until_decided: Option<claims::Terms>,
}

impl LaunchFlags {
    /// Of results that this process has just measured into `file`.
    pub(crate) fn whence<'a>(&'a self, file: Option<&'a Path>) -> Whence<'a> {
        Whence {
            file,
            has_run: true,
            launcher: self.launcher.as_deref(),
        }
    }
}

impl OutputFlags {
    /// Without `--out`, names a new file after the suite and the time, or the latest to resume.
    pub(crate) fn default_to(&mut self, suite: &Suite) -> &Path {
        self.out.get_or_insert_with(|| {
            let prefix = format!("{}-", suite.file_name());
            let time = provenance::now().replace(['-', ':'], "");
            let is_earlier = |name: &String| {
                let rest = name
                    .strip_prefix(&prefix)
                    .and_then(|rest| rest.strip_suffix("Z.h5"));
                self.resume && rest.is_some_and(|rest| rest.len() + 1 == time.len())
            };
            let entries = std::fs::read_dir(".").into_iter().flatten().flatten();
            let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
            let latest = names.filter(is_earlier).max();
            latest
                .unwrap_or_else(|| format!("{prefix}{time}.h5"))
                .into()
        })
    }

    /// Refuses outputs that collide with another file of the run.
    pub(crate) fn check_files(&self, files: Files, launches: u32) -> Result<()> {
        let out = self
            .out
            .iter()
            .map(|path| NamedFile::written("--out", path));
        let files = files.and(out).and(self.files.iter().cloned());
        files.check(launches)?;
        files.warn_of_shared_outputs();
        Ok(())
    }

    /// Keeps other runs from the file for as long as the lock is held.
    pub(crate) fn claim(&self, path: Option<&Path>) -> Result<Option<Lock>> {
        let Some(path) = path else {
            return Ok(None);
        };
        ensure!(
            path.is_file() || path.is_dir() || !path.exists(),
            "cannot write {}: it is not a regular file",
            path.display()
        );
        (!self.dry_run).then(|| Lock::take(path)).transpose()
    }

    /// The run to go on with, if there is one. Otherwise checks that a new one may be started.
    pub(crate) fn earlier(
        &self,
        suite: &Suite,
        expansion: &Expansion,
        path: Option<&Path>,
    ) -> Result<Option<Store>> {
        let Some(path) = path else {
            ensure!(!self.resume, "--resume needs the file, as --out");
            return Ok(None);
        };
        if self.resume && path.exists() {
            let mut store = Store::resume(suite, expansion, path)?;
            if !self.keep_failures {
                store.retry_failures(expansion);
            }
            return Ok(Some(store));
        }
        ensure!(
            self.force || !path.is_file(),
            "{} exists; choose another --out, go on with --resume, or replace it with --force",
            path.display()
        );
        results::check_free(path, self.force).map(|()| None)
    }
}

impl RunFlags {
    /// Runs the suite, and prints its tables and its answer.
    pub(crate) fn run(&self, suite: Suite, harness: &Harness) -> Result<Exit> {
        let Some(results) = self.measure(suite, harness)? else {
            return Ok(Exit::Success);
        };
        let shown = Shown::of(&results);
        let exit = shown.print_grounds()?;
        self.closing(&shown).print().map(|()| exit)
    }

    /// The last lines of a run with these flags.
    pub(crate) fn closing(&self, shown: &Shown<'_>) -> Closing {
        let out = self.output.out.as_deref();
        let mut closing = shown.closing(self.launch.whence(out));
        if let Some(files) = self.base_out.as_deref().zip(out).map(<[_; 2]>::from) {
            closing.place = results_in(&files);
            let line = Line::new("compare").files(files);
            closing.next = Next::new("to judge this build against the base", line);
        }
        closing
    }

    /// Runs the suite. There are no results after a dry run, or on the other ranks than 0 under
    /// the user's own launcher.
    pub(crate) fn measure(&self, mut suite: Suite, harness: &Harness) -> Result<Option<Results>> {
        suite.embed_clusters();
        suite.tags = self.output.tags.clone();
        let out = self.output.out.as_deref();
        if let Some(outer) = self.outer_world(&suite, harness)? {
            ensure!(
                !self.output.resume && self.base_binary.is_none(),
                "--resume and --base-binary need dmlbench to start its own ranks: drop mpirun or srun"
            );
            return in_place::run(&suite, outer, self.block, &self.output, harness);
        }
        ensure!(
            self.block.is_none() || self.output.dry_run,
            "--block is for one launch under your own mpirun or srun"
        );
        let mut campaign = Campaign::new(&suite, &self.launch, harness)?;
        campaign.inherited = self.tuned.clone();
        let base_out = self.base_out.as_deref();
        let base = chain(
            base_out.map(|path| NamedFile::written("--base-out", path)),
            self.base_binary
                .as_deref()
                .map(|path| NamedFile::read("--base-binary", path)),
        );
        let binaries = 1 + u32::from(self.base_binary.is_some());
        let files = Files::of(&suite, &campaign.expansion, harness)?.and(base);
        self.output
            .check_files(files, binaries * suite.settings.launches())?;
        let _locks = [self.output.claim(out)?, self.output.claim(base_out)?];
        let earlier = self.output.earlier(&suite, &campaign.expansion, out)?;
        if self.output.dry_run {
            // The suite may be meant for a cluster.
            if let Err(error) = campaign.check_launcher() {
                output::note(format_args!(
                    "warning: this cannot start on this machine: {error:#}"
                ));
            }
            return describe(&campaign, earlier.as_ref(), self.until_decided).map(|()| None);
        }
        campaign.check_launcher()?;
        let store = |suite: &Suite, earlier: Option<Store>, path| {
            earlier.map_or_else(
                || Store::create(suite, &campaign.expansion, path, self.output.force),
                Ok,
            )
        };
        let mut contenders = Vec::new();
        if let Some(binary) = &self.base_binary {
            let found =
                which::which(binary).with_context(|| format!("cannot run {}", binary.display()));
            let mut base = suite.clone();
            base.tags = suite.tags.of_base();
            contenders.push(Contender {
                binary: found?,
                store: store(
                    &base,
                    self.output.earlier(&base, &campaign.expansion, base_out)?,
                    base_out,
                )?,
            });
        }
        contenders.insert(0, Contender::this_binary(store(&suite, earlier, out)?)?);
        match self.until_decided {
            Some(terms) => claims::decide(&mut campaign, &mut contenders[0], terms)?,
            None => campaign.run(&mut contenders, None)?,
        }
        Ok(Some(contenders.swap_remove(0).store.results))
    }

    /// Whether a flag says which launches there are to be.
    pub(crate) fn fixes_launches(&self) -> bool {
        self.block.is_some() || self.base_binary.is_some()
    }

    /// The user's launcher, unless it only put one process on a node for a suite without MPI.
    fn outer_world(&self, suite: &Suite, harness: &Harness) -> Result<Option<Outer>> {
        let outer = Outer::detect().filter(|_| !self.output.dry_run);
        if outer.is_some_and(|outer| outer.size == Some(1)) {
            let expansion = Expansion::unchecked(suite, harness)?;
            return Ok(outer.filter(|_| {
                expansion
                    .shapes
                    .keys()
                    .any(|shape| shape.transport == Transport::Mpi)
            }));
        }
        Ok(outer)
    }
}

/// Each launch of a block, with its cases.
pub(crate) fn list_launches(campaign: &Campaign<'_>) -> String {
    let expansion = &campaign.expansion;
    let mut text = String::new();
    for (shape, indices) in &expansion.shapes {
        text += &format!("{shape}: {}\n", campaign.launcher.describe(shape));
        let cases = indices
            .iter()
            .map(|index| expansion.cases[*index].to_string());
        text += &cases
            .map(|case| format!("  {}\n", dmlbench_reports::printable(&case)))
            .join("");
    }
    text
}

fn describe(
    campaign: &Campaign<'_>,
    earlier: Option<&Store>,
    until_decided: Option<claims::Terms>,
) -> Result<()> {
    let Campaign {
        suite, expansion, ..
    } = campaign;
    let mut text = list_launches(campaign);
    let (least, most) = (suite.settings.launches(), suite.settings.most_launches());
    let blocks = if let Some(terms) = until_decided {
        format!(
            "until the claims are decided, and at most {}",
            terms.budget.blocks
        )
    } else if least == most {
        least.to_string()
    } else {
        format!("{least} to {most}")
    };
    text += &format!(
        "Cases: {}. Launches per block: {}. Blocks: {blocks}.\n",
        expansion.cases.len(),
        expansion.shapes.len()
    );
    if let Some(store) = earlier {
        store.check(&campaign.inputs)?;
    }
    if let Some(store) = earlier.filter(|_| until_decided.is_none()) {
        text += &format!(
            "Blocks left to run: {}.\n",
            unfinished_blocks(suite, expansion, store).len()
        );
    }
    output::print(text)
}
