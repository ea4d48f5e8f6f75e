//! One rank's part of a plan, as a list of things to do one after another.

use std::ops::Range;

use crate::plan::{Action, Merge, Plan, Step, Steps};

pub(super) enum Instruction {
    /// Starts a send or a receive.
    Post(Task),
    /// Waits for the task's message, if it has one, and then lets the step take effect.
    Complete(Task),
}

#[derive(Clone)]
pub(super) struct Task {
    pub(super) step: Step,
    /// The chunk of staging memory at which its message lands, unless that lands in place.
    pub(super) staged: Option<usize>,
    /// Where its message is remembered. No other message in flight has this cell.
    pub(super) cell: usize,
}

#[derive(Default)]
pub(super) struct Program {
    pub(super) instructions: Vec<Instruction>,
    /// How many cells a lane needs.
    pub(super) cells: usize,
    /// How many chunks of memory a lane needs: scratch space first, and then staging memory.
    pub(super) chunks: usize,
}

impl Program {
    pub(super) fn compile(plan: &dyn Plan, rank: usize) -> Self {
        let mut steps = Steps::default();
        let spills = (0..plan.rounds()).any(|round| {
            let steps = steps.of(plan, rank, round);
            steps.iter().any(|step| step.chunks.end > plan.chunks())
        });
        let scratch = if spills { plan.chunks() } else { 0 };
        let mut program = Self {
            chunks: scratch,
            ..Self::default()
        };
        let mut late = Vec::new();
        for round in 0..plan.rounds() {
            let tasks = tasks(steps.of(plan, rank, round), round, scratch);
            late = program.add_round(tasks, late);
        }
        program.complete(late);
        program
    }

    /// Adds a round, after one whose sends `late` are still in flight. Returns its own such sends.
    ///
    /// A rank that has received need not hear that its own message arrived before it sends on.
    /// Receives do wait for that, since they may overwrite what was sent.
    fn add_round(&mut self, tasks: Vec<Task>, late: Vec<Task>) -> Vec<Task> {
        for task in &tasks {
            self.cells = self.cells.max(task.cell + 1);
            let end = task.staged.map_or(0, |at| at + task.step.chunks.len());
            self.chunks = self.chunks.max(end);
        }
        let (sends, mut writes): (Vec<_>, Vec<_>) =
            tasks.into_iter().partition(|task| is_send(&task.step));
        self.post(&sends);
        self.complete(late);
        self.post(&writes);
        // The sends complete just before the first write that would spoil one.
        let spoils = |write: &Task| {
            let spoilt = |send: &Task| overlap(&send.step.chunks, &write.step.chunks);
            sends.iter().any(spoilt)
        };
        let spoiling = writes.split_off(writes.iter().take_while(|write| !spoils(write)).count());
        let may_be_late = !writes.is_empty() && spoiling.is_empty();
        self.complete(writes);
        if may_be_late {
            return sends;
        }
        self.complete(sends);
        self.complete(spoiling);
        Vec::new()
    }

    fn post(&mut self, tasks: &[Task]) {
        let is_message = |task: &&Task| !matches!(task.step.action, Action::Local(..));
        let messages = tasks.iter().filter(is_message).cloned();
        self.instructions.extend(messages.map(Instruction::Post));
    }

    fn complete(&mut self, tasks: Vec<Task>) {
        self.instructions
            .extend(tasks.into_iter().map(Instruction::Complete));
    }
}

/// The steps of `round`, with staging memory from chunk `free` on. A receive lands in place
/// unless it is added, or something else needs its chunks first.
fn tasks(steps: &[Step], round: usize, mut free: usize) -> Vec<Task> {
    let task = |(index, step): (usize, &Step)| {
        let needs = |(position, other): (usize, &Step)| {
            (position < index || is_send(other)) && touches(other, &step.chunks)
        };
        let is_staged = match step.action {
            Action::Receive(_, Merge::Add) => true,
            Action::Receive(_, Merge::Store) => steps.iter().enumerate().any(needs),
            _ => false,
        };
        let staged = is_staged.then_some(free);
        free += staged.map_or(0, |_| step.chunks.len());
        Task {
            step: step.clone(),
            staged,
            cell: 2 * index + round % 2,
        }
    };
    steps.iter().enumerate().map(task).collect()
}

fn is_send(step: &Step) -> bool {
    matches!(step.action, Action::Send(_))
}

fn touches(step: &Step, chunks: &Range<usize>) -> bool {
    overlap(&step.chunks, chunks)
        || matches!(step.action, Action::Local(start, _)
            if overlap(&(start..start + step.chunks.len()), chunks))
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}
