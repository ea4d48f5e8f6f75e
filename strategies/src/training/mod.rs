//! The outer loop: choose a layout, warm up, train, test, tune, verify.

mod log;
mod migration;
mod profile;
mod snapshot;
mod stepper;

use dmlbench_collectives::{Communicator, ReduceOp};
use dmlbench_kernels::{Device, DeviceKind, Place};
use itertools::Itertools;

use self::log::{Evaluation, Log};
use self::stepper::Stepper;
use crate::engine::{Executor, Feed, Rank};
use crate::error::require;
use crate::plan::{Costs, Grid, Layout, Method, Plan, Tuner};
use crate::program::Activity;
use crate::{Options, Outcome, Result, Spec, Verdict};

/// Trains on this rank. Every rank of `comm` calls it, with the same options.
///
/// It fails if replicas that should be bit-identical are not.
pub fn train(options: &Options, comm: &Communicator, device: &mut dyn Device) -> Result<Outcome> {
    let spec = Spec::new(options)?;
    spec.check_ranks(comm.ranks())?;
    if spec.files.resumed().is_some() {
        // Nodes may have copies of their own, but ranks of one node need not each read it all.
        if comm.local_rank() == 0 {
            spec.verify_checkpoint()?;
        }
        comm.barrier()?;
    }
    let kind = match device.info().place {
        Place::Host => DeviceKind::Cpu,
        _ => DeviceKind::Cuda,
    };
    let spec = &spec.resumed(comm.ranks())?.on(kind);
    options.check_device(kind)?;
    let precision = device.info().precision;
    require!(
        precision == spec.hardware.precision,
        "the device computes in {precision}, not {}",
        spec.hardware.precision
    );
    let grid = Grid::new(spec, comm.ranks())?;
    let costs = match grid.has_choice() || spec.parallelism.tune_every.is_some() {
        true => profile::measure(spec, &grid, comm, device)?,
        false => Costs::estimated(spec, &grid),
    };
    let memory = memory_limit(spec, comm, device)?;
    let mut plan = Plan::fitting(spec, &grid, &costs, memory)?;
    plan.layout.repeat_rows(spec)?;

    let mut rank = Rank::new(spec, comm, device, &plan.layout)?;
    if let Some(feed) = &rank.feed {
        spec.check_resumed_data(&feed.stamp(spec))?;
    }
    let test_rows = count_test_rows(&rank)?;
    let mut stepper = Stepper::new(plan, &mut rank)?;
    let choices = warm_up(&mut stepper, &mut rank)?;
    let mut log = Log::new(&mut rank, &stepper.plan().layout)?;
    log.notes.extend(choices);
    let tuner = Tuner::new(costs, grid.group_samples(spec));
    Trainer {
        rank,
        log,
        tuner,
        memory,
        test_rows,
    }
    .run(stepper)
}

/// The least of any rank, so that all choose the same layout.
fn memory_limit(spec: &Spec, comm: &Communicator, device: &dyn Device) -> Result<Option<usize>> {
    let mut least = [spec
        .hardware
        .memory
        .or(device.info().memory)
        .map_or(i64::MAX, |bytes| bytes.min(i64::MAX as usize) as i64)];
    comm.combine(&mut least, ReduceOp::Min)?;
    Ok((least != [i64::MAX]).then_some(least[0] as usize))
}

fn count_test_rows(rank: &Rank) -> Result<usize> {
    let mut rows = [rank.feed.as_ref().map_or(0, Feed::test_rows) as i64];
    rank.comm.combine(&mut rows, ReduceOp::Max)?;
    rank.spec.progress.check_test_rows(rows[0] as usize)?;
    Ok(rows[0] as usize)
}

/// Leaves the initial weights in place. Returns the tuned choices that all devices now share.
fn warm_up(stepper: &mut Stepper, rank: &mut Rank) -> Result<dmlbench_kernels::Choices> {
    let (warmup, on_gpu) = (rank.spec.steps.warmup, rank.spec.hardware.on_gpu);
    let mut choices = Default::default();
    rank.clock.paused = true;
    rank.clock.start(rank.device, None)?;
    stepper.initialise(rank)?;
    if on_gpu {
        // A GPU tunes each kernel when it first meets it.
        stepper.rehearse(rank, 1)?;
        choices = rank.share_choices()?;
        rank.device.synchronize()?;
        stepper.forget_graphs();
    }
    if warmup > 0 {
        stepper.rehearse(rank, warmup)?;
    }
    if warmup > 0 || on_gpu {
        stepper.initialise(rank)?;
    }
    if let Some(participant) = stepper.participant() {
        participant.begin(rank)?;
    }
    Ok(choices)
}

struct Trainer<'a> {
    rank: Rank<'a>,
    log: Log,
    tuner: Tuner,
    memory: Option<usize>,
    test_rows: usize,
}

impl Trainer<'_> {
    fn run(mut self, mut stepper: Stepper) -> Result<Outcome> {
        let (spec, last) = (self.rank.spec, self.rank.spec.steps.timed);
        let test_every = spec.progress.test_every.filter(|_| self.test_rows > 0);
        self.start_clock(stepper.plan(), test_every)?;

        let (mut done, mut early_verdict) = (0, None);
        while done < last && early_verdict.is_none() {
            let next = |every: Option<usize>, first: usize| {
                every.map_or(last, |every| {
                    (first + done + 1).next_multiple_of(every) - first
                })
            };
            let test = next(test_every, spec.steps.before).min(last);
            let tune = next(spec.parallelism.tune_every, 0);
            let checkpoint = next(
                spec.files.checkpoint.as_ref().and_then(|files| files.every),
                spec.steps.before,
            );
            let stop = test.min(tune).min(checkpoint);
            let Self { rank, log, .. } = &mut self;
            stepper.train(rank, done..stop, &mut |rank, step| {
                log.after_step(rank, step)
            })?;
            let samples = rank.feed.as_ref().map_or(0, Feed::bytes);
            log.peak_memory = log.peak_memory.max(stepper.bytes() + samples);
            done = stop;
            if done == checkpoint || done == last {
                self.checkpoint(&mut stepper, done)?;
            }
            stepper = match (stepper, spec.parallelism.tune_every) {
                (mut stepper, _) if done == last => {
                    stepper.finish(&mut self.rank, done).map(|()| stepper)?
                }
                (Stepper::Planned(executor), Some(window)) if done == tune => {
                    Stepper::Planned(Box::new(self.tune(*executor, done, window)?))
                }
                (stepper, _) => stepper,
            };
            if done == test && test_every.is_some() {
                match stepper.participant() {
                    Some(participant) => participant.set_aside(&mut self.rank, done)?,
                    None => early_verdict = self.test(&mut stepper, done)?,
                }
            }
        }
        let early_verdict = self
            .test_what_was_set_aside(&mut stepper)?
            .or(early_verdict);
        self.rank.clock.paused = true;
        if done < last {
            self.checkpoint(&mut stepper, done)?;
            stepper.finish(&mut self.rank, done)?;
        }
        let otherwise = if spec.progress.target.is_some() {
            Verdict::MissedTarget
        } else {
            Verdict::Finished
        };
        self.conclude(stepper, done, early_verdict.unwrap_or(otherwise))
    }

    fn checkpoint(&mut self, stepper: &mut Stepper, steps: usize) -> Result<()> {
        let files = self.rank.spec.files.checkpoint.as_ref();
        files.map_or(Ok(()), |files| {
            stepper.checkpoint(&mut self.rank, &files.path, steps)
        })
    }

    /// Tests up to the first verdict, and puts the final weights back.
    fn test_what_was_set_aside(&mut self, stepper: &mut Stepper) -> Result<Option<Verdict>> {
        let steps = stepper
            .participant()
            .map_or_else(Vec::new, |participant| participant.steps_set_aside());
        let mut verdict = None;
        for &step in &steps {
            if let Some(participant) = stepper
                .participant()
                .filter(|_| verdict.is_none() || step == self.rank.spec.steps.timed)
            {
                participant.recall(&mut self.rank, step)?;
            }
            if verdict.is_none() {
                verdict = self.test(stepper, step)?;
            }
        }
        Ok(verdict)
    }

    fn start_clock(&mut self, plan: &Plan, test_every: Option<usize>) -> Result<()> {
        let Rank {
            spec,
            comm,
            device,
            clock,
            ..
        } = &mut self.rank;
        let certain = test_every
            .filter(|_| spec.progress.target.is_some())
            .map_or(spec.steps.timed, |every| every - spec.steps.before % every)
            .min(spec.steps.timed);
        clock.start_together(comm, *device, plan.drawn_step(certain))
    }

    /// Off the clock. Returns a verdict if the run should stop.
    fn test(&mut self, stepper: &mut Stepper, step: usize) -> Result<Option<Verdict>> {
        let rank = &mut self.rank;
        rank.clock.paused = true;
        let before = (rank.pipeline_bytes, rank.comm.traffic().bytes);
        let mut totals = stepper.evaluate(rank, self.test_rows)?;
        let transfers = rank.pipeline_bytes - before.0;
        self.log.test_bytes += transfers;
        self.log.test_sync_bytes +=
            (rank.comm.traffic().bytes - before.1).saturating_sub(transfers);
        rank.comm.combine(&mut totals, ReduceOp::Sum)?;
        rank.clock.tick(rank.device, Activity::Pause)?;
        rank.clock.paused = false;

        let (loss, accuracy) = (
            totals[0] / self.test_rows as f64,
            totals[1] / self.test_rows as f64,
        );
        self.log.evaluations.push(Evaluation {
            step,
            loss,
            accuracy,
        });
        let reached =
            (rank.spec.progress.target).is_some_and(|target| target.is_met_by(loss, accuracy));
        Ok(if loss.is_finite() {
            reached.then_some(Verdict::ReachedTarget)
        } else {
            Some(Verdict::Diverged)
        })
    }

    /// On the clock: what it costs to decide and to move is part of the step before.
    fn tune(&mut self, mut executor: Executor, step: usize, window: usize) -> Result<Executor> {
        let rank = &mut self.rank;
        let mut recent = rank.clock.steps()?[step - window..]
            .iter()
            .map(|time| time.busy())
            .collect_vec();
        let mut busy = vec![0.0; rank.comm.ranks()];
        busy[rank.comm.rank()] = *recent
            .select_nth_unstable_by((window - 1) / 2, f64::total_cmp)
            .1;
        rank.comm.combine(&mut busy, ReduceOp::Max)?;

        let fits = |layout: &Layout| {
            self.memory.is_none_or(|limit| {
                Plan::new(rank.spec, layout.clone()).most_memory(rank.spec) <= limit as f64
            })
        };
        if let Some(layout) = self.tuner.observe(&executor.plan.layout, &busy, &fits) {
            self.log.layouts.push((step, layout.clone()));
            executor = migration::migrate(executor, rank, layout, step)?;
        }
        rank.clock.tick(rank.device, Activity::Tuning)?;
        Ok(executor)
    }

    fn conclude(mut self, stepper: Stepper, steps: usize, mut verdict: Verdict) -> Result<Outcome> {
        let rank = &mut self.rank;
        match stepper.verify(rank)? {
            Some(checksum) => {
                self.log
                    .notes
                    .insert("weights_checksum".into(), format!("{checksum:016x}"));
                if let Some(path) = &rank.spec.files.save {
                    stepper.save(rank, path)?;
                }
            }
            None => verdict = Verdict::Diverged,
        }
        let mut arenas = [stepper.bytes() as i64];
        rank.comm.combine(&mut arenas, ReduceOp::Max)?;
        (self.log.notes).insert("arena_bytes".into(), arenas[0].to_string());
        let factored = stepper
            .plan()
            .buckets
            .iter()
            .rev()
            .filter(|bucket| bucket.method == Method::Factors);
        let factored = factored.map(|bucket| bucket.layers.start).join("/");
        self.log
            .notes
            .extend((!factored.is_empty()).then(|| ("sfb_layers".into(), factored)));
        if let Stepper::Planned(executor) = &stepper {
            self.log
                .notes
                .extend(executor.path().map(|path| ("path".into(), path.into())));
        }
        let mut outcome = self
            .log
            .close(rank, stepper.plan().clone(), steps, verdict)?;
        if let Stepper::Relaxed(participant) = stepper {
            participant.amend(rank.comm, &mut outcome)?;
        }
        let curves = [
            &mut outcome.loss,
            &mut outcome.test_loss,
            &mut outcome.test_accuracy,
        ];
        curves
            .into_iter()
            .flatten()
            .for_each(|point| point.step += rank.spec.steps.before);
        Ok(outcome)
    }
}
