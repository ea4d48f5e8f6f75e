//! The binomial tree: a reduce to the root, then a broadcast back along the same edges.
//!
//! In round k, the ranks whose lowest set bit is 2^k send everything to rank − 2^k. An allreduce
//! takes 2⌈log₂P⌉ rounds and sends 2(P−1)M bytes, of which the root sends M⌈log₂P⌉.

use super::phases::{levels, with_child, with_parent};
use super::{Algorithm, Definition, Phases};
use crate::Operation::{Allreduce, Broadcast, Reduce};
use crate::plan::{Plan, Shape, Steps, chunk};

pub(super) const TREE: Algorithm = Algorithm(&Definition::plan(
    "tree",
    &[Allreduce, Broadcast, Reduce],
    |shape| {
        Box::new(Tree(
            shape,
            Phases::of(shape.operation, levels(shape.ranks)),
        ))
    },
));

struct Tree(Shape, Phases);

impl Plan for Tree {
    fn chunks(&self) -> usize {
        1
    }

    fn rounds(&self) -> usize {
        self.1.rounds()
    }

    fn round(&self, rank: usize, round: usize, steps: &mut Steps) {
        let Self(shape, phases) = self;
        let (half, level) = phases.mirrored(round);
        let bit = 1 << level;
        let label = shape.behind(rank, shape.root);
        if label % (2 * bit) == bit {
            with_parent(steps, shape.behind(rank, bit), chunk(0), half);
        } else if label.is_multiple_of(2 * bit) && label + bit < shape.ranks {
            with_child(steps, shape.ahead(rank, bit), chunk(0), half);
        }
    }
}
