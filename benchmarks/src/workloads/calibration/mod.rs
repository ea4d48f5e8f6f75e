//! The measurements behind a cluster file, and the file that follows from them.

mod kernels;
mod wires;

use anyhow::{Context, Result};
use dmlbench_kernels::{DeviceKind, Place, Precision};
use dmlbench_reports::{Case, Metric, Record, Results, Summary};

use crate::cluster::ClusterFile;
use crate::workload::{installed_memory, one_of};
use crate::{Keys, Rank, Workload, World, options};

const RANKS_PER_NODE: &str = "ranks_per_node";
const MEMORY: &str = "memory";

#[derive(Default)]
pub(crate) struct Calibration;

#[derive(clap::Args)]
struct Options {
    /// The arithmetic of matrix products; tf32 and bf16 need a GPU
    #[arg(long, default_value = "fp32", value_parser = one_of::<Precision>())]
    precision: Precision,
}

impl Workload for Calibration {
    fn name(&self) -> &str {
        "calibration"
    }

    fn keys(&self) -> Keys {
        Keys::of::<Options>()
    }

    fn check(&self, case: &Case) -> Result<()> {
        let (options, world) = (options::<Options>(case)?, World::of(case)?);
        world.device.check_precision(options.precision)?;
        world.refuse_simulation(self.name())
    }

    fn run(&self, case: &Case, rank: &mut Rank<'_>) -> Result<Record> {
        let mut device = rank.open_device(options::<Options>(case)?.precision)?;
        let mut record = rank.record();
        record.metrics.extend(kernels::measure(rank, &mut *device)?);
        record
            .metrics
            .extend(wires::measure(rank.comm, &mut *device)?);
        if rank.comm.rank() == 0 {
            let neighbours = rank.comm.node_of(0).len();
            let host = installed_memory()? / neighbours;
            let memory = device.info().memory.unwrap_or(host);
            record
                .metrics
                .push(Metric::scalar(RANKS_PER_NODE, "1", neighbours as f64));
            record
                .metrics
                .push(Metric::scalar(MEMORY, "B", memory as f64));
        }
        Ok(record)
    }
}

/// Each metric's estimate over the launches.
type Figures<'a> = &'a dyn Fn(&str) -> Option<f64>;

/// The cluster file for the one case of `results`, which is given with its defaults.
pub(crate) fn cluster_file(results: &Results, case: &Case) -> Result<ClusterFile> {
    let summary = Summary::of(results);
    let outcome = summary.outcomes().next().context("nothing was measured")?;
    let figure = |name: &str| Some(outcome.row(name)?.estimate.value);
    let (kind, precision) = (World::of(case)?.device, options::<Options>(case)?.precision);

    let [inside, network] = wires::WIRES.map(|name| wires::fit(name, &figure));
    let mut file = ClusterFile::of_wires(inside, network);
    let cluster = &mut file.cluster;
    let topology = &mut cluster.topology;
    topology.ranks_per_node = figure(RANKS_PER_NODE).unwrap_or(1.0).round() as usize;
    topology.shared_bandwidth = figure(wires::SHARED).map(rounded);
    topology.reduce_rate = figure(kernels::REDUCE).map_or(f64::INFINITY, rounded);
    if kind == DeviceKind::Cuda {
        topology.place = Place::Cuda(0);
    }
    cluster.memory = figure(MEMORY).map(|bytes| bytes as usize >> 20 << 20);
    cluster.compute = kernels::fit(kind, precision, &figure)?;
    cluster.compute.jitter = kernels::jitter(results);
    Ok(file)
}

/// To three significant digits, which is more than a second calibration would repeat.
fn rounded(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}
