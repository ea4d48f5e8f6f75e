//! Runs the ranks' scripts for some steps, from an empty pipeline to an empty pipeline.

use std::collections::HashMap;
use std::ops::Range;

use dmlbench_collectives::simulation::{Notice, Simulation};
use dmlbench_kernels::Place;
use itertools::Itertools;

use super::Cluster;
use super::script::{Line, Op, Script};
use super::tally::Tally;
use crate::engine::Activity;
use crate::plan::{Cargo, Plan, Stragglers};
use crate::{Error, Options, Result};

/// The token of a rank's own timer.
const TIMER: u64 = 0;
/// Less time than this, taken by messages from a kernel, is rounding.
const NEGLIGIBLE: f64 = 1e-10;

/// What all ranks of a stretch share.
pub(super) struct Stretch<'a> {
    pub(super) options: &'a Options,
    pub(super) plan: &'a Plan,
    pub(super) cluster: &'a Cluster,
    pub(super) steps: Range<usize>,
    /// The factor on the kernels of a rank at a step.
    pub(super) jitter: &'a dyn Fn(usize, usize) -> f64,
}

struct Worker<'a> {
    rank: usize,
    script: Script,
    tally: &'a mut Tally,
    step: usize,
    /// The next line.
    at: usize,
    /// Whether the step has yet to serve a straggler's delay.
    fresh: bool,
    blocked: Option<Block>,
    /// By token, what is expected and has not come. It is negative for what came early.
    pending: HashMap<u64, i64>,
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

impl Stretch<'_> {
    /// Runs a script on each of the first ranks, and says when each ended.
    pub(super) fn run(
        &self,
        simulation: &mut Simulation,
        scripts: Vec<Script>,
        tallies: &mut [Tally],
    ) -> Result<Vec<f64>> {
        let stragglers = Stragglers::new(self.options, self.plan.layout.workers());
        let heads = self.plan.layout.holders(0).into_iter();
        let readers = heads.counts_by(|rank| self.cluster.topology.node(rank));
        let worker = |(rank, (script, tally))| {
            let sharing = readers.get(&self.cluster.topology.node(rank)).copied();
            let shared = self
                .cluster
                .input_rate
                .map(|rate| rate / sharing.unwrap_or(1) as f64);
            let rate = shared.into_iter().chain(self.options.input_rate);
            Worker {
                rank,
                script,
                tally,
                step: self.steps.start,
                at: 0,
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
            worker.proceed(self, &stragglers, simulation);
        }
        while let Some(Notice { rank, token }) = simulation.advance() {
            if workers[rank].hear(token, self, simulation) {
                workers[rank].proceed(self, &stragglers, simulation);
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

fn cargo_token(cargo: Cargo, serial: usize) -> u64 {
    1 + 4 * serial as u64 + cargo as u64
}

fn bucket_token(bucket: usize) -> u64 {
    4 + 4 * bucket as u64
}

impl Worker<'_> {
    /// Takes a notice, and says whether the rank can go on.
    fn hear(&mut self, token: u64, stretch: &Stretch, simulation: &mut Simulation) -> bool {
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
        if block.computing && taken > NEGLIGIBLE && stretch.cluster.topology.place == Place::Host {
            self.sleep(simulation, taken, Activity::Transfer, None)
                .computing = true;
        }
        self.blocked.is_none()
    }

    /// Goes on until the rank is blocked or has done all its steps.
    fn proceed(&mut self, stretch: &Stretch, stragglers: &Stragglers, simulation: &mut Simulation) {
        let microbatches = stretch.plan.layout.microbatches;
        while self.blocked.is_none() && self.step < stretch.steps.end {
            if std::mem::take(&mut self.fresh) && stragglers.strikes(self.rank, self.step) {
                self.sleep(simulation, stragglers.delay, Activity::Delay, None);
            } else if let Some(&line) = self.script.lines.get(self.at) {
                self.at += 1;
                let serial =
                    (self.step - stretch.steps.start) * microbatches + line.microbatch.unwrap_or(0);
                if serial < stretch.steps.len() * microbatches
                    && (self.step + 1).is_multiple_of(line.period)
                {
                    self.perform(line, serial, stretch, stragglers, simulation);
                }
            } else {
                (self.step, self.at, self.fresh) = (self.step + 1, self.script.step_start, true);
            }
        }
    }

    fn perform(
        &mut self,
        line: Line,
        serial: usize,
        stretch: &Stretch,
        stragglers: &Stragglers,
        simulation: &mut Simulation,
    ) {
        let (rank, now) = (self.rank, simulation.now());
        match line.op {
            Op::Kernels { seconds, activity } => {
                let struck = activity != Activity::Input && stragglers.strikes(rank, self.step);
                let slowdown = if struck { stragglers.slowdown } else { 1.0 };
                let seconds = seconds * (stretch.jitter)(rank, self.step) * slowdown;
                let block = self.sleep(simulation, seconds, activity, line.microbatch);
                (block.computing, block.delayed) = (true, 1.0 - 1.0 / slowdown);
            }
            Op::Read(_) if self.reading == 0.0 => {}
            Op::Read(rows) => {
                // The reader runs at most one step ahead.
                let ahead = stretch.plan.layout.samples(rank) as f64 * self.reading;
                self.read_by = self.read_by.max(now - ahead) + rows as f64 * self.reading;
                if self.read_by > now {
                    self.sleep(
                        simulation,
                        self.read_by - now,
                        Activity::Input,
                        line.microbatch,
                    );
                }
            }
            Op::Expect(cargo) => drop(self.add_pending(cargo_token(cargo, serial), 1)),
            Op::Send { cargo, peer, bytes } => {
                self.tally.pipeline_bytes += bytes as u64;
                simulation.send(
                    rank,
                    bytes,
                    Notice {
                        rank: peer,
                        token: cargo_token(cargo, serial),
                    },
                );
            }
            Op::AwaitCargo(cargo) => self.wait(cargo_token(cargo, serial), Activity::Wait, now),
            Op::Start { bucket, call } => {
                let token = bucket_token(bucket);
                self.add_pending(token, 1);
                simulation.start(call, Notice { rank, token });
            }
            Op::AwaitBucket(bucket) => self.wait(bucket_token(bucket), Activity::Sync, now),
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
