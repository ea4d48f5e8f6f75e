//! An exact allreduce over the Halton graph of MALT (Li et al. 2015), of degree about log₂P.
//!
//! Chunk r travels to rank r along shortest paths, being added to on the way, and the result
//! retraces those paths' offsets outwards. With D the graph's diameter, it takes 2D rounds, and
//! each rank sends 2(P−1) chunks: the bytes of the ring.

use super::{Algorithm, Definition, Phases};
use crate::Operation::{Allgather, Allreduce, ReduceScatter};
use crate::plan::{Merge, Plan, Shape, Steps, chunk};
use crate::{Graph, Operation};

const OPERATIONS: &[Operation] = &[Allreduce, Allgather, ReduceScatter];

pub(super) const HALTON: Algorithm = Algorithm(&Definition::plan("halton", OPERATIONS, |shape| {
    routed(shape, Graph::Halton)
}));

pub(super) const WINDOW: Algorithm =
    Algorithm(&Definition::plan("halton-window", OPERATIONS, |shape| {
        routed(shape, Graph::HaltonWindow)
    }));

pub(super) const CHORD: Algorithm =
    Algorithm(&Definition::plan("halton-chord", OPERATIONS, |shape| {
        routed(shape, Graph::HaltonChord)
    }));

/// A distance around the circle of ranks, and the last offset on a shortest path that covers it.
#[derive(Clone, Copy)]
struct Route {
    distance: usize,
    offset: usize,
}

struct Routed {
    shape: Shape,
    phases: Phases,
    /// The routes of one hop, then those of two, and so on.
    by_hops: Vec<Vec<Route>>,
}

/// Finds the routes by breadth-first search.
fn routed(shape: Shape, graph: Graph) -> Box<dyn Plan> {
    let offsets = graph.offsets(shape.ranks);
    let mut reached = vec![false; shape.ranks];
    reached[0] = true;
    let mut by_hops = Vec::new();
    let mut frontier = vec![Route {
        distance: 0,
        offset: 0,
    }];
    loop {
        let mut next = Vec::new();
        for route in &frontier {
            for &offset in &offsets {
                let distance = shape.ahead(route.distance, offset);
                if !std::mem::replace(&mut reached[distance], true) {
                    next.push(Route { distance, offset });
                }
            }
        }
        if next.is_empty() {
            let phases = Phases::of(shape.operation, by_hops.len());
            return Box::new(Routed {
                shape,
                phases,
                by_hops,
            });
        }
        by_hops.push(next.clone());
        frontier = next;
    }
}

impl Plan for Routed {
    fn keeps_all_busy(&self) -> bool {
        true
    }

    fn chunks(&self) -> usize {
        self.shape.ranks
    }

    fn rounds(&self) -> usize {
        self.phases.rounds()
    }

    fn round(&self, rank: usize, round: usize, steps: &mut Steps) {
        let shape = &self.shape;
        let (half, level) = self.phases.mirrored(round);
        for &Route { distance, offset } in &self.by_hops[self.by_hops.len() - 1 - level] {
            let sent = match half {
                Merge::Add => shape.ahead(rank, distance),
                Merge::Store => shape.ahead(shape.behind(rank, distance), offset),
            };
            steps.send(shape.ahead(rank, offset), chunk(sent));
            steps.receive(
                shape.behind(rank, offset),
                chunk(shape.behind(sent, offset)),
                half,
            );
        }
    }
}
