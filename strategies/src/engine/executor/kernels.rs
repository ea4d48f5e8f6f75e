//! The actions that only queue kernels.

use dmlbench_kernels::Device;

use super::Executor;
use crate::Result;
use crate::engine::blocks::Kernels;
use crate::engine::feed::Wanted;
use crate::engine::network::Piece;
use crate::engine::{Activity, Rank};
use crate::plan::{Action, Pass, overlap};

impl Executor {
    pub(super) fn run_kernels(&mut self, this: &mut Rank, kernels: &mut Kernels) -> Result<()> {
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
                    network.weight_gradient(device, work.layer, work.slice, piece)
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

    fn wanted(&self, microbatch: usize) -> Wanted {
        let layout = &self.plan.layout;
        let existing = 0..self.stretch.test_rows.unwrap_or(layout.batch());
        Wanted {
            test: self.stretch.test_rows.is_some(),
            step: self.step + microbatch / layout.microbatches,
            slots: overlap(&layout.rows(self.rank, microbatch), &existing),
        }
    }

    pub(super) fn piece(&self, microbatch: usize) -> Piece {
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
