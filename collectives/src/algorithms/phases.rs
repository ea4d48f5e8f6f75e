//! The two halves that most algorithms have: one that adds, then one that spreads the result.

use std::ops::Range;

use crate::Operation;
use crate::plan::{Merge, Steps};

/// The halves that an operation needs, each of the same number of rounds.
#[derive(Clone, Copy)]
pub(super) struct Phases {
    length: usize,
    adding: usize,
    spreading: usize,
}

impl Phases {
    pub(super) fn of(operation: Operation, length: usize) -> Self {
        let spreads = !matches!(operation, Operation::Reduce | Operation::ReduceScatter);
        Self {
            length,
            adding: if operation.reduces() { length } else { 0 },
            spreading: if spreads { length } else { 0 },
        }
    }

    pub(super) fn rounds(self) -> usize {
        self.adding + self.spreading
    }

    /// The half that `round` is in, and its number within that half.
    pub(super) fn at(self, round: usize) -> (Merge, usize) {
        match round.checked_sub(self.adding) {
            None => (Merge::Add, round),
            Some(round) => (Merge::Store, round),
        }
    }

    /// Like [`Phases::at`], but the second half counts down, retracing the first.
    pub(super) fn mirrored(self, round: usize) -> (Merge, usize) {
        match self.at(round) {
            (Merge::Add, level) => (Merge::Add, level),
            (Merge::Store, round) => (Merge::Store, self.length - 1 - round),
        }
    }
}

/// A child's end of a tree edge: partial sums go up it, and the result comes down.
pub(super) fn with_parent(steps: &mut Steps, parent: usize, chunks: Range<usize>, half: Merge) {
    match half {
        Merge::Add => steps.send(parent, chunks),
        Merge::Store => steps.receive(parent, chunks, half),
    }
}

/// The parent's end of the edge of [`with_parent`].
pub(super) fn with_child(steps: &mut Steps, child: usize, chunks: Range<usize>, half: Merge) {
    match half {
        Merge::Add => steps.receive(child, chunks, half),
        Merge::Store => steps.send(child, chunks),
    }
}

/// ⌈log₂ ranks⌉.
pub(super) fn levels(ranks: usize) -> usize {
    ranks.next_power_of_two().ilog2() as usize
}
