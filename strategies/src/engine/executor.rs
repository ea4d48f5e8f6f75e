//! Runs one rank's program.

use std::collections::VecDeque;
use std::ops::Range;

use dmlbench_kernels::{DType, Device, Place};

use super::AfterStep;
use super::Rank;
use super::activations::Activations;
use super::blocks::{Block, Kernels, compile};
use super::clock::{Activity, Ticket};
use super::feed::{Feed, Wanted};
use super::network::{Network, Piece};
use super::parameters::{Offsets, Parameters};
use super::transfers::{Message, Transfers};
use crate::Result;
use crate::plan::{Action, Cargo, Footprint, Pass, Plan, overlap};
use crate::sync::{self, Context, Synchroniser};

/// Communication that may start only when the device has come to the point where it stands.
enum Deferred {
    Message(Message),
    Synchronise(usize),
}

/// A run of steps between two moments at which the pipeline is empty.
#[derive(Clone, Debug, Default)]
struct Stretch {
    steps: Range<usize>,
    /// While evaluating, the rows of the batch that exist.
    test_rows: Option<usize>,
}

/// One rank's stage under one plan.
pub(crate) struct Executor {
    pub(crate) plan: Plan,
    pub(crate) network: Network,
    rank: usize,
    footprint: Footprint,
    /// By bucket. A local bucket needs none, and nor does one of other ranks.
    synchronisers: Vec<Option<Box<dyn Synchroniser>>>,
    fill: Vec<Block>,
    blocks: Vec<Block>,
    transfers: Transfers,
    deferred: VecDeque<(Ticket, Deferred)>,
    stretch: Stretch,
    step: usize,
}

impl Executor {
    /// Allocates the stage, with zero weights. Every rank calls it at the same point.
    pub(crate) fn new(plan: Plan, this: &mut Rank) -> Result<Self> {
        let (options, rank) = (this.options, this.comm.rank());
        let model = &options.model;
        let footprint = Footprint::of(&plan.layout, plan.schedule, model, rank);
        let starts_bucket = |layer| {
            plan.buckets
                .iter()
                .any(|bucket| bucket.layers.start == layer)
        };
        let offsets = Offsets::new(model, footprint.layers.clone(), starts_bucket);
        let gradient = sync::gradient_arena(this, &plan, offsets.len())?;
        let rule = options.rule();
        let mut network = Network {
            model: model.clone(),
            layers: footprint.layers.clone(),
            parameters: Parameters::new(this.device, offsets, gradient, rule, footprint.stashes)?,
            activations: Activations::new(this.device, model, &footprint)?,
            factors: Default::default(),
            gradient_scale: Some(1.0 / options.batch as f32),
        };
        let mut executor = Self {
            synchronisers: sync::synchronisers(this, &plan, &mut network)?,
            transfers: Transfers::new(this.comm),
            plan,
            network,
            rank,
            footprint,
            fill: Vec::new(),
            blocks: Vec::new(),
            deferred: VecDeque::new(),
            stretch: Stretch::default(),
            step: 0,
        };
        executor.forget_graphs(this);
        Ok(executor)
    }

    pub(crate) fn forget_graphs(&mut self, this: &Rank) {
        let program = self.plan.program(self.rank);
        let fuse = this.device.info().place != Place::Host;
        let blocks = |actions| compile(actions, &self.plan, &this.options.model, fuse);
        (self.fill, self.blocks) = (blocks(program.fill), blocks(program.step));
    }

    /// Runs `steps`, calling `after` with the number of each, and leaves the pipeline empty.
    pub(super) fn train(
        &mut self,
        this: &mut Rank,
        steps: Range<usize>,
        after: AfterStep,
    ) -> Result<()> {
        self.stretch = Stretch {
            steps: steps.clone(),
            test_rows: None,
        };
        this.feed.iter_mut().for_each(Feed::rewind);
        let (mut fill, mut blocks) = (
            std::mem::take(&mut self.fill),
            std::mem::take(&mut self.blocks),
        );
        for step in steps.clone() {
            self.step = step;
            this.begin_step(step)?;
            if step == steps.start {
                self.run(this, &mut fill)?;
            }
            self.run(this, &mut blocks)?;
            after(this, step)?;
        }
        (self.fill, self.blocks) = (fill, blocks);
        self.settle(this)
    }

    /// Runs the program of a plan with no buckets on one batch, which leaves its gradient.
    pub(crate) fn gradient(&mut self, this: &mut Rank, batch: usize) -> Result<()> {
        (self.stretch, self.step) = (
            Stretch {
                steps: batch..batch + 1,
                test_rows: None,
            },
            batch,
        );
        this.feed.iter_mut().for_each(Feed::rewind);
        let mut blocks = std::mem::take(&mut self.blocks);
        self.run(this, &mut blocks)?;
        self.blocks = blocks;
        Ok(())
    }

    /// This rank's share of the summed loss and of the correct rows, over `rows` test samples.
    pub(crate) fn evaluate(&mut self, this: &mut Rank, rows: usize) -> Result<Vec<f64>> {
        let training_totals =
            std::mem::replace(&mut this.totals, this.device.alloc(DType::F64, 2)?);
        let gradient_scale = self.network.gradient_scale.take();
        let batch = self.plan.layout.batch();
        for step in 0..rows.div_ceil(batch) {
            let rows = batch.min(rows - step * batch);
            self.stretch = Stretch {
                steps: step..step + 1,
                test_rows: Some(rows),
            };
            self.step = step;
            let actions = self.plan.evaluation(self.rank, rows);
            self.run(
                this,
                &mut compile(actions, &self.plan, &this.options.model, true),
            )?;
            self.settle(this)?;
        }
        this.device.synchronize()?;
        self.network.gradient_scale = gradient_scale;
        Ok(std::mem::replace(&mut this.totals, training_totals)
            .span()
            .to_vec()?)
    }

    /// Ends training after `steps` steps, so that all replicas agree.
    pub(super) fn finish(&mut self, this: &mut Rank, steps: usize) -> Result<()> {
        for synchroniser in self.synchronisers.iter_mut().flatten() {
            synchroniser.finish(&mut Context::new(this, &mut self.network, steps))?;
        }
        Ok(())
    }

    /// How this rank's last synchronisation moved its data.
    pub(super) fn path(&self) -> Option<&'static str> {
        self.synchronisers.iter().flatten().last()?.team().path()
    }

    fn run(&mut self, this: &mut Rank, blocks: &mut [Block]) -> Result<()> {
        let microbatches = self.stretch.steps.len() * self.plan.layout.microbatches;
        for block in blocks {
            match block {
                _ if self.serial(block.microbatch().unwrap_or(0)) >= microbatches => {}
                Block::Kernels(kernels) => self.run_kernels(this, kernels)?,
                Block::Host(action) => self.run_host(this, action)?,
            }
        }
        Ok(())
    }

    fn run_kernels(&mut self, this: &mut Rank, kernels: &mut Kernels) -> Result<()> {
        let microbatch = kernels.interval.microbatch.unwrap_or(0);
        let (piece, wanted) = (self.piece(microbatch), self.wanted(microbatch));
        self.await_buffers(this, kernels, piece.turn, self.serial(microbatch))?;
        if !wanted.test && matches!(kernels.actions[0], Action::Load { .. }) {
            self.prepare_load(this, microbatch)?;
        }

        let (network, buckets) = (&mut self.network, &self.plan.buckets);
        let (feed, totals) = (&mut this.feed, &mut this.totals);
        let mut queue = |device: &mut dyn Device, action: &Action| match (action, feed.as_mut()) {
            (Action::Load { .. }, Some(feed)) => network.load(device, feed, wanted.clone(), piece),
            (Action::Compute(work), _) => match work.pass {
                Pass::Forward => network.forward(device, work.layer, piece),
                Pass::Loss => device
                    .join()
                    .and_then(|()| network.loss(device, piece, totals.span_mut())),
                Pass::InputGradient => network.input_gradient(device, work.layer, piece),
                Pass::WeightGradient => device.aside(work.layer, &mut |device| {
                    network.weight_gradient(device, work.layer, piece)
                }),
            },
            (Action::Update(bucket), _) => {
                let layers = &buckets[*bucket].layers;
                let range = network.parameters.range(layers.clone());
                device.aside(layers.start, &mut |device| {
                    network.parameters.descend(device, range.clone(), 1.0)
                })
            }
            _ => unreachable!("{action:?} queues no kernel on this rank"),
        };
        let mut body = |device: &mut dyn Device| {
            kernels
                .actions
                .iter()
                .try_for_each(|action| queue(device, action))
        };
        if wanted.test {
            body(this.device)?;
            this.device.join()?;
        } else {
            let buffers = (
                piece.turn % (self.footprint.ports * self.footprint.live),
                piece.stashed,
            );
            this.device
                .replay(kernels.replays.entry(buffers).or_default(), &mut body)?;
        }
        this.clock.tick(this.device, kernels.interval)?;

        if !wanted.test && kernels.interval.activity != Activity::Input {
            this.straggle()?;
        }
        self.start_deferred(this, false)
    }

    fn prepare_load(&self, this: &mut Rank, microbatch: usize) -> Result<()> {
        let (rows, ahead) = (
            self.wanted(microbatch).slots.len(),
            self.plan.layout.samples(self.rank),
        );
        this.await_input(rows, ahead)?;
        let left =
            self.stretch.steps.len() * self.plan.layout.microbatches - self.serial(microbatch);
        let upcoming = (microbatch..microbatch + left).map(|microbatch| self.wanted(microbatch));
        Ok(this
            .feed
            .as_mut()
            .map_or(Ok(()), |feed| feed.prepare(this.device, upcoming))?)
    }

    fn run_host(&mut self, this: &mut Rank, action: &Action) -> Result<()> {
        match action {
            Action::Send(transfer) | Action::Receive(transfer) => {
                let first = self.plan.layout.rows(self.rank, transfer.microbatch).start;
                let message = Message {
                    outgoing: matches!(action, Action::Send(_)),
                    cargo: transfer.cargo,
                    peer: transfer.peer,
                    turn: self.piece(transfer.microbatch).turn,
                    serial: self.serial(transfer.microbatch),
                    rows: transfer.rows.start - first..transfer.rows.end - first,
                };
                self.defer(this, Deferred::Message(message))
            }
            Action::Synchronise(bucket) => self.defer(this, Deferred::Synchronise(*bucket)),
            Action::Await(bucket) => {
                self.start_deferred(this, true)?;
                self.with_synchroniser(this, *bucket, |synchroniser, context| {
                    synchroniser.wait(context)
                })?;
                this.clock.tick(this.device, Activity::Sync)
            }
            Action::Update(bucket) => {
                self.with_synchroniser(this, *bucket, |synchroniser, context| {
                    synchroniser.apply(context)
                })?;
                this.clock.tick(this.device, Activity::Update)?;
                this.straggle()
            }
            Action::Stash => {
                let slot = (self.step - self.stretch.steps.start) % self.footprint.stashes;
                self.network.parameters.stash(this.device, slot)?;
                this.clock.tick(this.device, Activity::Update)?;
                this.straggle()
            }
            Action::Load { .. } | Action::Compute(_) => {
                unreachable!("{action:?} is compiled to kernels")
            }
        }
    }

    fn with_synchroniser(
        &mut self,
        this: &mut Rank,
        bucket: usize,
        call: fn(&mut dyn Synchroniser, &mut Context) -> Result<()>,
    ) -> Result<()> {
        let synchroniser = self.synchronisers[bucket].as_deref_mut();
        let synchroniser =
            synchroniser.expect("a program names only its own rank's shared buckets");
        call(
            synchroniser,
            &mut Context::new(this, &mut self.network, self.step),
        )
    }

    fn defer(&mut self, this: &mut Rank, what: Deferred) -> Result<()> {
        self.deferred.push_back((this.clock.ticket(), what));
        self.start_deferred(this, false)
    }

    /// Starts what the device is ready for, or with `all` waits for it and starts everything.
    fn start_deferred(&mut self, this: &mut Rank, all: bool) -> Result<()> {
        while let Some(&(ticket, _)) = self.deferred.front() {
            if !this.clock.has_reached(ticket)? {
                if !all {
                    break;
                }
                this.comm.progress()?;
                std::thread::yield_now();
                continue;
            }
            match self.deferred.pop_front().map(|(_, what)| what) {
                Some(Deferred::Message(message)) => {
                    this.pipeline_bytes += self.transfers.start(&self.network, message)?;
                }
                Some(Deferred::Synchronise(bucket)) => {
                    self.with_synchroniser(this, bucket, |synchroniser, context| {
                        synchroniser.start(context)
                    })?;
                }
                None => {}
            }
            // On a GPU this happens beside the kernels, and takes none of their time.
            if this.device.info().place == Place::Host {
                this.clock.tick(this.device, Activity::Transfer)?;
            }
        }
        Ok(())
    }

    /// Waits for the data that `kernels` read, and for earlier sends from the buffers they write.
    fn await_buffers(
        &mut self,
        this: &mut Rank,
        kernels: &Kernels,
        turn: usize,
        serial: usize,
    ) -> Result<()> {
        let ports = self.footprint.ports;
        let in_the_way = |message: &Message| {
            let touched = if message.cargo == Cargo::Gradients {
                kernels.backward
            } else {
                kernels.forward
            };
            touched
                && message.turn % ports == turn % ports
                && message.outgoing != (message.serial == serial)
        };
        let deferred =
            |(_, what): &(_, Deferred)| matches!(what, Deferred::Message(m) if in_the_way(m));
        if self.deferred.iter().any(deferred) || self.transfers.any_unfinished(&in_the_way)? {
            self.start_deferred(this, true)?;
            self.transfers.wait(&in_the_way)?;
            this.clock.tick(this.device, Activity::Wait)?;
        }
        self.transfers.wait(&in_the_way)
    }

    fn settle(&mut self, this: &mut Rank) -> Result<()> {
        self.start_deferred(this, true)?;
        self.transfers.wait(&|_| true)?;
        this.clock.tick(this.device, Activity::Wait)
    }

    /// A microbatch's number since the stretch began.
    fn serial(&self, microbatch: usize) -> usize {
        (self.step - self.stretch.steps.start) * self.plan.layout.microbatches + microbatch
    }

    fn wanted(&self, microbatch: usize) -> Wanted {
        let layout = &self.plan.layout;
        let existing = 0..self.stretch.test_rows.unwrap_or(layout.batch());
        Wanted {
            test: self.stretch.test_rows.is_some(),
            step: self.step + microbatch / layout.microbatches,
            slots: overlap(&layout.rows(self.rank, microbatch), &existing),
        }
    }

    fn piece(&self, microbatch: usize) -> Piece {
        let (layout, serial) = (&self.plan.layout, self.serial(microbatch));
        let microbatches = layout.microbatches;
        // Its forward pass ran during this step of the stretch, and read that step's weights.
        let version = serial.saturating_sub(self.footprint.lead) / microbatches;
        let outdated = version < self.step - self.stretch.steps.start;
        Piece {
            turn: if self.plan.schedule.flushes() {
                microbatch
            } else {
                serial
            },
            rows_before: layout.samples_before(self.rank, microbatch % microbatches),
            rows: self.wanted(microbatch).slots.len(),
            stashed: outdated.then(|| version % self.footprint.stashes),
        }
    }
}
