//! The network that is simulated.

use dmlbench_kernels::Place;

/// The way between two ranks.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Wire {
    /// Bytes per second in each direction.
    pub bandwidth: f64,
    /// Seconds from the sender to the receiver.
    pub latency: f64,
    /// Seconds for which a message keeps the processor at each end.
    pub overhead: f64,
    /// Bytes per second at which the processor at each end handles a payload. Infinite where the
    /// adapter does that.
    pub copy_rate: f64,
}

impl Wire {
    /// A wire that costs the processors nothing.
    pub fn new(bandwidth: f64, latency: f64) -> Self {
        Self {
            bandwidth,
            latency,
            overhead: 0.0,
            copy_rate: f64::INFINITY,
        }
    }
}

/// The link that some nodes share to reach the rest: a rack's uplink, or a site's wide-area link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Uplink {
    /// How many consecutive nodes are behind it.
    pub nodes: usize,
    /// Bytes per second in each direction, for all of them together.
    pub bandwidth: f64,
    /// Seconds that it adds to a message.
    pub latency: f64,
}

/// Ranks in nodes, and nodes behind uplinks. Consecutive ranks share a node.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Topology {
    /// How many ranks share a node and its link.
    pub ranks_per_node: usize,
    /// Between two ranks of one node. Each rank has this bandwidth to itself.
    pub inside: Wire,
    /// Between nodes. The ranks of a node share this bandwidth.
    pub network: Wire,
    /// From the narrowest to the widest, each a whole number of the one before.
    pub uplinks: Vec<Uplink>,
    /// Bytes per second that a rank adds to its own.
    pub reduce_rate: f64,
    /// The bus bandwidth of an allreduce through a node's shared memory, if not that of `inside`.
    pub shared_bandwidth: Option<f64>,
    /// Where buffers live, which decides what `auto` and the default segment stand for.
    pub place: Place,
}

impl Topology {
    /// One rank on each node, every node on the same switch, and free arithmetic.
    pub fn flat(network: Wire) -> Self {
        Self {
            ranks_per_node: 1,
            inside: network,
            network,
            uplinks: Vec::new(),
            reduce_rate: f64::INFINITY,
            shared_bandwidth: None,
            place: Place::Host,
        }
    }

    /// The node that holds `rank`.
    pub fn node(&self, rank: usize) -> usize {
        rank / self.ranks_per_node
    }

    /// The least bandwidth between two of the first `ranks` ranks, if no other rank sends.
    pub fn least_bandwidth(&self, ranks: usize) -> f64 {
        let levels = self.levels();
        let route = Route::new(&levels, 0, ranks.max(2) - 1);
        let crossed = route.levels().map(|level| levels[level].bandwidth);
        crossed.fold(f64::INFINITY, f64::min)
    }

    /// A rank's own port, a node's link, then the uplinks.
    pub(super) fn levels(&self) -> Vec<Level> {
        let level = |ranks: usize, bandwidth: f64, latency: f64| Level {
            ranks: u32::try_from(ranks).unwrap_or(u32::MAX),
            bandwidth,
            latency,
        };
        let (inside, network) = (self.inside, self.network);
        let mut levels = vec![
            level(1, inside.bandwidth, inside.latency),
            level(self.ranks_per_node, network.bandwidth, network.latency),
        ];
        let mut latency = network.latency;
        for uplink in &self.uplinks {
            latency += uplink.latency;
            let ranks = uplink.nodes.saturating_mul(self.ranks_per_node);
            levels.push(level(ranks, uplink.bandwidth, latency));
        }
        levels
    }

    pub(super) fn wire(&self, route: Route) -> &Wire {
        match route.top {
            0 => &self.inside,
            _ => &self.network,
        }
    }
}

/// One tier of links.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    /// The ranks behind one link.
    ranks: u32,
    pub(super) bandwidth: f64,
    /// Of a message that climbs this far.
    pub(super) latency: f64,
}

impl Level {
    /// The link of this tier that `rank` is behind.
    pub(super) fn link(&self, rank: usize) -> usize {
        (rank as u32 / self.ranks) as usize
    }
}

/// The levels that a message climbs and then descends.
#[derive(Clone, Copy, Debug)]
pub(super) struct Route {
    pub(super) top: u8,
}

impl Route {
    pub(super) fn new(levels: &[Level], from: usize, to: usize) -> Self {
        let apart = levels[1..].iter();
        let top = apart.take_while(|level| level.link(from) != level.link(to));
        Self {
            top: top.count() as u8,
        }
    }

    /// A message that leaves its node does not use the links inside it.
    pub(super) fn levels(self) -> std::ops::RangeInclusive<usize> {
        usize::from(self.top.min(1))..=usize::from(self.top)
    }
}
