//! The MPI library's own collectives, in place.
//!
//! An awaited call uses the blocking function, which libraries tune best, and a started one the
//! nonblocking function.

use std::ffi::{c_int, c_void};

use dmlbench_kernels::{DType, Place, ReduceOp};
use mpi::ffi;

use super::call;
use super::cuda_aware::is_cuda_aware;
use super::transport::{Handle, address, output};
use crate::error::require;
use crate::region::Region;
use crate::runtime::{Context, Job, Progress, Runner};
use crate::transport::Tag;
use crate::{Collective, Error, Operation, Result};

/// Handles are integers in MPICH and its descendants, and pointers in Open MPI and its own.
const IS_MPICH: bool = size_of::<ffi::MPI_Comm>() == size_of::<c_int>();

/// Calls `$blocking`, or else `$nonblocking` with the same arguments and keeps its request.
macro_rules! either {
    ($self:ident, $blocking:ident | $nonblocking:ident($($argument:expr),*)) => {
        if $self.awaited {
            call!($blocking($($argument),*))
        } else {
            output(|request| call!($nonblocking($($argument,)* request)))
                .map(|request| $self.requests.push(Handle(request)))
        }
    };
}

pub(super) struct Library {
    comm: Handle<ffi::MPI_Comm>,
    rank: usize,
    ranks: usize,
    in_place: Handle<*mut c_void>,
    /// Operators for the 16-bit floats, which MPI lacks.
    half_ops: Vec<(DType, ReduceOp, Handle<ffi::MPI_Op>)>,
    awaited: bool,
    requests: Vec<Handle<ffi::MPI_Request>>,
    counts: Vec<c_int>,
    offsets: Vec<c_int>,
    /// Where MPI leaves the result, where it belongs, and what to divide it by.
    result: (Region, Region, u32),
}

impl Library {
    pub(super) fn new(comm: Handle<ffi::MPI_Comm>, rank: usize, ranks: usize) -> Self {
        // MPI_IN_PLACE is a macro that the bindings lack: -1 in MPICH and 1 in Open MPI.
        let in_place = std::ptr::without_provenance_mut(if IS_MPICH { usize::MAX } else { 1 });
        let (half_ops, requests, counts, offsets) = Default::default();
        let (in_place, result) = (Handle(in_place), (Region::EMPTY, Region::EMPTY, 1));
        Self {
            comm,
            rank,
            ranks,
            in_place,
            half_ops,
            awaited: true,
            requests,
            counts,
            offsets,
            result,
        }
    }

    fn operator(&mut self, dtype: DType, op: ReduceOp) -> Result<ffi::MPI_Op> {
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
            .half_ops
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
        self.half_ops.push((dtype, op, Handle(operator)));
        Ok(operator)
    }

    /// An operation that treats every element alike, on a part short enough for a 32-bit count.
    /// The root of a reduce reads `input` in place of `part`, if there is one.
    fn elementwise(
        &mut self,
        collective: &Collective,
        part: Region,
        input: Option<Region>,
    ) -> Result<()> {
        let (buffer, count, kind) = (address(part)?, part.len() as c_int, datatype(part.dtype()));
        let (comm, in_place, root) = (self.comm.0, self.in_place.0, collective.root as c_int);
        let op = self.operator(part.dtype(), collective.op)?;
        match collective.operation {
            Operation::Allreduce => {
                either!(
                    self,
                    MPI_Allreduce | MPI_Iallreduce(in_place, buffer, count, kind, op, comm)
                )
            }
            Operation::Broadcast => either!(
                self,
                MPI_Bcast | MPI_Ibcast(buffer, count, kind, root, comm)
            ),
            Operation::Reduce => {
                let is_root = self.rank == collective.root;
                let (from, into) = if is_root {
                    (input.map_or(Ok(in_place), address)?, buffer)
                } else {
                    (buffer, std::ptr::null_mut())
                };
                either!(
                    self,
                    MPI_Reduce | MPI_Ireduce(from, into, count, kind, op, root, comm)
                )
            }
            operation => {
                require!(
                    self.awaited,
                    "`mpi` can run {operation} only as a blocking call"
                );
                self.point_to_point(operation, part)
            }
        }
    }

    fn point_to_point(&mut self, operation: Operation, part: Region) -> Result<()> {
        let (buffer, count, kind) = (address(part)?, part.len() as c_int, datatype(part.dtype()));
        let (comm, tag) = (self.comm.0, Tag::lane(0).0 as c_int);
        let (rank, last) = (self.rank as c_int, self.ranks as c_int - 1);
        let send = |to| call!(MPI_Send(buffer, count, kind, to, tag, comm));
        let receive = |from| {
            call!(MPI_Recv(
                buffer,
                count,
                kind,
                from,
                tag,
                comm,
                ffi::RSMPI_STATUS_IGNORE
            ))
        };
        let request = match operation {
            _ if last == 0 => return Ok(()),
            Operation::Sendrecv => {
                let (to, from) = ((rank + 1) % (last + 1), (rank + last) % (last + 1));
                return call!(MPI_Sendrecv_replace(
                    buffer,
                    count,
                    kind,
                    to,
                    tag,
                    from,
                    tag,
                    comm,
                    ffi::RSMPI_STATUS_IGNORE
                ));
            }
            _ if rank != 0 && rank != last => return Ok(()),
            Operation::Latency if rank == 0 => return send(last).and_then(|()| receive(last)),
            Operation::Latency => return receive(0).and_then(|()| send(0)),
            _ if rank == 0 => {
                output(|out| call!(MPI_Isend(buffer, count, kind, last, tag, comm, out)))?
            }
            _ => output(|out| call!(MPI_Irecv(buffer, count, kind, 0, tag, comm, out)))?,
        };
        self.requests.push(Handle(request));
        Ok(())
    }

    fn on_blocks(
        &mut self,
        Job {
            collective,
            data,
            counts,
            ..
        }: &Job,
    ) -> Result<()> {
        let (block, operation) = (data.len() / self.ranks, collective.operation);
        let longest = if counts.is_empty() { block } else { data.len() };
        let count = c_int::try_from(longest).map_err(|_| {
            Error::Invalid(format!(
                "MPI cannot count the {longest} elements of this {operation}"
            ))
        })?;
        let (buffer, kind) = (address(*data)?, datatype(data.dtype()));
        let (comm, in_place) = (self.comm.0, self.in_place.0);
        match operation {
            Operation::Allgather if counts.is_empty() => {
                either!(
                    self,
                    MPI_Allgather
                        | MPI_Iallgather(in_place, count, kind, buffer, count, kind, comm)
                )
            }
            Operation::Allgather => {
                self.counts.clear();
                self.counts
                    .extend(counts.iter().map(|&count| count as c_int));
                self.offsets.clear();
                let offset = |sum: &mut c_int, count| Some(std::mem::replace(sum, *sum + count));
                self.offsets
                    .extend(self.counts.iter().copied().scan(0, offset));
                let (counts, offsets) = (self.counts.as_ptr(), self.offsets.as_ptr());
                either!(
                    self,
                    MPI_Allgatherv
                        | MPI_Iallgatherv(in_place, 0, kind, buffer, counts, offsets, kind, comm)
                )
            }
            Operation::ReduceScatter => {
                self.result.0 = data.slice(0..block);
                self.result.1 = data.slice(self.rank * block..(self.rank + 1) * block);
                let op = self.operator(data.dtype(), collective.op)?;
                either!(
                    self,
                    MPI_Reduce_scatter_block
                        | MPI_Ireduce_scatter_block(in_place, buffer, count, kind, op, comm)
                )
            }
            _ => either!(
                self,
                MPI_Alltoall | MPI_Ialltoall(in_place, count, kind, buffer, count, kind, comm)
            ),
        }
    }
}

impl Runner for Library {
    fn begin(&mut self, job: &Job, context: &mut Context) -> Result<()> {
        let Job {
            collective,
            data,
            awaited,
            ..
        } = job;
        context.traffic.uncounted += 1;
        self.awaited = *awaited;
        self.result = (*data, *data, collective.divisor(self.ranks));
        if collective.operation.has_blocks() {
            return self.on_blocks(job);
        }
        let limit = match collective.operation {
            Operation::Bandwidth => collective.largest_message(),
            _ => collective.message_limit,
        };
        let step = (limit / data.dtype().size()).max(1);
        // MPICH 4.0 crashes in a reduce that is in place on any root but 0.
        let is_root = collective.operation == Operation::Reduce && self.rank == collective.root;
        let mut input = None;
        if IS_MPICH && is_root && self.rank > 0 {
            input
                .insert(context.port.staging(*data, data.len())?)
                .copy_from(*data)?;
        }
        for start in (0..data.len()).step_by(step) {
            let range = start..data.len().min(start + step);
            self.elementwise(
                collective,
                data.slice(range.clone()),
                input.map(|input| input.slice(range)),
            )?;
        }
        Ok(())
    }

    fn advance(&mut self, _: &mut Context) -> Result<Progress> {
        while let Some(Handle(request)) = self.requests.last_mut() {
            let mut done = 0;
            call!(MPI_Test(request, &mut done, ffi::RSMPI_STATUS_IGNORE))?;
            if done == 0 {
                return Ok(Progress::Waiting);
            }
            self.requests.pop();
        }
        let (left, wanted, divisor) = self.result;
        if left.address() != wanted.address() {
            wanted.copy_from(left)?;
        }
        wanted.divide(divisor)?;
        Ok(Progress::Done)
    }

    fn path(&self) -> &'static str {
        match self.result.0.place() {
            Place::Host => "the MPI library",
            Place::Cuda(_) => "the MPI library, on device pointers",
        }
    }

    /// Open MPI's nonblocking reductions take no device pointers, nor do our 16-bit operators.
    fn reaches_gpu(&self, job: &Job) -> bool {
        let on_host =
            job.collective.operation.reduces() && (!job.awaited || job.data.dtype().size() == 2);
        is_cuda_aware() && !on_host
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        for (_, _, Handle(operator)) in &mut self.half_ops {
            call!(MPI_Op_free(operator)).ok();
        }
    }
}

fn datatype(dtype: DType) -> ffi::MPI_Datatype {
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
        let region =
            |address: *mut c_void| Region::host(address.cast(), 2 * len).view(0, dtype, len);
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
