//! Cluster files: what the simulator knows of a machine. `docs/planning.md` describes them.

mod parse;
mod write;

use std::path::Path;

use anyhow::{Result, bail, ensure};
use dmlbench_collectives::Link;
use dmlbench_collectives::simulation::{Topology, Wire};
use dmlbench_strategies::simulation::Cluster;

use crate::World;
use crate::suite::{self, Node, Source};

/// The most ranks that are simulated.
const MOST_RANKS: usize = 1 << 16;

/// What a cluster file says.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ClusterFile {
    pub(crate) cluster: Cluster,
    /// A machine that was calibrated on one node has no network, and one with a rank on each
    /// node no inside. The other wire stands in for it in `cluster`.
    pub(crate) has_network: bool,
    pub(crate) has_inside: bool,
}

impl ClusterFile {
    /// Reads a file. A suite's own `[clusters]` arrive here as their text, which no path is like.
    fn read(path: &Path) -> Result<Self> {
        let origin = path.display().to_string();
        if origin.contains('\n') {
            return Self::parse("the suite's cluster", &origin);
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
    pub(crate) fn choose(path: Option<&Path>, link: Option<Link>) -> Result<Self> {
        let wire = link.map(|link| Wire::new(link.bandwidth, link.latency.as_secs_f64()));
        let mut file = match (path, wire) {
            (Some(path), _) => Self::read(path)?,
            (None, Some(wire)) => Self {
                cluster: Cluster::new(Topology::flat(wire)),
                has_network: true,
                has_inside: false,
            },
            (None, None) => bail!(
                "a simulation needs a network: give --link, as in 10Gbit,5us, or a --cluster \
                 file, which `dmlbench calibrate` writes"
            ),
        };
        if let Some(wire) = wire {
            (file.cluster.topology.network, file.has_network) = (wire, true);
        }
        Ok(file)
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

impl World {
    /// What a simulated case runs on.
    pub(crate) fn simulated_cluster(&self) -> Result<Cluster> {
        let mut file = ClusterFile::choose(self.cluster.as_deref(), self.link)?;
        let topology = &mut file.cluster.topology;
        topology.ranks_per_node = self.ranks_per_node.unwrap_or(topology.ranks_per_node);
        file.for_ranks(self.ranks)
    }
}
