//! From a rank's program to the durations, messages and waits that the simulator follows.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use dmlbench_collectives::simulation::{Call, Simulation};
use dmlbench_kernels::DType;

use super::{Cluster, Demand};
use crate::engine::Activity;
use crate::plan::{Action, Bucket, Cargo, Method, Pass, Plan, Transfer, Work};
use crate::{Options, Result};

/// One line of a script. `microbatch` counts from the step's first.
#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    pub(super) op: Op,
    pub(super) microbatch: Option<usize>,
    /// It runs at every so many steps.
    pub(super) period: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Op {
    Kernels {
        seconds: f64,
        activity: Activity,
    },
    /// Wait for the reader to deliver so many samples.
    Read(usize),
    Expect(Cargo),
    Send {
        cargo: Cargo,
        peer: usize,
        bytes: usize,
    },
    AwaitCargo(Cargo),
    Start {
        bucket: usize,
        call: Call,
    },
    /// Wait for all of the bucket's calls.
    AwaitBucket(usize),
}

/// What one rank does once, and then at every step.
pub(super) struct Script {
    pub(super) lines: Vec<Line>,
    /// Where the lines of every step begin.
    pub(super) step_start: usize,
}

/// Writes the scripts of one plan, and defines each of its collectives once.
pub(super) struct Writer<'a, 'b> {
    options: &'a Options,
    plan: &'a Plan,
    cluster: &'a Cluster,
    simulation: &'a mut Simulation<'b>,
    /// By bucket, and by group for a sum that stays inside one.
    calls: HashMap<(usize, Option<usize>), Vec<Call>>,
    rank: usize,
    lines: Vec<Line>,
}

impl<'a, 'b> Writer<'a, 'b> {
    pub(super) fn new(
        options: &'a Options,
        plan: &'a Plan,
        cluster: &'a Cluster,
        simulation: &'a mut Simulation<'b>,
    ) -> Self {
        Self {
            options,
            plan,
            cluster,
            simulation,
            calls: HashMap::new(),
            rank: 0,
            lines: Vec::new(),
        }
    }

    pub(super) fn script(&mut self, rank: usize) -> Result<Script> {
        let program = self.plan.program(rank);
        self.rank = rank;
        let mut lines = self.translate(&program.fill)?;
        let step_start = lines.len();
        lines.extend(self.translate(&program.step)?);
        Ok(Script { lines, step_start })
    }

    /// Every collective of the scripts so far.
    pub(super) fn calls(&self) -> impl Iterator<Item = &Call> {
        self.calls.values().flatten()
    }

    fn translate(&mut self, actions: &[Action]) -> Result<Vec<Line>> {
        let model = &self.options.model;
        for action in actions {
            let microbatch = action.microbatch();
            match action {
                Action::Load { microbatch: index } => {
                    let rows = self.plan.layout.rows(self.rank, *index).len();
                    self.push(Op::Read(rows), microbatch);
                    let demand =
                        Demand::copy(rows * model.layers()[0].inputs() * self.value_size());
                    self.kernel(demand, Activity::Input, microbatch);
                }
                Action::Receive(transfer) => self.push(Op::Expect(transfer.cargo), microbatch),
                Action::Send(transfer) => self.send(transfer),
                Action::Compute(work) => self.compute(*work),
                Action::Stash => {
                    let parameters = model.parameter_range(self.plan.layout.layers(self.rank));
                    self.kernel(
                        Demand::copy(parameters.len() * self.value_size()),
                        Activity::Update,
                        None,
                    );
                }
                Action::Synchronise(bucket) => self.synchronise(*bucket)?,
                Action::Await(bucket) => self.push(Op::AwaitBucket(*bucket), None),
                Action::Update(bucket) => self.update(*bucket)?,
            }
        }
        Ok(std::mem::take(&mut self.lines))
    }

    fn value_size(&self) -> usize {
        self.options.precision.dtype().size()
    }

    fn push(&mut self, op: Op, microbatch: Option<usize>) {
        self.lines.push(Line {
            op,
            microbatch,
            period: 1,
        });
    }

    /// Kernels that follow each other become one line.
    fn kernel(&mut self, demand: Demand, activity: Activity, microbatch: Option<usize>) {
        let seconds = self.cluster.compute.seconds(demand);
        if let Some(last) = self
            .lines
            .last_mut()
            .filter(|last| last.microbatch == microbatch)
            && let Op::Kernels {
                seconds: sum,
                activity: same,
            } = &mut last.op
            && *same == activity
        {
            *sum += seconds;
        } else {
            self.push(Op::Kernels { seconds, activity }, microbatch);
        }
    }

    fn send(&mut self, transfer: &Transfer) {
        let (layers, own) = (
            self.options.model.layers(),
            self.plan.layout.layers(self.rank),
        );
        let row_bytes = match transfer.cargo {
            Cargo::Activations => layers[own.end - 1].outputs() * self.value_size(),
            Cargo::Gradients => layers[own.start].inputs() * self.value_size(),
            Cargo::Labels => size_of::<i32>(),
        };
        let (cargo, peer, bytes) = (
            transfer.cargo,
            transfer.peer,
            transfer.rows.len() * row_bytes,
        );
        self.push(Op::Send { cargo, peer, bytes }, Some(transfer.microbatch));
    }

    fn compute(&mut self, work: Work) {
        let (layers, own) = (
            self.options.model.layers(),
            self.plan.layout.layers(self.rank),
        );
        let (is_head, is_tail) = (own.start == 0, own.end == layers.len());
        let (needed, activity) = match work.pass {
            Pass::Forward => (
                (!is_head && work.layer == own.start).then_some(Cargo::Activations),
                Activity::Forward,
            ),
            Pass::Loss => ((!is_head).then_some(Cargo::Labels), Activity::Forward),
            Pass::InputGradient | Pass::WeightGradient => (
                (!is_tail && work.layer + 1 == own.end).then_some(Cargo::Gradients),
                Activity::Backward,
            ),
        };
        if let Some(cargo) = needed {
            self.push(Op::AwaitCargo(cargo), Some(work.microbatch));
        }
        let (layer, size) = (&layers[work.layer], self.value_size());
        let rows = self.plan.layout.rows(self.rank, work.microbatch).len();
        let is_factored =
            |bucket: &Bucket| bucket.method == Method::Factors && bucket.layers.start == work.layer;
        let keeps_factors = work.pass == Pass::WeightGradient
            && self
                .plan
                .buckets_of(self.rank)
                .any(|(_, bucket)| is_factored(bucket));
        let mut demand = match keeps_factors {
            true => Demand::copy(rows * (layer.inputs() + layer.outputs()) * size),
            false => Demand::of_pass(layer, work.pass, rows, size),
        };
        demand.flops /= work.slice.count as f64;
        demand.bytes /= work.slice.count as f64;
        self.kernel(demand, activity, Some(work.microbatch));
    }

    fn synchronise(&mut self, bucket: usize) -> Result<()> {
        let periodic = self.plan.buckets[bucket].method == Method::Periodic;
        let position = self.plan.layout.position(self.rank).filter(|_| periodic);
        for call in self.calls_of(bucket, position.map(|position| position.group))? {
            self.push(Op::Start { bucket, call }, None);
        }
        Ok(())
    }

    fn update(&mut self, index: usize) -> Result<()> {
        let (model, bucket) = (&self.options.model, &self.plan.buckets[index]);
        if bucket.method == Method::Factors {
            let (layer, batch) = (
                &model.layers()[bucket.layers.start],
                self.plan.layout.batch(),
            );
            let rebuild = Demand::of_pass(layer, Pass::WeightGradient, batch, self.value_size());
            self.kernel(rebuild, Activity::Update, None);
        }
        let parameters = bucket.parameters(model).len();
        self.kernel(
            Demand::of_update(parameters, self.options),
            Activity::Update,
            None,
        );
        if bucket.method == Method::Periodic {
            let (call, period) = (self.calls_of(index, None)?[0], self.options.sync_every);
            let ops = [
                Op::Start {
                    bucket: index,
                    call,
                },
                Op::AwaitBucket(index),
            ];
            self.lines.extend(ops.map(|op| Line {
                op,
                microbatch: None,
                period,
            }));
        }
        Ok(())
    }

    /// The collectives of a bucket among all its members, or among those of one group.
    fn calls_of(&mut self, index: usize, group: Option<usize>) -> Result<Vec<Call>> {
        let vacant = match self.calls.entry((index, group)) {
            Entry::Occupied(known) => return Ok(known.get().clone()),
            Entry::Vacant(vacant) => vacant,
        };
        let (model, layout, bucket) = (
            &self.options.model,
            &self.plan.layout,
            &self.plan.buckets[index],
        );
        let collective = bucket.collective(self.options);
        let members: Vec<usize> = match group {
            Some(group) => layout.groups[group].holders(bucket.layers.start).collect(),
            None => bucket.members.clone(),
        };
        let mut calls = Vec::new();
        if bucket.method == Method::Factors {
            let (layer, dtype) = (
                &model.layers()[bucket.layers.start],
                self.options.precision.dtype(),
            );
            let samples: Vec<usize> = members.iter().map(|&rank| layout.samples(rank)).collect();
            for width in [layer.outputs(), layer.inputs()] {
                let counts: Vec<usize> = samples.iter().map(|rows| rows * width).collect();
                calls.push(self.simulation.define(
                    &collective,
                    &members,
                    layout.batch() * width,
                    &counts,
                    dtype,
                )?);
            }
        } else if members.len() > 1 {
            let len = bucket.parameters(model).len();
            calls.push(
                self.simulation
                    .define(&collective, &members, len, &[], DType::F32)?,
            );
        }
        Ok(vacant.insert(calls).clone())
    }
}
