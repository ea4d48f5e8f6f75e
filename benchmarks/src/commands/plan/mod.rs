//! `dmlbench plan`.

pub(super) mod choice;
mod ranking;
pub(super) mod trainers;
pub(super) mod transformer;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use dmlbench_collectives::Link;
use dmlbench_reports::{Case, Decision, Statement, printable, units};
use dmlbench_strategies::Options;
use dmlbench_strategies::simulation::gpu::PRESETS;
use dmlbench_strategies::simulation::{self, Candidate, Cluster, Kernel, Speed};
use itertools::Itertools;

use super::Command;
use crate::closing::{Closing, Line, NOTHING_SAVED, Next, free_name, place_of};
use crate::cluster::ClusterFile;
use crate::exit::Exit;
use crate::suite::{Files, NamedFile};
use crate::{Harness, options, output, results};

#[derive(clap::Args)]
pub(super) struct PlanArguments {
    /// A transformer such as llama3-8b or a config.json, mlp:784-1024-10, cnn, vgg16, vgg19, or a list of layers
    #[arg(long)]
    model: String,
    /// a100-40gb, a100-80gb, h100, h200, b200, or a file from `dmlbench calibrate`
    #[arg(long, value_name = "CLUSTER.toml")]
    cluster: Option<PathBuf>,
    /// The nodes to use; unless for a transformer on GPUs, half as many, a quarter and so on are tried too
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    /// Samples in a step, over all ranks [default: 32 for each rank, and at least 256; for a transformer on GPUs, 4 for each]
    #[arg(long, value_name = "GLOBAL")]
    batch: Option<String>,
    /// fp32, tf32 or bf16; it should be the one that the cluster was calibrated in. For a transformer on GPUs also fp16 or fp8, and bf16 by default
    #[arg(long)]
    precision: Option<String>,
    /// The momentum of SGD; with 0 it needs no memory [default: 0.9]
    #[arg(long, value_name = "X")]
    momentum: Option<String>,
    /// The memory of one rank [default: the cluster file's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// Replace the cluster file's network, as in 10Gbit,5us
    #[arg(long, value_name = "RATE[,LATENCY]")]
    link: Option<Link>,
    /// How many options to print
    #[arg(long, value_name = "N", default_value = "10", value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// Write a suite that measures the best few beside their predictions
    #[arg(long, value_name = "SUITE.toml")]
    suite: Option<PathBuf>,
    /// How many options that suite measures
    #[arg(long, value_name = "N", default_value = "4", requires = "suite", value_parser = clap::value_parser!(u32).range(1..))]
    measure: u32,
    /// Replace the suite if it exists
    #[arg(long, requires = "suite")]
    force: bool,
    /// Replace the cluster's ranks on each node; each GPU keeps its rail, unless --link says otherwise
    #[arg(long, visible_alias = "gpus-per-node", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    ranks_per_node: Option<u32>,
    /// A transformer's tokens in a sample [default: the model's context, up to 1024]
    #[arg(long, value_name = "S")]
    sequence: Option<String>,
    #[command(flatten)]
    transformer: transformer::Flags,
}

impl Command for PlanArguments {
    const ABOUT: &str = "Rank the ways to train a model on a cluster, by simulation";
    const EXAMPLES: &str = "dmlbench plan --model llama3-8b --sequence 8192 --batch 512 --cluster h100 --nodes 4\n\
        dmlbench plan --model vgg19 --cluster cluster.toml --nodes 16 --batch 2048\n\
        dmlbench plan --model mlp:784-4096-4096-10 --cluster cluster.toml --nodes 4 --suite best.toml";

    fn run(self, harness: &Harness) -> Result<Exit> {
        if let Some(suite) = &self.suite {
            results::check_free(suite, self.force)?;
            let read = self.cluster.iter().filter(|path| path.exists());
            let read = read.map(|path| NamedFile::read("--cluster", path));
            let written = [NamedFile::written("--suite", suite)];
            Files::default().and(read).and(written).check(1)?;
        }
        let per_node = self.ranks_per_node.map(|ranks| ranks as usize);
        let path = self
            .cluster
            .as_deref()
            .with_context(|| self.ask_for_cluster())?;
        let file = ClusterFile::choose(Some(path), per_node, self.link)?;
        let gpus = file.gpus.clone();
        let ranks = self.nodes as usize * file.cluster.topology.ranks_per_node;
        let cluster = file.for_ranks(ranks)?;
        let shape = Self::keys([("model", Some(&self.model))], harness)?;
        if let Some(gpus) = gpus
            && options::<Options>(&shape)?.tokens_per_sample().is_some()
        {
            return transformer::plan(&self, gpus, harness);
        }
        ensure!(
            self.transformer == transformer::Flags::default(),
            "the flags under \"Transformers on GPUs\" need a transformer, and a --cluster that is \
             a preset or starts from one"
        );
        ensure!(
            cluster.compute[Kernel::DenseForward] != Speed::FREE,
            "{} gives no speed under [compute], and with free arithmetic one rank always wins",
            path.display()
        );
        let job = self.job(ranks, harness)?;
        let base: Options = options(&job)?;
        let wanted = self.top.max(self.measure) as usize;
        let found = simulation::search(&base, &cluster, self.nodes as usize, wanted)?;
        let best = found.first().context("no layout fits")?;

        let row = |(index, candidate)| choice::row(index + 1, candidate, &cluster);
        let rows: Vec<_> = found
            .iter()
            .take(self.top as usize)
            .enumerate()
            .map(row)
            .collect();
        output::print(format_args!(
            "{}, simulated\n{}\n",
            printable(&job.to_string()),
            output::abridged(&choice::HEADER, rows, &choice::DISPENSABLE),
        ))?;
        let predicted = |one: &Candidate| (choice::keys(one, &cluster), one.seconds);
        let chosen = found.iter().take(self.measure as usize).map(predicted);
        let answer = Statement::new(Decision::Pass, choice::answer(best));
        let answer = answer.with([against_one_node(&found, &cluster)]);
        self.close(answer, &job, &chosen.collect_vec())
    }
}

impl PlanArguments {
    /// Saves any `--suite` of the `chosen`, which are options' keys and their predicted seconds,
    /// the best first, and prints the last lines.
    fn close(&self, answer: Statement, job: &Case, chosen: &[(Case, f64)]) -> Result<Exit> {
        let train = Line::new("train").keys(job).keys(&chosen[0].0);
        let (place, next) = match &self.suite {
            None => (
                NOTHING_SAVED.to_owned(),
                Next::new("to run the best", train),
            ),
            Some(path) => {
                let suite = choice::suite(("plan", "best first"), job, chosen);
                results::save_text(&suite, path, self.force)?;
                output::print(format_args!("To run the best:\n  {train}\n\n"))?;
                let run = Line::new("run").files([path]).set("--out", free_name(path));
                let purpose = format!("to measure the best {}", chosen.len());
                (place_of("suite", path), Next::new(purpose, run))
            }
        };
        let closing = Closing {
            statements: vec![answer],
            place,
            next,
        };
        closing.print().map(|()| Exit::Success)
    }

    fn ask_for_cluster(&self) -> String {
        let plan = |cluster| Line::typed().set("--cluster", cluster);
        let (on_preset, on_file) = (plan("h100"), plan("cluster.toml"));
        let calibrate = Line::new("calibrate").set("--to", "cluster.toml");
        format!(
            "a plan needs a --cluster. For GPUs, name a preset ({}):\n  {on_preset}\n\
             or measure the machine that you are on:\n  {calibrate}\n  {on_file}",
            PRESETS.iter().map(|preset| preset.name).join(", ")
        )
    }

    /// The keys of `train` that every option shares.
    fn job(&self, ranks: usize, harness: &Harness) -> Result<Case> {
        let batch = self
            .batch
            .clone()
            .unwrap_or_else(|| (32 * ranks).max(256).to_string());
        let given = [
            ("model", Some(&self.model)),
            ("batch", Some(&batch)),
            ("precision", self.precision.as_ref()),
            ("momentum", self.momentum.as_ref()),
            ("memory", self.memory.as_ref()),
            ("sequence", self.sequence.as_ref()),
        ];
        Self::keys(given, harness)
    }

    /// Flags' texts as keys of `train`.
    pub(super) fn keys<'a>(
        given: impl IntoIterator<Item = (&'a str, Option<&'a String>)>,
        harness: &Harness,
    ) -> Result<Case> {
        let keys = harness.workload("train")?.1;
        let given = given
            .into_iter()
            .filter_map(|(name, text)| Some((name, text?)));
        given
            .map(|(name, text)| {
                Ok((
                    name,
                    keys.find(name)?
                        .parse(text)
                        .with_context(|| format!("--{name}"))?,
                ))
            })
            .collect()
    }
}

fn against_one_node(found: &[Candidate], cluster: &Cluster) -> String {
    let (best, per_node) = (&found[0], cluster.topology.ranks_per_node);
    let (one, several): (Vec<_>, Vec<_>) = found.iter().partition(|other| other.ranks <= per_node);
    let times = |other: &Candidate| units::number(other.seconds / best.seconds);
    match (one.first(), several.first()) {
        (None, _) => "The model does not fit on one node.".to_owned(),
        (Some(_), None) => "One node is best: nothing on more was asked for, or fits.".to_owned(),
        (Some(_), Some(other)) if best.ranks <= per_node => {
            format!(
                "One node is best: the best on more takes {}× as long.",
                times(other)
            )
        }
        (Some(other), Some(_)) => format!("The best on one node takes {}× as long.", times(other)),
    }
}
