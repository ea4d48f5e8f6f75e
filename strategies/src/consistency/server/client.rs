//! A worker's side of the parameter server.
//!
//! With slack, the answer to one step's request is collected after the next gradient, so that the
//! round trip is hidden. The worker's view is then that answer plus its own unsent updates.

use std::collections::BTreeMap;
use std::time::Instant;

use dmlbench_collectives::{Algorithm, Collective, Communicator};
use itertools::{Either, Itertools};

use super::connection::Connections;
use super::handover::MANAGER;
use super::message::{Keys, Pull, Push, Request};
use super::outbox::Outbox;
use super::placement::Placement;
use super::{Background, Service};
use crate::consistency::worker::{HostView, Worker};
use crate::consistency::{Driver, factors};
use crate::learners::Factors;
use crate::program::Activity;
use crate::{Handover, Result};

/// A key and its value.
const BYTES_PER_UPDATE: f64 = 8.0;

pub(crate) struct Client {
    service: Service,
    workers: Communicator,
    placement: Placement,
    connections: Connections,
    outbox: Outbox,
    /// By shard: the view holds all gradients of this many steps.
    clocks: BTreeMap<usize, usize>,
    finished: usize,
    flushed: usize,
    last_sent: Instant,
    overtaken: usize,
}

impl Client {
    pub(crate) fn new(
        world: Communicator,
        workers: Communicator,
        service: Service,
        own_server: Option<Background>,
    ) -> Self {
        let placement = Placement::new(&service);
        Self {
            outbox: Outbox::new(&service, world.rank()),
            connections: Connections::new(world, &service, own_server),
            clocks: placement.members().into_iter().map(|i| (i, 0)).collect(),
            placement,
            finished: 0,
            flushed: 0,
            last_sent: Instant::now(),
            overtaken: 0,
            service,
            workers,
        }
    }

    fn shards(&self) -> Vec<usize> {
        self.placement.members()
    }

    fn keys_of(&self, shard: usize, keys: Option<&[u32]>) -> Keys {
        self.placement.share(shard).select(keys)
    }

    fn take(&mut self, shard: usize, keys: Keys, everything: bool) -> Push {
        (self.outbox).take(self.placement.share(shard), keys, everything)
    }

    /// The view holds all gradients of this many steps.
    fn clock(&self) -> usize {
        self.clocks.values().copied().min().unwrap_or(0)
    }

    fn send(&mut self, shard: usize, push: Push, pull: Pull) -> Result<()> {
        let request = Request {
            finished: self.finished,
            flushed: self.flushed,
            push,
            pull,
        };
        self.connections.send(shard, request)
    }

    /// Waits for the answers in flight, and writes them into the view.
    fn collect(&mut self, view: &mut [f32], worker: &mut Worker) -> Result<()> {
        worker.spent(Activity::Transfer)?;
        while let Some(answer) = self.connections.answer()? {
            worker.spent(Activity::Sync)?;
            let (share, keys) = (self.placement.share(answer.shard), &answer.keys);
            let (rate, unsent) = (
                self.service.rule.learning_rate,
                share.gather(keys, &self.outbox.pending),
            );
            share.update(keys, view, &answer.values, |weight, value| *weight = value);
            share.update(keys, view, &unsent, |weight, unsent| {
                *weight -= rate * unsent
            });
            if self.service.bandwidth_cap().is_none() || answer.keys == Keys::All {
                self.clocks.insert(answer.shard, answer.clock);
            }
            worker.spent(Activity::Transfer)?;
        }
        Ok(())
    }

    /// Pushes this step's gradient, and pulls what the step that will read the answer needs.
    fn exchange(
        &mut self,
        keys: Option<&[u32]>,
        matrices: &[Factors],
        view: &mut [f32],
        worker: &mut Worker,
    ) -> Result<()> {
        // Factors cannot be laid over an answer, so they need an answer that holds them.
        let hidden = self.service.slack() > 0 && matrices.is_empty();
        let reader = self.finished + usize::from(hidden);
        let wanted = worker.keys_to_read(reader);
        self.flushed = self.finished;
        for shard in self.shards() {
            let range = self.placement.share(shard).hull();
            let mut push = self.take(shard, self.keys_of(shard, keys), false);
            push.factors = matrices
                .iter()
                .filter_map(|matrix| matrix.within(&range))
                .collect();
            let needs = reader.saturating_sub(self.service.slack());
            let wanted = self.keys_of(shard, wanted.as_deref());
            self.send(shard, push, Pull::weights(wanted, needs))?;
        }
        if !hidden {
            self.collect(view, worker)?;
        }
        // A worker that was overtaken may have caught the shards at different steps.
        while self.service.slack() == 0 && !self.clocks.values().all_equal() {
            self.pull_all(
                self.clocks.values().copied().max().unwrap_or(0),
                view,
                worker,
            )?;
        }
        Ok(())
    }

    /// Bösen: sends what the cap allows, and everything when the staleness bound demands it.
    fn trickle(&mut self, cap: f64, view: &mut [f32], worker: &mut Worker) -> Result<()> {
        let seconds = std::mem::replace(&mut self.last_sent, Instant::now())
            .elapsed()
            .as_secs_f64();
        if self.finished - self.flushed > self.service.slack() {
            self.flush(Keys::All, self.finished - self.service.slack())?;
            self.collect(view, worker)?;
            self.last_sent = Instant::now();
            return Ok(());
        }
        let urgent = self
            .outbox
            .most_urgent((cap * seconds / BYTES_PER_UPDATE) as usize, view);
        for shard in self.shards() {
            let keys = self.keys_of(shard, Some(&urgent));
            let push = self.take(shard, keys.clone(), true);
            self.send(shard, push, Pull::weights(keys, 0))?;
        }
        Ok(())
    }

    fn flush(&mut self, wanted: Keys, needs: usize) -> Result<()> {
        self.flushed = self.finished;
        for shard in self.shards() {
            let push = self.take(shard, Keys::All, true);
            self.send(shard, push, Pull::weights(wanted.clone(), needs))?;
        }
        Ok(())
    }

    fn pull_all(&mut self, needs: usize, view: &mut [f32], worker: &mut Worker) -> Result<()> {
        for shard in self.shards() {
            self.send(shard, Push::nothing(), Pull::weights(Keys::All, needs))?;
        }
        self.collect(view, worker)
    }

    /// Stops all workers while a server joins or leaves. What they hold back stays with them.
    fn change_servers(&mut self, worker: &mut Worker) -> Result<()> {
        let mut weights = HostView::new(worker.weights()?)?;
        self.collect(weights.values()?, worker)?;
        weights.store()?;
        self.workers.barrier()?;
        worker.spent(Activity::Wait)?;

        let (stopped, is_manager) = (Instant::now(), self.workers.rank() == MANAGER);
        let sent = is_manager.then(|| self.connections.announce(self.flushed));
        let (sent, clock) = (sent.transpose()?, self.clock());
        self.placement.advance();
        self.clocks = self.shards().into_iter().map(|i| (i, clock)).collect();
        self.workers.barrier()?;
        let handovers = &mut worker.observations.handovers;
        handovers.extend(sent.map(|sent| Handover {
            pause: stopped.elapsed().as_secs_f64(),
            keys: sent.keys as f64 / self.service.parameters as f64,
            bytes: sent.bytes,
        }));
        worker.spent(Activity::Transfer)
    }
}

impl Driver for Client {
    fn step(&mut self, step: usize, worker: &mut Worker) -> Result<()> {
        while self.placement.next_change() == Some(step) {
            self.change_servers(worker)?;
        }
        let clock = self.clock();
        if clock > step {
            self.overtaken += 1;
            return Ok(());
        }
        worker.observe_staleness(step - clock);
        worker.compute(step)?;
        self.finished = step + 1;

        let (keys, matrices) = (worker.keys(step), worker.factors());
        let (mut weights, mut gradient) = (
            HostView::new(worker.weights()?)?,
            HostView::new(worker.gradient()?)?,
        );
        let (view, gradient) = (weights.values()?, gradient.values()?);
        match &keys {
            Some(keys) => self.outbox.add(Either::Right(keys), gradient, view),
            None => {
                for gap in factors::uncovered(&matrices, view.len()) {
                    self.outbox.add(Either::Left(gap), gradient, view);
                }
            }
        }
        self.collect(view, worker)?;
        match self.service.bandwidth_cap() {
            Some(cap) => self.trickle(cap as f64, view, worker)?,
            None => self.exchange(keys.as_deref(), &matrices, view, worker)?,
        }
        weights.store()?;
        worker.spent(Activity::Transfer)
    }

    fn drain(&mut self, steps: usize, worker: &mut Worker) -> Result<()> {
        let mut weights = HostView::new(worker.weights()?)?;
        let view = weights.values()?;
        self.collect(view, worker)?;
        self.flush(Keys::none(), steps)?;
        self.collect(view, worker)?;
        self.workers.barrier()?;
        self.pull_all(steps, view, worker)?;
        if self.service.settings.failover.is_some() {
            // After a failover the two copies of a shard may have added in different orders.
            let from_first = Collective::broadcast(Algorithm::TREE, 0);
            self.workers
                .uncounted()
                .run(&from_first, (&mut *view).into())?;
        }
        // Nobody may push the next step's gradient before all have read this step's weights.
        self.workers.barrier()?;
        worker.spent(Activity::Sync)?;
        weights.store()
    }

    fn remote_velocity(&mut self) -> Result<Option<Vec<f32>>> {
        let mut velocity = Vec::new();
        let is_first = self.workers.rank() == 0;
        for shard in self.shards().into_iter().filter(|_| is_first) {
            let pull = Pull {
                keys: Keys::All,
                needs: 0,
                velocity: true,
            };
            self.send(shard, Push::nothing(), pull)?;
            // Without momentum the servers keep none.
            let answer = self.connections.answer()?;
            if let Some(answer) = answer.filter(|one| !one.values.is_empty()) {
                velocity.resize(self.service.parameters, 0.0);
                let share = self.placement.share(shard);
                share.update(&Keys::All, &mut velocity, &answer.values, |own, value| {
                    *own = value
                });
            }
        }
        self.workers.barrier()?;
        Ok(Some(velocity))
    }

    fn close(&mut self, worker: &mut Worker) -> Result<()> {
        let settings = &self.service.settings;
        let filters = settings.filters.unwrap_or_default();
        if settings.failover.is_some() {
            worker.count("failovers", self.connections.failovers());
        }
        if filters.kkt_margin.is_some() || filters.significance > 0.0 {
            worker.count("values_filtered", self.outbox.filtered);
        }
        if self.service.assignment.parts < self.service.workers() {
            worker.count("steps_overtaken", self.overtaken);
        }
        let imbalance = self.placement.imbalance();
        (worker.observations.figures).extend(imbalance.map(|ratio| ("server_imbalance", ratio)));
        worker.observations.served = self.connections.close()?;
        Ok(())
    }
}
