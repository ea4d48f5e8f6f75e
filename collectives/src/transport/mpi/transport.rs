//! Point-to-point messages, subgroups and shared windows over MPI.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use dmlbench_kernels::{ALIGNMENT, Place};
use mpi::ffi;
use slab::Slab;

use super::call;
use super::cuda_aware::is_cuda_aware;
use super::forced::with_forced;
use super::library::Library;
use crate::error::require;
use crate::gpu::{PinnedPool, StandIn};
use crate::region::Region;
use crate::runtime::Runner;
use crate::shared::Window;
use crate::transport::{Envelope, Tag, Ticket, Transport};
use crate::{Error, Operation, Result};

/// An MPI handle, which Open MPI makes a pointer.
#[derive(Clone, Copy)]
pub(super) struct Handle<T>(pub(super) T);

// SAFETY: a handle is only a name, and MPI runs with MPI_THREAD_SERIALIZED.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// The value that an MPI call writes through its last argument.
#[inline]
pub(super) fn output<T>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::zeroed();
    call(value.as_mut_ptr())?;
    // SAFETY: MPI's handles and statuses are plain C data, for which zeros are valid.
    Ok(unsafe { value.assume_init() })
}

#[inline]
fn is_reachable(region: Region) -> bool {
    region.place() == Place::Host || is_cuda_aware()
}

/// The address to give MPI for `region`.
#[inline]
pub(super) fn address(region: Region) -> Result<*mut c_void> {
    require!(
        is_reachable(region),
        "this MPI library cannot reach {}",
        region.place()
    );
    Ok(region.address().cast())
}

struct Posted {
    request: Handle<ffi::MPI_Request>,
    is_receive: bool,
    /// What MPI works on instead of a GPU's memory that it cannot reach.
    stand_in: Option<Box<StandIn>>,
}

pub(super) struct Mpi {
    comm: Handle<ffi::MPI_Comm>,
    rank: usize,
    ranks: usize,
    posted: Slab<Posted>,
    pinned: PinnedPool,
}

impl Mpi {
    pub(super) fn world() -> Result<Self> {
        call!(MPI_Comm_set_errhandler(
            ffi::RSMPI_COMM_WORLD,
            ffi::RSMPI_ERRORS_RETURN
        ))?;
        Self::new(output(|comm| {
            call!(MPI_Comm_dup(ffi::RSMPI_COMM_WORLD, comm))
        })?)
    }

    fn new(comm: ffi::MPI_Comm) -> Result<Self> {
        call!(MPI_Comm_set_errhandler(comm, ffi::RSMPI_ERRORS_RETURN))?;
        let rank = output(|rank| call!(MPI_Comm_rank(comm, rank)))? as usize;
        let ranks = output(|ranks| call!(MPI_Comm_size(comm, ranks)))? as usize;
        Ok(Self {
            comm: Handle(comm),
            rank,
            ranks,
            posted: Slab::new(),
            pinned: PinnedPool::default(),
        })
    }

    #[inline]
    fn track(
        &mut self,
        request: ffi::MPI_Request,
        is_receive: bool,
        stand_in: Option<Box<StandIn>>,
    ) -> Ticket {
        Ticket(self.posted.insert(Posted {
            request: Handle(request),
            is_receive,
            stand_in,
        }))
    }

    /// Spends the ticket of a message that has completed with `status`.
    #[inline]
    fn complete(&mut self, ticket: Ticket, status: &ffi::MPI_Status) -> Result<Envelope> {
        let Posted {
            is_receive,
            stand_in,
            ..
        } = self.posted.remove(ticket.0);
        let envelope = if is_receive {
            envelope(status)?
        } else {
            Envelope::default()
        };
        if let Some(stand_in) = stand_in {
            self.pinned.upload(*stand_in, envelope.bytes)?;
        }
        Ok(envelope)
    }
}

fn source(from: Option<usize>) -> c_int {
    // SAFETY: a constant of the MPI library.
    from.map_or(unsafe { ffi::RSMPI_ANY_SOURCE }, |rank| rank as c_int)
}

#[inline]
fn envelope(status: &ffi::MPI_Status) -> Result<Envelope> {
    let bytes = output(|count| call!(MPI_Get_count(status, ffi::RSMPI_UINT8_T, count)))?;
    Ok(Envelope {
        source: status.MPI_SOURCE as usize,
        bytes: bytes as usize,
    })
}

impl Transport for Mpi {
    fn send(&mut self, to: usize, tag: Tag, data: Region) -> Result<Ticket> {
        let stand_in = if is_reachable(data) {
            None
        } else {
            self.pinned.download(data)?.map(Box::new)
        };
        let data = stand_in.as_ref().map_or(data, |stand_in| stand_in.host);
        let (buffer, count) = (address(data)?, data.bytes() as c_int);
        let (to, tag, comm) = (to as c_int, tag.0 as c_int, self.comm.0);
        let request = output(|out| {
            call!(MPI_Isend(
                buffer,
                count,
                ffi::RSMPI_UINT8_T,
                to,
                tag,
                comm,
                out
            ))
        })?;
        Ok(self.track(request, false, stand_in))
    }

    fn receive(&mut self, from: Option<usize>, tag: Tag, into: Region) -> Result<Ticket> {
        let stand_in = if is_reachable(into) {
            None
        } else {
            self.pinned.stand_in(into)?.map(Box::new)
        };
        let into = stand_in.as_ref().map_or(into, |stand_in| stand_in.host);
        let (buffer, count) = (address(into)?, into.bytes() as c_int);
        let (from, tag, comm) = (source(from), tag.0 as c_int, self.comm.0);
        let request = output(|out| {
            call!(MPI_Irecv(
                buffer,
                count,
                ffi::RSMPI_UINT8_T,
                from,
                tag,
                comm,
                out
            ))
        })?;
        Ok(self.track(request, true, stand_in))
    }

    fn test(&mut self, ticket: Ticket) -> Result<Option<Envelope>> {
        let (request, mut done) = (&mut self.posted[ticket.0].request.0, 0);
        let status = output(|status| call!(MPI_Test(request, &mut done, status)))?;
        (done != 0)
            .then(|| self.complete(ticket, &status))
            .transpose()
    }

    fn probe(&mut self, from: Option<usize>, tag: Tag) -> Result<Option<Envelope>> {
        let (from, tag, mut found) = (source(from), tag.0 as c_int, 0);
        let status = output(|out| call!(MPI_Iprobe(from, tag, self.comm.0, &mut found, out)))?;
        (found != 0).then(|| envelope(&status)).transpose()
    }

    fn subgroup(&mut self, members: &[usize]) -> Result<Box<dyn Transport>> {
        let members: Vec<_> = members.iter().map(|&member| member as c_int).collect();
        let (count, ranks) = (members.len() as c_int, members.as_ptr());
        let tag = Tag::SUBGROUP.0 as c_int;
        let mut all = output(|group| call!(MPI_Comm_group(self.comm.0, group)))?;
        let mut some = output(|group| call!(MPI_Group_incl(all, count, ranks, group)))?;
        let comm = output(|comm| call!(MPI_Comm_create_group(self.comm.0, some, tag, comm)))?;
        call!(MPI_Group_free(&mut some))?;
        call!(MPI_Group_free(&mut all))?;
        Ok(Box::new(Self::new(comm)?))
    }

    fn forced(
        &mut self,
        operation: Operation,
        name: &str,
        segment: usize,
    ) -> Result<Box<dyn Transport>> {
        let duplicate = || output(|comm| call!(MPI_Comm_dup(self.comm.0, comm)));
        Ok(Box::new(Self::new(with_forced(
            operation, name, segment, duplicate,
        )?)?))
    }

    fn share(&mut self, sizes: &[usize]) -> Result<Window> {
        // A window's base is not aligned, but it has the same offset in its page on every rank.
        let own = sizes[self.rank];
        let padded = own.saturating_add(ALIGNMENT).min(isize::MAX as usize) as ffi::MPI_Aint;
        let mut base = std::ptr::null_mut::<u8>();
        let base = &raw mut base;
        let (comm, out) = (self.comm.0, base.cast());
        let window = output(|window| {
            call!(MPI_Win_allocate_shared(
                padded,
                1,
                ffi::RSMPI_INFO_NULL,
                comm,
                out,
                window
            ))
        })
        .map_err(|error| Error::Transport(format!("no shared window of {own} bytes: {error}")))?;
        let segment = |(rank, &size): (usize, &usize)| {
            let start: *mut u8 = output(|start: *mut *mut u8| {
                call!(MPI_Win_shared_query(
                    window,
                    rank as c_int,
                    &mut 0,
                    &mut 0,
                    start.cast()
                ))
            })?;
            Ok(Region::host(
                start.map_addr(|start| start.next_multiple_of(ALIGNMENT)),
                size,
            ))
        };
        let segments = sizes
            .iter()
            .enumerate()
            .map(segment)
            .collect::<Result<Vec<_>>>()?;
        segments[self.rank].span_mut().into_bytes()?.fill(0);
        call!(MPI_Barrier(comm))?;
        let window = Handle(window);
        Ok(Window::new(segments, move || {
            let mut window = window;
            // A window's errors are fatal inside MPI, so there is none to pass on.
            call!(MPI_Win_free(&mut window.0)).ok();
        }))
    }

    fn gpu_path(&self) -> &'static str {
        if is_cuda_aware() {
            "device pointers given to CUDA-aware MPI"
        } else {
            "segments through pinned memory"
        }
    }

    fn library(&self) -> Option<Box<dyn Runner>> {
        Some(Box::new(Library::new(self.comm, self.rank, self.ranks)))
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        // Nothing can be done here about a failure.
        for mut posted in self.posted.drain() {
            let request = &mut posted.request.0;
            if posted.is_receive {
                call!(MPI_Cancel(request)).ok();
                call!(MPI_Wait(request, ffi::RSMPI_STATUS_IGNORE)).ok();
            } else {
                call!(MPI_Request_free(request)).ok();
                // MPI may go on reading it.
                std::mem::forget(posted.stand_in);
            }
        }
        call!(MPI_Comm_free(&mut self.comm.0)).ok();
    }
}
