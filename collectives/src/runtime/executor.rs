//! Runs any plan over any transport.

use std::ops::Range;

use dmlbench_kernels::{Place, ReduceOp};

use super::{Context, Job, Progress, Runner};
use crate::plan::{Action, Merge, Schedule, Step, Steps};
use crate::region::Region;
use crate::transport::{Tag, Ticket};
use crate::{Error, Operation, Result};

const HOST_PATH: &str = "send and receive";

/// A step, and whether its message lands in staging memory instead of its chunks.
struct Task {
    step: Step,
    staged: bool,
}

/// One rank's part of a plan.
struct Program {
    /// The rounds in which the rank has work, each in the order in which its tasks complete.
    rounds: Vec<Vec<Task>>,
    /// How many chunks of scratch space a lane needs, and of staging memory after that.
    scratch: usize,
    staging: usize,
}

impl Program {
    fn compile(schedule: &Schedule, rank: usize) -> Self {
        let (plan, mut steps) = (schedule.plan(), Steps::default());
        let rounds: Vec<_> = (0..plan.rounds())
            .map(|round| Self::order(steps.of(plan, rank, round)))
            .filter(|tasks| !tasks.is_empty())
            .collect();
        let spills = rounds
            .iter()
            .flatten()
            .any(|task| task.step.chunks.end > plan.chunks());
        let staged = |tasks: &Vec<Task>| {
            tasks
                .iter()
                .filter(|task| task.staged)
                .map(|task| task.step.chunks.len())
                .sum()
        };
        let staging = rounds.iter().map(staged).max().unwrap_or(0);
        Self {
            rounds,
            scratch: if spills { plan.chunks() } else { 0 },
            staging,
        }
    }

    /// Writes keep their listed order, and the sends come just before the first write that
    /// would spoil one. A receive lands in place unless something else needs its chunks first.
    fn order(steps: &[Step]) -> Vec<Task> {
        let overlap = |a: &Range<usize>, b: &Range<usize>| a.start < b.end && b.start < a.end;
        let (sends, writes): (Vec<_>, Vec<_>) = steps
            .iter()
            .partition(|step| matches!(step.action, Action::Send(_)));
        let spoils = |write: &Step| {
            sends
                .iter()
                .any(|send| overlap(&send.chunks, &write.chunks))
        };
        let touches = |step: &Step, chunks: &Range<usize>| {
            overlap(&step.chunks, chunks)
                || matches!(step.action, Action::Local(start, _)
                    if overlap(&(start..start + step.chunks.len()), chunks))
        };
        let mut tasks = Vec::with_capacity(steps.len());
        for (index, &step) in writes.iter().enumerate() {
            let staged = match step.action {
                Action::Receive(_, Merge::Add) => true,
                Action::Receive(_, Merge::Store) => {
                    spoils(step) || writes[..index].iter().any(|w| touches(w, &step.chunks))
                }
                _ => false,
            };
            tasks.push(Task {
                step: step.clone(),
                staged,
            });
        }
        let safe = writes.iter().take_while(|write| !spoils(write)).count();
        let sends = sends.iter().map(|&step| Task {
            step: step.clone(),
            staged: false,
        });
        tasks.splice(safe..safe, sends);
        tasks
    }
}

/// A place in the window, which runs lanes `slot`, `slot + window`, … one after another.
#[derive(Default)]
struct Slot {
    lane: usize,
    round: usize,
    /// For each task of the round, its message, unless that is empty or local.
    messages: Vec<Option<(Ticket, Region)>>,
    /// How many tasks of the round are complete.
    complete: usize,
}

/// The call in progress.
struct Call {
    data: Region,
    staging: Region,
    /// Elements of `staging` per slot.
    slot_len: usize,
    op: ReduceOp,
    divisor: u32,
}

pub(crate) struct Executor {
    schedule: Schedule,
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
        let (data, staging) = (Region::EMPTY, Region::EMPTY);
        Self {
            program: Program::compile(&schedule, rank),
            terms: schedule.shape().contributions(),
            call: Call {
                data,
                staging,
                slot_len: 0,
                op: ReduceOp::Sum,
                divisor: 1,
            },
            slots: Vec::new(),
            finished_lanes: 0,
            path: HOST_PATH,
            schedule,
            rank,
        }
    }

    /// The memory of `chunks`, in the buffer or in the slot's scratch space.
    fn locate(&self, slot: usize, chunks: Range<usize>) -> Region {
        let (layout, lane) = (self.schedule.layout(), self.slots[slot].lane);
        let Some(first) = chunks.start.checked_sub(layout.chunks()) else {
            return self.call.data.slice(layout.elements(lane, chunks));
        };
        let start = slot * self.call.slot_len + layout.elements(lane, 0..first).len();
        let len = layout.elements(lane, first..first + chunks.len()).len();
        self.call.staging.slice(start..start + len)
    }

    fn post_round(&mut self, slot: usize, context: &mut Context) -> Result<()> {
        let mut messages = std::mem::take(&mut self.slots[slot].messages);
        let (transport, tag) = (&mut context.port.transport, Tag::lane(slot));
        let tasks = &self.program.rounds[self.slots[slot].round];
        let scratch = self.program.scratch * self.schedule.layout().longest_chunk();
        let mut free = slot * self.call.slot_len + scratch;
        messages.resize(tasks.len(), None);
        // Sends go first: the receives are then posted while those are already under way.
        for (Task { step, .. }, message) in tasks.iter().zip(&mut messages) {
            let Action::Send(to) = step.action else {
                continue;
            };
            let data = self.locate(slot, step.chunks.clone());
            if data.len() > 0 {
                context.traffic.count(data);
                *message = Some((transport.send(to, tag, data)?, data));
            }
        }
        for (Task { step, staged }, message) in tasks.iter().zip(&mut messages) {
            let Action::Receive(from, _) = step.action else {
                continue;
            };
            let mut into = self.locate(slot, step.chunks.clone());
            if *staged {
                into = self.call.staging.slice(free..free + into.len());
                free += into.len();
            }
            if into.len() > 0 {
                *message = Some((transport.receive(Some(from), tag, into)?, into));
            }
        }
        self.slots[slot].messages = messages;
        Ok(())
    }

    /// Completes the slot's next task, unless its message is still under way.
    fn complete_task(&self, slot: usize, context: &mut Context) -> Result<bool> {
        let Slot {
            round,
            complete,
            messages,
            ..
        } = &self.slots[slot];
        let Task { step, staged } = &self.program.rounds[*round][*complete];
        let (source, merge) = match (step.action, messages[*complete]) {
            (Action::Local(start, merge), _) => {
                (self.locate(slot, start..start + step.chunks.len()), merge)
            }
            (_, None) => return Ok(true),
            (Action::Send(_), Some((ticket, _))) => {
                return Ok(context.port.transport.test(ticket)?.is_some());
            }
            (Action::Receive(from, merge), Some((ticket, into))) => {
                let Some(envelope) = context.port.transport.test(ticket)? else {
                    return Ok(false);
                };
                if envelope.bytes != into.bytes() {
                    return Err(Error::Mismatch(format!(
                        "rank {from} sent {} bytes where {} were due: ranks disagree on this {}",
                        envelope.bytes,
                        into.bytes(),
                        self.schedule.shape().operation
                    )));
                }
                if !staged {
                    return Ok(true);
                }
                (into, merge)
            }
        };
        let target = self.locate(slot, step.chunks.clone());
        match merge {
            Merge::Store => target.copy_from(source)?,
            Merge::Add => target.accumulate(source, self.call.op)?,
        }
        Ok(true)
    }

    fn finish_lane(&mut self, slot: usize) -> Result<()> {
        if self.call.divisor != 1 {
            let result = match self.schedule.shape().operation {
                Operation::ReduceScatter => self.rank..self.rank + 1,
                _ => 0..self.schedule.layout().chunks(),
            };
            self.locate(slot, result).divide(self.call.divisor)?;
        }
        self.finished_lanes += 1;
        self.slots[slot].lane += self.schedule.window();
        self.slots[slot].round = 0;
        Ok(())
    }

    /// Runs the slot until it has to wait, and says whether anything happened.
    fn advance_slot(&mut self, slot: usize, context: &mut Context) -> Result<bool> {
        let mut moved = false;
        while self.slots[slot].lane < self.schedule.lanes() {
            let Slot {
                round,
                complete,
                ref messages,
                ..
            } = self.slots[slot];
            if round == self.program.rounds.len() {
                self.finish_lane(slot)?;
            } else if messages.is_empty() {
                self.post_round(slot, context)?;
            } else if complete == messages.len() {
                let slot = &mut self.slots[slot];
                slot.messages.clear();
                (slot.round, slot.complete) = (round + 1, 0);
            } else if self.complete_task(slot, context)? {
                self.slots[slot].complete += 1;
            } else {
                break;
            }
            moved = true;
        }
        Ok(moved)
    }
}

impl Runner for Executor {
    fn begin(&mut self, job: &Job, context: &mut Context) -> Result<()> {
        let Job {
            collective,
            data,
            counts,
            ..
        } = job;
        self.schedule
            .fit(data.len(), counts, data.dtype(), collective);
        let window = self.schedule.window();
        let chunks = self.program.scratch + self.program.staging;
        let slot_len = chunks * self.schedule.layout().longest_chunk();
        let staging = context.port.staging(*data, window * slot_len)?;
        let divisor = collective.divisor(self.terms);
        self.call = Call {
            data: *data,
            staging,
            slot_len,
            op: collective.op,
            divisor,
        };
        if self.slots.len() < window {
            self.slots.resize_with(window, Slot::default);
        }
        for (lane, slot) in self.slots[..window].iter_mut().enumerate() {
            slot.lane = lane;
        }
        self.finished_lanes = 0;
        self.path = match data.place() {
            Place::Host => HOST_PATH,
            Place::Cuda(_) => context.port.transport.gpu_path(),
        };
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Progress> {
        let mut moved = false;
        for slot in 0..self.schedule.window() {
            moved |= self.advance_slot(slot, context)?;
        }
        Ok(Progress::of(
            self.finished_lanes == self.schedule.lanes(),
            moved,
        ))
    }

    fn path(&self) -> &'static str {
        self.path
    }
}
