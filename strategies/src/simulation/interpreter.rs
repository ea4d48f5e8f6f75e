//! Goes through the ranks' lists in virtual time, from an empty pipeline to an empty pipeline.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use dmlbench_collectives::simulation::{Call, Notice, Simulation};
use dmlbench_kernels::Place;
use itertools::Itertools;

use super::Cluster;
use super::script::{Line, Script};
use super::tally::Tally;
use crate::plan::{Plan, Stragglers};
use crate::program::{Activity, Moment, RequestId};
use crate::{Error, Result, Spec};

/// The token of a rank's own timer.
const TIMER: u64 = 0;
/// Less time than this, taken by messages from a kernel, is rounding.
const NEGLIGIBLE: f64 = 1e-10;

/// What all ranks share.
pub(super) struct Interpreter<'a> {
    pub(super) spec: &'a Spec,
    pub(super) plan: &'a Plan,
    pub(super) cluster: &'a Cluster,
    pub(super) stragglers: Stragglers,
    pub(super) steps: Range<usize>,
    /// The factor on the kernels of a rank at a step.
    pub(super) jitter: &'a dyn Fn(usize, usize) -> f64,
}

struct Worker<'a> {
    rank: usize,
    script: Script,
    tally: &'a mut Tally,
    step: usize,
    /// The next run, and the next line of its body.
    at: (usize, usize),
    /// Whether the step has yet to serve a straggler's delay.
    fresh: bool,
    blocked: Option<Block>,
    /// By token, what is expected and has not come. It is negative for what came early.
    pending: HashMap<u64, i64>,
    /// By team: the collective that runs, and those that wait for their turn, with their tokens.
    queues: Vec<VecDeque<(Call, u64)>>,
    /// The seconds of communication on its processor that are accounted for.
    handled: f64,
    /// Seconds per sample, and when the reader has read all that was asked of it.
    reading: f64,
    read_by: f64,
}

#[derive(Clone, Copy)]
struct Block {
    token: u64,
    activity: Activity,
    microbatch: Option<usize>,
    since: f64,
    /// Whether messages that use the processor make it longer.
    computing: bool,
    /// The share of it that a straggler's slowness adds.
    delayed: f64,
}

impl Interpreter<'_> {
    /// Runs a script on each of the first ranks, and says when each ended.
    pub(super) fn run(
        &self,
        simulation: &mut Simulation,
        scripts: Vec<Script>,
        tallies: &mut [Tally],
    ) -> Result<Vec<f64>> {
        let heads = self.plan.layout.holders(0).into_iter();
        let readers = heads.counts_by(|rank| self.cluster.topology.node(rank));
        let worker = |(rank, (script, tally)): (usize, (Script, _))| {
            let sharing = readers.get(&self.cluster.topology.node(rank)).copied();
            let shared_rate = self
                .cluster
                .input_rate
                .map(|rate| rate / sharing.unwrap_or(1) as f64);
            let rate = shared_rate
                .into_iter()
                .chain(self.spec.conditions.input_rate);
            Worker {
                rank,
                queues: vec![VecDeque::new(); script.teams],
                script,
                tally,
                step: self.steps.start,
                at: (0, 0),
                fresh: true,
                blocked: None,
                pending: HashMap::new(),
                handled: simulation.processor_seconds(rank),
                reading: 1.0 / rate.fold(f64::INFINITY, f64::min),
                read_by: simulation.now(),
            }
        };
        let mut workers: Vec<Worker> = scripts
            .into_iter()
            .zip(tallies)
            .enumerate()
            .map(worker)
            .collect();
        let mut ends = vec![simulation.now(); workers.len()];
        for worker in &mut workers {
            worker.proceed(self, simulation);
        }
        while let Some(Notice { rank, token }) = simulation.advance() {
            if workers[rank].hear(token, self, simulation) {
                workers[rank].proceed(self, simulation);
                ends[rank] = simulation.now();
            }
        }
        match workers.iter().find(|worker| worker.blocked.is_some()) {
            Some(stuck) => Err(Error::Wrong(format!(
                "the simulation of rank {} deadlocks in step {}",
                stuck.rank, stuck.step
            ))),
            None => Ok(ends),
        }
    }
}

fn token(id: RequestId, moment: Moment) -> u64 {
    let number = match id {
        RequestId::Microbatch(number) => 2 * number + 1,
        RequestId::Step(number) => 2 * number + 2,
    };
    (id.at(moment).1 as u64) << 24 | number as u64
}

impl Worker<'_> {
    /// Takes a notice, and says whether the rank can go on.
    fn hear(&mut self, token: u64, shared: &Interpreter, simulation: &mut Simulation) -> bool {
        let has_ended =
            |queue: &&mut VecDeque<_>| matches!(queue.front(), Some(&(_, first)) if first == token);
        if let Some(queue) = self.queues.iter_mut().find(has_ended) {
            queue.pop_front();
            if let Some(&(call, token)) = queue.front() {
                let rank = self.rank;
                simulation.start(call, Notice { rank, token });
            }
        }
        let pending = self.add_pending(token, -1);
        let Some(block) = self
            .blocked
            .take_if(|block| block.token == token && pending <= 0)
        else {
            return false;
        };
        let now = simulation.now();
        let slowed = now - block.delayed * (now - block.since);
        self.tally.charge(
            self.step,
            block.activity,
            block.microbatch,
            block.since,
            slowed,
        );
        self.tally
            .charge(self.step, Activity::Delay, block.microbatch, slowed, now);

        let handled = simulation.processor_seconds(self.rank);
        let taken = handled - std::mem::replace(&mut self.handled, handled);
        if block.computing && taken > NEGLIGIBLE && shared.cluster.topology.place == Place::Host {
            self.sleep(simulation, taken, Activity::Transfer, None)
                .computing = true;
        }
        self.blocked.is_none()
    }

    /// Goes on until the rank is blocked or has done all its steps.
    fn proceed(&mut self, shared: &Interpreter, simulation: &mut Simulation) {
        let stragglers = &shared.stragglers;
        while self.blocked.is_none() && self.step < shared.steps.end {
            if std::mem::take(&mut self.fresh) && stragglers.strikes(self.rank, self.step) {
                self.sleep(simulation, stragglers.delay, Activity::Delay, None);
            } else if let Some(&run) = self.script.training.runs.get(self.at.0) {
                let moment = self.script.training.moment(&run, &shared.steps, self.step);
                let Some((moment, &line)) = moment.zip(self.script.bodies[run.body].get(self.at.1))
                else {
                    self.at = (self.at.0 + 1, 0);
                    continue;
                };
                self.at.1 += 1;
                let microbatch = run
                    .microbatch
                    .and_then(|microbatch| microbatch.try_into().ok());
                self.perform(line, (moment, microbatch), shared, simulation);
            } else {
                (self.step, self.at, self.fresh) = (self.step + 1, (0, 0), true);
            }
        }
    }

    fn perform(
        &mut self,
        line: Line,
        (moment, microbatch): (Moment, Option<usize>),
        shared: &Interpreter,
        simulation: &mut Simulation,
    ) {
        let (rank, now, stragglers) = (self.rank, simulation.now(), &shared.stragglers);
        match line {
            Line::Kernels { seconds, activity } => {
                let struck = activity != Activity::Input && stragglers.strikes(rank, self.step);
                let slowdown = if struck { stragglers.slowdown } else { 1.0 };
                let seconds = seconds * (shared.jitter)(rank, self.step) * slowdown;
                let block = self.sleep(simulation, seconds, activity, microbatch);
                (block.computing, block.delayed) = (true, 1.0 - 1.0 / slowdown);
            }
            Line::Read(_) if self.reading == 0.0 => {}
            Line::Read(rows) => {
                // The reader runs at most one step ahead.
                let ahead = shared.plan.layout.samples(rank) as f64 * self.reading;
                self.read_by = self.read_by.max(now - ahead) + rows as f64 * self.reading;
                if self.read_by > now {
                    self.sleep(simulation, self.read_by - now, Activity::Input, microbatch);
                }
            }
            Line::Receive(id) => drop(self.add_pending(token(id, moment), 1)),
            Line::Send { peer, tag, bytes } => {
                self.tally.pipeline_bytes += bytes as u64;
                simulation.send(
                    rank,
                    bytes,
                    Notice {
                        rank: peer,
                        token: token(tag, moment),
                    },
                );
            }
            Line::Start { id, team, call } => {
                let token = token(id, moment);
                self.add_pending(token, 1);
                self.queues[team].push_back((call, token));
                if self.queues[team].len() == 1 {
                    simulation.start(call, Notice { rank, token });
                }
            }
            Line::Wait(id, activity) => self.wait(token(id, moment), activity, now),
        }
    }

    fn add_pending(&mut self, token: u64, change: i64) -> i64 {
        if token == TIMER {
            return 0;
        }
        let pending = self.pending.remove(&token).unwrap_or(0) + change;
        self.pending
            .extend((pending != 0).then_some((token, pending)));
        pending
    }

    fn wait(&mut self, token: u64, activity: Activity, now: f64) {
        if self.pending.get(&token).is_some_and(|&pending| pending > 0) {
            self.blocked = Some(Block::new(token, activity, now));
        }
    }

    fn sleep(
        &mut self,
        simulation: &mut Simulation,
        seconds: f64,
        activity: Activity,
        microbatch: Option<usize>,
    ) -> &mut Block {
        simulation.wait(
            seconds,
            Notice {
                rank: self.rank,
                token: TIMER,
            },
        );
        self.blocked.insert(Block {
            microbatch,
            ..Block::new(TIMER, activity, simulation.now())
        })
    }
}

impl Block {
    fn new(token: u64, activity: Activity, since: f64) -> Self {
        Self {
            token,
            activity,
            microbatch: None,
            since,
            computing: false,
            delayed: 0.0,
        }
    }
}
