//! Ranks as MPI processes.
//!
//! Invariant: MPI is called only between `run_mpi`'s start and its end, and by one thread at a
//! time, since every transport and runner is used under its rank's lock.

#![allow(unsafe_code)]

mod calls;
mod cuda_aware;
mod forced;
mod library;
mod operators;
mod transport;
mod variable;
mod window;

use std::sync::Arc;
use std::time::Duration;

use mpi::ffi;
use mpi::traits::{Communicator as _, CommunicatorCollectives};

use self::transport::Mpi;
use super::World;
use crate::library_algorithm::open_mpi_version;
use crate::{BoxError, Communicator, Error, Result};

/// Initialises MPI, runs `body` as this process's rank, and finalises. Once per process.
///
/// An error or a panic is printed, and ends every process of the launch with status 1.
pub fn run_mpi<T>(body: impl FnOnce(&Communicator) -> Result<T, BoxError>) -> Result<T> {
    let (mut body, mut result) = (Some(body), None);
    launch(None, &mut |communicator| {
        result = body.take().map(|body| body(communicator)).transpose()?;
        Ok(())
    })?;
    Ok(result.expect("a rank that fails does not return"))
}

/// As [`run_mpi`], for a network in which some pairs may pass nothing. The start, the end and the
/// communicator's small collectives use only the ways to and from the rank `hub`. Each rank counts
/// as a node of its own.
#[doc(hidden)]
pub fn run_mpi_through(
    hub: usize,
    body: &mut dyn FnMut(&Communicator) -> Result<(), BoxError>,
) -> Result<()> {
    launch(Some(hub), body)
}

/// The name and version of the MPI library. It needs no initialisation.
pub fn mpi_library() -> String {
    let text = mpi::environment::library_version().unwrap_or_default();
    let name = text.split([',', '\n', '\0']).next().unwrap_or_default();
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn is_open_mpi() -> bool {
    open_mpi_version(&mpi_library()).is_some()
}

/// Ends every process of the launch with `status`, silently, for code that has no communicator
/// at hand. It returns only if MPI is not running.
#[doc(hidden)]
pub fn abort_mpi(status: i32) {
    if mpi::environment::is_initialized() && !mpi::environment::is_finalized() {
        // SAFETY: MPI is running. Another thread may be inside it, but none will go on.
        unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, status) };
    }
}

/// For each rank, the lowest rank of its node.
fn node_leaders(world: &mpi::topology::SimpleCommunicator) -> Vec<usize> {
    let mut leader = world.rank();
    world.split_shared(leader).all_reduce_into(
        &world.rank(),
        &mut leader,
        mpi::collective::SystemOperation::min(),
    );
    let mut leaders = vec![0; world.size() as usize];
    world.all_gather_into(&leader, &mut leaders[..]);
    leaders.into_iter().map(|leader| leader as usize).collect()
}

fn launch(
    hub: Option<usize>,
    body: &mut dyn FnMut(&Communicator) -> Result<(), BoxError>,
) -> Result<()> {
    if std::env::var_os(forced::SWITCH).is_none() {
        // SAFETY: this is no riskier than MPI's own start, which also sets variables.
        unsafe { std::env::set_var(forced::SWITCH, "1") };
    }
    let (universe, threading) = mpi::initialize_with_threading(mpi::Threading::Serialized)
        .ok_or_else(|| Error::Invalid("a process can start MPI only once".into()))?;
    let world = universe.world();
    let (nodes, transport) = match hub {
        None => (node_leaders(&world), Mpi::world()),
        Some(_) => ((0..world.size() as usize).collect(), Mpi::bare_world()),
    };
    let rank = world.rank() as usize;
    let transport = transport.unwrap_or_else(|error| Processes::end(rank, &error.to_string()));
    let communicator =
        Communicator::world(Arc::new(Processes), Box::new(transport), rank, nodes).with_hub(hub);
    communicator.run_rank(&mut |communicator| {
        if threading < mpi::Threading::Serialized {
            return Err("the MPI library does not offer MPI_THREAD_SERIALIZED".into());
        }
        body(communicator)?;
        if hub.is_some() {
            return Ok(communicator.barrier()?);
        }
        communicator.announce_shutdown()?;
        Ok(communicator.await_shutdown()?)
    });
    if communicator.has_shared_arenas() {
        Processes::end(rank, "a shared arena outlived its launch");
    }
    // Sends that nobody received keep their memory until MPI has let go of it.
    drop(universe);
    drop(communicator);
    Ok(())
}

struct Processes;

impl Processes {
    /// Ranks often fail alike. The others wait this long, so that only rank 0 says why.
    const DEFERENCE: Duration = Duration::from_secs(2);
    /// MPICH's launcher drops the output that it has not passed on when a rank aborts.
    const FORWARDING: Duration = Duration::from_millis(300);

    fn end(rank: usize, reason: &str) -> ! {
        if rank > 0 {
            std::thread::sleep(Self::DEFERENCE);
        }
        eprintln!("error: rank {rank}: {reason}");
        std::thread::sleep(Self::FORWARDING);
        abort_mpi(1);
        std::process::exit(1)
    }
}

impl World for Processes {
    fn abort(&self, rank: usize, reason: &str) {
        Self::end(rank, reason)
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }
}
