//! All-to-all by pairwise exchange: in round t, the ranks that add up to t swap blocks.
//!
//! It takes P rounds, and each rank sends M(P−1)/P bytes, to one peer at a time.

use super::{Algorithm, Definition};
use crate::Operation::Alltoall;
use crate::plan::{Merge, Plan, Shape, Steps, chunk};

pub(super) const PAIRWISE: Algorithm =
    Algorithm(&Definition::plan("pairwise", &[Alltoall], |shape| {
        Box::new(Pairwise(shape))
    }));

struct Pairwise(Shape);

impl Plan for Pairwise {
    fn chunks(&self) -> usize {
        self.0.ranks
    }

    fn rounds(&self) -> usize {
        self.0.ranks
    }

    fn round(&self, rank: usize, round: usize, steps: &mut Steps) {
        let partner = self.0.behind(round, rank);
        if partner != rank {
            steps.send(partner, chunk(partner));
            steps.receive(partner, chunk(partner), Merge::Store);
        }
    }
}
