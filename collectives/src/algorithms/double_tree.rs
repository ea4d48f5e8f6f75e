//! The double binary tree (Sanders, Speck and Träff 2009), numbered as NCCL numbers it.
//!
//! Two binary trees each reduce and broadcast half of the buffer, and the inner nodes of one are
//! leaves of the other. It takes 2⌈log₂P⌉ rounds and sends 2(P−1)M bytes, no rank more than 2M.

use super::phases::{levels, with_child, with_parent};
use super::{Algorithm, Definition, Phases};
use crate::Operation::Allreduce;
use crate::plan::{Plan, Shape, Steps, chunk};

pub(super) const DOUBLE_TREE: Algorithm =
    Algorithm(&Definition::plan("double-tree", &[Allreduce], |shape| {
        Box::new(DoubleTree(
            shape,
            Phases::of(Allreduce, levels(shape.ranks)),
        ))
    }));

struct DoubleTree(Shape, Phases);

impl DoubleTree {
    /// The parent of a nonzero label whose lowest set bit is `bit`.
    fn parent(&self, label: usize, bit: usize) -> usize {
        let above = (label - bit) | (2 * bit);
        if above < self.0.ranks {
            above
        } else {
            label - bit
        }
    }

    /// The second tree mirrors the first on an even number of ranks, and shifts it otherwise.
    fn rank(&self, tree: usize, label: usize) -> usize {
        match (tree, self.0.ranks % 2) {
            (0, _) => label,
            (_, 0) => self.0.ranks - 1 - label,
            _ => self.0.ahead(label, 1),
        }
    }

    fn label(&self, tree: usize, rank: usize) -> usize {
        match (tree, self.0.ranks % 2) {
            (1, 1) => self.0.behind(rank, 1),
            _ => self.rank(tree, rank),
        }
    }
}

impl Plan for DoubleTree {
    fn chunks(&self) -> usize {
        2
    }

    fn rounds(&self) -> usize {
        self.1.rounds()
    }

    fn round(&self, rank: usize, round: usize, steps: &mut Steps) {
        let (half, level) = self.1.mirrored(round);
        let bit = 1 << level;
        let on_level = |label: usize| label < self.0.ranks && label % (2 * bit) == bit;
        for tree in 0..2 {
            let label = self.label(tree, rank);
            if on_level(label) {
                with_parent(
                    steps,
                    self.rank(tree, self.parent(label, bit)),
                    chunk(tree),
                    half,
                );
            }
            for child in [label.wrapping_sub(bit), label + bit] {
                if on_level(child) && self.parent(child, bit) == label {
                    with_child(steps, self.rank(tree, child), chunk(tree), half);
                }
            }
        }
    }
}
