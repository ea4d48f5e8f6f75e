//! `dmlbench gate`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
use dmlbench_reports::{Pairing, names, units};
use itertools::{Itertools, chain};

use super::Command;
use super::compare::{Format, closing, conclude, is_open};
use super::time::check_places;
use crate::campaign::gate::{BASE, Match, NEW, Side, Terms, campaigns};
use crate::campaign::{
    Budget, Campaign, LaunchFlags, OutputFlags, Store, list_launches, this_binary,
};
use crate::closing::Next;
use crate::exit::Exit;
use crate::launch::{Interrupted, Outer};
use crate::suite::{Files, Flags, MOST_LAUNCHES, NamedFile, Suite, for_this_build};
use crate::workloads::time::{self, COMMAND};
use crate::{Harness, output, quantity};

const BUILT_IN: &str = include_str!("../../suites/gate.toml");

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("sides").args(["base_binary", "base"]).required(true),
    mut_args = adapt,
)]
pub(super) struct Gate {
    /// The suite for --base-binary [default: the built-in gate suite]
    #[arg(value_name = "SUITE.toml", conflicts_with = "base")]
    suite: Option<PathBuf>,
    /// The dmlbench before the change; this one is the new side
    #[arg(long, value_name = "PATH")]
    base_binary: Option<PathBuf>,
    /// The command before the change; quote it, since it runs whole under `sh -c`
    #[arg(long, value_name = "COMMAND", requires = "new")]
    base: Option<String>,
    /// The command after it
    #[arg(
        long,
        value_name = "COMMAND",
        requires = "base",
        conflicts_with = "base_binary"
    )]
    new: Option<String>,
    /// Start no pair of launches that would end after this
    #[arg(long, value_name = "TIME", default_value = "10min", value_parser = quantity::timeout)]
    budget: Duration,
    /// The change that counts as a regression
    #[arg(long, value_name = "SHARE", default_value = "5%", value_parser = quantity::share)]
    threshold: f64,
    /// What to write
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    flags: Flags<time::Time>,
    #[command(flatten)]
    output: OutputFlags,
    /// The HDF5 file for the base's results [default: F-base.h5 for --out F.h5]
    #[arg(long, value_name = "F.h5", help_heading = "Results")]
    base_out: Option<PathBuf>,
    #[command(flatten)]
    launch: LaunchFlags,
}

/// The flags of `dmlbench time`, as far as they mean something here.
fn adapt(flag: clap::Arg) -> clap::Arg {
    const LAUNCHES: &str = "Launches";
    match flag.get_long().unwrap_or_default() {
        COMMAND | "baseline" | "scaling" | "launches" | "relative-precision" | "keep-failures" => {
            flag.hide(true)
        }
        "metric" => flag
            .help("What to compare, such as speedup; with --pattern, it names the matches [default: time]")
            .help_heading(None),
        "max-launches" => flag.help("The most pairs of launches [default: 10000]"),
        "order-seed" => flag.help("Seeds the shuffled order of cases [default: 0]"),
        "timeout" => flag
            .help("Fail a case that takes longer [default: 20 launches of the base, and at least 10s]")
            .help_heading(LAUNCHES),
        "out" => flag.help("The HDF5 file for the new side's results [default: NAME-TIME.h5]"),
        "resume" => flag.help("Go on with the pairs in the files, on a fresh budget"),
        _ if flag.get_help_heading() == Some("Case") => flag.help_heading("With --base and --new"),
        _ => flag,
    }
}

impl Command for Gate {
    const ABOUT: &str = "Launch a base and a new side in turn, until it is known whether the new one is worse\n\n\
        Only the undecided cases are launched again. The exit status is 0 if no case has regressed, \
        1 if one has or fails, and 3 if the budget ends first. `compare` gives the same verdicts \
        from the two files.";
    const EXAMPLES: &str = "dmlbench gate suite.toml --base-binary old/dmlbench\n\
        dmlbench gate --base 'python old.py' --new 'python new.py' --budget 5min --threshold 10%\n\
        dmlbench gate --base 'cd old && python train.py' --new 'python train.py' --pattern 'step time: (\\S+) ms' --unit ms --warmup 5";
    const MAIN_FLAGS: &[(&str, &str)] = &[
        (
            "--base, --new COMMAND",
            "The command before the change, and after it; quote each",
        ),
        (
            "--pattern REGEX",
            "Judge the figures that they print, in --unit, and not their wall time",
        ),
        ("--warmup N", "Leave out the first N matches"),
        (
            "--base-binary PATH",
            "Or judge this dmlbench against that one, on a SUITE.toml",
        ),
        (
            "--threshold SHARE",
            "The change that counts as a regression [default: 5%]",
        ),
        (
            "--budget TIME",
            "Stop undecided after this long [default: 10min]",
        ),
        (
            "--format markdown|json",
            "Write for a pull request or a program",
        ),
        (
            "--out F.h5, --resume",
            "Where the results go; go on with the pairs in them",
        ),
    ];

    fn run(mut self, harness: &Harness) -> Result<Exit> {
        ensure!(
            Outer::detect().is_none_or(|outer| outer.size == Some(1)),
            "`gate` starts its own ranks: drop mpirun or srun"
        );
        let terms = self.terms();
        let suites = self.suites(harness)?;
        let campaigns = campaigns(&suites, &self.launch, harness)?;
        let mut binaries = [this_binary()?, this_binary()?];
        if let Some(binary) = &self.base_binary {
            let found = which::which(binary);
            binaries[BASE] = found.with_context(|| format!("cannot run {}", binary.display()))?;
        }

        let out = self.output.default_to(&suites[NEW]).to_owned();
        let paths = [
            self.base_out.clone().unwrap_or_else(|| base_beside(&out)),
            out,
        ];
        let named = chain![
            [NamedFile::written("--base-out", &paths[BASE])],
            self.base_binary
                .iter()
                .map(|_| NamedFile::read("--base-binary", &binaries[BASE])),
            self.suite
                .iter()
                .map(|path| NamedFile::read("the suite", path)),
        ];
        let files = Files::of(&suites[NEW], &campaigns[NEW].expansion, harness)?;
        self.output
            .check_files(files.and(named), 2 * terms.budget.blocks)?;
        let claim = |side: usize| self.output.claim(Some(&paths[side]));
        let _locks = [claim(BASE)?, claim(NEW)?];
        let earlier = self.earlier(&campaigns, &paths)?;
        if self.output.dry_run {
            output::print(list_launches(&campaigns[NEW]))?;
            return Ok(Exit::Success);
        }
        campaigns[NEW].check_launcher()?;

        let sides = itertools::izip!(campaigns, binaries, earlier, &paths);
        let sides = sides.map(|(campaign, binary, earlier, path)| {
            let create = || {
                Store::create(
                    campaign.suite,
                    &campaign.expansion,
                    Some(path),
                    self.output.force,
                )
            };
            let store = earlier.map_or_else(create, Ok)?;
            Ok(Side::new(campaign, binary, store))
        });
        let sides: Vec<Side<'_>> = sides.collect::<Result<_>>()?;
        let sides = sides.into_iter().collect_array().expect("there are two");
        self.play(Match::new(sides, terms)?, &paths)
    }
}

impl Gate {
    fn terms(&self) -> Terms {
        let mut gate = dmlbench_reports::Gate::default();
        let metric = self.flags.experiment.metric.as_deref();
        metric.unwrap_or(names::TIME).clone_into(&mut gate.metric);
        gate.threshold = self.threshold;
        Terms {
            gate,
            budget: Budget {
                time: self.budget,
                blocks: (self.flags.settings.max_launches).unwrap_or(MOST_LAUNCHES as u32),
            },
            varies: self.base.is_some().then(|| COMMAND.to_owned()),
        }
    }

    /// The base's suite and the new side's, which differ at most in their command.
    fn suites(&self, harness: &Harness) -> Result<[Suite; 2]> {
        let (experiment, settings) = (&self.flags.experiment, &self.flags.settings);
        ensure!(
            settings.launches.is_none() && settings.relative_precision.is_none(),
            "the gate launches as often as it needs to; limit that with --budget or --max-launches"
        );
        ensure!(
            experiment.baseline.is_none()
                && experiment.scaling.is_none()
                && self.flags.given(COMMAND).is_none(),
            "the gate sets --new against --base; for other baselines, write a suite"
        );
        let mut suites = match (self.base.as_ref().zip(self.new.as_ref()), &self.suite) {
            (Some(commands), _) => {
                let suite = |command: &String| {
                    let (mut experiment, command) = (experiment.clone(), command.trim().into());
                    check_places(&experiment, std::slice::from_ref(&command))?;
                    let axes = &mut experiment.matrix.axes;
                    axes.shift_insert(0, COMMAND.to_owned(), vec![command]);
                    let mut suite = Suite::of(experiment, <_>::default());
                    "gate".clone_into(&mut suite.name);
                    anyhow::Ok(suite)
                };
                [
                    suite(commands.0).context("--base")?,
                    suite(commands.1).context("--new")?,
                ]
            }
            (None, path) => {
                if let Some(key) = experiment.matrix.axes.keys().next() {
                    bail!(
                        "`{key}` is for --base and --new; with --base-binary, put it in the suite"
                    );
                }
                let suite = match path {
                    Some(path) => Suite::read(path, harness)?,
                    None => Suite::parse(&for_this_build(BUILT_IN), "the gate suite", harness)?,
                };
                [suite.clone(), suite]
            }
        };
        let mut settings = settings.clone();
        // It may change on a resume, and the stored suite may not.
        settings.max_launches = None;
        for (suite, tags) in suites
            .iter_mut()
            .zip([self.output.tags.of_base(), self.output.tags.clone()])
        {
            suite.settings.override_with(&settings);
            suite.embed_clusters();
            suite.tags = tags;
        }
        Ok(suites)
    }

    /// The two runs to go on with, if there are any.
    fn earlier(
        &mut self,
        campaigns: &[Campaign<'_>; 2],
        paths: &[PathBuf; 2],
    ) -> Result<[Option<Store>; 2]> {
        // A failure is a verdict, which more launches must not undo.
        self.output.keep_failures = true;
        let earlier = |side: usize| {
            let Campaign {
                suite, expansion, ..
            } = &campaigns[side];
            self.output.earlier(suite, expansion, Some(&paths[side]))
        };
        let stores = [earlier(BASE)?, earlier(NEW)?];
        let are_partners = match &stores {
            [None, None] => true,
            [Some(base), Some(new)] => {
                Pairing::of(&new.results).is_some_and(|pairing| pairing.partner == base.run())
            }
            _ => false,
        };
        ensure!(
            are_partners,
            "cannot resume: {} and {} are not the two files of one gate",
            paths[BASE].display(),
            paths[NEW].display()
        );
        Ok(stores)
    }

    fn play(&self, mut game: Match<'_>, paths: &[PathBuf; 2]) -> Result<Exit> {
        let start = std::time::Instant::now();
        let signal = match game.play() {
            Ok(()) => None,
            Err(error) => Some(error.downcast::<Interrupted>()?),
        };
        let verdicts = game.verdicts()?;
        if let Some(signal) = &signal {
            output::note(signal);
        }
        if !self.launch.quiet {
            output::note(format_args!(
                "{} in {} s.\n",
                units::count(game.pairs(), "pair"),
                units::number(start.elapsed().as_secs_f64())
            ));
        }
        let mut closing = closing(&verdicts, paths);
        if is_open(&verdicts) {
            closing.next = Next::go_on(&paths[NEW], self.terms().budget, game.pairs());
        }
        let exit = conclude(&verdicts, self.format, &closing)?;
        if !matches!(self.format, Format::Text) {
            closing.note();
        }
        Ok(signal.map_or(exit, |Interrupted(signal)| Exit::Interrupted(signal)))
    }
}

/// `F-base.h5` for `F.h5`.
pub(super) fn base_beside(out: &Path) -> PathBuf {
    let mut name = out.file_stem().unwrap_or_default().to_owned();
    name.push("-base.h5");
    out.with_file_name(name)
}
