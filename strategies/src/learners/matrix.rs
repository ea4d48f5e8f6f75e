//! What matrix-parametrised models share (Xie et al. 2016): each sample v gives Wv, from which the
//! model finds u, and the gradient is the sum of uvᵀ. Both products run on the device. The bias
//! stays zero.

use std::ops::Range;
use std::rc::Rc;

use dmlbench_kernels::{Buffer, DType, Device, Gemm};

use super::{Factors, Form, Learner, Score, Setup};
use crate::Result;
use crate::data::Dataset;
use crate::engine::{Parameters, Rank};
use crate::state::zeros;

/// What tells one such model from another. The last two methods are those of [`Learner`].
pub(super) trait MatrixModel {
    /// Scores this replica's slots of a batch, and leaves their factors in `matrix`.
    fn factorise(
        &mut self,
        matrix: &mut Matrix,
        device: &mut dyn Device,
        batch: usize,
    ) -> Result<Score>;

    fn test(&self, matrix: &mut Matrix, device: &mut dyn Device) -> Result<Score>;

    fn duals(&mut self) -> &mut [f32] {
        &mut []
    }

    fn objectives(
        &self,
        _matrix: &mut Matrix,
        _device: &mut dyn Device,
    ) -> Result<Option<[f64; 2]>> {
        Ok(None)
    }
}

pub(super) fn learner(
    model: impl MatrixModel + 'static,
    setup: Setup,
    device: &dyn Device,
) -> Result<Box<dyn Learner>> {
    let matrix = Matrix::new(setup, device)?;
    Ok(Box::new(Replica { model, matrix }))
}

struct Replica<M> {
    model: M,
    matrix: Matrix,
}

impl<M: MatrixModel> Learner for Replica<M> {
    fn parameters(&self) -> &Parameters {
        &self.matrix.parameters
    }

    fn compute(&mut self, rank: &mut Rank, batch: usize) -> Result<()> {
        let Self { model, matrix } = self;
        rank.await_input(matrix.rows(), matrix.rows())?;
        let score = model.factorise(matrix, rank.device, batch)?;
        if matrix.form != Form::Factored {
            let mut gradient = matrix.parameters.gradient.lease(matrix.factors.range())?;
            matrix.factors.rebuild(rank.device, gradient.span_mut())?;
        }
        rank.add_to_totals(score.0)
    }

    fn test(&mut self, rank: &mut Rank) -> Result<Score> {
        self.model.test(&mut self.matrix, rank.device)
    }

    fn factors(&self) -> Vec<Factors> {
        match self.matrix.form {
            Form::Factored => vec![self.matrix.factors.clone()],
            _ => Vec::new(),
        }
    }

    fn duals(&mut self) -> &mut [f32] {
        self.model.duals()
    }

    fn objectives(&mut self, device: &mut dyn Device) -> Result<Option<[f64; 2]>> {
        self.model.objectives(&mut self.matrix, device)
    }
}

pub(super) struct Matrix {
    pub(super) data: Rc<Dataset>,
    pub(super) slots: Range<usize>,
    pub(super) parameters: Parameters,
    /// One row for each of this replica's slots.
    pub(super) factors: Factors,
    form: Form,
    u_on_device: Buffer,
    v_on_device: Buffer,
}

impl Matrix {
    fn new(setup: Setup, device: &dyn Device) -> Result<Self> {
        let (layer, rows) = (&setup.spec.model.layers()[0], setup.slots.len());
        let (outputs, inputs) = (layer.outputs(), layer.inputs());
        let buffer = |len| device.alloc(DType::F32, len);
        Ok(Self {
            data: setup.data,
            slots: setup.slots,
            parameters: setup.parameters,
            u_on_device: buffer(rows * outputs)?,
            v_on_device: buffer(rows * inputs)?,
            factors: Factors {
                start: 0,
                outputs,
                inputs,
                u: zeros(rows * outputs)?,
                v: zeros(rows * inputs)?,
            },
            form: Form::of(setup.spec),
        })
    }

    pub(super) fn rows(&self) -> usize {
        self.slots.len()
    }

    /// Sets each u to Wv.
    pub(super) fn project(&mut self, device: &mut dyn Device) -> Result<()> {
        let gemm = Gemm {
            transpose_b: true,
            ..Gemm::new(self.rows(), self.factors.outputs, self.factors.inputs)
        };
        device.copy(self.factors.v[..].into(), self.v_on_device.span_mut())?;
        let weights = self.parameters.weights.lease(self.factors.range())?;
        device.gemm(
            &gemm,
            self.v_on_device.span(),
            weights.span(),
            self.u_on_device.span_mut(),
        )?;
        Ok(device.copy(self.u_on_device.span(), (&mut self.factors.u[..]).into())?)
    }
}

pub(super) fn squared_norm(values: &[f32]) -> f32 {
    values.iter().map(|value| value * value).sum()
}
