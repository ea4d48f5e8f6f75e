//! Each worker takes its own step, and then averages its weights with its in-neighbours'.
//!
//! On a graph of degree g a worker sends gM bytes per round. The mean of the replicas is kept, and
//! their disagreement shrinks by at least the graph's spectral gap.

use dmlbench_collectives::{Collective, Communicator};

use super::worker::{HostView, Worker};
use super::{Driver, wire};
use crate::Result;
use crate::program::Activity;
use crate::sync::periodic::LocalSteps;

pub(super) struct Gossip {
    pub(super) peers: Communicator,
    pub(super) mixing: Mixing,
    pub(super) local: LocalSteps,
}

pub(super) enum Mixing {
    /// A mixing step on a graph, or an averaging allreduce, which is local SGD.
    Collective(Collective),
    Asap(Asap),
}

/// ASAP (Kadav and Kruus 2016). A model's arrival is its notification. An edge carries the next
/// model only once the last is acknowledged, so no worker holds two from one neighbour.
pub(super) struct Asap {
    offsets: Vec<usize>,
    unacknowledged: bool,
}

impl Asap {
    pub(super) fn new(offsets: Vec<usize>) -> Self {
        Self {
            offsets,
            unacknowledged: false,
        }
    }

    fn mix(&mut self, peers: &Communicator, weights: &mut [f32]) -> Result<()> {
        let (rank, ranks) = (peers.rank(), peers.ranks());
        for receiver in self.offsets.iter().map(|offset| (rank + offset) % ranks) {
            if self.unacknowledged {
                peers.fetch(Some(receiver), wire::ACKNOWLEDGE)?;
            }
            peers.post(
                receiver,
                wire::MODEL,
                bytemuck::cast_slice(weights).to_vec(),
            )?;
        }
        self.unacknowledged = true;
        for sender in self
            .offsets
            .iter()
            .map(|offset| (rank + ranks - offset) % ranks)
        {
            let (_, model) = peers.fetch(Some(sender), wire::MODEL)?;
            for (weight, &bytes) in weights.iter_mut().zip(model.as_chunks().0) {
                *weight += f32::from_ne_bytes(bytes);
            }
            peers.post(sender, wire::ACKNOWLEDGE, Vec::new())?;
        }
        let count = (self.offsets.len() + 1) as f32;
        weights.iter_mut().for_each(|weight| *weight /= count);
        Ok(())
    }

    fn collect_acknowledgements(&mut self, peers: &Communicator) -> Result<()> {
        if std::mem::take(&mut self.unacknowledged) {
            for offset in &self.offsets {
                peers.fetch(
                    Some((peers.rank() + offset) % peers.ranks()),
                    wire::ACKNOWLEDGE,
                )?;
            }
        }
        Ok(())
    }
}

impl Driver for Gossip {
    fn step(&mut self, step: usize, worker: &mut Worker) -> Result<()> {
        let LocalSteps {
            period,
            gradient_scale,
        } = self.local;
        worker.observe_staleness(period.phase(step));
        worker.compute(step)?;
        worker.descend(worker.gradient()?.span(), gradient_scale)?;
        if !period.ends_with(step) {
            return Ok(());
        }
        let mut weights = worker.weights()?;
        match &mut self.mixing {
            Mixing::Collective(collective) => self.peers.run(collective, weights.span_mut())?,
            Mixing::Asap(asap) => {
                let mut weights = HostView::new(weights)?;
                asap.mix(&self.peers, weights.values()?)?;
                weights.store()?;
            }
        }
        worker.spent(Activity::Sync)
    }

    fn drain(&mut self, _steps: usize, _worker: &mut Worker) -> Result<()> {
        match &mut self.mixing {
            Mixing::Collective(_) => Ok(()),
            Mixing::Asap(asap) => asap.collect_acknowledgements(&self.peers),
        }
    }
}
