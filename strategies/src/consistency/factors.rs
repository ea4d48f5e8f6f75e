//! The gradient of a matrix as two thin factors, on the host.

use std::ops::Range;

use dmlbench_kernels::{Device, Gemm, Place, Span, SpanMut};

use super::wire::{Reader, Writer};
use crate::Result;

/// The gradient UᵀV of a matrix of shape [outputs, inputs], with one row of U and V per sample.
#[derive(Clone, Debug)]
pub(crate) struct Factors {
    /// Where the matrix begins among the parameters.
    pub(crate) start: usize,
    pub(crate) outputs: usize,
    pub(crate) inputs: usize,
    pub(crate) u: Vec<f32>,
    pub(crate) v: Vec<f32>,
}

impl Factors {
    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.start + self.outputs * self.inputs
    }

    /// The factors of those rows of the matrix that reach into `parameters`, if any do.
    pub(super) fn within(&self, parameters: &Range<usize>) -> Option<Self> {
        let row = |index: usize| index.clamp(self.start, self.range().end) - self.start;
        let (first, end) = (row(parameters.start), row(parameters.end));
        let rows = first / self.inputs..end.div_ceil(self.inputs);
        let samples = self.u.chunks_exact(self.outputs);
        (first < end).then(|| Self {
            start: self.start + rows.start * self.inputs,
            outputs: rows.len(),
            inputs: self.inputs,
            u: samples
                .flat_map(|sample| &sample[rows.clone()])
                .copied()
                .collect(),
            v: self.v.clone(),
        })
    }

    /// Overwrites `gradient` with the product.
    pub(crate) fn rebuild(&self, device: &mut dyn Device, gradient: SpanMut) -> Result<()> {
        let samples = self.u.len() / self.outputs;
        let gemm = Gemm {
            transpose_a: true,
            ..Gemm::new(self.outputs, self.inputs, samples)
        };
        let (u, v): (Span, Span) = (self.u[..].into(), self.v[..].into());
        if device.info().place == Place::Host {
            return Ok(device.gemm(&gemm, u, v, gradient)?);
        }
        let (u, v) = (device.upload(u)?, device.upload(v)?);
        device.gemm(&gemm, u.span(), v.span(), gradient)?;
        Ok(device.synchronize()?)
    }

    pub(super) fn write_all(all: &[Self], out: &mut Writer) {
        out.number(all.len());
        for factors in all {
            for number in [factors.start, factors.outputs, factors.inputs] {
                out.number(number);
            }
            out.list(&factors.u);
            out.list(&factors.v);
        }
    }

    pub(super) fn read_all(input: &mut Reader) -> Vec<Self> {
        let count = input.number();
        let read = |_| Self {
            start: input.number(),
            outputs: input.number(),
            inputs: input.number(),
            u: input.list(),
            v: input.list(),
        };
        (0..count).map(read).collect()
    }
}

/// The parts of `0..parameters` that no factors cover.
pub(super) fn uncovered(factors: &[Factors], parameters: usize) -> Vec<Range<usize>> {
    let starts = [0]
        .into_iter()
        .chain(factors.iter().map(|matrix| matrix.range().end));
    let ends = factors
        .iter()
        .map(|matrix| matrix.start)
        .chain([parameters]);
    starts
        .zip(ends)
        .map(|(start, end)| start..end)
        .filter(|gap| !gap.is_empty())
        .collect()
}
