//! Loads and stores instead of messages, for ranks that are all on one node.
//!
//! In an allreduce, each rank reduces one shard of the buffer and hands the result to the others.
//! Buffers that lie in a shared window are not copied at all. The other operations move what
//! `direct` would send, through a window.

use super::{Algorithm, Definition, direct};
use crate::Operation::{Allgather, Allreduce, Alltoall, Broadcast, Reduce, ReduceScatter};
use crate::error::require;
use crate::plan::Schedule;
use crate::runtime::{Context, Job, Progress, Runner};
use crate::shared::{Call, Handover, Node};
use crate::{Collective, Communicator, Result};

pub(super) const SHM: Algorithm = Algorithm(&Definition::runner(
    "shm",
    &[
        Allreduce,
        Broadcast,
        Reduce,
        Allgather,
        ReduceScatter,
        Alltoall,
    ],
    set_up,
));

fn set_up(communicator: &Communicator, collective: &Collective) -> Result<Box<dyn Runner>> {
    let (ranks, nodes) = (communicator.ranks(), communicator.nodes());
    require!(
        nodes == 1,
        "`shm` needs all ranks on one node, not {nodes}; use `auto`"
    );
    let shape = collective.shape(ranks);
    if shape.operation == Allreduce {
        let node = Node::new(communicator)?;
        return Ok(Box::new(Shm { node, ranks }));
    }
    let schedule = Schedule::new(direct::plan(shape), shape);
    let is_personal = matches!(shape.operation, ReduceScatter | Alltoall);
    Ok(Box::new(Handover::new(
        communicator,
        schedule,
        is_personal,
    )?))
}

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
