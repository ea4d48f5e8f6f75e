//! What a rank keeps for a whole run, whatever its layout.

use std::time::Instant;

use dmlbench_collectives::{Algorithm, Communicator};
use dmlbench_kernels::{Buffer, Choices, DType, Device, ReduceOp, Reduction};

use super::clock::Clock;
use super::conditions::Conditions;
use super::feed::Feed;
use crate::model::Objective;
use crate::plan::Layout;
use crate::program::Activity;
use crate::{Error, Result, Spec};

pub(crate) struct Rank<'a> {
    pub(crate) spec: &'a Spec,
    pub(crate) comm: &'a Communicator,
    pub(crate) device: &'a mut dyn Device,
    pub(crate) clock: Clock,
    /// Whether a pipeline's transfers, and the buckets that `auto` gives it, go by NCCL.
    pub(crate) uses_nccl: bool,
    /// Only a first stage has one.
    pub(crate) feed: Option<Feed>,
    conditions: Conditions,
    /// The summed loss and the count of correct rows, so far.
    pub(crate) totals: Buffer,
    /// Payload sent to neighbouring stages, so far.
    pub(crate) pipeline_bytes: u64,
    is_worker: bool,
}

impl<'a> Rank<'a> {
    pub(crate) fn new(
        spec: &'a Spec,
        comm: &'a Communicator,
        device: &'a mut dyn Device,
        layout: &Layout,
    ) -> Result<Self> {
        device.adopt(&spec.hardware.choices);
        let clock = Clock::default();
        if comm.ranks() > 1 {
            let (comm, polling) = (comm.clone(), clock.polling.clone());
            device.set_poll(Some(Box::new(move || {
                let start = Instant::now();
                // A failure has ended the launch, and the next call that can report it will.
                comm.progress().ok();
                polling.set(polling.get() + start.elapsed().as_secs_f64());
            })));
        }
        let place = device.info().place;
        let uses_nccl = if spec.sync.algo == Algorithm::NCCL && comm.ranks() > 1 {
            comm.nccl(place).map(|_| true)?
        } else {
            spec.sync.algo == Algorithm::AUTO && comm.suits_nccl(place)?
        };
        Ok(Self {
            uses_nccl,
            feed: feed(spec, layout, comm.rank(), device)?,
            conditions: Conditions::new(spec, comm.rank(), layout.workers()),
            totals: device.alloc(DType::F64, 2)?,
            pipeline_bytes: 0,
            is_worker: comm.rank() < layout.workers(),
            spec,
            comm,
            device,
            clock,
        })
    }

    /// Charges what follows to `step`, and serves any delay that is due at its start.
    pub(crate) fn begin_step(&mut self, step: usize) -> Result<()> {
        self.clock.step = step;
        if self.conditions.begin_step(self.comm, step)? {
            self.clock.tick(self.device, Activity::Delay)?;
        }
        Ok(())
    }

    /// Charges the time since the last mark to messages. A dedicated server's time is no step's.
    pub(crate) fn end_transfer(&mut self) -> Result<()> {
        let activity = match self.is_worker {
            true => Activity::Transfer,
            false => Activity::Pause,
        };
        self.clock.tick(self.device, activity)
    }

    /// Waits for `rows` samples from an emulated reader that runs `ahead` samples ahead.
    pub(crate) fn await_input(&mut self, rows: usize, ahead: usize) -> Result<()> {
        if self.conditions.read(self.comm, rows, ahead)? {
            self.clock.tick(self.device, Activity::Input)?;
        }
        Ok(())
    }

    /// Adds a loss and a count of correct rows that were found on the host.
    pub(crate) fn add_to_totals(&mut self, more: [f64; 2]) -> Result<()> {
        let (sum, more) = (
            Reduction::accumulate(ReduceOp::Sum),
            self.device.upload(more[..].into())?,
        );
        self.device
            .reduce(sum, &[more.span()], self.totals.span_mut())?;
        Ok(self.device.synchronize()?)
    }

    /// Makes the kernels that have just been timed take as long as they would on a straggler.
    pub(crate) fn straggle(&mut self) -> Result<()> {
        if self.conditions.slows_kernels() {
            let seconds = self.clock.last_interval()?;
            self.conditions.slow_down(self.comm, seconds)?;
            self.clock.tick(self.device, Activity::Delay)?;
        }
        Ok(())
    }

    /// Gives every rank the lowest rank's tuned algorithm for each problem, so that replicas
    /// compute the same bits. Every rank calls it.
    pub(crate) fn share_choices(&mut self) -> Result<Choices> {
        let garbled =
            |error| Error::Wrong(format!("the devices' tuned choices were garbled: {error}"));
        let own = serde_json::to_vec(&self.device.choices()).map_err(garbled)?;
        let mut choices = Choices::new();
        for theirs in self.comm.allgather_bytes(&own)?.iter().rev() {
            choices.extend(serde_json::from_slice::<Choices>(theirs).map_err(garbled)?);
        }
        self.device.adopt(&choices);
        Ok(choices)
    }
}

impl Drop for Rank<'_> {
    fn drop(&mut self) {
        self.device.set_poll(None);
    }
}

/// Only first stages read data, and only their group's part of it.
fn feed(
    spec: &Spec,
    layout: &Layout,
    rank: usize,
    device: &mut dyn Device,
) -> Result<Option<Feed>> {
    let Some(position) = layout.position(rank).filter(|position| position.stage == 0) else {
        return Ok(None);
    };
    let held = match spec.parallelism.tune_every {
        // Tuning may hand this group any other's samples.
        Some(_) => 0..spec.data.batch,
        None => layout.groups[position.group].rows.clone(),
    };
    let mut request = spec.data_request();
    (request.slots, request.test_part, request.test_parts) =
        (held.clone(), held.clone(), spec.data.batch);
    let is_network = spec.model.objective() == Objective::CrossEntropy;
    Ok(Some(Feed::new(device, request.load()?, held, is_network)?))
}
