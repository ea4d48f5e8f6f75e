//! What a stage must allocate. The engine allocates by it, and layouts are refused by it.

use std::ops::Range;

use super::{Layout, Schedule};
use crate::Options;
use crate::model::{Model, Objective};

/// The sizes that decide one rank's memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Footprint {
    /// The layers that it holds.
    pub layers: Range<usize>,
    /// The most rows that it takes from one microbatch.
    pub rows: usize,
    /// Microbatches between their forward and backward pass.
    pub live: usize,
    /// Microbatches at its edges: one more, which arrives during the turn before its own.
    pub ports: usize,
    /// Forward passes of later steps that it has made when a step ends.
    pub lead: usize,
    /// Earlier versions of the weights that it keeps.
    pub stashes: usize,
}

/// The buffers between two layers.
pub(crate) struct Boundary {
    pub(crate) width: usize,
    pub(crate) value_slots: usize,
    pub(crate) gradient_slots: usize,
}

impl Footprint {
    /// Of stage `stage` of `stages`, taking up to `rows` rows from each of `microbatches`.
    pub fn new(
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
    pub fn of(layout: &Layout, schedule: Schedule, model: &Model, rank: usize) -> Self {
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
    pub fn bytes(&self, model: &Model, options: &Options) -> f64 {
        let size = options.precision.dtype().size();
        let shadows = usize::from(size != size_of::<f32>());
        let copies = 2 + usize::from(options.momentum != 0.0) + options.protocol_copies();
        let per_parameter = copies * size_of::<f32>() + (shadows + self.stashes) * size;
        let values = |b: Boundary| b.width as f64 * (b.value_slots + b.gradient_slots) as f64;
        let per_row = self.boundaries(model).map(values).sum::<f64>() * size as f64;
        let parameters = model.parameter_range(self.layers.clone()).len();
        // Linear models read their samples where they lie, which may be sparse.
        let is_linear = matches!(model.objective(), Objective::Logistic | Objective::Hinge);
        let rows = if is_linear { 0 } else { self.rows };
        parameters as f64 * per_parameter as f64 + per_row * rows as f64
    }

    /// From the input of the first layer to the output of the last.
    pub(crate) fn boundaries(&self, model: &Model) -> impl Iterator<Item = Boundary> {
        (self.layers.start..=self.layers.end).map(move |boundary| {
            let at_edge = boundary == self.layers.start || boundary == self.layers.end;
            let above = model.layers().get(boundary);
            Boundary {
                width: above.map_or(model.outputs(), |layer| layer.inputs()),
                value_slots: if at_edge { self.ports } else { self.live },
                gradient_slots: match boundary {
                    0 => 0,
                    _ if at_edge => self.ports,
                    _ => 1,
                },
            }
        })
    }
}
