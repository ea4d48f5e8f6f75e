//! What is noted while training runs. Ranks compare their notes only after the last step.

use std::collections::BTreeMap;

use dmlbench_collectives::{Communicator, ReduceOp, Traffic};
use dmlbench_kernels::{Buffer, DType, Place};

use crate::engine::{Rank, StepTime};
use crate::plan::{Layout, Plan, Stragglers};
use crate::program::Activity;
use crate::{Bar, Outcome, Point, Result, StepSeconds, Verdict};

const MOST_POINTS: usize = 500;
/// Noting the loss takes a GPU one more launch, which most of its steps should be spared.
const GPU_STEPS_PER_POINT: usize = 10;

/// A result on the test set.
#[derive(Clone, Copy, Debug)]
pub(super) struct Evaluation {
    pub(super) step: usize,
    pub(super) loss: f64,
    pub(super) accuracy: f64,
}

pub(super) struct Log {
    every: usize,
    /// The loss summed so far at each point. It stays on the device, so that no step waits.
    summed_loss: Buffer,
    points: Vec<usize>,
    traffic_before: Traffic,
    pipeline_bytes_before: u64,
    /// Sent through the pipeline to evaluate.
    pub(super) test_bytes: u64,
    /// Sent to evaluate by the ranks that divide a layer.
    pub(super) test_sync_bytes: u64,
    pub(super) evaluations: Vec<Evaluation>,
    pub(super) layouts: Vec<(usize, Layout)>,
    pub(super) peak_memory: usize,
    pub(super) notes: BTreeMap<String, String>,
}

impl Log {
    pub(super) fn new(rank: &mut Rank, layout: &Layout) -> Result<Self> {
        let steps = rank.spec.steps.timed;
        let least = if rank.device.info().place == Place::Host {
            1
        } else {
            GPU_STEPS_PER_POINT
        };
        let every = rank
            .spec
            .progress
            .log_every
            .unwrap_or(steps.div_ceil(MOST_POINTS).max(least));
        rank.device.clear(rank.totals.span_mut())?;
        Ok(Self {
            every,
            summed_loss: rank.device.alloc(DType::F64, steps.div_ceil(every))?,
            points: Vec::new(),
            traffic_before: rank.comm.traffic(),
            pipeline_bytes_before: rank.pipeline_bytes,
            test_bytes: 0,
            test_sync_bytes: 0,
            evaluations: Vec::new(),
            layouts: vec![(0, layout.clone())],
            peak_memory: 0,
            notes: BTreeMap::new(),
        })
    }

    pub(super) fn after_step(&mut self, rank: &mut Rank, step: usize) -> Result<()> {
        if (step + 1).is_multiple_of(self.every) {
            self.note_loss(rank, step + 1)?;
        }
        Ok(())
    }

    fn note_loss(&mut self, rank: &mut Rank, steps: usize) -> Result<()> {
        let point = self
            .summed_loss
            .span_mut()
            .slice(self.points.len()..=self.points.len());
        self.points.push(steps);
        Ok(rank.device.copy(rank.totals.span().slice(..1), point)?)
    }

    /// Every rank calls it, after `steps` steps.
    pub(super) fn close(
        mut self,
        rank: &mut Rank,
        plan: Plan,
        steps: usize,
        verdict: Verdict,
    ) -> Result<Outcome> {
        if self.points.last() != Some(&steps) {
            self.note_loss(rank, steps)?;
        }
        rank.device.synchronize()?;
        let comm = rank.comm;
        let mut times = rank.clock.steps()?.to_vec();
        times.resize(steps, StepTime::default());
        let own = split(comm, &plan.layout, &times)?;

        let mut elapsed: Vec<f64> = own.iter().map(|step| step.total).collect();
        for step in 1..steps {
            elapsed[step] += elapsed[step - 1];
        }
        comm.combine(&mut elapsed, ReduceOp::Max)?;
        let point = |step: usize, value| Point {
            step,
            seconds: elapsed[step - 1],
            value,
        };
        let loss = self.mean_losses(comm, plan.layout.batch())?;
        let diverged = loss.iter().any(|(_, loss)| !loss.is_finite());
        let (pipeline_bytes, sync_bytes) = self.bytes(rank)?;
        Ok(Outcome {
            verdict: if diverged { Verdict::Diverged } else { verdict },
            loss: loss
                .into_iter()
                .map(|(step, loss)| point(step, loss))
                .collect(),
            test_loss: self
                .evaluations
                .iter()
                .map(|e| point(e.step, e.loss))
                .collect(),
            test_accuracy: self
                .evaluations
                .iter()
                .map(|e| point(e.step, e.accuracy))
                .collect(),
            pipeline_bytes: pipeline_bytes / steps as f64,
            sync_bytes: sync_bytes.map(|bytes| bytes / steps as f64),
            peak_memory: self.peak_memory,
            imbalance: imbalance(comm, &plan.layout, &own)?,
            straggler_loss: Stragglers::new(rank.spec, plan.layout.workers()).loss(&elapsed),
            timeline: align(comm, rank.clock.take_bars())?,
            steps: own,
            layouts: self.layouts,
            plan,
            notes: self.notes,
            observations: Default::default(),
        })
    }

    fn mean_losses(&self, comm: &Communicator, batch: usize) -> Result<Vec<(usize, f64)>> {
        let mut sums: Vec<f64> = self
            .summed_loss
            .span()
            .slice(..self.points.len())
            .to_vec()?;
        comm.combine(&mut sums, ReduceOp::Sum)?;
        let mut before = (0, 0.0);
        let mean = |(&step, sum): (&usize, f64)| {
            let (step_before, sum_before) = std::mem::replace(&mut before, (step, sum));
            (
                step,
                (sum - sum_before) / ((step - step_before) * batch) as f64,
            )
        };
        Ok(self.points.iter().zip(sums).map(mean).collect())
    }

    /// What went to neighbouring stages, and what went to peers.
    fn bytes(&self, rank: &Rank) -> Result<(f64, Option<f64>)> {
        let traffic = rank.comm.traffic();
        let mut uncounted = [(traffic.uncounted - self.traffic_before.uncounted) as i64];
        rank.comm.combine(&mut uncounted, ReduceOp::Max)?;
        let pipeline = rank.pipeline_bytes - self.pipeline_bytes_before;
        let sync = traffic.bytes - self.traffic_before.bytes - pipeline - self.test_sync_bytes;
        Ok((
            (pipeline - self.test_bytes) as f64,
            (uncounted == [0]).then_some(sync as f64),
        ))
    }
}

/// The replica that comes last to a synchronisation waits for nobody, so its time blocked is the
/// cost of communicating. What the others spend beyond that is waiting.
fn split(comm: &Communicator, layout: &Layout, times: &[StepTime]) -> Result<Vec<StepSeconds>> {
    let mut least: Vec<f64> = times
        .iter()
        .map(|time| time.of(&[Activity::Sync]))
        .collect();
    match layout.position(comm.rank()) {
        Some(position) => {
            let peers = layout
                .groups
                .iter()
                .flat_map(|group| group.stages[position.stage].ranks.clone());
            comm.subgroup(&peers.collect::<Vec<_>>())?
                .combine(&mut least, ReduceOp::Min)?;
        }
        None => least.fill(0.0),
    }
    let step = |(time, least): (&StepTime, f64)| time.split(least);
    Ok(times.iter().zip(least).map(step).collect())
}

fn imbalance(comm: &Communicator, layout: &Layout, steps: &[StepSeconds]) -> Result<f64> {
    let busy: f64 = steps.iter().map(|step| step.compute).sum();
    let (mut most, mut all) = ([busy], [busy]);
    comm.combine(&mut most, ReduceOp::Max)?;
    comm.combine(&mut all, ReduceOp::Sum)?;
    Ok(most[0] * layout.workers() as f64 / all[0])
}

/// The clocks started together. This moves their zero to the drawn step.
fn align(comm: &Communicator, mut bars: Vec<Bar>) -> Result<Vec<Bar>> {
    let mut origin = [bars.first().map_or(f64::MAX, |bar| bar.start)];
    comm.combine(&mut origin, ReduceOp::Min)?;
    for bar in &mut bars {
        (bar.start, bar.end) = (bar.start - origin[0], bar.end - origin[0]);
    }
    Ok(bars)
}
