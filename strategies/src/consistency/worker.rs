//! What a protocol can do with its replica, with the time of each thing charged to the clock.

use dmlbench_kernels::{
    Buffer, DType, Device, Lease, Place, ReduceOp, Reduction, Sgd, Span, SpanMut, Update,
};

use crate::engine::Rank;
use crate::learners::{Factors, Learner};
use crate::program::Activity;
use crate::{Observations, Result};

pub(super) struct Worker<'r, 'a> {
    pub(super) rank: &'r mut Rank<'a>,
    pub(super) learner: &'r mut dyn Learner,
    pub(super) observations: &'r mut Observations,
}

impl Worker<'_, '_> {
    pub(super) fn weights(&self) -> Result<Lease> {
        Ok(self.learner.parameters().weights.lease(..)?)
    }

    pub(super) fn gradient(&self) -> Result<Lease> {
        Ok(self.learner.parameters().gradient.lease(..)?)
    }

    pub(super) fn factors(&self) -> Vec<Factors> {
        self.learner.factors()
    }

    pub(super) fn keys(&self, batch: usize) -> Option<Vec<u32>> {
        self.learner.keys(batch)
    }

    /// The weights that must be fetched before a step, unless that is all.
    pub(super) fn keys_to_read(&self, step: usize) -> Option<Vec<u32>> {
        // The first worker's weights are the ones that are tested.
        let interval = self
            .rank
            .spec
            .progress
            .test_every
            .filter(|_| self.rank.comm.rank() == 0);
        let done = self.rank.spec.steps.before + step;
        let tested = interval.is_some_and(|every| done.is_multiple_of(every));
        if tested { None } else { self.keys(step) }
    }

    pub(super) fn device(&mut self) -> &mut dyn Device {
        self.rank.device
    }

    /// Room for one more copy of the parameters.
    pub(super) fn buffer(&mut self) -> Result<Buffer> {
        let buffer = self.rank.device.alloc(DType::F32, self.len())?;
        self.observations.buffer_bytes += buffer.byte_len();
        Ok(buffer)
    }

    pub(super) fn len(&self) -> usize {
        self.rank.spec.model.parameters()
    }

    /// Computes the gradient of a batch, as slowly as the emulated conditions demand.
    pub(super) fn compute(&mut self, batch: usize) -> Result<()> {
        self.rank.begin_step(self.rank.clock.step)?;
        self.learner.compute(self.rank, batch)?;
        self.observations.gradients[self.rank.clock.step] += 1;
        self.worked(Activity::Compute)
    }

    /// One step of the optimizer, along `scale` times a gradient.
    pub(super) fn descend(&mut self, gradient: Span, scale: f32) -> Result<()> {
        self.learner
            .parameters()
            .descend(self.rank.device, gradient, scale)?;
        self.worked(Activity::Update)
    }

    /// Moves the weights as plain SGD would, leaving the optimizer's state alone.
    pub(super) fn preview(&mut self, gradient: Span) -> Result<()> {
        let (rule, mut weights) = (
            Sgd::new(super::rule(self.rank.spec).learning_rate),
            self.weights()?,
        );
        self.device().update(Update {
            rule,
            gradient,
            weights: weights.span_mut(),
            velocity: None,
            shadow: None,
        })?;
        self.worked(Activity::Update)
    }

    pub(super) fn add_to_gradient(&mut self, more: Span) -> Result<()> {
        let mut gradient = self.gradient()?;
        self.device().reduce(
            Reduction::accumulate(ReduceOp::Sum),
            &[more],
            gradient.span_mut(),
        )?;
        self.worked(Activity::Update)
    }

    pub(super) fn save_weights(&mut self, copy: &mut Buffer) -> Result<()> {
        self.copy(self.weights()?.span(), copy.span_mut())
    }

    pub(super) fn restore_weights(&mut self, copy: &Buffer) -> Result<()> {
        self.copy(copy.span(), self.weights()?.span_mut())
    }

    pub(super) fn copy(&mut self, source: Span, target: SpanMut) -> Result<()> {
        self.device().copy(source, target)?;
        self.device().synchronize()?;
        self.spent(Activity::Transfer)
    }

    /// Charges the time since the last call to an activity.
    pub(super) fn spent(&mut self, activity: Activity) -> Result<()> {
        self.rank.clock.tick(self.rank.device, activity)
    }

    /// Waits for the kernels, so that the host and the transports may touch their memory.
    fn worked(&mut self, activity: Activity) -> Result<()> {
        self.device().synchronize()?;
        self.spent(activity)?;
        self.rank.straggle()
    }

    pub(super) fn observe_staleness(&mut self, steps: usize) {
        self.observations.staleness.push(steps);
    }

    pub(super) fn count(&mut self, name: &'static str, count: usize) {
        self.observations.counts.insert(name, count);
    }
}

/// Values as a slice: the lease itself on the host, and otherwise a copy.
pub(super) struct HostView {
    lease: Lease,
    copy: Option<Vec<f32>>,
}

impl HostView {
    pub(super) fn new(lease: Lease) -> Result<Self> {
        let copy = (lease.span().place() != Place::Host).then(|| lease.span().to_vec());
        Ok(Self {
            copy: copy.transpose()?,
            lease,
        })
    }

    pub(super) fn values(&mut self) -> Result<&mut [f32]> {
        match &mut self.copy {
            Some(copy) => Ok(copy),
            None => Ok(self.lease.span_mut().into_slice()?),
        }
    }

    /// Makes changes to the values reach the lease.
    pub(super) fn store(mut self) -> Result<()> {
        if let Some(copy) = &self.copy {
            dmlbench_kernels::copy(copy[..].into(), self.lease.span_mut())?;
        }
        Ok(())
    }
}
