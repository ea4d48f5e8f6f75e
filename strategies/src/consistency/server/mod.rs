//! A sharded parameter server (Li et al. 2014; Ho et al. 2013).
//!
//! A worker has at most one request in flight to each shard. It pushes a gradient and pulls
//! weights, and is answered once every worker is near enough. Servers are the last ranks, or else
//! a thread beside each worker.
//!
//! With replicas, a request goes to the shard's primary, which passes it on to the replica, which
//! answers. So an answer means that both hold the update. A worker that hears nothing in time
//! sends this and all later requests to both, and takes the first answer. Every update still
//! reaches every live copy, so a false alarm costs bytes and nothing else.
//!
//! Servers can join and leave between two steps: `placement` says where keys go, and `handover`
//! moves them.

mod client;
mod connection;
mod handover;
mod host;
mod message;
mod outbox;
mod placement;
mod shard;
mod share;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

use dmlbench_kernels::Sgd;

pub(super) use client::Client;
pub(super) use host::Host;

use host::Background;

use crate::plan::Assignment;
use crate::spec::Server;
use crate::{Result, Spec};

/// What workers and servers agree on.
#[derive(Clone)]
pub(crate) struct Service {
    settings: Server,
    /// Those of the checkpoint that this run resumes.
    steps_before: usize,
    rule: Sgd,
    seed: u64,
    parameters: usize,
    assignment: Assignment,
    /// The ranks that serve. Server i is the primary of shard i, and the replica of shard i − 1.
    servers: Range<usize>,
}

impl Service {
    pub(super) fn new(spec: &Spec, settings: &Server, ranks: usize) -> Result<Self> {
        let workers = ranks - spec.sync.servers;
        Ok(Self {
            settings: settings.clone(),
            steps_before: spec.steps.before,
            rule: super::rule(spec),
            seed: spec.seed,
            parameters: spec.model.parameters(),
            assignment: Assignment::new(spec, workers)?,
            servers: if workers < ranks {
                workers..ranks
            } else {
                0..ranks
            },
        })
    }

    fn workers(&self) -> usize {
        self.assignment.part_of.len()
    }

    fn slack(&self) -> usize {
        self.settings.slack
    }

    fn bandwidth_cap(&self) -> Option<usize> {
        Some(self.settings.filters?.cap?.0)
    }

    /// The step of this run at which the first server fails.
    fn fails_at(&self) -> Option<usize> {
        let step = self.settings.failover?.emulated_at?;
        Some(step.saturating_sub(self.steps_before))
    }

    fn primary(&self, shard: usize) -> usize {
        self.servers.start + shard
    }

    fn replica(&self, shard: usize) -> Option<usize> {
        let next = (shard + 1) % self.servers.len();
        self.settings.failover.map(|_| self.primary(next))
    }

    fn failover_timeout(&self) -> Duration {
        (self.settings.failover).map_or(Duration::MAX, |failover| failover.timeout)
    }
}
