//! Point-to-point messages and subgroups over MPI.
//!
//! The standard promises tags only up to 32,767. Where a library's bound is below our greatest,
//! a group has further communicators, each for as many tags as the bound allows.

use std::ffi::c_int;

use mpi::ffi;
use slab::Slab;

use super::calls::{Handle, address, call, is_reachable, output};
use super::cuda_aware::is_cuda_aware;
use super::forced;
use super::library::Library;
use super::window;
use crate::gpu::{PinnedPool, StandIn};
use crate::region::Region;
use crate::runtime::Runner;
use crate::shared::Window;
use crate::transport::{Envelope, Tag, Ticket, Transport};
use crate::{LibraryAlgorithm, Operation, Result};

struct Posted {
    request: Handle<ffi::MPI_Request>,
    is_receive: bool,
    /// What MPI works on instead of a GPU's memory that it cannot reach.
    stand_in: Option<Box<StandIn>>,
}

pub(super) struct Mpi {
    comm: Handle<ffi::MPI_Comm>,
    /// How many tags a communicator has, and the communicators for those past `comm`'s.
    tags: u32,
    overflow: Vec<Handle<ffi::MPI_Comm>>,
    /// The operation whose algorithm is forced.
    forced: Option<Operation>,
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
        let comm = output(|comm| call!(MPI_Comm_dup(ffi::RSMPI_COMM_WORLD, comm)))?;
        Self::new(comm, tag_bound()? + 1)
    }

    /// On `MPI_COMM_WORLD` itself, since making a copy is a collective.
    pub(super) fn bare_world() -> Result<Self> {
        Self::new(world_handle(), tag_bound()? + 1)
    }

    /// All ranks of `comm` call this.
    fn new(comm: ffi::MPI_Comm, tags: u32) -> Result<Self> {
        call!(MPI_Comm_set_errhandler(comm, ffi::RSMPI_ERRORS_RETURN))?;
        let rank = output(|rank| call!(MPI_Comm_rank(comm, rank)))? as usize;
        let ranks = output(|ranks| call!(MPI_Comm_size(comm, ranks)))? as usize;
        let duplicate = |_| output(|copy| call!(MPI_Comm_dup(comm, copy))).map(Handle);
        Ok(Self {
            comm: Handle(comm),
            tags,
            overflow: (0..Tag::GREATEST.0 / tags)
                .map(duplicate)
                .collect::<Result<_>>()?,
            forced: None,
            rank,
            ranks,
            posted: Slab::new(),
            pinned: PinnedPool::default(),
        })
    }

    /// The communicator and the MPI tag that stand for `tag`.
    #[inline]
    fn route(&self, Tag(tag): Tag) -> (ffi::MPI_Comm, c_int) {
        if tag < self.tags {
            return (self.comm.0, tag as c_int);
        }
        let comm = self.overflow[(tag / self.tags) as usize - 1];
        (comm.0, (tag % self.tags) as c_int)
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

fn world_handle() -> ffi::MPI_Comm {
    // SAFETY: a constant of the MPI library.
    unsafe { ffi::RSMPI_COMM_WORLD }
}

/// The greatest tag that the library takes.
fn tag_bound() -> Result<u32> {
    const PROMISED: u32 = 32_767;
    let key = ffi::MPI_TAG_UB as c_int;
    let bound = output(|out: *mut *const c_int| {
        call!(MPI_Comm_get_attr(
            ffi::RSMPI_COMM_WORLD,
            key,
            out.cast(),
            &mut 0
        ))
    })?;
    // SAFETY: it is still null, or points to an integer that the library keeps.
    Ok(unsafe { bound.as_ref() }.map_or(PROMISED, |&bound| bound as u32))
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
        let (to, (comm, tag)) = (to as c_int, self.route(tag));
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
        let (from, (comm, tag)) = (source(from), self.route(tag));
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
        let (from, (comm, tag), mut found) = (source(from), self.route(tag), 0);
        let status = output(|out| call!(MPI_Iprobe(from, tag, comm, &mut found, out)))?;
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
        Ok(Box::new(Self::new(comm, self.tags)?))
    }

    fn forced(&mut self, algorithm: &LibraryAlgorithm) -> Result<Box<dyn Transport>> {
        let comm = forced::duplicate(self.comm.0, self.ranks, algorithm)?;
        let mut transport = Self::new(comm, self.tags)?;
        transport.forced = Some(algorithm.operation());
        Ok(Box::new(transport))
    }

    fn share(&mut self, sizes: &[usize]) -> Result<Window> {
        window::share(self.comm.0, self.rank, sizes)
    }

    fn gpu_path(&self) -> &'static str {
        if is_cuda_aware() {
            "device pointers given to CUDA-aware MPI"
        } else {
            "segments through pinned memory"
        }
    }

    fn library(&self) -> Option<Box<dyn Runner>> {
        Some(Box::new(Library::new(
            self.comm,
            self.rank,
            self.ranks,
            self.forced,
        )))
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
        let own = Some(&mut self.comm).filter(|comm| comm.0 != world_handle());
        for Handle(comm) in self.overflow.iter_mut().chain(own) {
            call!(MPI_Comm_free(comm)).ok();
        }
    }
}
