//! `dmlbench calibrate`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use dmlbench_collectives::simulation::Wire;
use dmlbench_reports::{Decision, Statement, names, printable, units};
use dmlbench_strategies::simulation::Kernel;
use dmlbench_strategies::simulation::gpu::Constant;
use itertools::Itertools;

use super::Command;
use crate::campaign::{OutputFlags, RunFlags};
use crate::closing::{Closing, Line, Next, Shown, free_file, place_of, results_in};
use crate::cluster::{ClusterFile, evidence};
use crate::exit::Exit;
use crate::suite::{Expansion, Files, Flags, NamedFile};
use crate::workloads::calibration::{self, Calibration};
use crate::{Harness, Workload, output, results};

const LAUNCHES: u32 = 5;
/// For the next command: it fits any machine, and is large enough to be worth dividing.
const SOME_MODEL: &str = "mlp:784-4096-4096-10";

#[derive(clap::Args)]
pub(super) struct Calibrate {
    /// The cluster file to write [default: standard output]
    #[arg(long, value_name = "CLUSTER.toml")]
    to: Option<PathBuf>,
    /// Measure nothing, and fit GPUs to tables of runs, logs of nccl-tests or results, starting
    /// from --cluster or else from the preset of the GPU that they name
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["out", "resume", "dry_run"])]
    from: Vec<PathBuf>,
    #[command(flatten)]
    flags: Flags<Calibration>,
    #[command(flatten)]
    run: RunFlags,
}

impl Command for Calibrate {
    const ABOUT: &str = "Measure this machine into a cluster file, or fit one to earlier runs\n\n\
        Start it on two nodes, with as many ranks on each as training will have. \
        --out keeps the raw samples.";
    const EXAMPLES: &str = "dmlbench calibrate --to cluster.toml\n\
        dmlbench calibrate --from runs.csv all_reduce_perf.log --to cluster.toml\n\
        salloc -N 2 --gpus-per-node 4 dmlbench calibrate --ranks 8 --ranks-per-node 4 --device cuda --to cluster.toml";

    fn run(mut self, harness: &Harness) -> Result<Exit> {
        let force = self.run.output.force;
        self.to
            .as_deref()
            .map_or(Ok(()), |path| results::check_free(path, force))?;
        let to = self.to.iter().map(|path| NamedFile::written("--to", path));
        self.run.output.files.extend(to);
        let destination = Destination {
            to: self.to.as_deref(),
            output: &self.run.output,
        };
        if !self.from.is_empty() {
            let (text, answer) = self.fit()?;
            let plan = Line::new("plan").with(["--model", "gpt2", "--nodes", "2"]);
            return destination.close(&text, answer, plan, Line::typed());
        }
        let mut suite = self.flags.into_suite();
        suite.settings.launches.get_or_insert(LAUNCHES);
        let cases = Expansion::unchecked(&suite, harness)?.cases.len();
        ensure!(
            cases == 1,
            "a cluster file describes one world, and these flags sweep {cases}"
        );
        let Some(results) = self.run.measure(suite, harness)? else {
            return Ok(Exit::Success);
        };
        let shown = Shown::of(&results);
        let summary = &shown.source.summary;
        let Some(outcome) = summary
            .outcomes()
            .find(|outcome| !outcome.status.is_failure())
        else {
            let exit = results::conclude(summary);
            return destination.end(&self.run.closing(&shown)).map(|()| exit);
        };
        let file =
            calibration::cluster_file(&results, &Calibration.keys().complete(&outcome.case))?;
        let facts = [names::CPU, names::GPU].into_iter();
        let facts = facts.filter_map(|key| results.fact(results.launches.first()?, key));
        let hardware = facts.collect::<Vec<_>>().join(", ");
        let evidence = outcome
            .evidence
            .map(|evidence| evidence.to_string())
            .unwrap_or_default();
        let title = printable(&format!(
            "From `dmlbench calibrate` ({evidence}) on {hardware}"
        ));
        let text = format!(
            "# {title}\n# {}\n\n{file}",
            printable(&outcome.case.to_string())
        );
        let grounds = format!(
            "{evidence}, {}",
            units::count(results.launches.len(), "launch")
        );
        let nodes = if file.has_network { "2" } else { "1" };
        let mut plan = Line::new("plan").with(["--model", SOME_MODEL, "--nodes", nodes]);
        if let Some(precision) = outcome.case.get("precision") {
            plan = plan.set("--precision", precision.to_string());
        }
        destination.close(
            &text,
            describe(&file, &grounds),
            plan,
            Line::repeating(&results),
        )
    }
}

/// The figures of a measured cluster that decide most plans.
fn describe(file: &ClusterFile, grounds: &str) -> Statement {
    let topology = &file.cluster.topology;
    let wire = |wire: Wire, place: &str| {
        let rate = units::quantity(wire.bandwidth, "B/s");
        // A fit may put all of a short message's time into the overhead at its two ends.
        let latency = units::quantity(wire.latency + 2.0 * wire.overhead, "s");
        format!("sends {rate} {place}, with {latency} for a short message")
    };
    let flops = units::quantity(file.cluster.compute[Kernel::DenseForward].flops, "FLOP/s");
    let parts = [
        Some(format!("A rank computes dense layers at up to {flops}")),
        file.has_inside
            .then(|| wire(topology.inside, "inside its node")),
        file.has_network
            .then(|| wire(topology.network, "to another node")),
    ];
    let headline = format!("{} ({grounds}).", parts.iter().flatten().join(", and "));
    let lack = "There is no network on one node: calibrate on two, or give `plan` a --link.";
    Statement::new(Decision::Pass, headline).with((!file.has_network).then(|| lack.to_owned()))
}

/// Where the cluster file and the raw samples go.
struct Destination<'a> {
    to: Option<&'a Path>,
    output: &'a OutputFlags,
}

impl Destination<'_> {
    /// Writes the cluster file, and offers to `plan` on it, or to run `again` and keep it.
    fn close(&self, text: &str, answer: Statement, plan: Line, again: Line) -> Result<Exit> {
        let (out, mut places) = (self.output.out.as_slice(), Vec::new());
        let next = match self.to {
            Some(path) => {
                results::save_text(text, path, self.output.force)?;
                places.push(place_of("cluster", path));
                Next::new("to plan a model on it", plan.set("--cluster", path))
            }
            None => {
                output::print(text)?;
                let again = again.without(&["--out"]).without_words(&["--resume"]);
                Next::new(
                    "to keep the cluster in a file",
                    again.set("--to", free_file("cluster", "toml")),
                )
            }
        };
        if places.is_empty() || !out.is_empty() {
            places.push(results_in(out));
        }
        let closing = Closing {
            statements: vec![answer],
            place: places.join(" "),
            next,
        };
        self.end(&closing).map(|()| Exit::Success)
    }

    /// Without `--to`, standard output is the cluster file.
    fn end(&self, closing: &Closing) -> Result<()> {
        if self.to.is_some() {
            return closing.print();
        }
        closing.note();
        Ok(())
    }
}

impl Calibrate {
    /// The cluster file that `--from` gives, and what to say of it.
    fn fit(&self) -> Result<(String, Statement)> {
        let read = self.from.iter().map(|path| NamedFile::read("--from", path));
        let written = self.to.iter().map(|path| NamedFile::written("--to", path));
        Files::default().and(read).and(written).check(1)?;
        let mut keys = self.flags.experiment.matrix.axes.keys();
        if let Some(key) = keys.find(|key| *key != "cluster") {
            bail!("--from measures nothing, so --{key} has no effect");
        }
        let given = match self.flags.given("cluster").unwrap_or_default() {
            [] => None,
            [path] => Some(ClusterFile::read_gpus(path.to_string().as_ref())?),
            _ => bail!("a fit starts from one --cluster"),
        };
        let (fitted, evidence) = evidence::fit(&self.from, given)?;
        let title = format!(
            "Fitted to {}, {} of NCCL and the memory of {}",
            units::count(evidence.steps.len(), "step"),
            units::count(evidence.calls.len(), "call"),
            units::count(evidence.memories.len(), "run")
        );
        let errors = evidence
            .steps
            .iter()
            .map(|(step, _)| step.time(&fitted).error(&fitted));
        let errors = errors.sorted_by(f64::total_cmp).collect_vec();
        let of_calls = (!evidence.calls.is_empty()).then(|| fitted[Constant::CollectiveError]);
        let expected = (errors.get(errors.len() / 2).copied().or(of_calls))
            .map(|error| format!("Expect nine in ten like them within {:.0}%.", 100.0 * error));
        let file = ClusterFile::of_gpus(fitted);
        let text = format!("# From `dmlbench calibrate --from`. {title}.\n\n{file}");
        Ok((
            text,
            Statement::new(Decision::Pass, title + ".").with(expected),
        ))
    }
}
