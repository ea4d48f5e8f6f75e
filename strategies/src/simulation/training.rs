//! A whole simulated run: the layout, its ranges of steps, and Hove's tuning between them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use dmlbench_collectives::Algorithm;
use dmlbench_collectives::simulation::{Notice, Simulation};
use itertools::Itertools;

use super::interpreter::Interpreter;
use super::script::{Calls, Script};
use super::tally::Tally;
use super::{Cluster, Demand, Pass};
use crate::engine::StepTime;
use crate::error::require;
use crate::keyed::{self, Purpose};
use crate::plan::{Costs, Grid, Layout, Plan, Stragglers, Tuner};
use crate::program::{Activity, Network};
use crate::{Examination, Options, Outcome, Result, Spec, StepSeconds, Verdict};

/// The most steps that all ranks together may take, since each is stored.
const MOST_RANK_STEPS: usize = 10_000_000;

/// A simulated run.
#[derive(Clone, Debug)]
pub struct Simulated {
    spec: Spec,
    plan: Plan,
    layouts: Vec<(usize, Layout)>,
    tallies: Vec<Tally>,
    algorithms: BTreeSet<&'static str>,
}

/// Checks that `options` can be simulated on `ranks` ranks of `cluster`. No file is read.
pub fn check(options: &Options, ranks: usize, cluster: &Cluster) -> Result<Examination> {
    let spec = &Spec::new(&cluster.adapt(options))?;
    let (plan, _) = prepare(spec, ranks, cluster)?;
    let mut simulation = Simulation::new(&cluster.topology, ranks);
    scripts(spec, &plan, ranks, cluster, &mut simulation)?;
    Ok(Examination {
        calls: plan.calls(spec),
        averages_replicas: false,
        idle_flags: options.idle_flags(spec, &plan, None),
        working_bytes: simulation.queue_bytes(),
        data_bytes: Vec::new(),
    })
}

/// Simulates training on the first `ranks` ranks of `cluster`. `seed` draws its jitter.
pub fn simulate(
    options: &Options,
    ranks: usize,
    cluster: &Cluster,
    seed: u64,
) -> Result<Simulated> {
    let spec = &Spec::new(&cluster.adapt(options))?;
    let (plan, mut tuner) = prepare(spec, ranks, cluster)?;
    let (factors, key) = (&cluster.compute.jitter, keyed::key(seed, Purpose::Jitter));
    let jitter = |rank: usize, step: usize| {
        let draw = keyed::draw(keyed::draw(key, rank as u64), step as u64) as usize;
        draw.checked_rem(factors.len())
            .map_or(1.0, |index| factors[index])
    };
    let mut run = Simulated::new(spec, plan, ranks);
    let mut simulation = Simulation::new(&cluster.topology, ranks);
    let window = spec.parallelism.tune_every.unwrap_or(spec.steps.timed);
    for start in (0..spec.steps.timed).step_by(window) {
        let steps = start..spec.steps.timed.min(start + window);
        let ends = run.take(cluster, &mut simulation, steps.clone(), &jitter)?;
        if steps.end < spec.steps.timed {
            run.tune(cluster, &mut simulation, &mut tuner, steps, &ends);
        }
    }
    Ok(run)
}

pub(super) fn prepare(spec: &Spec, ranks: usize, cluster: &Cluster) -> Result<(Plan, Tuner)> {
    spec.check_ranks(ranks)?;
    require!(
        spec.progress.target.is_none() && spec.files.save.is_none(),
        "a simulation trains no weights, so it can neither reach a target nor save them"
    );
    require!(
        spec.sync.relaxed().is_none()
            && spec.files.checkpoint.is_none()
            && spec.files.resumed().is_none(),
        "relaxed consistency, models with an objective of their own and checkpoints cannot be simulated"
    );
    let algo = spec.sync.algo;
    require!(
        algo.is_plan() || algo.uses_windows(),
        "`{algo}` is a library's own call, so it cannot be simulated; use --algo auto or ring"
    );
    require!(
        ranks.saturating_mul(spec.steps.timed) <= MOST_RANK_STEPS,
        "ranks × steps is past the simulator's limit of {MOST_RANK_STEPS}; use fewer --steps"
    );
    let grid = Grid::new(spec, ranks)?;
    let costs = costs(spec, &grid, cluster);
    let plan = Plan::fitting(spec, &grid, &costs, spec.hardware.memory.or(cluster.memory))?;
    Ok((plan, Tuner::new(costs, grid.group_samples(spec))))
}

/// What the engine would measure on this cluster before it cuts the model.
pub(super) fn costs(spec: &Spec, grid: &Grid, cluster: &Cluster) -> Costs {
    if !grid.is_timed {
        return Costs::estimated(spec, grid);
    }
    let rows = grid.group_samples(spec).div_ceil(grid.microbatches);
    let size = spec.hardware.precision.dtype().size();
    let layers = spec.model.layers().iter().enumerate();
    let seconds = layers.map(|(index, layer)| {
        let passes = [
            (Pass::Forward, true),
            (Pass::InputGradient, index > 0),
            (Pass::WeightGradient, !layer.parameters().is_empty()),
        ];
        let passes = passes.into_iter().filter(|(_, runs)| *runs);
        let passes = passes.map(|(pass, _)| {
            cluster
                .compute
                .seconds(Demand::of_pass(layer, pass, rows, size))
        });
        let update = Demand::of_optimizer(layer.parameters().len(), &spec.optimizer);
        passes.sum::<f64>() * grid.microbatches as f64 + cluster.compute.seconds(update)
    });
    let bandwidth = cluster.topology.least_bandwidth(grid.groups * grid.width);
    Costs::new(spec, grid, &seconds.collect_vec(), bandwidth)
}

pub(super) fn fits(spec: &Spec, layout: &Layout, cluster: &Cluster) -> bool {
    let needed = || Plan::new(spec, layout.clone()).most_memory(spec);
    (spec.hardware.memory.or(cluster.memory)).is_none_or(|limit| needed() <= limit as f64)
}

/// The scripts of the first `ranks` ranks of `plan`, and their collectives.
fn scripts(
    spec: &Spec,
    plan: &Plan,
    ranks: usize,
    cluster: &Cluster,
    simulation: &mut Simulation,
) -> Result<(Vec<Script>, Calls)> {
    let network = Network {
        spans_nodes: plan.layout.servers.end > cluster.topology.ranks_per_node,
        is_in_order: false,
    };
    let mut calls = Calls::default();
    let script = |rank| {
        Script::new(
            plan.lower(spec, rank, network).program,
            cluster,
            simulation,
            &mut calls,
        )
    };
    Ok(((0..ranks).map(script).try_collect()?, calls))
}

impl Simulated {
    /// A run of the first `ranks` ranks of `plan` that has taken no step yet.
    pub(super) fn new(spec: &Spec, plan: Plan, ranks: usize) -> Self {
        let tally = Tally {
            steps: vec![StepTime::default(); spec.steps.timed],
            drawn: Some(plan.drawn_step(spec.steps.timed)),
            ..Tally::default()
        };
        Self {
            spec: spec.clone(),
            layouts: vec![(0, plan.layout.clone())],
            plan,
            tallies: vec![tally; ranks],
            algorithms: BTreeSet::new(),
        }
    }

    /// Takes `steps`, and says when each rank ended.
    pub(super) fn take(
        &mut self,
        cluster: &Cluster,
        simulation: &mut Simulation,
        steps: Range<usize>,
        jitter: &dyn Fn(usize, usize) -> f64,
    ) -> Result<Vec<f64>> {
        let (spec, plan, ranks) = (&self.spec, &self.plan, 0..self.tallies.len());
        let (scripts, calls) = scripts(spec, plan, ranks.end, cluster, simulation)?;
        self.algorithms
            .extend(calls.0.values().map(|call| call.algorithm.name()));
        let others =
            |(rank, tally): (usize, &Tally)| simulation.bytes_sent(rank) - tally.pipeline_bytes;
        let before = self.tallies.iter().enumerate().map(others).collect_vec();

        let interpreter = Interpreter {
            spec,
            plan,
            cluster,
            stragglers: Stragglers::new(spec, plan.layout.workers()),
            steps,
            jitter,
        };
        let ends = interpreter.run(simulation, scripts, &mut self.tallies)?;
        for (rank, tally) in ranks.zip(&mut self.tallies) {
            tally.sync_bytes += simulation.bytes_sent(rank) - tally.pipeline_bytes - before[rank];
        }
        Ok(ends)
    }

    /// As in the engine, the ranks meet to compare timings, and moving is part of the last step.
    fn tune(
        &mut self,
        cluster: &Cluster,
        simulation: &mut Simulation,
        tuner: &mut Tuner,
        steps: Range<usize>,
        ends: &[f64],
    ) {
        let median = |tally: &Tally| {
            let mut busy = tally.steps[steps.clone()]
                .iter()
                .map(StepTime::busy)
                .collect_vec();
            *busy
                .select_nth_unstable_by((steps.len() - 1) / 2, f64::total_cmp)
                .1
        };
        let busy = self.tallies.iter().map(median).collect_vec();
        let (spec, met) = (&self.spec, simulation.now());
        let fits = |layout: &Layout| fits(spec, layout, cluster);
        if let Some(layout) = tuner.observe(&self.plan.layout, &busy, &fits) {
            self.migrate(simulation, &layout);
            self.layouts.push((steps.end, layout.clone()));
            self.plan = Plan::new(spec, layout);
        }
        for (tally, end) in self.tallies.iter_mut().zip(ends) {
            tally.steps[steps.end - 1].add(Activity::Wait, met - end);
            tally.steps[steps.end - 1].add(Activity::Transfer, simulation.now() - met);
        }
    }

    fn migrate(&self, simulation: &mut Simulation, layout: &Layout) {
        let copies = 1 + self.spec.optimizer.state.len();
        for (old, new) in self.plan.layout.groups.iter().zip(&layout.groups) {
            for (index, layer) in self.spec.model.layers().iter().enumerate() {
                let (from, to) = (old.holders(index), new.holders(index));
                let bytes = copies * layer.parameters().len() * size_of::<f32>();
                for rank in to.clone().filter(|_| from != to) {
                    simulation.send(
                        from.start + rank % from.len(),
                        bytes,
                        Notice { rank, token: 0 },
                    );
                }
            }
        }
        while simulation.advance().is_some() {}
    }

    /// Each rank's steps, split as the engine splits them.
    pub(super) fn steps(&self) -> Vec<Vec<StepSeconds>> {
        let stage = |rank| {
            self.plan
                .layout
                .position(rank)
                .map(|position| position.stage)
        };
        let mut least = BTreeMap::new();
        for (rank, tally) in self.tallies.iter().enumerate() {
            let start = if stage(rank).is_some() {
                f64::INFINITY
            } else {
                0.0
            };
            let least = least
                .entry(stage(rank))
                .or_insert_with(|| vec![start; tally.steps.len()]);
            for (least, step) in least.iter_mut().zip(&tally.steps) {
                *least = least.min(step.of(&[Activity::Sync]));
            }
        }
        let split = |(rank, tally): (usize, &Tally)| {
            let steps = tally.steps.iter().zip(&least[&stage(rank)]);
            steps.map(|(step, least)| step.split(*least)).collect()
        };
        self.tallies.iter().enumerate().map(split).collect()
    }

    /// What each rank would report, without losses or accuracies.
    pub fn outcomes(&self) -> impl Iterator<Item = Outcome> {
        let (spec, workers, steps) = (&self.spec, self.plan.layout.workers(), self.steps());
        let busy = steps
            .iter()
            .map(|steps| steps.iter().map(|step| step.compute).sum::<f64>());
        let (most, all) = (busy.clone().fold(0.0, f64::max), busy.sum::<f64>());
        let mut elapsed = vec![0.0_f64; spec.steps.timed];
        for steps in &steps {
            let mut sum = 0.0;
            for (elapsed, step) in elapsed.iter_mut().zip(steps) {
                sum += step.total;
                *elapsed = elapsed.max(sum);
            }
        }
        let straggler_loss = Stragglers::new(spec, workers).loss(&elapsed);
        let starts = self.tallies.iter().filter_map(|tally| tally.bars.first());
        let origin = starts.map(|bar| bar.start).fold(f64::INFINITY, f64::min);
        let shared = [Algorithm::SHM, Algorithm::HIERARCHICAL].map(Algorithm::name);
        let counted = !shared.iter().any(|name| self.algorithms.contains(name));
        let ran = (!self.algorithms.is_empty()).then(|| self.algorithms.iter().join(", "));

        let ranks = self.tallies.iter().zip(steps).enumerate();
        ranks.map(move |(rank, (tally, steps))| {
            let mut timeline = tally.bars.clone();
            for bar in &mut timeline {
                (bar.start, bar.end) = (bar.start - origin, bar.end - origin);
            }
            Outcome {
                verdict: Verdict::Finished,
                steps,
                loss: Vec::new(),
                test_loss: Vec::new(),
                test_accuracy: Vec::new(),
                pipeline_bytes: tally.pipeline_bytes as f64 / spec.steps.timed as f64,
                sync_bytes: counted.then_some(tally.sync_bytes as f64 / spec.steps.timed as f64),
                peak_memory: self.plan.memory(spec, rank) as usize,
                imbalance: if all > 0.0 {
                    most * workers as f64 / all
                } else {
                    1.0
                },
                straggler_loss,
                layouts: self.layouts.clone(),
                plan: self.plan.clone(),
                notes: ran
                    .iter()
                    .map(|ran| ("algorithms".to_owned(), ran.clone()))
                    .collect(),
                timeline,
                observations: Default::default(),
            }
        })
    }
}
