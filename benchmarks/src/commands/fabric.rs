//! `dmlbench fabric`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use dmlbench_reports::fabric::{Diagnosis, Fabric};
use dmlbench_reports::{
    Error, ImportOptions, Launch, Record, Results, UNFINISHED_SURVEY, import_each, names, units,
};
use itertools::Itertools;

use super::Command;
use super::compare::Format;
use crate::campaign::RunFlags;
use crate::closing::{Closing, Line, Next, Shown, print_surveys, results_in};
use crate::exit::Exit;
use crate::launch::Outer;
use crate::suite::{Files, Flags, NamedFile};
use crate::workloads::fabric::{self as workload, THRESHOLD};
use crate::{Harness, output, provenance, quantity, results, slurm};

#[derive(clap::Args)]
pub(super) struct Survey {
    /// Measure nothing, and read pairwise logs of nccl-tests or OSU, their folder, or results files
    #[arg(long, value_name = "LOG", num_args = 1..)]
    #[arg(conflicts_with_all = ["resume", "dry_run", "launches", "base_binary", "block"])]
    from: Vec<PathBuf>,
    /// What to write
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    flags: Flags<workload::Fabric>,
    #[command(flatten)]
    run: RunFlags,
}

impl Command for Survey {
    const ABOUT: &str = "Measure pairs of nodes, and name the slow node, link or uplink\n\n\
        In a Slurm allocation it takes one rank on every node, unless --ranks or --ranks-per-node \
        says otherwise. The exit status is 1 if it names a suspect.";
    const EXAMPLES: &str = "dmlbench fabric --out fabric.h5\n\
        dmlbench fabric --ranks 128 --ranks-per-node 8 --device cuda --format json\n\
        dmlbench fabric --from pairwise/*.log\n\
        dmlbench fabric --transport simulated --ranks 1024 --fault 17=80%,64..95=50%";
    const MAIN_FLAGS: &[(&str, &str)] = &[
        (
            "--ranks N",
            "How many ranks take part [default: one on each node of the allocation]",
        ),
        ("--ranks-per-node N", "How many of them share a node"),
        ("--device cpu|cuda", "Where the buffers live"),
        (
            "--threshold SHARE",
            "How much slower than the healthy median is slow [default: 10%]",
        ),
        (
            "--from LOG...",
            "Measure nothing, and read pairwise logs of nccl-tests or OSU",
        ),
        ("--format markdown|json", "Write for a ticket or a program"),
        ("--out F.h5", "Keep the results"),
    ];

    fn run(mut self, harness: &Harness) -> Result<Exit> {
        if !self.from.is_empty() {
            return self.judge_files();
        }
        let nodes =
            slurm::allocated_nodes().filter(|nodes| *nodes > 1 && Outer::detect().is_none());
        if let Some(nodes) = nodes.filter(|_| self.flags.given(names::RANKS).is_none()) {
            let each = match self.flags.given("ranks-per-node") {
                None => 1,
                Some([each]) => each.as_f64().unwrap_or(1.0) as usize,
                Some(_) => bail!("a sweep of --ranks-per-node needs --ranks"),
            };
            self.flags.sweep("ranks-per-node", [each]);
            self.flags.sweep(names::RANKS, [nodes.saturating_mul(each)]);
        }
        let Some(results) = self.run.measure(self.flags.into_suite(), harness)? else {
            return Ok(Exit::Success);
        };
        let shown = Shown::of(&results);
        let exit = match self.format {
            Format::Text => shown.print_grounds()?,
            _ => results::conclude(&shown.source.summary),
        };
        let closing = self.run.closing(&shown);
        conclude(
            shown.diagnoses()?,
            exit == Exit::Failure,
            self.format,
            &closing,
        )
    }
}

impl Survey {
    fn judge_files(&self) -> Result<Exit> {
        let diagnoses = self.read()?.iter().map(Fabric::diagnose).collect_vec();
        if let Format::Text = self.format {
            print_surveys(&diagnoses)?;
        }
        // A results file holds this survey already, unless another threshold has judged it.
        let is_kept =
            |file: &Path| results::is_results_file(file) && self.flags.given(THRESHOLD).is_none();
        let out = match (self.run.output.out.as_slice(), &self.from[..]) {
            ([], [file]) if is_kept(file) => &self.from[..],
            (out, _) => out,
        };
        let closing = Closing {
            statements: diagnoses.iter().map(Diagnosis::statement).collect(),
            place: results_in(out),
            next: match out {
                [] => Next::keep(Line::typed()),
                _ => Next::report(out),
            },
        };
        conclude(&diagnoses, false, self.format, &closing)
    }

    /// The surveys that the files of `--from` hold or make up.
    fn read(&self) -> Result<Vec<Fabric>> {
        if let Some(key) = self
            .flags
            .experiment
            .matrix
            .axes
            .keys()
            .find(|key| *key != THRESHOLD)
        {
            bail!("--from measures nothing, so it takes no --{key}");
        }
        let paths: Vec<PathBuf> = self
            .from
            .iter()
            .map(|path| files_in(path))
            .flatten_ok()
            .try_collect()?;
        let output = &self.run.output;
        if let Some(out) = &output.out {
            results::check_free(out, output.force)?;
            let logs = paths.iter().map(|path| NamedFile::read("the log", path));
            Files::default()
                .and(logs)
                .and([NamedFile::written("--out", out)])
                .check(1)?;
        }
        let (files, logs): (Vec<_>, Vec<_>) = paths
            .into_iter()
            .partition(|path| results::is_results_file(path));
        let (mut surveyed, mut pairwise) = (Vec::new(), vec![import(&logs)?]);
        for file in &files {
            let results = results::open(file)?;
            match Fabric::surveyed(&results)?.is_empty() {
                true => pairwise.push(results),
                false => surveyed.push(results),
            }
        }
        let mut fabrics = Fabric::surveyed(&Results::merge(surveyed)?)?;
        fabrics.extend(Fabric::pairwise(&Results::merge(pairwise)?)?);
        ensure!(
            !fabrics.is_empty(),
            "these files hold no survey, and no run on two known hosts"
        );
        if let Some(given) = self.flags.given(THRESHOLD) {
            let given = given
                .iter()
                .exactly_one()
                .ok()
                .context("--from takes one --threshold")?;
            let threshold = quantity::share(&given.to_string()).context("--threshold")?;
            let surveys = fabrics.iter_mut().flat_map(|fabric| &mut fabric.surveys);
            surveys.for_each(|survey| survey.threshold = threshold);
        }
        if let Some(out) = &output.out {
            let mut results = results_of(&fabrics);
            output.tags.stamp(&mut results);
            results::save(&results, out, output.force)?;
        }
        Ok(fabrics)
    }
}

fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries =
        fs::read_dir(path).and_then(|entries| entries.map_ok(|entry| entry.path()).collect());
    let entries: Vec<PathBuf> =
        entries.with_context(|| format!("cannot list {}", path.display()))?;
    Ok(entries
        .into_iter()
        .filter(|path| path.is_file())
        .sorted()
        .collect())
}

/// A failed run is a finding. Any other file that cannot be used is left out, with a warning.
fn import(logs: &[PathBuf]) -> Result<Results> {
    let imported = import_each(logs, &ImportOptions::default())?;
    for error in imported.refused {
        match &error {
            Error::Import { path, .. } if imported.failed_pairs.contains(path) => {}
            Error::Import { .. } => output::note(format_args!("warning: left out: {error}")),
            _ => return Err(error.into()),
        }
    }
    let launches = imported.results.launches.iter();
    let strays = launches.filter(|launch| !Fabric::is_of_a_pair(&imported.results, launch));
    let strays = strays
        .filter_map(|launch| launch.provenance.get("source"))
        .dedup()
        .collect_vec();
    if let Some(first) = strays.first() {
        output::note(format_args!(
            "warning: left out {} that ran on other than two known hosts, such as {}. OSU prints \
             no hosts, so name its logs like osu_bw_node01_node02.log",
            units::count(strays.len(), "log"),
            dmlbench_reports::printable(first)
        ));
    }
    Ok(imported.results)
}

/// A launch for each survey, so that `report`, `check` and `history` take them.
fn results_of(fabrics: &[Fabric]) -> Results {
    let (mut results, run) = (Results::default(), provenance::unique_name());
    results
        .provenance
        .insert(names::STARTED.to_owned(), provenance::now());
    for fabric in fabrics {
        for (block, survey) in (0..).zip(&fabric.surveys) {
            let mut record = Record::new(fabric.case.clone(), fabric.evidence);
            record.oversubscribed = fabric.oversubscribed;
            let mut launch = Launch::new(format!("{run}-{}", results.launches.len()), &run, block);
            launch
                .records
                .push(survey.store_in(record, fabric.case.number(names::BYTES)));
            results.launches.push(launch);
        }
    }
    results
}

/// Prints what the surveys say. A survey that did not finish clears nobody.
fn conclude(
    diagnoses: &[Diagnosis],
    is_broken: bool,
    format: Format,
    closing: &Closing,
) -> Result<Exit> {
    let broken = is_broken.then(|| UNFINISHED_SURVEY.to_owned());
    match format {
        Format::Text => closing.print()?,
        Format::Markdown => {
            let texts = diagnoses.iter().map(Diagnosis::markdown);
            output::print(texts.chain(broken.map(|text| text + "\n")).join("\n"))?;
        }
        Format::Json => {
            let sentences = diagnoses.iter().map(Diagnosis::conclusion);
            output::print(Diagnosis::json(
                diagnoses,
                &sentences.chain(broken).join(" "),
            ))?;
        }
    }
    if !matches!(format, Format::Text) {
        closing.note();
    }
    let is_sound = !is_broken && diagnoses.iter().all(|one| one.suspects.is_empty());
    Ok(if is_sound {
        Exit::Success
    } else {
        Exit::Failure
    })
}
