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

mod client;
mod host;
mod line;
mod message;
mod outbox;
mod shard;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

use dmlbench_kernels::Sgd;

pub(super) use client::Client;
pub(super) use host::Host;

use host::Background;

use super::coding::Assignment;
use super::options::Consistency;
use crate::plan::piece;
use crate::{Options, Result};

/// What workers and servers agree on.
#[derive(Clone)]
pub(crate) struct Service {
    options: Consistency,
    rule: Sgd,
    seed: u64,
    parameters: usize,
    assignment: Assignment,
    /// The ranks that serve. Server i is the primary of shard i, and the replica of shard i − 1.
    servers: Range<usize>,
}

impl Service {
    pub(super) fn new(options: &Options, ranks: usize) -> Result<Self> {
        let workers = ranks - options.servers;
        Ok(Self {
            options: options.consistency.clone(),
            rule: options.rule(),
            seed: options.seed,
            parameters: options.model.parameters(),
            assignment: Assignment::new(options, workers)?,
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
        self.options.slack()
    }

    fn range(&self, shard: usize) -> Range<usize> {
        piece(&(0..self.parameters), self.servers.len(), shard)
    }

    fn primary(&self, shard: usize) -> usize {
        self.servers.start + shard
    }

    fn replica(&self, shard: usize) -> Option<usize> {
        let next = (shard + 1) % self.servers.len();
        self.options.replicate.then(|| self.primary(next))
    }

    fn failover_timeout(&self) -> Duration {
        Duration::from_secs_f64(self.options.failover_timeout)
    }
}
