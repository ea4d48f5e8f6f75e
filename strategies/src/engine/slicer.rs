//! Packs some columns of a matrix, so that a layer's gradient can be computed a slice at a time.

use dmlbench_kernels::{Arena, Buffer, DType, Device, Gather, Lease, Result, Span};

use crate::plan::Slice;

pub(super) struct Slicer {
    /// Columns in a slice.
    width: usize,
    /// With the matrix seen as rows of `width` values, those that begin each of its own rows.
    order: Buffer,
    zero: Buffer,
    packed: Arena,
}

impl Slicer {
    /// For matrices of `columns` columns and up to `rows` rows.
    pub(super) fn new(
        device: &mut dyn Device,
        rows: usize,
        columns: usize,
        slices: usize,
    ) -> Result<Self> {
        let width = columns / slices;
        let order: Vec<i32> = (0..rows).map(|row| (row * slices) as i32).collect();
        Ok(Self {
            width,
            order: device.upload(order[..].into())?,
            zero: device.alloc(DType::I64, 1)?,
            packed: Arena::new(device.alloc(device.info().precision.dtype(), rows * width)?),
        })
    }

    pub(super) fn pack(
        &self,
        device: &mut dyn Device,
        matrix: Span,
        slice: Slice,
    ) -> Result<Lease> {
        let mut packed = self.packed.lease(..matrix.len() / slice.count)?;
        device.gather(Gather {
            row_len: self.width,
            table: matrix.slice(slice.index * self.width..),
            scale: 1.0,
            order: self.order.span(),
            cursor: self.zero.span(),
            offset: 0,
            output: packed.span_mut(),
        })?;
        Ok(packed)
    }

    pub(super) fn bytes(&self) -> usize {
        self.packed.byte_len()
    }
}
