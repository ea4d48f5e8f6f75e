//! Bounded delay over any exact allreduce (San Miguel and Ang 2021).
//!
//! The allreduce of step t runs in the background, and step t + s + 1 is the first to see it, even
//! if it ends sooner. So the result is w(t+1) = w(t) − η·g(w(t−s)), whatever the timing.

use std::collections::VecDeque;

use dmlbench_collectives::{Collective, Communicator, Request};
use dmlbench_kernels::{ALIGNMENT, Buffer, DType, Lease};

use super::Driver;
use super::worker::Worker;
use crate::Result;
use crate::program::Activity;

pub(super) struct Delayed {
    peers: Communicator,
    allreduce: Collective,
    delay: usize,
    in_flight: VecDeque<Request>,
    spare: Vec<Lease>,
    own_writes: Option<OwnWrites>,
}

/// What a worker needs to see its own gradients before the others' arrive.
struct OwnWrites {
    /// One for each allreduce in flight.
    gradients: VecDeque<Buffer>,
    shared_weights: Buffer,
}

impl Delayed {
    pub(super) fn new(
        peers: Communicator,
        allreduce: Collective,
        delay: usize,
        read_my_writes: bool,
        worker: &mut Worker,
    ) -> Result<Self> {
        let mut own_writes = None;
        if read_my_writes && delay > 0 {
            own_writes = Some(OwnWrites {
                gradients: VecDeque::new(),
                shared_weights: worker.buffer()?,
            });
        }
        // In a shared window where the allreduce can use one, as the undelayed gradient would be.
        let (spec, length) = (worker.rank.spec, worker.len().next_multiple_of(ALIGNMENT));
        let mut spare = Vec::new();
        if delay > 0 && spec.sync.servers == 0 {
            let slots = spec.steps.timed.min(delay + 1);
            let arena = peers.arena(
                spec.sync.algo,
                worker.device().info().place,
                DType::F32,
                slots * length,
            )?;
            worker.observations.buffer_bytes += arena.byte_len();
            for slot in 0..slots {
                spare.push(arena.lease(slot * length..slot * length + worker.len())?);
            }
        }
        Ok(Self {
            peers,
            allreduce,
            delay,
            in_flight: VecDeque::new(),
            spare,
            own_writes,
        })
    }

    fn compute(&mut self, step: usize, worker: &mut Worker) -> Result<()> {
        let Some(own) = &mut self.own_writes else {
            return worker.compute(step);
        };
        worker.save_weights(&mut own.shared_weights)?;
        for gradient in &own.gradients {
            worker.preview(gradient.span())?;
        }
        worker.compute(step)?;
        worker.restore_weights(&own.shared_weights)?;
        let recycled = (own.gradients.len() == self.delay).then(|| own.gradients.pop_front());
        let mut copy = recycled.flatten().map_or_else(|| worker.buffer(), Ok)?;
        worker.copy(worker.gradient()?.span(), copy.span_mut())?;
        own.gradients.push_back(copy);
        Ok(())
    }

    fn apply_all_but(&mut self, latest: usize, worker: &mut Worker) -> Result<()> {
        while self.in_flight.len() > latest
            && let Some(request) = self.in_flight.pop_front()
        {
            let sum = self.peers.wait(request)?.lease;
            worker.spent(Activity::Sync)?;
            worker.descend(sum.span(), 1.0)?;
            if self.delay > 0 {
                self.spare.push(sum);
            }
        }
        Ok(())
    }
}

impl Driver for Delayed {
    fn step(&mut self, step: usize, worker: &mut Worker) -> Result<()> {
        worker.observe_staleness(self.in_flight.len());
        self.compute(step, worker)?;
        let mut gradient = worker.gradient()?;
        if self.delay > 0 {
            let mut copy = self
                .spare
                .pop()
                .map_or_else(|| worker.buffer().map(Lease::from), Ok)?;
            worker.copy(gradient.span(), copy.span_mut())?;
            gradient = copy;
        }
        self.in_flight
            .push_back(self.peers.start(&self.allreduce, gradient)?);
        worker.spent(Activity::Transfer)?;
        self.apply_all_but(self.delay, worker)
    }

    fn drain(&mut self, _steps: usize, worker: &mut Worker) -> Result<()> {
        if let Some(own) = &mut self.own_writes {
            own.gradients.clear();
        }
        self.apply_all_but(0, worker)
    }
}
