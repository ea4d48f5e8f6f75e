//! The built-in acceptance suite, which is written for the size of the cluster.

use std::path::Path;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::{Suite, for_this_build};
use crate::{Harness, slurm};

const NAME: &str = "acceptance";

/// The cluster that it is for.
#[derive(Clone, Copy, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "The acceptance suite", about = None, long_about = None)]
pub(crate) struct ClusterSize {
    /// The nodes to accept [default: those of the Slurm allocation, else this one]
    #[arg(long, value_name = "N", value_parser = count(1))]
    pub(crate) nodes: Option<usize>,
    /// Ranks on each node [default: one for each GPU, else 1, or 2 on a single node]
    #[arg(long, value_name = "N", value_parser = count(1))]
    pub(crate) ranks_per_node: Option<usize>,
    /// GPUs on each node; with any, it runs on them, with NCCL
    #[arg(long, value_name = "N", value_parser = count(0))]
    pub(crate) gpus_per_node: Option<usize>,
}

fn count(least: u64) -> clap::builder::RangedU64ValueParser<usize> {
    (least..=16_384).into()
}

impl ClusterSize {
    /// Whether a path stands for the built-in suite. A file of that name wins.
    pub(crate) fn is_named(path: &Path) -> bool {
        path == Path::new(NAME) && !path.is_file()
    }

    pub(crate) fn suite(self, harness: &Harness) -> Result<Suite> {
        Suite::parse(&self.text()?, "the acceptance suite", harness)
    }

    /// For a command that has these flags, but was given another suite.
    pub(crate) fn refuse(self) -> Result<()> {
        ensure!(
            self == Self::default(),
            "--nodes, --ranks-per-node and --gpus-per-node are for the built-in acceptance suite"
        );
        Ok(())
    }

    pub(crate) fn text(self) -> Result<String> {
        let nodes = self.nodes.or_else(slurm::allocated_nodes).unwrap_or(1);
        let gpus = self.gpus_per_node.filter(|count| *count > 0);
        let each = self
            .ranks_per_node
            .or(gpus)
            .unwrap_or(if nodes > 1 { 1 } else { 2 });
        ensure!(
            nodes * each > 1,
            "the acceptance suite needs two ranks or more, and this is one rank on one node; \
             raise --nodes or --ranks-per-node"
        );
        let doubling = (0..)
            .map(|power| 1 << power)
            .take_while(|count| *count < nodes);
        let ranks = doubling
            .chain([nodes])
            .map(|count| count * each)
            .collect_vec();
        // One rank has nobody to send to.
        let several = ranks.iter().filter(|ranks| **ranks > 1).collect_vec();
        let (device, algo, [small, large], model, batch) = match gpus {
            Some(_) => (
                "cuda",
                "nccl",
                ["8K", "1G"],
                "mlp:4096-8192-8192-8192-1000",
                1024,
            ),
            None => ("cpu", "mpi", ["8K", "16M"], "mlp:784-1024-1024-10", 256),
        };
        let scaling = if ranks.len() > 1 {
            "scaling = \"weak\"\n".to_owned()
        } else {
            String::new()
        };
        let (all, batch) = (
            nodes * each,
            if ranks.len() > 1 { batch } else { batch * each },
        );
        Ok(for_this_build(&format!(
            r#"# Accepts a cluster: docs/acceptance.md takes it from `submit` to a signed-off report.
name = "{NAME}"
launches = 5
timeout = "10min"

[defaults]
device = "{device}"
ranks-per-node = {each}

# Every node by itself, and pairs of nodes.
[[experiment]]
workload = "fabric"
ranks = {all}

# The collectives of training, on 1, 2, 4 ... nodes.
[[experiment]]
workload = "collective"
algo = "{algo}"
ranks = {several:?}
variants = [
    {{ collective = "allreduce", bytes = ["{small}", "{large}"] }},
    {{ collective = ["allgather", "reduce-scatter", "alltoall"], bytes = "{large}" }},
]

# A short data-parallel training. With weak scaling the batch is per rank.
[[experiment]]
workload = "train"
strategy = "vertical"
model = "{model}"
batch = {batch}
steps = 20
ranks = {ranks:?}
{scaling}
# One launch at a time has the nodes and their network to itself.
[slurm]
nodes = {nodes}
exclusive = true
parallel = 1
time = "1:00:00"
"#
        )))
    }
}
