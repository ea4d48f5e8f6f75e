//! A campaign: block after block of interleaved launches, each stored as it ends.

mod blocks;
pub(crate) mod claims;
mod flags;
pub(crate) mod gate;
mod in_place;
mod inputs;
mod launching;
mod lock;
mod progress;
mod retry;
mod sequential;
mod store;
mod stored;
mod tuned;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dmlbench_reports::{Case, Pairing, Stopping};
use itertools::Itertools;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64;

pub(crate) use blocks::{block_count, failures, unfinished_blocks};
pub(crate) use flags::{LaunchFlags, OutputFlags, RunFlags, list_launches};
pub(crate) use inputs::{Inputs, inputs_that_differ};
pub(crate) use lock::Lock;
pub(crate) use sequential::Budget;
pub(crate) use store::{Store, suite_of};
pub(crate) use stored::{Permission, check_folder, has_commands};
pub(crate) use tuned::Tuned;

use crate::launch::Launcher;
use crate::suite::{Expansion, Files, Suite};
use crate::workload::LaunchShape;
use crate::{Harness, defaults, output};
use blocks::wanted_blocks;
use progress::Progress;

/// A checked suite, ready to launch.
pub(crate) struct Campaign<'a> {
    harness: &'a Harness,
    pub(crate) suite: &'a Suite,
    pub(crate) expansion: Expansion,
    inputs: Inputs,
    launcher: Launcher,
    quiet: bool,
    /// For one case in one launch.
    timeout: Duration,
    /// Whether launches are so many that the start of MPI matters.
    quick_start: bool,
    /// What an earlier run of the same suite tuned.
    inherited: Tuned,
}

/// A binary under test, and where its launches go. The gate interleaves two.
pub(crate) struct Contender {
    pub(crate) binary: PathBuf,
    pub(crate) store: Store,
}

impl Contender {
    pub(crate) fn this_binary(store: Store) -> Result<Self> {
        let binary = this_binary()?;
        Ok(Self { binary, store })
    }
}

pub(crate) fn this_binary() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find this binary")
}

impl<'a> Campaign<'a> {
    pub(crate) fn new(suite: &'a Suite, flags: &LaunchFlags, harness: &'a Harness) -> Result<Self> {
        if suite.untrusted.is_some() {
            stored::check(suite, &Expansion::unchecked(suite, harness)?)?;
        }
        Self::of(suite, Expansion::of(suite, harness)?, flags, harness)
    }

    fn of(
        suite: &'a Suite,
        expansion: Expansion,
        flags: &LaunchFlags,
        harness: &'a Harness,
    ) -> Result<Self> {
        Ok(Self {
            harness,
            suite,
            inputs: Inputs::of(&Files::of(suite, &expansion, harness)?)?,
            expansion,
            launcher: Launcher::choose(flags.launcher.as_deref())?,
            quiet: flags.quiet,
            timeout: suite.settings.timeout(),
            quick_start: false,
            inherited: Tuned::default(),
        })
    }

    /// Refuses cases that could run, but not from this machine.
    pub(crate) fn check_launcher(&self) -> Result<()> {
        let mut shapes = self.expansion.shapes.keys();
        shapes.try_for_each(|shape| self.expansion.check_start(shape, &self.launcher))
    }

    /// Runs what is missing: of one block, or of the pilot and all that it asks for.
    pub(crate) fn run(&self, contenders: &mut [Contender], only: Option<u32>) -> Result<()> {
        for Contender { store, .. } in contenders.iter_mut() {
            ensure!(
                Pairing::of(&store.results).is_none(),
                "the file is one side of a gate; repeat its `dmlbench gate` command with --resume"
            );
            ensure!(
                Stopping::of(&store.results).is_none(),
                "the file's launches go on until its claims are decided; repeat its \
                 `dmlbench reproduce` command with --resume"
            );
            store.pin(&self.inputs)?;
            defaults::restore(&mut store.results, self.harness);
        }
        let mut progress = Progress::new(self.quiet);
        let pilot = self.suite.settings.launches();
        let ran = match only {
            Some(block) => self.run_blocks(contenders, block..block + 1, &mut progress),
            None => self
                .run_blocks(contenders, 0..pilot, &mut progress)
                .and_then(|()| {
                    let total = self.blocks_after_pilot(contenders, &progress);
                    self.run_blocks(contenders, pilot..total, &mut progress)
                }),
        };
        drop(progress);
        for Contender { store, .. } in contenders.iter_mut() {
            match ran {
                Ok(()) => store.close()?,
                // The parts hold every launch, so a second error would only hide the first.
                Err(_) => drop(store.flush()),
            }
        }
        ran.inspect_err(|_| {
            let store = &contenders[0].store;
            if let (Some(path), count @ 1..) = (store.path(), store.results.launches.len()) {
                let path = path.display();
                output::note(format_args!(
                    "Finished launches in {path}: {count}. --resume runs the rest"
                ));
            }
        })
    }

    fn blocks_after_pilot(&self, contenders: &[Contender], progress: &Progress) -> u32 {
        let settings = &self.suite.settings;
        let stores = contenders.iter().map(|contender| &contender.store);
        let wanted = stores.map(|store| wanted_blocks(self.suite, &store.results));
        let wanted = wanted.max().unwrap_or_default();
        let total = wanted.min(settings.most_launches());
        if wanted > total {
            progress.warn(format!(
                "warning: the pilot asks for {wanted} launches, but max-launches is {total}, \
                 so intervals will be wider than asked for"
            ));
        } else if settings.relative_precision.is_some() {
            progress.tell(format!("The pilot asks for {total} launches in all"));
        }
        total
    }

    fn run_blocks(
        &self,
        contenders: &mut [Contender],
        blocks: std::ops::Range<u32>,
        progress: &mut Progress,
    ) -> Result<()> {
        let missing = |contenders: &[Contender], block: u32| {
            let mut order = self.order(block, contenders.len());
            order.retain_mut(|(shape, who, cases)| {
                contenders[*who].store.lacks(block, shape, cases)
            });
            order
        };
        progress.expect(
            blocks
                .clone()
                .map(|block| missing(contenders, block).len())
                .sum(),
        );
        for block in blocks {
            let launches = missing(contenders, block);
            for (shape, who, cases) in &launches {
                let contender = &mut contenders[*who];
                let launch = self.launch(contender, block, shape, cases, progress)?;
                contender.store.add(launch)?;
                progress.advance();
            }
            if !launches.is_empty() {
                progress.log();
            }
        }
        Ok(())
    }

    /// A block's launches and their cases in seeded, shuffled order. The contenders of one shape
    /// run back to back, with the same order of cases.
    fn order(&self, block: u32, contenders: usize) -> Vec<(&LaunchShape, usize, Vec<&Case>)> {
        let seed = u64::from(self.suite.settings.order_seed()) << 32 | u64::from(block);
        let mut random = Pcg64::seed_from_u64(seed);
        let mut shapes = self.expansion.shapes.iter().collect_vec();
        shapes.shuffle(&mut random);
        let mut order = Vec::new();
        for (shape, indices) in shapes {
            let mut cases = indices
                .iter()
                .map(|index| &self.expansion.cases[*index])
                .collect_vec();
            cases.shuffle(&mut random);
            let mut turns = (0..contenders).collect_vec();
            turns.shuffle(&mut random);
            order.extend(turns.into_iter().map(|who| (shape, who, cases.clone())));
        }
        order
    }
}
