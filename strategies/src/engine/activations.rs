//! The buffers between the layers of one stage, for every microbatch in flight.

use std::ops::Range;

use dmlbench_kernels::{ALIGNMENT, Arena, DType, Device, Lease, Result};

use crate::model::Model;
use crate::plan::Footprint;

/// Room for `slots` microbatches, which take turns.
pub(super) struct Ring {
    arena: Arena,
    /// Values per row.
    width: usize,
    stride: usize,
    slots: usize,
}

impl Ring {
    fn new(
        device: &dyn Device,
        dtype: DType,
        width: usize,
        rows: usize,
        slots: usize,
    ) -> Result<Self> {
        let stride = (width * rows).next_multiple_of(ALIGNMENT / dtype.size());
        let arena = Arena::new(device.alloc(dtype, stride * slots)?);
        Ok(Self {
            arena,
            width,
            stride,
            slots,
        })
    }

    /// Some rows of a microbatch, counted from this rank's first.
    pub(super) fn lease(&self, microbatch: usize, rows: Range<usize>) -> Result<Lease> {
        let start = microbatch % self.slots * self.stride;
        self.arena
            .lease(start + rows.start * self.width..start + rows.end * self.width)
    }
}

/// Boundary b is the input of layer b of the model, and the output of layer b − 1.
pub(super) struct Activations {
    first_boundary: usize,
    values: Vec<Ring>,
    gradients: Vec<Ring>,
    pub(super) labels: Ring,
}

impl Activations {
    pub(super) fn new(device: &dyn Device, model: &Model, footprint: &Footprint) -> Result<Self> {
        let dtype = device.info().precision.dtype();
        let ring = |width, slots| Ring::new(device, dtype, width, footprint.rows, slots);
        let (mut values, mut gradients) = (Vec::new(), Vec::new());
        for boundary in footprint.boundaries(model) {
            values.push(ring(boundary.width, boundary.value_slots)?);
            gradients.push(ring(boundary.width, boundary.gradient_slots)?);
        }
        Ok(Self {
            first_boundary: footprint.layers.start,
            values,
            gradients,
            labels: Ring::new(device, DType::I32, 1, footprint.rows, footprint.ports)?,
        })
    }

    pub(super) fn values(&self, boundary: usize) -> &Ring {
        &self.values[boundary - self.first_boundary]
    }

    /// Gradients are taken before the activation function of the layer below the boundary.
    pub(super) fn gradients(&self, boundary: usize) -> &Ring {
        &self.gradients[boundary - self.first_boundary]
    }

    pub(super) fn bytes(&self) -> usize {
        let rings = self
            .values
            .iter()
            .chain(&self.gradients)
            .chain([&self.labels]);
        rings.map(|ring| ring.arena.byte_len()).sum()
    }
}
