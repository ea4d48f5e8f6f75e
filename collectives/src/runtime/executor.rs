//! Runs any plan over any transport.

use std::ops::Range;

use dmlbench_kernels::{Place, ReduceOp};

use super::program::{Instruction, Program, Task};
use super::{Context, Job, Progress, Runner};
use crate::plan::{Action, Merge, Schedule};
use crate::region::Region;
use crate::transport::{Tag, Ticket};
use crate::{Error, Operation, Result};

const HOST_PATH: &str = "send and receive";

/// A place in the window, which runs lanes `index`, `index + window`, … one after another.
struct Slot {
    index: usize,
    lane: usize,
    /// The lane's next instruction.
    next: usize,
    /// By cell: a message in flight and its memory, unless it was empty.
    messages: Vec<Option<(Ticket, Region)>>,
}

/// The call in progress.
struct Call {
    schedule: Schedule,
    data: Region,
    /// The scratch space and staging memory of all slots.
    spare: Region,
    /// Elements of `spare` per chunk, and per slot.
    chunk_len: usize,
    slot_len: usize,
    op: ReduceOp,
    divisor: u32,
}

impl Call {
    /// The memory of `chunks`, in the buffer or in the slot's scratch space.
    #[inline]
    fn locate(&self, slot: &Slot, chunks: Range<usize>) -> Region {
        let (layout, lane) = (self.schedule.layout(), slot.lane);
        let Some(first) = chunks.start.checked_sub(layout.chunks()) else {
            return self.data.slice(layout.elements(lane, chunks));
        };
        let start = slot.index * self.slot_len + layout.elements(lane, 0..first).len();
        let len = layout.elements(lane, first..first + chunks.len()).len();
        self.spare.slice(start..start + len)
    }

    #[inline]
    fn post(&self, slot: &mut Slot, task: &Task, context: &mut Context) -> Result<()> {
        let (transport, tag) = (&mut context.port.transport, Tag::lane(slot.index));
        let mut memory = self.locate(slot, task.step.chunks.clone());
        if let Some(chunk) = task.staged {
            let start = slot.index * self.slot_len + chunk * self.chunk_len;
            memory = self.spare.slice(start..start + memory.len());
        }
        slot.messages[task.cell] = match task.step.action {
            _ if memory.len() == 0 => None,
            Action::Send(to) => {
                context.traffic.count(memory);
                Some((transport.send(to, tag, memory)?, memory))
            }
            Action::Receive(from, _) => Some((transport.receive(Some(from), tag, memory)?, memory)),
            Action::Local(..) => None,
        };
        Ok(())
    }

    /// Completes the task, unless its message is still under way.
    #[inline]
    fn complete(&self, slot: &Slot, task: &Task, context: &mut Context) -> Result<bool> {
        let (chunks, transport) = (&task.step.chunks, &mut context.port.transport);
        let (source, merge) = match (task.step.action, slot.messages[task.cell]) {
            (Action::Local(start, merge), _) => {
                (self.locate(slot, start..start + chunks.len()), merge)
            }
            (_, None) => return Ok(true),
            (Action::Send(_), Some((ticket, _))) => return Ok(transport.test(ticket)?.is_some()),
            (Action::Receive(from, merge), Some((ticket, into))) => {
                match transport.test(ticket)? {
                    None => return Ok(false),
                    Some(envelope) if envelope.bytes != into.bytes() => {
                        return Err(self.mismatch(from, envelope.bytes, into.bytes()));
                    }
                    Some(_) if task.staged.is_none() => return Ok(true),
                    Some(_) => (into, merge),
                }
            }
        };
        let target = self.locate(slot, chunks.clone());
        match merge {
            Merge::Store => target.copy_from(source)?,
            Merge::Add => target.accumulate(source, self.op)?,
        }
        Ok(true)
    }

    #[cold]
    fn mismatch(&self, from: usize, sent: usize, due: usize) -> Error {
        Error::Mismatch(format!(
            "rank {from} sent {sent} bytes where {due} were due: ranks disagree on this {}",
            self.schedule.shape().operation
        ))
    }

    /// Turns the sum in the slot's lane into an average.
    fn divide(&self, slot: &Slot, rank: usize) -> Result<()> {
        let result = match self.schedule.shape().operation {
            Operation::ReduceScatter => rank..rank + 1,
            _ => 0..self.schedule.layout().chunks(),
        };
        self.locate(slot, result).divide(self.divisor)
    }
}

pub(crate) struct Executor {
    program: Program,
    rank: usize,
    terms: usize,
    call: Call,
    slots: Vec<Slot>,
    finished_lanes: usize,
    path: &'static str,
}

impl Executor {
    pub(crate) fn new(schedule: Schedule, rank: usize) -> Self {
        Self {
            program: Program::compile(schedule.plan(), rank),
            terms: schedule.shape().contributions(),
            call: Call {
                schedule,
                data: Region::EMPTY,
                spare: Region::EMPTY,
                chunk_len: 0,
                slot_len: 0,
                op: ReduceOp::Sum,
                divisor: 1,
            },
            slots: Vec::new(),
            finished_lanes: 0,
            path: HOST_PATH,
            rank,
        }
    }
}

impl Runner for Executor {
    fn begin(&mut self, job: &Job, context: &mut Context) -> Result<()> {
        let (call, collective, data) = (&mut self.call, &job.collective, job.data);
        call.schedule
            .fit(data.len(), &job.counts, data.dtype(), collective);
        let window = call.schedule.window();
        (call.data, call.op) = (data, collective.op);
        call.divisor = collective.divisor(self.terms);
        if self.program.chunks > 0 {
            call.chunk_len = call.schedule.layout().longest_chunk();
            call.slot_len = self.program.chunks * call.chunk_len;
            call.spare = context.port.staging(data, window * call.slot_len)?;
        }
        for index in self.slots.len()..window {
            self.slots.push(Slot {
                index,
                lane: 0,
                next: 0,
                messages: vec![None; self.program.cells],
            });
        }
        // Every slot posts before any tests: a message that a test takes in before its receive
        // is posted costs a second copy.
        for slot in &mut self.slots[..window] {
            slot.lane = slot.index;
            while let Some(Instruction::Post(task)) = self.program.instructions.get(slot.next) {
                call.post(slot, task, context)?;
                slot.next += 1;
            }
        }
        self.finished_lanes = 0;
        self.path = match data.place() {
            Place::Host => HOST_PATH,
            Place::Cuda(_) => context.port.transport.gpu_path(),
        };
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Progress> {
        let (call, mut moved) = (&self.call, false);
        let (lanes, window) = (call.schedule.lanes(), call.schedule.window());
        for slot in &mut self.slots[..window] {
            while slot.lane < lanes {
                slot.next = match self.program.instructions.get(slot.next) {
                    Some(Instruction::Post(task)) => {
                        call.post(slot, task, context)?;
                        slot.next + 1
                    }
                    Some(Instruction::Complete(task)) => {
                        if !call.complete(slot, task, context)? {
                            break;
                        }
                        slot.next + 1
                    }
                    None => {
                        if call.divisor != 1 {
                            call.divide(slot, self.rank)?;
                        }
                        self.finished_lanes += 1;
                        slot.lane += window;
                        0
                    }
                };
                moved = true;
            }
        }
        Ok(Progress::of(self.finished_lanes == lanes, moved))
    }

    fn path(&self) -> &'static str {
        self.path
    }
}
