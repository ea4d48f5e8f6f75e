//! What a stage must allocate. The engine allocates by it, and layouts are refused by it.

use std::ops::Range;

use super::{Layout, Schedule};
use crate::Options;
use crate::model::Model;

/// The sizes that decide one rank's memory.
#[derive(Clone, Debug)]
pub(crate) struct Footprint {
    /// The layers that it holds.
    pub(crate) layers: Range<usize>,
    /// The most rows that it takes from one microbatch.
    pub(crate) rows: usize,
    /// Microbatches between their forward and backward pass.
    pub(crate) live: usize,
    /// Microbatches at its edges: one more, which arrives during the turn before its own.
    pub(crate) ports: usize,
    /// Forward passes of later steps that it has made when a step ends.
    pub(crate) lead: usize,
    /// Earlier versions of the weights that it keeps.
    pub(crate) stashes: usize,
}

/// The buffers between two layers.
pub(crate) struct Boundary {
    pub(crate) width: usize,
    pub(crate) value_slots: usize,
    pub(crate) gradient_slots: usize,
}

impl Footprint {
    /// Of stage `stage` of `stages`, taking up to `rows` rows from each of `microbatches`.
    pub(crate) fn new(
        schedule: Schedule,
        (stage, stages): (usize, usize),
        layers: Range<usize>,
        rows: usize,
        microbatches: usize,
    ) -> Self {
        let live = schedule.live(stage, stages, microbatches);
        let ports = if schedule.flushes() {
            microbatches.min(live + 1)
        } else {
            live + 1
        };
        let lead = schedule.lead(stage, stages);
        Self {
            layers,
            rows,
            live,
            ports,
            lead,
            stashes: lead.div_ceil(microbatches),
        }
    }

    /// Of one rank. A server has room for every layer and for no sample.
    pub(crate) fn of(layout: &Layout, schedule: Schedule, model: &Model, rank: usize) -> Self {
        let Some(position) = layout.position(rank) else {
            return Self::new(Schedule::GPipe, (0, 1), 0..model.layers().len(), 0, 1);
        };
        let place = (position.stage, layout.groups[position.group].stages.len());
        // The first microbatch is never the shorter one.
        let rows = layout.rows(rank, 0).len();
        Self::new(
            schedule,
            place,
            layout.layers(rank),
            rows,
            layout.microbatches,
        )
    }

    /// Bytes of weights, gradients, optimizer state and activations.
    pub(crate) fn bytes(&self, model: &Model, options: &Options) -> f64 {
        let input = self.boundary(model, self.layers.start);
        self.bytes_above_input(model, options) + self.boundary_bytes(&input, model, options)
    }

    /// The same without the stage's input. No stage that begins earlier needs less.
    pub(super) fn bytes_above_input(&self, model: &Model, options: &Options) -> f64 {
        let size = options.precision.dtype().size();
        let shadows = usize::from(size != size_of::<f32>());
        let copies = 2 + usize::from(options.momentum != 0.0) + options.protocol_copies();
        let per_parameter = copies * size_of::<f32>() + (shadows + self.stashes) * size;
        let parameters = model.parameter_range(self.layers.clone()).len();
        let inner = self.inner(model.summed_inputs(self.layers.start + 1..self.layers.end));
        parameters as f64 * per_parameter as f64
            + self.boundary_bytes(&inner, model, options)
            + self.boundary_bytes(&self.boundary(model, self.layers.end), model, options)
    }

    fn boundary_bytes(&self, boundary: &Boundary, model: &Model, options: &Options) -> f64 {
        // Linear models read their samples where they lie, which may be sparse.
        if model.is_linear() {
            return 0.0;
        }
        let slots = boundary.value_slots + boundary.gradient_slots;
        boundary.width as f64 * (slots * self.rows * options.precision.dtype().size()) as f64
    }

    /// From the input of the first layer to the output of the last.
    pub(crate) fn boundaries(&self, model: &Model) -> impl Iterator<Item = Boundary> {
        (self.layers.start..=self.layers.end).map(move |index| self.boundary(model, index))
    }

    fn boundary(&self, model: &Model, index: usize) -> Boundary {
        let above = model.layers().get(index);
        let width = above.map_or_else(|| model.outputs(), |layer| layer.inputs());
        if index != self.layers.start && index != self.layers.end {
            return self.inner(width);
        }
        Boundary {
            width,
            value_slots: self.ports,
            gradient_slots: if index == 0 { 0 } else { self.ports },
        }
    }

    fn inner(&self, width: usize) -> Boundary {
        Boundary {
            width,
            value_slots: self.live,
            gradient_slots: 1,
        }
    }
}
