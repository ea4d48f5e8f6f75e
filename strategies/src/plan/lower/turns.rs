//! Puts a stage's passes in the order of its schedule, with the transfers around them.

use std::collections::HashMap;

use itertools::Itertools;

use super::passes::{Passes, Piece, Work};
use super::transfers::{Transfer, Transfers};
use super::updates::Updates;
use crate::plan::{Pass, Plan, Timetable, Turn};
use crate::program::{Network, Program, Section, When};

/// A send is waited for this many turns of its kind later, so that it has a whole one to hide behind.
const SENDS_IN_FLIGHT: usize = 2;

/// Tells a chunk's bodies apart, so that microbatches which are alike share one.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Part {
    Forward { rows: usize, is_training: bool },
    Backward(Piece),
    Transfer(Transfer),
}

pub(super) struct Writer<'a> {
    plan: &'a Plan,
    stage: usize,
    chunks: &'a [(Passes<'a>, Transfers<'a>)],
    updates: &'a Updates<'a>,
    is_in_order: bool,
    program: &'a mut Program,
    bodies: HashMap<(usize, Part), Option<usize>>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        stage: usize,
        chunks: &'a [(Passes<'a>, Transfers<'a>)],
        updates: &'a Updates<'a>,
        network: Network,
        program: &'a mut Program,
    ) -> Self {
        Self {
            plan,
            stage,
            chunks,
            updates,
            is_in_order: network.is_in_order,
            program,
            bodies: HashMap::new(),
        }
    }

    /// `microbatch` may be one of an earlier step.
    fn push_at(
        &mut self,
        section: &mut Section,
        part: Part,
        (chunk, microbatch): (usize, isize),
        when: When,
    ) {
        let ((passes, transfers), program) = (&self.chunks[chunk], &mut *self.program);
        let body = self
            .bodies
            .entry((chunk, part))
            .or_insert_with_key(|(_, part)| {
                program.body(|ops| match part {
                    Part::Forward { rows, is_training } => passes.forward(*rows, *is_training, ops),
                    Part::Backward(piece) => passes.backward(piece, ops),
                    Part::Transfer(transfer) => transfers.emit(transfer, passes, ops),
                })
            });
        section.push(*body, Some(microbatch), when);
    }

    fn push(&mut self, section: &mut Section, part: Part, turn: Turn, when: When) {
        self.push_at(section, part, (turn.chunk, turn.microbatch as isize), when);
    }

    fn receive(&mut self, section: &mut Section, turns: &[Turn], when: When) {
        for &turn in turns {
            let part = Part::Transfer(self.chunks[turn.chunk].1.receive(turn));
            self.push(section, part, turn, when);
        }
    }

    /// The kernels of a turn that come before its sends, and those that come after them. Whatever
    /// another stage waits for goes first.
    fn kernels(&self, turn: Turn, is_training: bool) -> [Option<Part>; 2] {
        let (
            passes,
            Turn {
                pass, microbatch, ..
            },
        ) = (&self.chunks[turn.chunk].0, turn);
        if pass == Pass::Forward {
            let rows = passes.rows(microbatch);
            return [Some(Part::Forward { rows, is_training }), None];
        }
        let (input, weights) = (pass.has_input_gradient(), pass.has_weight_gradient());
        let is_early = input && !passes.begins_model();
        let before = Work {
            input: is_early,
            weights: is_early && weights && passes.is_fused(),
            completes: false,
        };
        let after = Work {
            input: input && !before.input,
            weights: weights && !before.weights,
            completes: weights && microbatch + 1 == self.plan.layout.microbatches,
        };
        [before, after].map(|work| {
            (work.input || work.weights || work.completes)
                .then(|| Part::Backward(passes.piece(microbatch, work)))
        })
    }

    /// One turn, in which the inputs of the `coming` ones are received: early, so that they can
    /// arrive while it computes. Where transfers run in order they go with its sends instead, as
    /// in Megatron, so that two stages that send to each other also receive together.
    fn turn(
        &mut self,
        section: &mut Section,
        (turn, coming): (Turn, &[Turn]),
        is_training: bool,
        when: When,
    ) {
        let (transfers, [before, after]) =
            (&self.chunks[turn.chunk].1, self.kernels(turn, is_training));
        let [early, with_sends, late] = match (self.is_in_order, transfers.sends(turn.pass)) {
            (false, _) => [coming, &[], &[]],
            (true, true) => [&[], coming, &[]],
            (true, false) => [&[][..], &[], coming],
        };
        self.push(
            section,
            Part::Transfer(Transfer::AwaitInput(turn.pass)),
            turn,
            when,
        );
        self.receive(section, early, when);
        before
            .into_iter()
            .for_each(|part| self.push(section, part, turn, when));
        self.push(section, Part::Transfer(transfers.send(turn)), turn, when);
        self.receive(section, with_sends, when);
        after
            .into_iter()
            .for_each(|part| self.push(section, part, turn, when));
        self.receive(section, late, when);
    }

    /// The turns whose inputs are received before the first of `turns`, and then in each of them.
    ///
    /// As a rule that is the next one's. Where transfers run in order, each input is received at
    /// the first end of a turn that is not before its send in the [`Timetable`]. All ranks then
    /// meet in the order of that table, which cannot deadlock.
    fn receptions(&self, turns: &[Turn], of_next_step: Option<Turn>) -> Vec<Vec<Turn>> {
        let mut receptions = vec![Vec::new(); turns.len() + 1];
        if self.is_in_order && of_next_step.is_none() && self.plan.layout.depth() > 1 {
            let table = Timetable::new(self.plan.schedule, self.plan.layout.pipeline());
            let starts = &table.starts[self.stage];
            let arrivals = turns
                .iter()
                .map(|&turn| (table.arrival(self.stage, turn), turn));
            for (tick, turn) in arrivals.sorted_by_key(|(tick, _)| *tick) {
                receptions[starts.partition_point(|&(_, start)| Some(start) < tick)].push(turn);
            }
            return receptions;
        }
        let mut place = 0;
        for (index, &turn) in turns.iter().chain(&of_next_step).enumerate() {
            if turn.pass != Pass::WeightGradient {
                receptions[std::mem::replace(&mut place, index + 1)].push(turn);
            }
        }
        receptions
    }

    pub(super) fn train(&mut self, section: &mut Section) {
        let (schedule, pipeline) = (self.plan.schedule, self.plan.layout.pipeline());
        let (microbatches, lead) = (
            pipeline.microbatches,
            schedule.lead(self.stage, pipeline.stages),
        );
        let flushes = schedule.flushes() || pipeline.stages == 1;
        let steady = schedule.turns(self.stage, pipeline);
        let of_next_step = (!flushes).then(|| Turn {
            microbatch: steady[0].microbatch + microbatches,
            ..steady[0]
        });
        let senders = steady
            .iter()
            .filter(|turn| turn.pass.has_input_gradient())
            .collect_vec();
        // Waits for the sends of the backward turn with this number, which may be an earlier step's.
        let await_sends = |writer: &mut Self, section: &mut Section, number: isize, when| {
            let count = senders.len() as isize;
            let turn = senders[number.rem_euclid(count) as usize];
            let microbatch =
                turn.microbatch as isize + number.div_euclid(count) * microbatches as isize;
            if microbatch >= 0 || !flushes {
                let part = Part::Transfer(Transfer::AwaitSends(Pass::Backward));
                writer.push_at(section, part, (turn.chunk, microbatch), when);
            }
        };
        let (passes, updates) = (&self.chunks[0].0, self.updates);
        section.push(
            self.program.body(|ops| updates.begin(ops)),
            None,
            When::Always,
        );
        section.push(
            self.program.body(|ops| passes.stash_initial_weights(ops)),
            None,
            When::First,
        );

        let fill = (0..lead).map(|microbatch| Pass::Forward.of(microbatch));
        let turns = fill.chain(steady.iter().copied()).collect_vec();
        let receptions = self.receptions(&turns, of_next_step);
        self.receive(
            section,
            &receptions[0],
            if flushes { When::Always } else { When::First },
        );
        let mut oldest = -(SENDS_IN_FLIGHT as isize);
        for (index, (&turn, coming)) in turns.iter().zip(&receptions[1..]).enumerate() {
            let when = if index < lead {
                When::First
            } else {
                When::Always
            };
            if turn.pass.has_input_gradient() {
                await_sends(self, section, oldest, when);
                oldest += 1;
            }
            self.turn(section, (turn, coming), true, when);
        }

        let end = self.program.body(|ops| {
            passes.stash(ops);
            updates.end(ops);
        });
        section.push(end, None, When::Always);
        for number in oldest..senders.len() as isize {
            await_sends(
                self,
                section,
                number,
                if flushes { When::Always } else { When::Last },
            );
        }
    }

    /// One turn at a time, so that a test needs no more memory than training.
    pub(super) fn evaluate(&mut self, section: &mut Section) {
        for (microbatch, chunk) in
            (0..self.plan.layout.microbatches).cartesian_product(0..self.chunks.len())
        {
            let turn = Turn {
                chunk,
                ..Pass::Forward.of(microbatch)
            };
            self.receive(section, &[turn], When::Always);
            self.turn(section, (turn, &[]), false, When::Always);
            let sent = Part::Transfer(Transfer::AwaitSends(Pass::Forward));
            self.push(section, sent, turn, When::Always);
        }
    }
}
