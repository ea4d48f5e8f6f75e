//! Our types and operators as MPI's.

use std::ffi::{c_int, c_void};

use dmlbench_kernels::{DType, ReduceOp};
use mpi::ffi;

use super::calls::{Handle, call, output};
use crate::Result;
use crate::region::Region;

/// Keeps the operators that it has made for the 16-bit floats, which MPI lacks.
#[derive(Default)]
pub(super) struct Operators(Vec<(DType, ReduceOp, Handle<ffi::MPI_Op>)>);

impl Operators {
    pub(super) fn get(&mut self, dtype: DType, op: ReduceOp) -> Result<ffi::MPI_Op> {
        if dtype.size() != 2 {
            // SAFETY: constants of the MPI library.
            return Ok(unsafe {
                match op {
                    ReduceOp::Sum => ffi::RSMPI_SUM,
                    ReduceOp::Prod => ffi::RSMPI_PROD,
                    ReduceOp::Min => ffi::RSMPI_MIN,
                    ReduceOp::Max => ffi::RSMPI_MAX,
                }
            });
        }
        if let Some(known) = self
            .0
            .iter()
            .find(|known| (known.0, known.1) == (dtype, op))
        {
            return Ok(known.2.0);
        }
        let function = if dtype == DType::F16 {
            half_fold::<0>(op)
        } else {
            half_fold::<1>(op)
        };
        let operator = output(|operator| call!(MPI_Op_create(function, 1, operator)))?;
        self.0.push((dtype, op, Handle(operator)));
        Ok(operator)
    }
}

impl Drop for Operators {
    fn drop(&mut self) {
        for (_, _, Handle(operator)) in &mut self.0 {
            call!(MPI_Op_free(operator)).ok();
        }
    }
}

pub(super) fn datatype(dtype: DType) -> ffi::MPI_Datatype {
    // SAFETY: constants of the MPI library.
    unsafe {
        match dtype {
            DType::F32 => ffi::RSMPI_FLOAT,
            DType::F64 => ffi::RSMPI_DOUBLE,
            DType::F16 | DType::Bf16 => ffi::RSMPI_UINT16_T,
            DType::I32 => ffi::RSMPI_INT32_T,
            DType::I64 => ffi::RSMPI_INT64_T,
            DType::U8 => ffi::RSMPI_UINT8_T,
        }
    }
}

/// The MPI user function for `op` on `f16` (0) or `bf16` (1).
fn half_fold<const HALF: usize>(op: ReduceOp) -> ffi::MPI_User_function {
    unsafe extern "C" fn fold<const HALF: usize, const OP: usize>(
        input: *mut c_void,
        output: *mut c_void,
        len: *mut c_int,
        _: *mut ffi::MPI_Datatype,
    ) {
        // SAFETY: MPI passes a valid count.
        let len = unsafe { *len } as usize;
        let dtype = [DType::F16, DType::Bf16][HALF];
        let op = [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Min, ReduceOp::Max][OP];
        let region = |address: *mut c_void| {
            // SAFETY: MPI passes two buffers of `len` elements, for the length of this call.
            unsafe { Region::host(address.cast(), 2 * len) }.view(0, dtype, len)
        };
        region(output)
            .accumulate(region(input), op)
            .expect("both are host memory of one length");
    }
    Some(match op {
        ReduceOp::Sum => fold::<HALF, 0>,
        ReduceOp::Prod => fold::<HALF, 1>,
        ReduceOp::Min => fold::<HALF, 2>,
        ReduceOp::Max => fold::<HALF, 3>,
    })
}
