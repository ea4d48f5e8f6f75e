//! How `auto` picks an algorithm, and every algorithm its segment size.

use dmlbench_kernels::Place;

use crate::{Algorithm, Collective, Operation, Tuning};

/// Under the eager limit of TCP in Open MPI (64 KiB), so no segment waits for a handshake.
const NETWORK_SEGMENT: usize = 32 << 10;
/// Large enough to pay for the handshake that a message costs inside a node, and small enough
/// to stay in cache between its arrival and its addition.
const NODE_SEGMENT: usize = 512 << 10;
/// From this many bytes per rank, a chain is full for long enough to beat a tree.
const FILLS_A_CHAIN: usize = 256 << 10;
/// Every segment costs a GPU a launch and a wait, which only megabytes pay for.
const GPU_SEGMENT: usize = 16 << 20;
/// Short enough that one segment crosses the network while the next crosses the bus.
const GPU_NETWORK_SEGMENT: usize = 2 << 20;
/// Up to here a network's latency outweighs its bandwidth, so the fewest rounds win.
const LATENCY_BOUND: usize = 8 << 10;
/// Beyond this, the second copy that shared memory makes of a piece costs more than a message's
/// handshake: far more, between cores that share no cache.
const STAGED_PIECE: usize = 16 << 10;
/// From this many ranks, a staged piece has enough readers to pay for that copy.
const MANY_READERS: usize = 5;

/// How the ranks of a communicator are spread.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub(crate) ranks: usize,
    pub(crate) nodes: usize,
    /// Whether the buffer is on a GPU that is this rank's alone, and NCCL is there.
    pub(crate) has_nccl: bool,
}

impl Placement {
    pub(crate) fn new(ranks: usize, nodes: usize) -> Self {
        Self {
            ranks,
            nodes,
            has_nccl: false,
        }
    }
}

impl Tuning {
    /// `collective` with a real algorithm and a segment size.
    pub(crate) fn resolve(
        &self,
        collective: &Collective,
        placement: Placement,
        bytes: usize,
        place: Place,
    ) -> Collective {
        let mut chosen = Collective {
            place,
            is_local: place == Place::Host && placement.nodes == 1,
            ..*collective
        };
        if chosen.algorithm == Algorithm::AUTO
            && let Some(rule) = self.rule(chosen.operation, placement, bytes, place)
            && (rule.algo != Algorithm::NCCL || placement.has_nccl)
        {
            chosen.algorithm = rule.algo;
            chosen.between = rule.between.unwrap_or(chosen.between);
            chosen.segment = chosen.segment.or(rule.segment);
        }
        if chosen.algorithm == Algorithm::AUTO {
            chosen.algorithm = default_algorithm(chosen.operation, placement, bytes, place);
        }
        if chosen.algorithm == Algorithm::HIERARCHICAL && chosen.between == Algorithm::AUTO {
            let Placement { ranks, nodes, .. } = placement;
            chosen.between = network_allreduce(nodes, bytes / (ranks / nodes));
        }
        chosen.segment = chosen.segment.or(Some(match place {
            Place::Host if placement.nodes == 1 => NODE_SEGMENT,
            Place::Host => NETWORK_SEGMENT,
            Place::Cuda(_) if placement.nodes == 1 => GPU_SEGMENT,
            Place::Cuda(_) => GPU_NETWORK_SEGMENT,
        }));
        chosen
    }
}

fn default_algorithm(
    operation: Operation,
    placement: Placement,
    bytes: usize,
    place: Place,
) -> Algorithm {
    let Placement { ranks, nodes, .. } = placement;
    let fills_a_ring = fills_a_ring(ranks, bytes);
    let shares_memory = place == Place::Host && nodes == 1;
    match operation {
        _ if placement.has_nccl && Algorithm::NCCL.supports(operation) => Algorithm::NCCL,
        Operation::Allreduce if shares_memory => Algorithm::SHM,
        _ if shares_memory && ranks > 1 && staging_pays(operation, ranks, bytes) => Algorithm::SHM,
        Operation::Allreduce if place == Place::Host && nodes < ranks => Algorithm::HIERARCHICAL,
        Operation::Allreduce => network_allreduce(ranks, bytes),
        Operation::Broadcast | Operation::Reduce if bytes < ranks * FILLS_A_CHAIN => {
            Algorithm::TREE
        }
        Operation::Broadcast | Operation::Reduce => Algorithm::RING,
        Operation::Allgather | Operation::ReduceScatter if fills_a_ring => Algorithm::RING,
        Operation::Alltoall if fills_a_ring => Algorithm::PAIRWISE,
        Operation::Mix => Algorithm::GOSSIP,
        Operation::Hypercube => Algorithm::DOUBLING,
        _ => Algorithm::DIRECT,
    }
}

fn staging_pays(operation: Operation, ranks: usize, bytes: usize) -> bool {
    let (whole, block) = (bytes <= STAGED_PIECE, bytes <= ranks * STAGED_PIECE);
    match operation {
        Operation::Broadcast => whole || ranks >= MANY_READERS,
        Operation::Reduce => whole,
        Operation::Allgather => block || ranks >= MANY_READERS,
        Operation::ReduceScatter => block,
        // In place, messages need a second copy too.
        Operation::Alltoall => true,
        _ => false,
    }
}

fn network_allreduce(ranks: usize, bytes: usize) -> Algorithm {
    if bytes <= LATENCY_BOUND {
        Algorithm::DOUBLING
    } else if fills_a_ring(ranks, bytes) {
        Algorithm::RING
    } else {
        Algorithm::HALVING_DOUBLING
    }
}

/// A ring's rounds grow with the ranks, so its chunks must be worth a message each.
fn fills_a_ring(ranks: usize, bytes: usize) -> bool {
    bytes >= ranks * LATENCY_BOUND
}
