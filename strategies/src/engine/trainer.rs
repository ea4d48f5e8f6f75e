//! The outer loop: choose a layout, warm up, train, test, tune, verify.

use dmlbench_collectives::{Communicator, ReduceOp};
use dmlbench_kernels::{Device, Place};
use itertools::Itertools;

use super::clock::Activity;
use super::feed::Feed;
use super::log::{Evaluation, Log};
use super::{Executor, Rank, profile};
use crate::error::require;
use crate::plan::{Costs, Grid, Layout, Method, Plan, Tuner};
use crate::{Options, Outcome, Result, Verdict};

/// How often a run with a target is tested, unless the options say.
const TESTS_WITH_A_TARGET: usize = 50;

/// Trains on this rank. Every rank of `comm` calls it, with the same options.
///
/// It fails if replicas that should be bit-identical are not.
pub fn train(options: &Options, comm: &Communicator, device: &mut dyn Device) -> Result<Outcome> {
    options.check_combination(comm.ranks())?;
    let precision = device.info().precision;
    require!(
        precision == options.precision,
        "the device computes in {precision}, not {}",
        options.precision
    );
    let grid = Grid::new(options, comm.ranks())?;
    let costs = match grid.has_choice() || options.tune_every.is_some() {
        true => profile::measure(options, &grid, comm, device)?,
        false => Costs::estimated(options, &grid),
    };
    let memory = memory_limit(options, comm, device)?;
    let plan = Plan::fitting(options, &grid, &costs, memory)?;

    let mut this = Rank::new(options, comm, device, &plan.layout)?;
    let test_rows = count_test_rows(&this)?;
    let mut executor = Executor::new(plan, &mut this)?;
    let choices = warm_up(&mut executor, &mut this)?;
    let mut log = Log::new(&mut this, &executor.plan.layout)?;
    log.notes.extend(choices);
    let tuner = Tuner::new(costs, grid.group_samples(options));
    Trainer {
        this,
        log,
        tuner,
        memory,
        test_rows,
    }
    .run(executor)
}

/// The least of any rank, so that all choose the same layout.
fn memory_limit(
    options: &Options,
    comm: &Communicator,
    device: &dyn Device,
) -> Result<Option<usize>> {
    let mut least = [options
        .memory
        .or(device.info().memory)
        .map_or(i64::MAX, |bytes| bytes as i64)];
    comm.combine(&mut least, ReduceOp::Min)?;
    Ok((least != [i64::MAX]).then_some(least[0] as usize))
}

fn count_test_rows(this: &Rank) -> Result<usize> {
    let mut rows = [this.feed.as_ref().map_or(0, Feed::test_rows) as i64];
    this.comm.combine(&mut rows, ReduceOp::Max)?;
    require!(
        rows != [0] || !this.options.has_target(),
        "a target needs test samples, and the data has none; give --test-data, which may be the training file"
    );
    Ok(rows[0] as usize)
}

/// Leaves the initial weights in place. Returns the tuned choices that all devices now share.
fn warm_up(executor: &mut Executor, this: &mut Rank) -> Result<dmlbench_kernels::Choices> {
    let (warmup, on_gpu) = (this.options.warmup, this.device.info().place != Place::Host);
    let mut choices = Default::default();
    this.clock.paused = true;
    this.clock.start(this.device, None)?;
    executor.initialise(this)?;
    if on_gpu {
        // A GPU tunes each kernel when it first meets it.
        executor.train(this, 0..1, &mut |_, _| Ok(()))?;
        choices = this.share_choices()?;
        this.device.synchronize()?;
        executor.forget_graphs(this);
    }
    if warmup > 0 {
        executor.train(this, 0..warmup, &mut |_, _| Ok(()))?;
    }
    if warmup > 0 || on_gpu {
        executor.initialise(this)?;
    }
    Ok(choices)
}

struct Trainer<'a> {
    this: Rank<'a>,
    log: Log,
    tuner: Tuner,
    memory: Option<usize>,
    test_rows: usize,
}

impl Trainer<'_> {
    fn run(mut self, mut executor: Executor) -> Result<Outcome> {
        let (options, last) = (self.this.options, self.this.options.steps);
        let default = if options.has_target() {
            last.div_ceil(TESTS_WITH_A_TARGET)
        } else {
            last
        };
        let test_every = Some(options.eval_every.unwrap_or(default))
            .filter(|&every| every > 0 && self.test_rows > 0);
        self.start_clock(&executor.plan, test_every)?;

        let mut verdict = if options.has_target() {
            Verdict::MissedTarget
        } else {
            Verdict::Finished
        };
        let mut done = 0;
        while done < last && matches!(verdict, Verdict::MissedTarget | Verdict::Finished) {
            let stops = [test_every, options.tune_every].into_iter().flatten();
            let stop = stops
                .map(|every| (done + 1).next_multiple_of(every))
                .fold(last, usize::min);
            let Self { this, log, .. } = &mut self;
            let samples = this.feed.as_ref().map_or(0, Feed::bytes);
            log.peak_memory = log.peak_memory.max(executor.network.bytes() + samples);
            executor.train(this, done..stop, &mut |this, step| {
                log.after_step(this, step)
            })?;
            done = stop;
            if done == last {
                executor.finish(this, done)?;
            } else if let Some(window) = options
                .tune_every
                .filter(|&every| done.is_multiple_of(every))
            {
                executor = self.tune(executor, done, window)?;
            }
            if test_every.is_some_and(|every| done == last || done.is_multiple_of(every)) {
                verdict = self.test(&mut executor, done)?.unwrap_or(verdict);
            }
        }
        self.this.clock.paused = true;
        if done < last {
            executor.finish(&mut self.this, done)?;
        }
        self.conclude(executor, done, verdict)
    }

    /// The step that is drawn is a late one, with the pipeline still full.
    fn start_clock(&mut self, plan: &Plan, test_every: Option<usize>) -> Result<()> {
        let Rank {
            options,
            comm,
            device,
            clock,
            ..
        } = &mut self.this;
        let certain = test_every
            .filter(|_| options.has_target())
            .unwrap_or(options.steps)
            .min(options.steps);
        let draining = plan
            .schedule
            .lead(0, plan.layout.groups[0].stages.len())
            .div_ceil(plan.layout.microbatches);
        device.synchronize()?;
        comm.barrier()?;
        clock.paused = false;
        clock.start(*device, Some(certain.saturating_sub(2 + draining)))
    }

    /// Off the clock. Returns a verdict if the run should stop.
    fn test(&mut self, executor: &mut Executor, step: usize) -> Result<Option<Verdict>> {
        let this = &mut self.this;
        this.clock.paused = true;
        let sent_before = this.pipeline_bytes;
        let mut totals = executor.evaluate(this, self.test_rows)?;
        self.log.test_bytes += this.pipeline_bytes - sent_before;
        this.comm.combine(&mut totals, ReduceOp::Sum)?;
        this.clock.tick(this.device, Activity::Pause)?;
        this.clock.paused = false;

        let (loss, accuracy) = (
            totals[0] / self.test_rows as f64,
            totals[1] / self.test_rows as f64,
        );
        self.log.evaluations.push(Evaluation {
            step,
            loss,
            accuracy,
        });
        let options = this.options;
        let reached = options.has_target()
            && options.target_loss.is_none_or(|target| loss <= target)
            && options
                .target_accuracy
                .is_none_or(|target| accuracy >= target);
        Ok(if loss.is_finite() {
            reached.then_some(Verdict::ReachedTarget)
        } else {
            Some(Verdict::Diverged)
        })
    }

    /// On the clock: what it costs to decide and to move is part of the step before.
    fn tune(&mut self, mut executor: Executor, step: usize, window: usize) -> Result<Executor> {
        let this = &mut self.this;
        let mut recent = this.clock.steps()?[step - window..]
            .iter()
            .map(|time| time.busy())
            .collect_vec();
        let mut busy = vec![0.0; this.comm.ranks()];
        busy[this.comm.rank()] = *recent
            .select_nth_unstable_by((window - 1) / 2, f64::total_cmp)
            .1;
        this.comm.combine(&mut busy, ReduceOp::Max)?;

        let fits = |layout: &Layout| {
            self.memory.is_none_or(|limit| {
                Plan::new(this.options, layout.clone()).most_memory(this.options) <= limit as f64
            })
        };
        if let Some(layout) = self.tuner.observe(&executor.plan.layout, &busy, &fits) {
            self.log.layouts.push((step, layout.clone()));
            executor = executor.migrate(this, layout)?;
        }
        this.clock.tick(this.device, Activity::Tuning)?;
        Ok(executor)
    }

    fn conclude(
        mut self,
        executor: Executor,
        steps: usize,
        mut verdict: Verdict,
    ) -> Result<Outcome> {
        let this = &mut self.this;
        match executor.verify(this)? {
            Some(checksum) => {
                self.log
                    .notes
                    .insert("weights_checksum".into(), format!("{checksum:016x}"));
                if let Some(path) = &this.options.save {
                    executor.save(this, path)?;
                }
            }
            None => verdict = Verdict::Diverged,
        }
        let factored = executor
            .plan
            .buckets
            .iter()
            .rev()
            .filter(|bucket| bucket.method == Method::Factors);
        let factored = factored.map(|bucket| bucket.layers.start).join("/");
        self.log
            .notes
            .extend((!factored.is_empty()).then(|| ("sfb_layers".into(), factored)));
        self.log
            .notes
            .extend(executor.path().map(|path| ("path".into(), path.into())));
        self.log.close(this, executor.plan.clone(), steps, verdict)
    }
}
