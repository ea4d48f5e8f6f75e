//! The ring (Patarasuk and Yuan 2009): every rank talks only to the next one.
//!
//! An allreduce is a reduce-scatter and then an allgather, each P−1 rounds in which every rank
//! passes on one of P chunks. Each rank sends 2M(P−1)/P bytes, the least possible. A broadcast
//! or a reduce runs along the ring as a chain, which its segments fill like a pipeline.

use super::{Algorithm, Definition, Phases};
use crate::Operation::{Allgather, Allreduce, Broadcast, Reduce, ReduceScatter};
use crate::plan::{Merge, Plan, Shape, Steps, chunk};

pub(super) const RING: Algorithm = Algorithm(&Definition::plan(
    "ring",
    &[Allreduce, Broadcast, Reduce, Allgather, ReduceScatter],
    |shape| match shape.operation.has_root() {
        true => Box::new(Chain(shape)),
        false => Box::new(Ring(shape, Phases::of(shape.operation, shape.ranks - 1))),
    },
));

struct Ring(Shape, Phases);

impl Plan for Ring {
    fn keeps_all_busy(&self) -> bool {
        true
    }

    fn chunks(&self) -> usize {
        self.0.ranks
    }

    fn rounds(&self) -> usize {
        self.1.rounds()
    }

    fn round(&self, rank: usize, round: usize, steps: &mut Steps) {
        let Self(shape, phases) = self;
        let (merge, hop) = phases.at(round);
        // Chunk r is complete on rank r between the two phases.
        let sent = shape.behind(rank, if merge == Merge::Add { hop + 1 } else { hop });
        steps.send(shape.ahead(rank, 1), chunk(sent));
        steps.receive(shape.behind(rank, 1), chunk(shape.behind(sent, 1)), merge);
    }
}

struct Chain(Shape);

impl Plan for Chain {
    fn chunks(&self) -> usize {
        1
    }

    fn rounds(&self) -> usize {
        self.0.ranks - 1
    }

    fn round(&self, rank: usize, round: usize, steps: &mut Steps) {
        let shape = &self.0;
        let (sender, merge) = match shape.operation {
            Broadcast => (shape.ahead(shape.root, round), Merge::Store),
            _ => (shape.ahead(shape.root, round + 1), Merge::Add),
        };
        let receiver = shape.ahead(sender, 1);
        if rank == sender {
            steps.send(receiver, chunk(0));
        } else if rank == receiver {
            steps.receive(sender, chunk(0), merge);
        }
    }
}
