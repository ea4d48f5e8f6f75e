//! One step of synchronous gossip: every rank sends its buffer to its out-neighbours.
//!
//! On a graph of degree g it takes one round, and each rank sends gM bytes.

use super::{Algorithm, Definition};
use crate::Operation::Mix;
use crate::plan::{Merge, Plan, Shape, Steps, chunk};

pub(super) const GOSSIP: Algorithm = Algorithm(&Definition::plan("gossip", &[Mix], |shape| {
    Box::new(Gossip {
        shape,
        offsets: shape.graph.offsets(shape.ranks),
    })
}));

struct Gossip {
    shape: Shape,
    offsets: Vec<usize>,
}

impl Plan for Gossip {
    fn chunks(&self) -> usize {
        1
    }

    fn rounds(&self) -> usize {
        1
    }

    fn round(&self, rank: usize, _round: usize, steps: &mut Steps) {
        for &offset in &self.offsets {
            steps.send(self.shape.ahead(rank, offset), chunk(0));
            steps.receive(self.shape.behind(rank, offset), chunk(0), Merge::Add);
        }
    }
}
