//! One rank of a run in which a protocol takes the place of the plan's buckets.
//!
//! Stopping all ranks for a test would let stragglers catch up off the clock. So the first worker
//! only sets copies of its weights aside, and they are tested after the last step.

use std::collections::BTreeMap;
use std::ops::Range;

use dmlbench_collectives::{Algorithm, Collective, Communicator, ReduceOp};
use dmlbench_kernels::{Buffer, DType};

use super::server::{Host, Service};
use super::worker::Worker;
use super::{Driver, wire};
use crate::engine::{AfterStep, Rank};
use crate::learners::{self, Learner, Score};
use crate::plan::Plan;
use crate::program::Activity;
use crate::spec::Relaxed;
use crate::state::Snapshot;
use crate::{Error, Observations, Outcome, Result, checkpoint};

pub(crate) struct Participant {
    pub(crate) plan: Plan,
    relaxed: Relaxed,
    /// The workers, unless this rank only serves.
    replica: Option<(Communicator, Box<dyn Learner>)>,
    role: Role,
    observations: Observations,
    /// By step. Only the first worker's hold anything.
    set_aside: BTreeMap<usize, Vec<f32>>,
}

enum Role {
    /// Before and after training.
    Idle,
    Worker(Box<dyn Driver>),
    Server(Box<Host>),
    /// A dedicated server of the allreduce `ps`, with its buffer.
    Reducer(Buffer),
}

impl Participant {
    pub(crate) fn new(relaxed: &Relaxed, plan: Plan, rank: &mut Rank) -> Result<Self> {
        let (workers, mut replica) = (Vec::from_iter(0..plan.layout.workers()), None);
        if workers.contains(&rank.comm.rank()) {
            replica = Some((rank.comm.subgroup(&workers)?, learners::open(&plan, rank)?));
        }
        Ok(Self {
            plan,
            relaxed: relaxed.clone(),
            replica,
            role: Role::Idle,
            observations: Observations::default(),
            set_aside: BTreeMap::new(),
        })
    }

    fn learner(&mut self) -> Option<&mut dyn Learner> {
        Some(&mut *self.replica.as_mut()?.1)
    }

    /// Calls the driver, if this rank is a worker.
    fn drive(
        &mut self,
        rank: &mut Rank,
        call: impl FnOnce(&mut dyn Driver, &mut Worker) -> Result<()>,
    ) -> Result<()> {
        let (Role::Worker(driver), Some((_, learner))) = (&mut self.role, &mut self.replica) else {
            return Ok(());
        };
        call(
            &mut **driver,
            &mut Worker {
                rank,
                learner: &mut **learner,
                observations: &mut self.observations,
            },
        )
    }

    pub(crate) fn bytes(&self) -> usize {
        self.replica
            .as_ref()
            .map_or(0, |(_, learner)| learner.bytes())
            + self.observations.buffer_bytes
    }

    pub(crate) fn export(&self, rank: &mut Rank, layer: usize) -> Result<Snapshot> {
        let state = self
            .replica
            .as_ref()
            .map(|(_, learner)| learner.parameters().export(rank, layer));
        Ok(state.transpose()?.unwrap_or_default())
    }

    pub(crate) fn initialise(&mut self, rank: &mut Rank) -> Result<()> {
        let Some(learner) = self.learner() else {
            return Ok(());
        };
        learner.parameters().initialise(rank, rank.comm.rank())?;
        learner.duals().fill(0.0);
        match rank.spec.files.resumed() {
            Some(path) if !learner.duals().is_empty() => {
                checkpoint::read_duals(path, rank.comm.rank(), learner.duals())
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn rehearse(&mut self, rank: &mut Rank, steps: usize) -> Result<()> {
        let spec = rank.spec;
        let allreduces = spec.sync.uses_algo() && spec.sync.servers == 0;
        if let Some(learner) = self.learner() {
            for step in 0..steps {
                learner.compute(rank, step)?;
            }
            if allreduces {
                rank.device.synchronize()?;
                rank.comm.run(
                    &spec.sync.allreduce(),
                    learner.parameters().gradient.lease(..)?.span_mut(),
                )?;
            }
        }
        Ok(())
    }

    pub(crate) fn forget_graphs(&mut self) {
        self.learner()
            .into_iter()
            .for_each(|learner| learner.forget_graphs());
    }

    /// Starts the protocol from the initial state.
    pub(crate) fn begin(&mut self, rank: &mut Rank) -> Result<()> {
        let spec = rank.spec;
        self.observations.gradients = vec![0; spec.steps.timed];
        let mut host = None;
        if let Relaxed::Served(server) = &self.relaxed
            && (spec.sync.servers == 0 || self.replica.is_none())
        {
            host = Some(Host::new(
                rank.comm.clone(),
                &Service::new(spec, server, rank.comm.ranks())?,
                spec,
            )?);
        }
        self.role = match (&mut self.replica, host) {
            (Some((peers, learner)), host) => {
                let mut worker = Worker {
                    rank,
                    learner: &mut **learner,
                    observations: &mut self.observations,
                };
                Role::Worker(super::open(
                    &self.relaxed,
                    peers.clone(),
                    host,
                    &mut worker,
                )?)
            }
            (None, Some(host)) => Role::Server(Box::new(host)),
            (None, None) => Role::Reducer(rank.device.alloc(DType::F32, spec.model.parameters())?),
        };
        Ok(())
    }

    /// A dedicated parameter server stays in its first call until the workers have finished.
    pub(crate) fn train(
        &mut self,
        rank: &mut Rank,
        steps: Range<usize>,
        after: AfterStep,
    ) -> Result<()> {
        match std::mem::replace(&mut self.role, Role::Idle) {
            Role::Server(host) => self.observations.served = Some(host.serve()?),
            role => self.role = role,
        }
        for step in steps {
            rank.clock.step = step;
            self.drive(rank, |driver, worker| driver.step(step, worker))?;
            if let Role::Reducer(sum) = &mut self.role {
                rank.comm.run(&rank.spec.sync.allreduce(), sum.span_mut())?;
            }
            rank.end_transfer()?;
            after(rank, step)?;
        }
        Ok(())
    }

    /// Delivers what is in flight, for a checkpoint. Gives the velocity, if servers keep it.
    pub(crate) fn settle(&mut self, rank: &mut Rank, steps: usize) -> Result<Option<Vec<f32>>> {
        self.drive(rank, |driver, worker| driver.drain(steps, worker))?;
        match &mut self.role {
            Role::Worker(driver) => driver.remote_velocity(),
            _ => Ok(None),
        }
    }

    pub(crate) fn duals(&mut self) -> &[f32] {
        self.learner().map_or(&[], |learner| learner.duals())
    }

    pub(crate) fn finish(&mut self, rank: &mut Rank, steps: usize) -> Result<()> {
        self.drive(rank, |driver, worker| {
            driver.drain(steps, worker)?;
            driver.close(worker)
        })?;
        self.role = Role::Idle;
        let Some((peers, learner)) = &mut self.replica else {
            return Ok(());
        };
        let (spec, figures) = (rank.spec, &mut self.observations.figures);
        if let Relaxed::Gossip { graph, .. } = self.relaxed {
            figures.insert("spectral_gap", graph.spectral_gap(peers.ranks()));
        }
        if spec.sync.replicas_differ() {
            figures.insert("disagreement", average(peers, &**learner)?);
            rank.clock.tick(rank.device, Activity::Sync)?;
        }
        if let Some(mut objectives) = learner.objectives(rank.device)? {
            peers.combine(&mut objectives, ReduceOp::Sum)?;
            let [primal, dual] = objectives;
            if dual > primal + 1e-3 {
                return Err(Error::Wrong(format!(
                    "the dual objective {dual} exceeds the primal {primal}"
                )));
            }
            figures.extend([("dual_objective", dual), ("duality_gap", primal - dual)]);
        }
        rank.clock.tick(rank.device, Activity::Pause)
    }

    /// Keeps the first worker's weights after `steps` steps, for [`Self::recall`].
    pub(crate) fn set_aside(&mut self, rank: &mut Rank, steps: usize) -> Result<()> {
        let mut weights = Vec::new();
        if let Some(learner) = self.learner().filter(|_| rank.comm.rank() == 0) {
            weights = learner.parameters().weights.lease(..)?.span().to_vec()?;
            // Off the clock, as any test is: a fraction of a step that this worker gains on the rest.
            rank.clock.tick(rank.device, Activity::Pause)?;
        }
        self.set_aside.insert(steps, weights);
        Ok(())
    }

    pub(crate) fn steps_set_aside(&self) -> Vec<usize> {
        self.set_aside.keys().copied().collect()
    }

    /// Gives every worker the weights that were set aside after `steps` steps.
    pub(crate) fn recall(&mut self, rank: &mut Rank, steps: usize) -> Result<()> {
        let Some((peers, learner)) = &self.replica else {
            return Ok(());
        };
        let bytes =
            peers.broadcast_bytes(0, bytemuck::cast_slice(&self.set_aside[&steps]).to_vec())?;
        let mut weights = learner.parameters().weights.lease(..)?;
        Ok(rank.device.copy(
            wire::values_of::<f32>(&bytes)[..].into(),
            weights.span_mut(),
        )?)
    }

    pub(crate) fn evaluate(&mut self, rank: &mut Rank) -> Result<Vec<f64>> {
        let Score(totals) = self
            .learner()
            .map(|learner| learner.test(rank))
            .transpose()?
            .unwrap_or_default();
        // Under a coded scheme, several workers hold the same samples.
        let groups = &self.plan.layout.groups;
        let own = groups.get(rank.comm.rank()).map(|group| &group.rows);
        let holders = groups
            .iter()
            .filter(|group| Some(&group.rows) == own)
            .count()
            .max(1);
        Ok(totals.map(|total| total / holders as f64).to_vec())
    }

    /// Corrects what the log assumes of a run in step: one pass over the batch in each step, and
    /// tests at the time of the slowest rank.
    pub(crate) fn amend(self, comm: &Communicator, outcome: &mut Outcome) -> Result<()> {
        let (rows, batch) = (
            self.plan.layout.samples(comm.rank()),
            self.plan.layout.batch(),
        );
        let mut samples: Vec<f64> = self
            .observations
            .gradients
            .iter()
            .map(|count| (count * rows) as f64)
            .collect();
        comm.combine(&mut samples, ReduceOp::Sum)?;
        let mut since = 0;
        for point in &mut outcome.loss {
            let steps = std::mem::replace(&mut since, point.step)..point.step;
            point.value *= (steps.len() * batch) as f64 / samples[steps].iter().sum::<f64>();
        }

        let mut first_worker = vec![0.0];
        for step in &outcome.steps {
            let before = first_worker[first_worker.len() - 1];
            first_worker.push(if comm.rank() == 0 {
                before + step.total
            } else {
                0.0
            });
        }
        comm.combine(&mut first_worker, ReduceOp::Max)?;
        for point in outcome
            .test_loss
            .iter_mut()
            .chain(&mut outcome.test_accuracy)
        {
            point.seconds = first_worker[point.step];
        }
        outcome.observations = self.observations;
        Ok(())
    }
}

/// Replaces the replicas by their mean. Gives their root-mean-square distance from it.
fn average(peers: &Communicator, learner: &dyn Learner) -> Result<f64> {
    let mut weights = learner.parameters().weights.lease(..)?;
    let own: Vec<f32> = weights.span().to_vec()?;
    peers.uncounted().run(
        &Collective::allreduce(Algorithm::AUTO).average(),
        weights.span_mut(),
    )?;
    let mean: Vec<f32> = weights.span().to_vec()?;
    let mut squares = [own
        .iter()
        .zip(mean)
        .map(|(own, mean)| f64::from(own - mean).powi(2))
        .sum::<f64>()];
    peers.combine(&mut squares, ReduceOp::Sum)?;
    Ok((squares[0] / peers.ranks() as f64).sqrt())
}
