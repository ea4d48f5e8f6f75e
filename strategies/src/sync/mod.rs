//! The ways in which a bucket's gradients become an update, one file each.

mod allreduce;
mod factors;
mod periodic;

use std::collections::HashMap;

use dmlbench_collectives::Communicator;
use dmlbench_kernels::{Arena, DType, Device};

use crate::Result;
use crate::engine::{Activity, Clock, Network, Rank};
use crate::plan::{Bucket, Method, Plan};

/// Turns one bucket's gradient into an update. Each step calls `start`, `wait` and `apply` in turn.
pub(crate) trait Synchroniser {
    /// The ranks that take part.
    fn team(&self) -> &Communicator;

    /// The gradient is complete, but the backward pass still reads the weights. Must not block.
    fn start(&mut self, context: &mut Context) -> Result<()>;

    /// Blocks until `apply` has what it needs.
    fn wait(&mut self, context: &mut Context) -> Result<()>;

    /// Changes the weights. A dedicated server never calls it.
    fn apply(&mut self, context: &mut Context) -> Result<()>;

    /// Training has ended after `context.step` steps. All holders must now get the same weights.
    fn finish(&mut self, _context: &mut Context) -> Result<()> {
        Ok(())
    }
}

/// What a [`Synchroniser`] works on.
pub(crate) struct Context<'a> {
    pub(crate) device: &'a mut dyn Device,
    pub(crate) network: &'a mut Network,
    pub(crate) step: usize,
    clock: &'a mut Clock,
}

impl<'a> Context<'a> {
    pub(crate) fn new(this: &'a mut Rank, network: &'a mut Network, step: usize) -> Self {
        Self {
            device: this.device,
            network,
            step,
            clock: &mut this.clock,
        }
    }

    /// Communicates once the queued kernels have ended, with the time charged to synchronisation.
    fn communicate(&mut self, work: impl FnOnce(&Network) -> Result<()>) -> Result<()> {
        self.clock.tick(self.device, Activity::Update)?;
        self.device.synchronize()?;
        work(self.network)?;
        self.clock.tick(self.device, Activity::Sync)
    }
}

/// Room for a stage's gradient, in a shared window where the allreduce can use one.
/// Every rank calls it.
pub(crate) fn gradient_arena(this: &Rank, plan: &Plan, len: usize) -> Result<Arena> {
    let place = this.device.info().place;
    match plan
        .buckets
        .iter()
        .any(|bucket| bucket.method == Method::Allreduce)
    {
        true => Ok(this.comm.arena(this.options.algo, place, DType::F32, len)?),
        false => Ok(Arena::zeroed(place, DType::F32, len)?),
    }
}

/// One for each of the plan's buckets that this rank shares with others. Every rank calls it.
pub(crate) fn synchronisers(
    this: &Rank,
    plan: &Plan,
    network: &mut Network,
) -> Result<Vec<Option<Box<dyn Synchroniser>>>> {
    let mut teams = Teams {
        world: this.comm,
        known: HashMap::new(),
    };
    let mut all: Vec<_> = plan.buckets.iter().map(|_| None).collect();
    for (index, bucket) in plan.buckets_of(this.comm.rank()) {
        all[index] = synchroniser(this, plan, bucket, network, &mut teams)?;
    }
    Ok(all)
}

fn synchroniser(
    this: &Rank,
    plan: &Plan,
    bucket: &Bucket,
    network: &mut Network,
    teams: &mut Teams,
) -> Result<Option<Box<dyn Synchroniser>>> {
    let range = network.range_of(bucket);
    let collective = bucket.collective(this.options);
    Ok(Some(match bucket.method {
        Method::Local => return Ok(None),
        Method::Allreduce => Box::new(allreduce::Allreduce::new(
            teams.of(&bucket.members)?,
            collective,
            range,
        )),
        Method::Factors => {
            let team = teams.of(&bucket.members)?;
            Box::new(factors::Broadcast::new(this, plan, bucket, team, network)?)
        }
        Method::Periodic => Box::new(periodic::Periodic::new(this, plan, bucket, range, teams)?),
    }))
}

/// Subgroups, each made once. Making one blocks, and all ranks ask in the order of the buckets.
struct Teams<'a> {
    world: &'a Communicator,
    known: HashMap<Vec<usize>, Communicator>,
}

impl Teams<'_> {
    fn of(&mut self, members: &[usize]) -> Result<Communicator> {
        if !self.known.contains_key(members) {
            self.known
                .insert(members.to_vec(), self.world.subgroup(members)?);
        }
        Ok(self.known[members].clone())
    }
}
