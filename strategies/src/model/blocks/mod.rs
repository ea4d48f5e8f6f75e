//! The kinds of block that a model is a chain of, one file each. A block emits the operations of
//! its passes, and knows nothing of stages, replicas or microbatches.

mod attention;
mod branch;
mod cell;
mod decoder;
mod dense;
mod embedding;
mod feed_forward;
mod head;
mod opening;
mod plain;
mod site;

use dmlbench_kernels::{Activation, DType, Layer as Operation};

pub(crate) use cell::Cell;
pub(crate) use plain::whole_weight_gradient;
pub(crate) use site::Site;

use super::Model;
use super::transformer::Kind;
use crate::program::{Lane, Life, Ops, Program, Slot};

/// What a block works on in one microbatch.
#[derive(Clone, Copy)]
pub(crate) struct Operands {
    /// Samples.
    pub(crate) rows: usize,
    pub(crate) input: Slot,
    pub(crate) output: Slot,
    /// Gradients are taken before the activation function that made the values.
    pub(crate) input_activation: Activation,
    pub(crate) input_gradient: Slot,
    pub(crate) output_gradient: Slot,
    pub(crate) own: Parameters,
    /// The first layer's, for a head that is tied to it.
    pub(crate) tied: Option<Parameters>,
    /// Where its weight gradient may run beside other kernels.
    pub(crate) lane: Lane,
}

/// This rank's share of a layer's parameters.
#[derive(Clone, Copy)]
pub(crate) struct Parameters {
    /// As this pass reads them.
    pub(crate) values: Slot,
    pub(crate) gradient: Slot,
    /// Whether an earlier microbatch has written `gradient`.
    pub(crate) accumulate: bool,
}

/// What the backward pass leaves of a block's weight gradient.
#[derive(Clone, Copy)]
pub(crate) enum GradientForm {
    Whole,
    /// That of one of its equal slices of outputs.
    Slice(usize),
    /// Only the gradient of its output and its input, copied to these two.
    Factors(Slot, Slot),
}

/// Which gradients to compute. If they are computed apart, the input's comes first.
#[derive(Clone, Copy)]
pub(crate) struct Halves {
    pub(crate) input: bool,
    pub(crate) weights: Option<GradientForm>,
}

/// What the last block scores its outputs against.
#[derive(Clone, Copy)]
pub(crate) struct Scoring {
    pub(crate) labels: Slot,
    /// In training, the samples of the global batch, whose mean loss is descended.
    pub(crate) batch: Option<usize>,
}

pub(crate) trait Block {
    /// The last block has a `scoring`, and ends with the loss and its gradient.
    fn forward(&self, at: &Operands, scoring: Option<Scoring>, ops: &mut Ops);

    fn backward(&self, at: &Operands, halves: Halves, ops: &mut Ops);
}

/// A buffer of each microbatch, with so many values for each of its samples.
#[derive(Clone, Copy)]
pub(crate) struct PerSample {
    pub(crate) slot: Slot,
    width: usize,
}

impl PerSample {
    pub(crate) fn declare(
        name: &'static str,
        dtype: DType,
        (rows, width): (usize, usize),
        program: &mut Program,
    ) -> Self {
        // Far past any memory, so it is refused, and far enough from overflow to be added up.
        let width = width.min((1 << 52) / rows.max(1));
        let slot = program.buffer(name, dtype, rows * width, Life::Microbatch);
        Self { slot, width }
    }

    /// Its part that so many samples use.
    pub(crate) fn of(self, rows: usize) -> Slot {
        self.slot.rows(0..rows, self.width)
    }
}

/// The block of `layer`, for up to `rows` rows of `dtype`, and a weight gradient in `slices`.
/// It declares any buffers of its own. A transformer's has a `site`.
pub(crate) fn block<'a>(
    (model, layer): (&'a Model, usize),
    site: Option<Site<'a>>,
    (rows, dtype): (usize, DType),
    slices: usize,
    program: &mut Program,
) -> Box<dyn Block + 'a> {
    if let Some(site) = site {
        return match site.model.kind(layer) {
            Kind::Embedding => Box::new(embedding::Embedding::new(site, program)),
            Kind::Decoder => Box::new(decoder::Decoder::new(site, layer, program)),
            Kind::Head => Box::new(head::Head::new(site, layer, program)),
        };
    }
    let layer = &model.layers()[layer];
    match layer.operation {
        Operation::Dense { .. } => {
            Box::new(dense::Dense::new(layer, (rows, dtype), slices, program))
        }
        Operation::Conv(_) | Operation::MaxPool(_) => Box::new(plain::Plain(layer)),
    }
}
