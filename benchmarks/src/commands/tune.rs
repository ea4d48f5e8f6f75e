//! `dmlbench tune`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use dmlbench_collectives::{Algorithm, Operation, Rule, Tuning};
use dmlbench_reports::{
    Case, Decision, Outcome, Overwrite, Results, Row, Statement, Summary, Value, names, units,
    write_atomically,
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::Command;
use super::collective::sizes::Sizes;
use crate::campaign::RunFlags;
use crate::closing::{Closing, Line, Next, place_of, results_in};
use crate::exit::Exit;
use crate::suite::{Flags, Matrix, NamedFile};
use crate::workloads::collective::{Collective, Options, operation};
use crate::{Harness, World, options, output, results};

/// Whole chunks, and three sizes that suit TCP, caches and RDMA.
const SEGMENTS: [u64; 4] = [0, 32 << 10, 256 << 10, 2 << 20];
/// Left out unless asked for: two variants of another, and one whose traffic grows with the ranks.
const UNLIKELY: [&str; 3] = ["halton-window", "halton-chord", "mesh"];
const KEPT: &str = "kept";

#[derive(clap::Args)]
pub(super) struct Tune {
    /// The operations to tune
    #[arg(value_name = "OPERATION", value_parser = operation(), value_delimiter = ',', ignore_case = true)]
    #[arg(default_value = "allreduce", conflicts_with = "collective")]
    operations: Vec<Operation>,
    /// The table to write, which --tuning reads
    #[arg(long, value_name = "F.toml", default_value = "tuning.toml")]
    table: PathBuf,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    case: Flags<Collective>,
    #[command(flatten)]
    run: RunFlags,
}

impl Command for Tune {
    const ABOUT: &str = "Measure which algorithm and segment size `auto` should use on this cluster\n\n\
        A candidate replaces the built-in choice only where the interval of its speedup is above 1. \
        Without sizes, it tries 8 to 16M by a factor of 8.";
    const EXAMPLES: &str = "dmlbench tune --ranks 2,4 --table tuning.toml\n\
        dmlbench train --algo auto --tuning tuning.toml";

    fn run(mut self, harness: &Harness) -> Result<Exit> {
        let force = self.run.output.force;
        results::check_free(&self.table, force)?;
        let table = NamedFile::written("--table", &self.table);
        self.run.output.files.push(table);
        self.sizes.sweep(&mut self.case, [8, 16 << 20, 8])?;
        let sizes = self
            .case
            .given(names::BYTES)
            .into_iter()
            .flatten()
            .join(",");
        if self.case.given(names::OPERATION).is_none() {
            self.case.sweep(
                names::OPERATION,
                self.operations.iter().map(Operation::to_string),
            );
        }
        add_candidates(&mut self.case)?;
        let suite = self.case.into_suite();
        ensure!(
            suite.settings.launches() > 1,
            "tuning needs at least 2 launches, for intervals"
        );
        let Some(results) = self.run.measure(suite, harness)? else {
            return Ok(Exit::Success);
        };
        let summary = Summary::of(&results);
        let (tuning, rows, largest) = choose(&results, &summary)?;
        ensure!(
            !tuning.rules.is_empty(),
            "no case ran to its end, so there is no table"
        );
        let header = [
            "collective",
            "ranks",
            "size",
            "algo",
            "segment",
            "against the default",
        ];
        output::print(output::table(&header, &rows) + "\n")?;
        let text = format!(
            "# Measured by `dmlbench tune`, for --tuning.\n\n{}",
            toml::to_string(&tuning)?
        );
        let overwrite = if force { Overwrite::Yes } else { Overwrite::No };
        write_atomically(&self.table, overwrite, &|path| std::fs::write(path, &text))?;
        let exit = results::conclude(&summary);
        let results = self.run.output.out.as_slice();
        let saved = (!results.is_empty()).then(|| format!(" {}", results_in(results)));
        let closing = Closing {
            statements: vec![statement(&rows, largest)],
            place: place_of("table", &self.table) + &saved.unwrap_or_default(),
            next: trial(&self.table, &sizes),
        };
        closing.print().map(|()| exit)
    }
}

/// At how many sizes the table differs from the built-in choice, and its largest gain.
fn statement(rows: &[Vec<String>], largest: Option<&Row>) -> Statement {
    let sizes = units::count(rows.len(), "size");
    let Some(gain) = largest else {
        let text = format!("No candidate is surely faster than the built-in choice, at {sizes}.");
        return Statement::new(Decision::Pass, text);
    };
    let changed = rows
        .iter()
        .filter(|row| row.last().is_some_and(|gain| gain != KEPT));
    let text = format!(
        "The table beats the built-in choice at {} of {sizes}, by up to {} ({}, {}).",
        changed.count(),
        gain.show(),
        gain.evidence,
        units::count(gain.launches, "launch")
    );
    Statement::new(Decision::Pass, text)
}

/// The best of many candidates is flattered by its luck, so a fresh run has the last word.
fn trial(table: &Path, sizes: &str) -> Next {
    let line = Line::typed().for_command("collective");
    let line = line.without(&["--table", "--out", "--algo", "--segment", "--between"]);
    let line = line.without_words(&["--force", "--resume", "--keep-failures"]);
    let line = line.without(&["-b", "-e", "-f", "-i"]);
    let line = line.without(&["--minbytes", "--maxbytes", "--stepfactor", "--stepbytes"]);
    let line = line.set("--bytes", sizes).set("--tuning", table);
    Next::new("to time `auto` with it", line)
}

/// Makes the algorithms and segments of the flags, or else all likely ones, rivals of `auto`.
fn add_candidates(flags: &mut Flags<Collective>) -> Result<()> {
    for key in ["servers", "mpi-algorithm"] {
        ensure!(flags.given(key).is_none(), "a table cannot hold --{key}");
    }
    let experiment = &mut flags.experiment;
    let axes = &mut experiment.matrix.axes;
    let likely = Algorithm::all().filter(|algo| algo.is_plan() && !UNLIKELY.contains(&algo.name()));
    let algos = match axes.shift_remove("algo") {
        Some(given) => given
            .iter()
            .map(|name| name.to_string().parse())
            .try_collect()?,
        None => likely.collect_vec(),
    };
    let segments = axes
        .shift_remove("segment")
        .unwrap_or(SEGMENTS.map(Value::from).into());
    for (key, values) in axes.iter() {
        let sweeps = [
            names::OPERATION,
            names::BYTES,
            names::RANKS,
            "ranks-per-node",
            "between",
        ];
        ensure!(
            values.len() == 1 || sweeps.contains(&key.as_str()),
            "a table holds one --{key}"
        );
    }
    let matrix = |axes: Vec<(&str, Vec<Value>)>| Matrix {
        axes: axes
            .into_iter()
            .map(|(key, values)| (key.to_owned(), values))
            .collect(),
        ..Matrix::default()
    };
    let names = |algos: &mut dyn Iterator<Item = &Algorithm>| {
        algos.map(|algo| algo.name().into()).collect()
    };
    for name in &axes[names::OPERATION] {
        let operation: Operation = name.to_string().parse()?;
        let unable = names(&mut algos.iter().filter(|algo| !algo.supports(operation)));
        experiment.exclude.push(matrix(vec![
            (names::OPERATION, vec![name.clone()]),
            ("algo", unable),
        ]));
    }
    // A segment as large as the buffer is the same as whole chunks.
    for segment in segments.iter().filter(|_| segments.contains(&0.into())) {
        let within =
            |bytes: &&Value| segment.as_f64() > Some(0.0) && bytes.as_f64() <= segment.as_f64();
        let small = axes[names::BYTES].iter().filter(within).cloned().collect();
        experiment.exclude.push(matrix(vec![
            ("segment", vec![segment.clone()]),
            (names::BYTES, small),
        ]));
    }
    experiment.variants = vec![matrix(vec![
        ("algo", names(&mut algos.iter())),
        ("segment", segments),
    ])];
    experiment.baseline = Some(Case::new().with("algo", Algorithm::AUTO.name()));
    Ok(())
}

/// The speedup that a case surely has over the built-in choice.
fn sure_speedup(outcome: &Outcome) -> Option<f64> {
    let (lower, _) = outcome.row(names::SPEEDUP)?.estimate.interval?;
    (lower > 1.0 && !outcome.status.is_failure()).then_some(lower)
}

/// The table, a row to print for each size, and the largest speedup.
type Choice<'a> = (Tuning, Vec<Vec<String>>, Option<&'a Row>);

fn choose<'a>(results: &Results, summary: &'a Summary) -> Result<Choice<'a>> {
    let records = results.launches.iter().flat_map(|launch| &launch.records);
    let nodes: IndexMap<_, usize> = records
        .filter_map(|record| Some((&record.case, record.notes.get(names::NODES)?.parse().ok()?)))
        .collect();
    let mut fields = IndexMap::<_, BTreeMap<usize, Vec<(&Outcome, Options)>>>::new();
    for outcome in summary.outcomes() {
        let Some(&nodes) = nodes.get(&outcome.case) else {
            continue;
        };
        let options: Options = options(&outcome.case)?;
        let World { device, ranks, .. } = World::of(&outcome.case)?;
        let field = fields.entry((options.collective, device, ranks, nodes));
        field
            .or_default()
            .entry(options.bytes)
            .or_default()
            .push((outcome, options));
    }
    let (mut rules, mut rows, mut speedups) = (Vec::<Rule>::new(), Vec::new(), Vec::new());
    for ((operation, device, ranks, nodes), sizes) in fields {
        let mut previous = None;
        for (bytes, rivals) in sizes {
            let sure = rivals
                .iter()
                .filter_map(|rival| Some((sure_speedup(rival.0)?, rival)));
            let winner = sure
                .max_by(|a, b| a.0.total_cmp(&b.0))
                .map(|(_, rival)| rival);
            // Each size speaks for those nearest to it, by ratio.
            let from_bytes = previous.map_or(0, |previous: usize| {
                ((previous as f64 * bytes as f64).sqrt() as usize).max(previous + 1)
            });
            let mut rule = Rule::new(operation, ranks, nodes, from_bytes);
            rule.device = device;
            let mut gain = KEPT.to_owned();
            if let Some((outcome, options)) = winner {
                (rule.algo, rule.segment) = (options.algo, options.segment);
                rule.between = Some(options.between).filter(|&between| between != Algorithm::AUTO);
                let speedup = outcome.row(names::SPEEDUP);
                gain = speedup.map(Row::show).unwrap_or_default();
                speedups.extend(speedup);
            }
            let size = |bytes: usize| units::quantity(bytes as f64, "B");
            let segment = rule.segment.map(size).unwrap_or_default();
            rows.push(vec![
                operation.to_string(),
                ranks.to_string(),
                size(bytes),
                rule.algo.to_string(),
                segment,
                gain,
            ]);
            let mut extended = rule.clone();
            extended.from_bytes = rules.last().map_or(0, |last| last.from_bytes);
            if rules.last() != Some(&extended) {
                rules.push(rule);
            }
            previous = Some(bytes);
        }
    }
    let mut tuning = Tuning::default();
    tuning.rules = rules;
    let size = |a: &&Row, b: &&Row| a.estimate.value.total_cmp(&b.estimate.value);
    Ok((tuning, rows, speedups.into_iter().max_by(size)))
}
