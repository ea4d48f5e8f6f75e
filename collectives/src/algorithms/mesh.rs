//! The mesh: every rank sends its whole buffer to every other one, and adds them all up itself.
//!
//! It takes one round, and each rank sends (P−1)M bytes.

use super::{Algorithm, Definition};
use crate::Operation::Allreduce;
use crate::plan::{Merge, Plan, Shape, Steps, chunk};

pub(super) const MESH: Algorithm = Algorithm(&Definition::plan("mesh", &[Allreduce], |shape| {
    Box::new(Mesh(shape))
}));

const BUFFER: usize = 0;
const SCRATCH: usize = 1;

struct Mesh(Shape);

impl Plan for Mesh {
    fn chunks(&self) -> usize {
        1
    }

    fn rounds(&self) -> usize {
        1
    }

    fn round(&self, rank: usize, _round: usize, steps: &mut Steps) {
        for distance in 1..self.0.ranks {
            steps.send(self.0.ahead(rank, distance), chunk(BUFFER));
        }
        // All must add in rank order, so the sum of the lower ranks is formed apart.
        for lower in 0..rank {
            let merge = if lower == 0 { Merge::Store } else { Merge::Add };
            steps.receive(lower, chunk(SCRATCH), merge);
        }
        if rank > 0 {
            steps.local(SCRATCH, chunk(BUFFER), Merge::Add);
        }
        for higher in rank + 1..self.0.ranks {
            steps.receive(higher, chunk(BUFFER), Merge::Add);
        }
    }
}
