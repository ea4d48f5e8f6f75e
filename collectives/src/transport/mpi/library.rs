//! The MPI library's own collectives, in place or out of place.
//!
//! An awaited call uses the blocking function, which libraries tune best, and a started one the
//! nonblocking function.

use std::ffi::{c_int, c_void};

use dmlbench_kernels::Place;
use mpi::ffi;

use super::calls::{Handle, address, call, output};
use super::cuda_aware::is_cuda_aware;
use super::operators::{Operators, datatype};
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
    /// The operation whose algorithm is forced on `comm`.
    forced: Option<Operation>,
    in_place: Handle<*mut c_void>,
    operators: Operators,
    awaited: bool,
    /// Whether the latest call was to be in place, and was given a copy of its input instead.
    copied: bool,
    requests: Vec<Handle<ffi::MPI_Request>>,
    counts: Vec<c_int>,
    offsets: Vec<c_int>,
    /// Where MPI leaves the result, where it belongs, and what to divide it by.
    result: (Region, Region, u32),
}

impl Library {
    pub(super) fn new(
        comm: Handle<ffi::MPI_Comm>,
        rank: usize,
        ranks: usize,
        forced: Option<Operation>,
    ) -> Self {
        // MPI_IN_PLACE is a macro that the bindings lack: -1 in MPICH and 1 in Open MPI.
        let in_place = std::ptr::without_provenance_mut(if IS_MPICH { usize::MAX } else { 1 });
        let (operators, requests, counts, offsets) = Default::default();
        let (in_place, result) = (Handle(in_place), (Region::EMPTY, Region::EMPTY, 1));
        Self {
            comm,
            rank,
            ranks,
            forced,
            in_place,
            operators,
            awaited: true,
            copied: false,
            requests,
            counts,
            offsets,
            result,
        }
    }

    /// What to give MPI for a buffer that it needs only out of place.
    fn or_in_place(&self, buffer: Option<Region>) -> Result<*mut c_void> {
        buffer.map_or(Ok(self.in_place.0), address)
    }

    /// Whether the library's in-place call would fail, or ignore the forced algorithm.
    fn needs_input(&self, collective: &Collective) -> bool {
        match collective.operation {
            // MPICH 4.0 crashes in a reduce that is in place on any root but 0.
            Operation::Reduce => IS_MPICH && self.rank == collective.root && self.rank > 0,
            Operation::Alltoall => self.forced == Some(Operation::Alltoall),
            _ => false,
        }
    }

    /// An operation that treats every element alike, on a part short enough for a 32-bit count.
    fn elementwise(
        &mut self,
        collective: &Collective,
        part: Region,
        input: Option<Region>,
    ) -> Result<()> {
        let (buffer, count, kind) = (address(part)?, part.len() as c_int, datatype(part.dtype()));
        let (comm, from, root) = (
            self.comm.0,
            self.or_in_place(input)?,
            collective.root as c_int,
        );
        let op = self.operators.get(part.dtype(), collective.op)?;
        match collective.operation {
            Operation::Allreduce => {
                either!(
                    self,
                    MPI_Allreduce | MPI_Iallreduce(from, buffer, count, kind, op, comm)
                )
            }
            Operation::Broadcast => either!(
                self,
                MPI_Bcast | MPI_Ibcast(buffer, count, kind, root, comm)
            ),
            Operation::Reduce => {
                let is_root = self.rank == collective.root;
                let (from, into) = if is_root {
                    (from, buffer)
                } else {
                    (address(input.unwrap_or(part))?, std::ptr::null_mut())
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
                self.point_to_point(operation, part, input)
            }
        }
    }

    fn point_to_point(
        &mut self,
        operation: Operation,
        part: Region,
        input: Option<Region>,
    ) -> Result<()> {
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
            _ if last == 0 && input.is_none() => return Ok(()),
            Operation::Sendrecv => {
                let (to, from) = ((rank + 1) % (last + 1), (rank + last) % (last + 1));
                if let Some(input) = input {
                    let input = address(input)?;
                    return call!(MPI_Sendrecv(
                        input,
                        count,
                        kind,
                        to,
                        tag,
                        buffer,
                        count,
                        kind,
                        from,
                        tag,
                        comm,
                        ffi::RSMPI_STATUS_IGNORE
                    ));
                }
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
        input: Option<Region>,
    ) -> Result<()> {
        let (block, operation) = (data.len() / self.ranks, collective.operation);
        let longest = if counts.is_empty() { block } else { data.len() };
        let count = c_int::try_from(longest).map_err(|_| {
            Error::Invalid(format!(
                "MPI cannot count the {longest} elements of this {operation}"
            ))
        })?;
        let (buffer, kind) = (address(*data)?, datatype(data.dtype()));
        let (comm, from) = (self.comm.0, self.or_in_place(input)?);
        let own = self.rank * block..(self.rank + 1) * block;
        let (root, is_root) = (collective.root as c_int, self.rank == collective.root);
        match operation {
            Operation::Allgather if counts.is_empty() => {
                let from = self.or_in_place(input.map(|input| input.slice(own)))?;
                either!(
                    self,
                    MPI_Allgather | MPI_Iallgather(from, count, kind, buffer, count, kind, comm)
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
                        | MPI_Iallgatherv(from, 0, kind, buffer, counts, offsets, kind, comm)
                )
            }
            Operation::Gather => {
                let input = input.or((!is_root).then_some(*data));
                let from = self.or_in_place(input.map(|input| input.slice(own)))?;
                either!(
                    self,
                    MPI_Gather | MPI_Igather(from, count, kind, buffer, count, kind, root, comm)
                )
            }
            Operation::Scatter => {
                let from = address(input.unwrap_or(*data))?;
                let into =
                    self.or_in_place((!is_root || input.is_some()).then(|| data.slice(own)))?;
                either!(
                    self,
                    MPI_Scatter | MPI_Iscatter(from, count, kind, into, count, kind, root, comm)
                )
            }
            Operation::ReduceScatter => {
                let (first, own) = (data.slice(0..block), data.slice(own));
                (self.result.0, self.result.1) = match input {
                    Some(_) => (own, own),
                    None if collective.leaves_result_first => (first, first),
                    None => (first, own),
                };
                let buffer = address(self.result.0)?;
                let op = self.operators.get(data.dtype(), collective.op)?;
                let is_countable = c_int::try_from(data.len()).is_ok();
                // Open MPI has better algorithms for this call than for the one on equal blocks.
                if is_countable && !collective.is_by_blocks && self.forced != Some(operation) {
                    self.counts.clear();
                    self.counts.resize(self.ranks, count);
                    let counts = self.counts.as_ptr();
                    return either!(
                        self,
                        MPI_Reduce_scatter
                            | MPI_Ireduce_scatter(from, buffer, counts, kind, op, comm)
                    );
                }
                either!(
                    self,
                    MPI_Reduce_scatter_block
                        | MPI_Ireduce_scatter_block(from, buffer, count, kind, op, comm)
                )
            }
            _ => either!(
                self,
                MPI_Alltoall | MPI_Ialltoall(from, count, kind, buffer, count, kind, comm)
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
        require!(
            self.forced != Some(collective.operation) || (*awaited && job.counts.is_empty()),
            "Open MPI follows a forced algorithm only in a blocking call on equal blocks"
        );
        context.traffic.uncounted += 1;
        self.awaited = *awaited;
        self.result = (*data, *data, collective.divisor(self.ranks));
        let mut input = job.input;
        self.copied = input.is_none() && self.needs_input(collective);
        if self.copied {
            input
                .insert(context.port.staging(*data, data.len())?)
                .copy_from(*data)?;
        }
        if collective.operation.has_blocks() {
            return self.on_blocks(job, input);
        }
        let limit = match collective.operation {
            Operation::Bandwidth => collective.largest_message(),
            _ => collective.message_limit,
        };
        let step = (limit / data.dtype().size()).max(1);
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
            _ if self.copied => "the MPI library, out of place after a copy",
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

    /// Two empty buffers may have one address, which MPI forbids.
    fn takes_input(&self, job: &Job) -> bool {
        job.collective.operation.has_two_buffers_in_mpi() && job.data.len() > 0
    }
}
