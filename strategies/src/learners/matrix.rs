//! What matrix-parametrised models share (Xie et al. 2016): each sample v gives Wv, from which the
//! model finds u, and the gradient is the sum of uvᵀ. Both products run on the device. The bias
//! stays zero.

use dmlbench_kernels::{Buffer, DType, Device, Gemm};

use super::{Form, Job};
use crate::Result;
use crate::consistency::Factors;
use crate::engine::Parameters;

pub(super) struct Matrix {
    pub(super) parameters: Parameters,
    /// One row for each of this replica's slots.
    pub(super) factors: Factors,
    form: Form,
    u_on_device: Buffer,
    v_on_device: Buffer,
}

impl Matrix {
    pub(super) fn new(job: Job, device: &dyn Device) -> Result<Self> {
        let (layer, rows) = (&job.options.model.layers()[0], job.slots.len());
        let (outputs, inputs) = (layer.outputs(), layer.inputs());
        let buffer = |len| device.alloc(DType::F32, len);
        Ok(Self {
            parameters: job.parameters,
            u_on_device: buffer(rows * outputs)?,
            v_on_device: buffer(rows * inputs)?,
            factors: Factors {
                start: 0,
                outputs,
                inputs,
                u: vec![0.0; rows * outputs],
                v: vec![0.0; rows * inputs],
            },
            form: job.options.gradient_form(),
        })
    }

    pub(super) fn rows(&self) -> usize {
        self.factors.v.len() / self.factors.inputs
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

    /// Multiplies the factors out, unless they travel as they are.
    pub(super) fn finish(&mut self, device: &mut dyn Device) -> Result<()> {
        match self.form {
            Form::Factored => Ok(()),
            _ => self.factors.rebuild(
                device,
                self.parameters
                    .gradient
                    .lease(self.factors.range())?
                    .span_mut(),
            ),
        }
    }

    pub(super) fn sent_factors(&self) -> Vec<Factors> {
        (self.form == Form::Factored)
            .then(|| self.factors.clone())
            .into_iter()
            .collect()
    }
}

pub(super) fn squared_norm(values: &[f32]) -> f32 {
    values.iter().map(|value| value * value).sum()
}
