//! Runs a plan on symbols instead of numbers.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use super::{Action, Merge, Plan, Shape, Step, Steps};
use crate::Operation;

/// What is wrong with a plan.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Flaw(String);

/// Proves that `plan` computes its operation, for buffers of any length.
///
/// - Every contribution arrives exactly once wherever it belongs.
/// - Ranks that end with the same sum have added it up in the same order.
/// - Every message is received in the round in which it is sent. A rank posts a whole round at
///   once, so by induction on the round nothing deadlocks, even if no send is buffered.
pub fn check(plan: &dyn Plan, shape: &Shape) -> Result<(), Flaw> {
    if shape.operation.has_blocks() && plan.chunks() != shape.ranks {
        return Err(Flaw(format!(
            "{} needs one chunk per rank",
            shape.operation
        )));
    }
    let mut machine = Machine::new(plan, shape);
    for round in 0..plan.rounds() {
        machine
            .run(round)
            .map_err(|flaw| Flaw(format!("round {round}: {flaw}")))?;
    }
    machine.check_results().map_err(Flaw)
}

/// A chunk as a rank held it at the start: (rank, chunk).
type Origin = (usize, usize);

/// An expression, as an index into [`Machine::terms`]. Equal expressions have equal indices.
type Value = usize;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Term {
    Input(Origin),
    Sum(Value, Value),
}

/// The messages of a round, by sender and receiver, in the order sent.
type Wires = BTreeMap<(usize, usize), VecDeque<(Range<usize>, Vec<Value>)>>;

struct Machine<'a> {
    plan: &'a dyn Plan,
    shape: &'a Shape,
    terms: Vec<Term>,
    known: HashMap<Term, Value>,
    /// Each rank's chunks, then its scratch chunks.
    memory: Vec<Vec<Value>>,
}

impl<'a> Machine<'a> {
    fn new(plan: &'a dyn Plan, shape: &'a Shape) -> Self {
        let slots = plan.chunks() * if shape.operation.has_blocks() { 1 } else { 2 };
        let inputs = |rank| (0..slots).map(move |chunk| Term::Input((rank, chunk)));
        let terms = (0..shape.ranks).flat_map(inputs).collect();
        let memory = (0..shape.ranks)
            .map(|r| (r * slots..(r + 1) * slots).collect())
            .collect();
        Self {
            plan,
            shape,
            terms,
            known: HashMap::new(),
            memory,
        }
    }

    fn run(&mut self, round: usize) -> Result<(), String> {
        let mut steps = Steps::default();
        let mut wires = Wires::new();
        for rank in 0..self.shape.ranks {
            for step in steps.of(self.plan, rank, round) {
                if !self.is_well_formed(rank, step) {
                    return Err(format!("rank {rank} cannot do {step:?}"));
                }
                if let Action::Send(to) = step.action {
                    let values = self.memory[rank][step.chunks.clone()].to_vec();
                    wires
                        .entry((rank, to))
                        .or_default()
                        .push_back((step.chunks.clone(), values));
                }
            }
        }
        for rank in 0..self.shape.ranks {
            for step in steps.of(self.plan, rank, round) {
                self.apply(rank, step, &mut wires)?;
            }
        }
        match wires.iter().find(|(_, messages)| !messages.is_empty()) {
            Some(((from, to), _)) => Err(format!("rank {from} waits for rank {to} to receive")),
            None => Ok(()),
        }
    }

    fn is_well_formed(&self, rank: usize, step: &Step) -> bool {
        let (chunks, width) = (self.plan.chunks(), step.chunks.len());
        let fits = |start: usize| {
            start + width <= self.memory[rank].len() && start % chunks + width <= chunks
        };
        let widest = if self.shape.operation.has_blocks() {
            1
        } else {
            self.plan.widest()
        };
        width > 0
            && fits(step.chunks.start)
            && match step.action {
                Action::Send(peer) | Action::Receive(peer, _) => {
                    peer < self.shape.ranks && peer != rank && width <= widest
                }
                Action::Local(source, _) => fits(source) && source != step.chunks.start,
            }
    }

    fn apply(&mut self, rank: usize, step: &Step, wires: &mut Wires) -> Result<(), String> {
        let ((source, values), merge) = match step.action {
            Action::Send(_) => return Ok(()),
            Action::Receive(from, merge) => {
                let message = wires.get_mut(&(from, rank)).and_then(VecDeque::pop_front);
                let stuck = || format!("rank {rank} waits for rank {from} to send");
                (message.ok_or_else(stuck)?, merge)
            }
            Action::Local(start, merge) => {
                let source = start..start + step.chunks.len();
                ((source.clone(), self.memory[rank][source].to_vec()), merge)
            }
        };
        // Chunks can differ in length, so only an all-to-all may move one to another position.
        let chunks = self.plan.chunks();
        let aligned = source.start % chunks == step.chunks.start % chunks
            || self.shape.operation == Operation::Alltoall;
        if !aligned || source.len() != step.chunks.len() {
            return Err(format!(
                "rank {rank} puts chunks {source:?} into {:?}",
                step.chunks
            ));
        }
        for (chunk, value) in step.chunks.clone().zip(values) {
            self.memory[rank][chunk] = match merge {
                Merge::Store => value,
                Merge::Add => self.sum(self.memory[rank][chunk], value),
            };
        }
        Ok(())
    }

    /// Floating-point addition commutes, though it does not associate.
    fn sum(&mut self, a: Value, b: Value) -> Value {
        let term = Term::Sum(a.min(b), a.max(b));
        *self.known.entry(term).or_insert_with(|| {
            self.terms.push(term);
            self.terms.len() - 1
        })
    }

    /// The inputs in `value`, sorted. It stops early at more than any right answer holds.
    fn origins(&self, value: Value) -> Vec<Origin> {
        let (mut origins, mut pending) = (Vec::new(), vec![value]);
        while origins.len() <= self.shape.ranks
            && let Some(value) = pending.pop()
        {
            match self.terms[value] {
                Term::Input(origin) => origins.push(origin),
                Term::Sum(a, b) => pending.extend([a, b]),
            }
        }
        origins.sort_unstable();
        origins
    }

    fn check_results(&self) -> Result<(), String> {
        for rank in 0..self.shape.ranks {
            for chunk in 0..self.plan.chunks() {
                let value = self.memory[rank][chunk];
                let replica = self.shape.operation == Operation::Allreduce && rank > 0;
                if replica && value == self.memory[0][chunk] {
                    continue;
                }
                let Some((ranks, source)) = self.shape.sources(rank, chunk) else {
                    continue;
                };
                let expected: Vec<Origin> = ranks.into_iter().map(|r| (r, source)).collect();
                let found = self.origins(value);
                if found != expected {
                    return Err(format!(
                        "chunk {chunk} of rank {rank} ends with the (rank, chunk) inputs \
                         {found:?}, not {expected:?}"
                    ));
                }
                if replica {
                    return Err(format!(
                        "ranks 0 and {rank} add chunk {chunk} in different orders"
                    ));
                }
            }
        }
        Ok(())
    }
}
