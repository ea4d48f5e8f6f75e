//! Cluster files: what the simulator knows of a machine. `docs/planning.md` describes them.

pub(crate) mod calls;
pub(crate) mod evidence;
mod gpus;
mod parse;
pub(crate) mod runs;
pub(crate) mod sheet;
mod write;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use dmlbench_collectives::Link;
use dmlbench_collectives::simulation::{Topology, Wire};
use dmlbench_strategies::simulation::Cluster;
use dmlbench_strategies::simulation::gpu::{Constant, GpuCluster};

use crate::World;
use crate::suite::{self, Node, Source};

/// The most ranks that are simulated.
pub(crate) const MOST_RANKS: usize = 1 << 16;

/// What a cluster file says.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ClusterFile {
    pub(crate) cluster: Cluster,
    /// A machine that was calibrated on one node has no network, and one with a rank on each
    /// node no inside. The other wire stands in for it in `cluster`.
    pub(crate) has_network: bool,
    pub(crate) has_inside: bool,
    /// If it starts from a preset. `cluster` then follows from this.
    pub(crate) gpus: Option<GpuCluster>,
}

impl ClusterFile {
    pub(crate) fn of_gpus(gpus: GpuCluster) -> Self {
        Self {
            cluster: gpus.plain(),
            has_network: true,
            has_inside: true,
            gpus: Some(gpus),
        }
    }

    /// Nodes of one rank with free kernels, between the wires that are known.
    pub(crate) fn of_wires(inside: Option<Wire>, network: Option<Wire>) -> Self {
        let free = Wire::new(f64::INFINITY, 0.0);
        let mut topology = Topology::flat(network.or(inside).unwrap_or(free));
        topology.inside = inside.unwrap_or(topology.network);
        Self {
            cluster: Cluster::new(topology),
            has_network: network.is_some(),
            has_inside: inside.is_some(),
            gpus: None,
        }
    }

    /// A preset, or a file that starts from one.
    pub(crate) fn read_gpus(path: &Path) -> Result<GpuCluster> {
        Self::read(path)?.gpus.with_context(|| {
            format!(
                "{} names no `preset`, so it does not say what its GPUs are",
                path.display()
            )
        })
    }

    /// Reads a file, or takes a preset's name. A suite's own `[clusters]` arrive here as their
    /// text, which has line breaks.
    fn read(path: &Path) -> Result<Self> {
        let origin = path.display().to_string();
        if origin.contains('\n') {
            return Self::parse("the suite's cluster", &origin);
        }
        if path.extension().is_none() && !path.exists() {
            return Ok(Self::of_gpus(gpus::by_name(path)?));
        }
        Self::parse(&origin, &suite::read_text(path, "cluster file")?)
    }

    fn parse(origin: &str, text: &str) -> Result<Self> {
        let source = Source { origin, text };
        parse::cluster(source.node(&source.parse()?))
    }

    /// The text of a cluster that a suite describes in a table, or as a text.
    pub(crate) fn inline(node: Node<'_>) -> Result<String> {
        if node.is_table() {
            return Ok(parse::cluster(node)?.to_string());
        }
        // A stored suite must come back as it was, so a text is not rounded a second time.
        let text = node.text()?;
        node.blame(Self::parse("in its text", &text))?;
        Ok(format!("{}\n", text.trim_end()))
    }

    /// A file, a link, or a file whose network the link replaces.
    pub(crate) fn choose(
        path: Option<&Path>,
        per_node: Option<usize>,
        link: Option<Link>,
    ) -> Result<Self> {
        let mut file = match (path, link) {
            (Some(path), _) => Self::read(path)?,
            (None, Some(link)) => Self::of_wires(None, Some(wire(link))),
            (None, None) => bail!(
                "a simulation needs a network: give --link, as in 10Gbit,5us, or a --cluster \
                 file, which `dmlbench calibrate` writes"
            ),
        };
        if let Some(ranks) = per_node {
            file.set_ranks_per_node(ranks);
        }
        if let Some(link) = link {
            file.set_link(link);
        }
        Ok(file)
    }

    /// Replaces each node's network. A preset keeps its latency unless the link has one.
    pub(crate) fn set_link(&mut self, link: Link) {
        (self.cluster.topology.network, self.has_network) = (wire(link), true);
        if let Some(gpus) = &mut self.gpus {
            gpus.rail = link.bandwidth / gpus.per_node as f64;
            if !link.latency.is_zero() {
                gpus[Constant::NetworkLatency] = link.latency.as_secs_f64();
            }
            self.cluster = gpus.plain();
        }
    }

    /// A preset's GPUs each keep their rail.
    fn set_ranks_per_node(&mut self, ranks: usize) {
        self.cluster.topology.ranks_per_node = ranks;
        if let Some(gpus) = &mut self.gpus {
            gpus.per_node = ranks;
            self.cluster = gpus.plain();
        }
    }

    /// The cluster, if the file describes all that `ranks` ranks use.
    pub(crate) fn for_ranks(self, ranks: usize) -> Result<Cluster> {
        let per_node = self.cluster.topology.ranks_per_node;
        ensure!(
            ranks <= MOST_RANKS,
            "{ranks} ranks are past the simulator's limit of {MOST_RANKS}"
        );
        ensure!(
            self.has_network || ranks <= per_node,
            "{ranks} ranks need several nodes of {per_node}, and the cluster file has no [network]; \
             add one, give --link, or calibrate on two nodes"
        );
        ensure!(
            self.has_inside || ranks.min(per_node) == 1,
            "{per_node} ranks on a node need a cluster file with an [inside], the link between them"
        );
        Ok(self.cluster)
    }
}

fn wire(link: Link) -> Wire {
    Wire::new(link.bandwidth, link.latency.as_secs_f64())
}

impl World {
    /// What a simulated case runs on.
    pub(crate) fn simulated_cluster(&self) -> Result<Cluster> {
        self.cluster_file()?.for_ranks(self.ranks)
    }

    pub(crate) fn cluster_file(&self) -> Result<ClusterFile> {
        ClusterFile::choose(self.cluster.as_deref(), self.ranks_per_node, self.link)
    }
}
