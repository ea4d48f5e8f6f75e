//! The allreduce through shared memory, for ranks that are all on one node.
//!
//! Each rank reduces one shard of the buffer and hands the result to the others, with loads and
//! stores instead of messages. Buffers that lie in a shared window are not copied at all.

use super::{Algorithm, Definition};
use crate::Operation::Allreduce;
use crate::Result;
use crate::error::require;
use crate::runtime::{Context, Job, Progress, Runner};
use crate::shared::{Call, Node};

pub(super) const SHM: Algorithm = Algorithm(&Definition::runner(
    "shm",
    &[Allreduce],
    |communicator, _| {
        let (ranks, nodes) = (communicator.ranks(), communicator.nodes());
        require!(
            nodes == 1,
            "`shm` needs all ranks on one node, not {nodes}; use `hierarchical`"
        );
        Ok(Box::new(Shm {
            node: Node::new(communicator)?,
            ranks,
        }))
    },
));

struct Shm {
    node: Node,
    ranks: usize,
}

impl Runner for Shm {
    fn begin(&mut self, job: &Job, context: &mut Context) -> Result<()> {
        context.traffic.uncounted += u64::from(self.ranks > 1);
        let call = Call {
            data: if self.ranks > 1 {
                job.data
            } else {
                Call::NONE.data
            },
            owners: self.ranks,
            reduce: true,
            gather: true,
            op: job.collective.op,
            divisor: job.collective.divisor(self.ranks),
        };
        self.node.begin(call, context.windows)
    }

    fn advance(&mut self, _: &mut Context) -> Result<Progress> {
        self.node.advance()
    }

    fn path(&self) -> &'static str {
        self.node.path()
    }
}
