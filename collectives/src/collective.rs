//! The description of one collective call.

use std::ops::Range;

use dmlbench_kernels::{DType, Place, ReduceOp};

use crate::auto::Placement;
use crate::error::require;
use crate::plan::{Schedule, Shape, even_part};
use crate::{Algorithm, Error, Graph, Operation, Result, Tuning};

/// The largest message, in bytes. MPI counts are 32-bit, so collectives split anything larger.
const MESSAGE_LIMIT: usize = 1 << 30;

/// An operation, the algorithm that runs it, and their settings. All ranks must give the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Collective {
    pub(crate) operation: Operation,
    pub(crate) algorithm: Algorithm,
    pub(crate) between: Algorithm,
    pub(crate) op: ReduceOp,
    pub(crate) average: bool,
    pub(crate) root: usize,
    pub(crate) servers: usize,
    pub(crate) graph: Graph,
    pub(crate) segment: Option<usize>,
    pub(crate) message_limit: usize,
    pub(crate) leaves_result_first: bool,
    pub(crate) is_by_blocks: bool,
    /// Whether messages are copies between the host memory of one node. Known once resolved.
    pub(crate) is_local: bool,
    /// Where its buffer is, once it has been resolved.
    pub(crate) place: Place,
}

impl Collective {
    /// `operation` by `algorithm`: a sum, rooted at rank 0, in segments of the default size.
    pub const fn new(operation: Operation, algorithm: Algorithm) -> Self {
        Self {
            operation,
            algorithm,
            between: Algorithm::AUTO,
            op: ReduceOp::Sum,
            average: false,
            root: 0,
            servers: 0,
            graph: Graph::Chain,
            segment: None,
            message_limit: MESSAGE_LIMIT,
            leaves_result_first: false,
            is_by_blocks: false,
            is_local: false,
            place: Place::Host,
        }
    }

    /// An [`Operation::Allreduce`].
    pub const fn allreduce(algorithm: Algorithm) -> Self {
        Self::new(Operation::Allreduce, algorithm)
    }

    /// An [`Operation::Allgather`].
    pub const fn allgather(algorithm: Algorithm) -> Self {
        Self::new(Operation::Allgather, algorithm)
    }

    /// An [`Operation::ReduceScatter`].
    pub const fn reduce_scatter(algorithm: Algorithm) -> Self {
        Self::new(Operation::ReduceScatter, algorithm)
    }

    /// An [`Operation::Alltoall`].
    pub const fn alltoall(algorithm: Algorithm) -> Self {
        Self::new(Operation::Alltoall, algorithm)
    }

    /// An [`Operation::Broadcast`].
    pub const fn broadcast(algorithm: Algorithm, root: usize) -> Self {
        Self::new(Operation::Broadcast, algorithm).root(root)
    }

    /// An [`Operation::Reduce`].
    pub const fn reduce(algorithm: Algorithm, root: usize) -> Self {
        Self::new(Operation::Reduce, algorithm).root(root)
    }

    /// One step of gossip: a sum over a rank and its in-neighbours, or their
    /// [`average`](Self::average).
    pub const fn mix(graph: Graph) -> Self {
        Self {
            graph,
            ..Self::new(Operation::Mix, Algorithm::AUTO)
        }
    }

    /// Combines values with `op`.
    pub const fn op(self, op: ReduceOp) -> Self {
        Self {
            op,
            average: false,
            ..self
        }
    }

    /// Divides the sum by the number of its terms. Integers round towards zero.
    pub const fn average(self) -> Self {
        Self {
            op: ReduceOp::Sum,
            average: true,
            ..self
        }
    }

    /// Sets the root of an operation that has one.
    pub const fn root(self, root: usize) -> Self {
        Self { root, ..self }
    }

    /// Makes the last `servers` ranks dedicated servers of the `ps` algorithm. They make the
    /// same calls with a buffer of the same length, which they use as scratch space.
    pub const fn servers(self, servers: usize) -> Self {
        Self { servers, ..self }
    }

    /// Sets the algorithm that `hierarchical` runs between nodes.
    pub const fn between(self, between: Algorithm) -> Self {
        Self { between, ..self }
    }

    /// Sets the largest message in bytes: `Some(0)` sends whole chunks, and `None` is the
    /// default for the network at hand. The MPI library ignores it.
    pub const fn segment(self, segment: Option<usize>) -> Self {
        Self { segment, ..self }
    }

    /// Lowers the size past which calls are split, so that tests reach it with small buffers.
    #[doc(hidden)]
    pub const fn message_limit(self, message_limit: usize) -> Self {
        Self {
            message_limit,
            ..self
        }
    }

    /// Leaves the result of the MPI library's in-place reduce-scatter where the library puts it,
    /// in block 0, so that the call can be timed alone.
    #[doc(hidden)]
    pub const fn leave_result_first(self) -> Self {
        Self {
            leaves_result_first: true,
            ..self
        }
    }

    /// Makes the MPI library's reduce-scatter `MPI_Reduce_scatter_block`. Otherwise it is
    /// `MPI_Reduce_scatter`, unless it is forced or too long for that.
    #[doc(hidden)]
    pub const fn by_blocks(self) -> Self {
        Self {
            is_by_blocks: true,
            ..self
        }
    }

    /// The operation.
    #[doc(hidden)]
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// The algorithm.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// The segment size, as [`segment`](Self::segment) takes it.
    pub fn segment_bytes(&self) -> Option<usize> {
        self.segment
    }

    /// What a plan for `ranks` ranks may depend on.
    #[doc(hidden)]
    pub fn shape(&self, ranks: usize) -> Shape {
        let Self {
            operation,
            root,
            servers,
            graph,
            ..
        } = *self;
        Shape {
            operation,
            ranks,
            root,
            servers,
            graph,
        }
    }

    /// Refuses what cannot run on `ranks` ranks, whatever the transport.
    pub fn check(&self, ranks: usize) -> Result<()> {
        let Self {
            operation,
            algorithm,
            root,
            servers,
            ..
        } = *self;
        require!(
            algorithm.supports(operation),
            "`{algorithm}` has no {operation}; choose from {}",
            Algorithm::list(|other| other.supports(operation))
        );
        require!(
            self.between.supports(Operation::Allreduce)
                && ![Algorithm::SHM, Algorithm::HIERARCHICAL, Algorithm::NCCL]
                    .contains(&self.between),
            "`{}` is no allreduce between nodes",
            self.between
        );
        require!(ranks > 0, "a collective needs at least one rank");
        require!(
            operation != Operation::Hypercube || ranks.is_power_of_two(),
            "a hypercube needs a power of two of ranks, not {ranks}; use allgather"
        );
        require!(
            root < ranks,
            "the root is rank {root}, but the ranks are 0 to {}",
            ranks - 1
        );
        require!(
            servers == 0 || algorithm == Algorithm::PS,
            "only `ps` has dedicated servers, not `{algorithm}`"
        );
        require!(
            servers < ranks,
            "{servers} dedicated servers leave none of {ranks} ranks to work"
        );
        Ok(())
    }

    /// The messages of this collective on `len` elements, with every rank on a node of its own.
    ///
    /// Fails for an algorithm that is no plan, such as the MPI library's.
    #[doc(hidden)]
    pub fn schedule(&self, ranks: usize, len: usize, dtype: DType) -> Result<Schedule> {
        self.check(ranks)?;
        self.check_lengths(ranks, len, &[])?;
        let placement = Placement::new(ranks, ranks);
        let chosen = Tuning::default().resolve(self, placement, len * dtype.size(), Place::Host);
        let shape = chosen.shape(ranks);
        let plan = chosen.algorithm.plan(shape).ok_or_else(|| {
            Error::Invalid(format!(
                "`{}` is no plan of messages, so it cannot be counted or simulated; choose from {}",
                self.algorithm,
                Algorithm::list(|other| other.is_plan() && other.supports(self.operation))
            ))
        })?;
        let mut schedule = Schedule::new(plan, shape);
        schedule.fit(len, &[], dtype, &chosen);
        Ok(schedule)
    }

    /// `counts` are the lengths of the blocks, or empty if they are equal.
    pub(crate) fn check_lengths(&self, ranks: usize, len: usize, counts: &[usize]) -> Result<()> {
        let operation = self.operation;
        if counts.is_empty() {
            require!(
                !operation.has_blocks() || len.is_multiple_of(ranks),
                "{operation} needs equal blocks, but {ranks} ranks do not divide {len} elements"
            );
            return Ok(());
        }
        require!(
            operation == Operation::Allgather,
            "{operation} takes no counts"
        );
        let total = counts.iter().copied().try_fold(0, usize::checked_add);
        require!(
            counts.len() == ranks && total == Some(len),
            "the counts {counts:?} are not one per rank of {ranks}, adding up to {len} elements"
        );
        Ok(())
    }

    /// The elements of a buffer of `len` that are the input of `rank`.
    pub(crate) fn given(&self, rank: usize, ranks: usize, len: usize) -> Range<usize> {
        match self.operation {
            Operation::Allgather | Operation::Hypercube | Operation::Gather => {
                even_part(len, ranks, rank)
            }
            Operation::Broadcast | Operation::Scatter if rank != self.root => 0..0,
            _ => 0..len,
        }
    }

    /// This resolved collective, by the algorithm that `auto` picks where no memory is shared.
    pub(crate) fn by_messages(self, ranks: usize, bytes: usize) -> Self {
        let auto = Self {
            algorithm: Algorithm::AUTO,
            ..self
        };
        let apart = Placement::new(ranks, ranks);
        let Self { algorithm, .. } = Tuning::default().resolve(&auto, apart, bytes, Place::Host);
        Self { algorithm, ..self }
    }

    /// Whether a runner that was set up for one can run the other.
    #[inline]
    pub(crate) fn shares_setup_with(&self, other: &Self) -> bool {
        self.algorithm == other.algorithm
            && self.shape(0) == other.shape(0)
            && self.between == other.between
    }

    pub(crate) fn largest_message(&self) -> usize {
        match self.segment {
            None | Some(0) => self.message_limit,
            Some(bytes) => bytes.min(self.message_limit),
        }
    }

    /// What a sum of this many terms is divided by.
    pub(crate) fn divisor(&self, terms: usize) -> u32 {
        if self.average && self.operation.reduces() {
            terms as u32
        } else {
            1
        }
    }
}
