//! A dense layer, whose weight gradient may be left as factors or computed in slices.

use dmlbench_kernels::{DType, Layer as Operation};

use super::plain::Plain;
use super::{Block, GradientForm, Halves, Operands, Scoring};
use crate::model::Layer;
use crate::program::{Activity, Contents, Kernel, Life, Ops, Program, Slot};

pub(super) struct Dense<'a> {
    layer: &'a Layer,
    slicing: Option<Slicing>,
}

/// What packs one slice of the columns of the output's gradient.
struct Slicing {
    /// Columns in a slice.
    width: usize,
    /// With the matrix seen as rows of `width` values, those that begin each of its own rows.
    order: Slot,
    zero: Slot,
    packed: Slot,
}

impl<'a> Dense<'a> {
    pub(super) fn new(
        layer: &'a Layer,
        (rows, dtype): (usize, DType),
        slices: usize,
        program: &mut Program,
    ) -> Self {
        let (width, starts) = (
            layer.outputs() / slices,
            Life::Training(Contents::Multiples(slices)),
        );
        let slicing = (slices > 1).then(|| Slicing {
            width,
            order: program.buffer("row numbers", DType::I32, rows, starts),
            zero: program.zeros("zeros", DType::I64, 1),
            packed: program.buffer("packed gradients", dtype, rows * width, Life::Microbatch),
        });
        Self { layer, slicing }
    }

    fn slice_gradient(&self, at: &Operands, slicing: &Slicing, index: usize, ops: &mut Ops) {
        let (width, inputs) = (slicing.width, self.layer.inputs());
        let (matrix, packed) = (at.output_gradient, slicing.packed.rows(0..at.rows, width));
        let pack = Kernel::Gather {
            row_len: width,
            table: matrix.part(index * width..matrix.len),
            order: slicing.order,
            zero: slicing.zero,
            output: packed,
        };
        ops.kernel(Activity::Backward, at.lane, pack);
        let (weights, bias) = at.own.gradient.split_at(self.layer.weights.len());
        let product = Kernel::WeightGradient {
            layer: Operation::Dense {
                inputs,
                outputs: width,
            },
            rows: at.rows,
            accumulate: at.own.accumulate,
            input: at.input,
            output_gradient: packed,
            weight_gradient: weights.rows(index..index + 1, width * inputs),
            bias_gradient: bias.rows(index..index + 1, width),
        };
        ops.kernel(Activity::Backward, at.lane, product);
    }
}

impl Block for Dense<'_> {
    fn forward(&self, at: &Operands, scoring: Option<Scoring>, ops: &mut Ops) {
        Plain(self.layer).forward(at, scoring, ops);
    }

    fn backward(&self, at: &Operands, mut halves: Halves, ops: &mut Ops) {
        match (halves.weights.take(), &self.slicing) {
            (Some(GradientForm::Factors(u, v)), _) => {
                for (from, to) in [(at.output_gradient, u), (at.input, v)] {
                    ops.kernel(Activity::Backward, at.lane, Kernel::Copy { from, to });
                }
            }
            (Some(GradientForm::Slice(index)), Some(slicing)) => {
                self.slice_gradient(at, slicing, index, ops);
            }
            (whole, _) => halves.weights = whole,
        }
        Plain(self.layer).backward(at, halves, ops);
    }
}
