//! `dmlbench map`: where each strategy wins, over network speed, nodes and a slow node.

mod measured;
mod picture;
mod point;
mod pricing;
mod text;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dmlbench_collectives::Link;
use dmlbench_reports::plot::render;
use dmlbench_reports::{Decision, Statement};
use itertools::Itertools;

use self::point::{Map, Point};
use self::pricing::Pricer;
use super::{Command, plot};
use crate::closing::{Closing, Line, Next, free_name, place_of};
use crate::exit::Exit;
use crate::suite::{Files, NamedFile, Share};
use crate::{Harness, output, quantity, results};

/// The most values on one axis.
const MOST_VALUES: usize = 12;
/// In bytes per second: 1, 10, 100 and 400 Gbit.
const USUAL_RATES: [f64; 4] = [125e6, 1.25e9, 12.5e9, 50e9];

#[derive(clap::Args)]
pub(super) struct MapArguments {
    /// vgg19, llama3-8b, a config.json, mlp:784-1024-10, or a list of layers
    #[arg(long, required_unless_present = "measured")]
    model: Option<String>,
    /// a100-40gb, a100-80gb, h100, h200, b200, or a file from `dmlbench calibrate`
    #[arg(
        long,
        value_name = "CLUSTER.toml",
        required_unless_present = "measured"
    )]
    cluster: Option<PathBuf>,
    /// Each node's network [default: 1Gbit,10Gbit,100Gbit,400Gbit and the cluster's own]
    #[arg(long, value_name = "RATE,...", value_delimiter = ',', value_parser = Link::parse_rate)]
    bandwidth: Vec<f64>,
    /// The numbers of nodes
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "2,4,8,16,32", value_parser = clap::value_parser!(u32).range(2..))]
    nodes: Vec<u32>,
    /// The last node computes so many times slower; 1 is an even cluster
    #[arg(long, value_name = "FACTOR,...", value_delimiter = ',', default_value = "1,1.5,3", value_parser = slowdown)]
    straggler: Vec<f64>,
    /// Of the network [default: the cluster's]
    #[arg(long, value_name = "TIME", value_parser = quantity::duration)]
    latency: Option<Duration>,
    /// Replace the cluster's ranks on each node
    #[arg(long, visible_alias = "gpus-per-node", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    ranks_per_node: Option<u32>,
    /// Samples in a step for each rank [default: 32; for a transformer, 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    batch_per_rank: Option<u32>,
    /// Samples in a step, the same on any number of nodes
    #[arg(long, value_name = "GLOBAL", conflicts_with = "batch_per_rank")]
    batch: Option<String>,
    /// A transformer's tokens in a sample [default: the model's context, up to 1024]
    #[arg(long, value_name = "S")]
    sequence: Option<String>,
    /// fp32, tf32 or bf16; it should be the one that the cluster was calibrated in [default: bf16 on a preset, else fp32]
    #[arg(long)]
    precision: Option<String>,
    /// Strategies that are within this share of the fastest tie with it
    #[arg(long, value_name = "SHARE", default_value = "5%")]
    tie: Share,
    /// The picture: .svg, .pdf or .png
    #[arg(long, value_name = "MAP.svg", default_value = "map.svg")]
    out: PathBuf,
    /// What to print
    #[arg(long, default_value = "table")]
    format: Format,
    /// Also write a suite that runs every point, with its link and its slow rank emulated
    #[arg(long, value_name = "SUITE.toml")]
    suite: Option<PathBuf>,
    /// Replace the picture and the suite if they exist
    #[arg(long)]
    force: bool,
    /// Draw nothing, and hold a map against the results of its --suite
    #[arg(long, value_name = "F.h5", conflicts_with_all = [
        "model", "cluster", "bandwidth", "nodes", "straggler", "latency", "ranks_per_node",
        "batch_per_rank", "batch", "sequence", "precision", "out", "format", "suite", "force",
    ])]
    measured: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The winners
    Table,
    /// Every strategy's time and command at every point
    Csv,
}

fn slowdown(text: &str) -> Result<f64> {
    let factor = quantity::number(text.trim().trim_end_matches(['x', '×']));
    (factor.filter(|factor| (1.0..=1000.0).contains(factor)))
        .context("give a factor from 1 to 1000")
}

/// Ascending, and each once.
fn axis<T: PartialOrd + Copy>(flag: &str, values: &[T]) -> Result<Vec<T>> {
    let mut values = values.to_vec();
    values.sort_by(|a, b| a.partial_cmp(b).expect("all are finite"));
    values.dedup();
    ensure!(
        values.len() <= MOST_VALUES,
        "--{flag} has {} values, past the limit of {MOST_VALUES}",
        values.len()
    );
    Ok(values)
}

impl Command for MapArguments {
    const ABOUT: &str = "Draw where vertical, horizontal, Hove and SFB each win, by simulation";
    const EXAMPLES: &str = "dmlbench map --model vgg19 --cluster a100-40gb --gpus-per-node 1\n\
        dmlbench map --model llama3-8b --cluster h100 --nodes 2,4,8 --out llama.svg\n\
        dmlbench map --model cnn --cluster cluster.toml --bandwidth 1Gbit,25Gbit --format csv";

    fn run(self, harness: &Harness) -> Result<Exit> {
        if let Some(path) = &self.measured {
            return measured::compare(&results::open(path)?, path, self.tie.0)
                .with_context(|| path.display().to_string());
        }
        self.check_outputs()?;
        let pricer = Pricer::new(&self, harness)?;
        let usual = USUAL_RATES
            .into_iter()
            .chain(pricer.own_rate())
            .collect_vec();
        let rates = Some(&self.bandwidth).filter(|given| !given.is_empty());
        let (rates, nodes, slowdowns) = (
            axis("bandwidth", rates.unwrap_or(&usual))?,
            axis("nodes", &self.nodes)?,
            axis("straggler", &self.straggler)?,
        );
        let map = Map {
            title: pricer.title(),
            points: pricer.price(&rates, &nodes, &slowdowns)?,
            rates,
            nodes,
            tie: self.tie.0,
        };
        // A file may have appeared while the points were priced.
        self.check_outputs()?;
        plot::save(&picture::figure(&map).svg(), &self.out)?;
        let mut closing = Closing {
            statements: vec![Statement::new(Decision::Pass, text::answer(&map))],
            place: place_of("map", &self.out),
            next: plan_at_largest(&map, pricer.own_rate()),
        };
        if let Some(path) = &self.suite {
            results::save_text(&measured::suite(&map), path, self.force)?;
            closing.place += &format!(" {}", place_of("suite", path));
            let out = free_name(path);
            let run = Line::new("run").files([path]).set("--out", &out);
            let hold = Line::typed().only(&["--tie"]).set("--measured", out);
            closing.next = Next::new("to hold the map against real runs", run).then(hold);
        }
        match self.format {
            Format::Table => {
                output::print(text::tables(&map) + "\n")?;
                closing.print()?;
            }
            Format::Csv => {
                output::print(text::csv(&map)?)?;
                closing.note();
            }
        }
        Ok(Exit::Success)
    }
}

/// The plan for the most even nodes on which anything runs, with the cluster's own network if the
/// map has it, or else with the fastest.
fn plan_at_largest(map: &Map, own_rate: Option<f64>) -> Next {
    let merit = |point: &&Point| {
        let can_run = point.entries.iter().any(Result::is_ok);
        (can_run, point.nodes, Some(point.link.bandwidth) == own_rate)
    };
    let (_, even) = map.panels().next().expect("no axis is empty");
    let point = even.iter().max_by_key(merit).expect("no axis is empty");
    let shared = [
        "--model",
        "--cluster",
        "--ranks-per-node",
        "--gpus-per-node",
    ];
    let line = Line::typed().only(&shared).for_command("plan");
    let mut line = line
        .set("--nodes", point.nodes.to_string())
        .set("--link", point.link.to_string());
    let priced = point.entries.iter().flatten().next();
    for key in ["batch", "sequence", "precision"] {
        if let Some(value) = priced.and_then(|priced| priced.keys.get(key)) {
            line = line.set(&format!("--{key}"), value.to_string());
        }
    }
    Next::new(
        format!("to rank the layouts on {} nodes", point.nodes),
        line,
    )
}

impl MapArguments {
    fn check_outputs(&self) -> Result<()> {
        render::Format::of(&self.out)?;
        let outputs = [("--out", Some(&self.out)), ("--suite", self.suite.as_ref())];
        let outputs = outputs
            .into_iter()
            .filter_map(|(flag, path)| Some((flag, path?)));
        let written = (outputs.clone()).map(|(flag, path)| NamedFile::written(flag, path));
        let read = self.cluster.iter().filter(|path| path.exists());
        let read = read.map(|path| NamedFile::read("--cluster", path));
        Files::default().and(read).and(written).check(1)?;
        for (_, path) in outputs {
            results::check_free(path, self.force)?;
        }
        Ok(())
    }
}
