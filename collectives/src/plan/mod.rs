//! Collectives as data.
//!
//! A [`Plan`] cuts a buffer into equal chunks and says what each rank sends and receives in each
//! round. It knows no lengths: a [`Schedule`] cuts a real buffer into lanes, each of which runs
//! the whole plan without waiting for the others. The executor, the byte count, the simulator
//! and `check` all read the same plan.

mod check;
mod layout;
mod schedule;

use std::ops::Range;

pub use check::{Flaw, check};
pub(crate) use layout::{Layout, even_part};
pub(crate) use schedule::MAX_WINDOW;
pub use schedule::Schedule;

use crate::{Graph, Operation};

/// The communication pattern of one algorithm for one [`Shape`].
///
/// In a round, a rank posts all its sends and receives at once. Sends carry the values from
/// before the round; receives and local steps then take effect in the order listed. A message
/// is sent and received in the same round.
pub trait Plan: Send + Sync {
    /// How many chunks the buffer is cut into; for an operation on blocks, the number of ranks.
    fn chunks(&self) -> usize;

    /// How many rounds there are.
    fn rounds(&self) -> usize;

    /// Lists what `rank` does in `round`.
    fn round(&self, rank: usize, round: usize, steps: &mut Steps);

    /// The most chunks that one message carries.
    fn widest(&self) -> usize {
        1
    }

    /// Whether every rank has work in every round, so that one lane leaves none idle.
    fn keeps_all_busy(&self) -> bool {
        false
    }
}

/// Everything that a plan may depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shape {
    /// What is computed.
    pub operation: Operation,
    /// How many ranks take part, servers included.
    pub ranks: usize,
    /// The root, if the operation has one.
    pub root: usize,
    /// How many of the last ranks are dedicated servers, which neither give nor get a value.
    pub servers: usize,
    /// The graph of a mixing step.
    pub graph: Graph,
}

impl Shape {
    /// `operation` on `ranks` ranks, rooted at 0 and without servers.
    pub fn new(operation: Operation, ranks: usize) -> Self {
        Self {
            operation,
            ranks,
            root: 0,
            servers: 0,
            graph: Graph::Chain,
        }
    }

    /// The rank `by` places after `rank`, for `by` up to the number of ranks.
    pub fn ahead(&self, rank: usize, by: usize) -> usize {
        let sum = rank + by;
        if sum < self.ranks {
            sum
        } else {
            sum - self.ranks
        }
    }

    /// The rank `by` places before `rank`, for `by` up to the number of ranks.
    pub fn behind(&self, rank: usize, by: usize) -> usize {
        self.ahead(rank, self.ranks - by)
    }

    /// How many ranks hold a value.
    pub fn workers(&self) -> usize {
        self.ranks - self.servers
    }

    /// How many values a reduction combines: the divisor of an average.
    pub(crate) fn contributions(&self) -> usize {
        match self.operation {
            Operation::Mix => self.graph.offsets(self.ranks).len() + 1,
            _ => self.workers(),
        }
    }

    /// The definition of the operation: which ranks' inputs, in rising order, and which chunk
    /// of them, make up `chunk` of `rank` at the end. `None` where the result is unspecified.
    pub fn sources(&self, rank: usize, chunk: usize) -> Option<(Vec<usize>, usize)> {
        let everyone = || (0..self.workers()).collect();
        let ranks = match self.operation {
            Operation::Allreduce => (rank < self.workers()).then(everyone)?,
            Operation::Reduce => (rank == self.root).then(everyone)?,
            Operation::ReduceScatter => (rank == chunk).then(everyone)?,
            Operation::Broadcast => vec![self.root],
            Operation::Allgather | Operation::Hypercube => vec![chunk],
            Operation::Gather => (rank == self.root).then(|| vec![chunk])?,
            Operation::Scatter => (rank == chunk).then(|| vec![self.root])?,
            Operation::Alltoall => return Some((vec![chunk], rank)),
            Operation::Sendrecv => vec![self.behind(rank, 1)],
            Operation::Latency | Operation::Bandwidth if rank + 1 == self.ranks => vec![0],
            Operation::Latency | Operation::Bandwidth => vec![rank],
            Operation::Mix => {
                let offsets = self.graph.offsets(self.ranks).into_iter().chain([0]);
                let mut ranks: Vec<_> = offsets.map(|offset| self.behind(rank, offset)).collect();
                ranks.sort_unstable();
                ranks
            }
        };
        Some((ranks, chunk))
    }
}

/// One thing that a rank does in a round.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// What is done.
    pub action: Action,
    /// The chunks that are sent or written. Chunks past the plan's last are scratch space,
    /// laid out like the buffer; plans for operations on blocks have none.
    pub chunks: Range<usize>,
}

/// The kinds of [`Step`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Sends the chunks to this rank.
    Send(usize),
    /// Receives the chunks from this rank.
    Receive(usize, Merge),
    /// Takes the chunks from this rank's own, starting at the given chunk.
    Local(usize, Merge),
}

/// What arriving values do to those already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    /// They replace them.
    Store,
    /// They are combined with them by the reduction operator.
    Add,
}

/// The steps of one rank in one round, as a plan lists them.
#[derive(Debug, Default)]
pub struct Steps(Vec<Step>);

impl Steps {
    /// Replaces the list with what `rank` does in `round` of `plan`, reusing its memory.
    pub fn of(&mut self, plan: &dyn Plan, rank: usize, round: usize) -> &[Step] {
        self.0.clear();
        plan.round(rank, round, self);
        &self.0
    }

    /// Sends `chunks` to rank `to`.
    pub fn send(&mut self, to: usize, chunks: Range<usize>) {
        self.0.push(Step {
            action: Action::Send(to),
            chunks,
        });
    }

    /// Receives `chunks` from rank `from`.
    pub fn receive(&mut self, from: usize, chunks: Range<usize>, merge: Merge) {
        self.0.push(Step {
            action: Action::Receive(from, merge),
            chunks,
        });
    }

    /// Writes `chunks` from this rank's own chunks that start at `source`.
    pub fn local(&mut self, source: usize, chunks: Range<usize>, merge: Merge) {
        self.0.push(Step {
            action: Action::Local(source, merge),
            chunks,
        });
    }
}

/// The range that holds just this chunk.
pub fn chunk(index: usize) -> Range<usize> {
    index..index + 1
}
