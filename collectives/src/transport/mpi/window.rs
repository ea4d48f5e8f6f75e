//! Shared windows, or the same refusal on every rank.
//!
//! A window is a sparse file. Where that does not fit, Open MPI fails on the first rank and
//! leaves the others waiting, and MPICH lets the first store kill the process. So the ranks look
//! at the free space before they ask, and claim their pages by a call that can fail.

use std::ffi::{CString, c_int};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dmlbench_kernels::ALIGNMENT;
use mpi::ffi;

use super::calls::{Handle, call, output};
use crate::region::Region;
use crate::shared::Window;
use crate::{Error, Result};

/// Left free for each rank, since the library's own queues are sparse files in the same folder.
const RESERVE: u64 = 4 << 20;

/// All ranks of `comm` call this, with the same sizes.
pub(super) fn share(comm: ffi::MPI_Comm, rank: usize, sizes: &[usize]) -> Result<Window> {
    if sizes.len() == 1 {
        let (segments, memory) = Window::allocate(sizes)?;
        return Ok(Window::new(segments, move || drop(memory)));
    }
    // Every rank has then unmapped the windows that were freed to make room.
    call!(MPI_Barrier(comm))?;
    unanimous(comm, check_room(sizes))?;
    // A window that only some ranks got cannot be freed, and lasts as long as the process.
    let window = Handle(unanimous(comm, allocate(comm, sizes[rank]))?);
    let free = move || {
        let mut window = window;
        // Nothing can be done about a failure.
        call!(MPI_Win_free(&mut window.0)).ok();
    };
    let segments = segments(window.0, sizes).and_then(|segments| {
        claim(segments[rank])?;
        Ok(segments)
    });
    match unanimous(comm, segments) {
        Ok(segments) => Ok(Window::new(segments, free)),
        Err(error) => {
            free();
            Err(error)
        }
    }
}

/// This rank's `outcome`, unless some rank has failed. It is also a barrier.
fn unanimous<T>(comm: ffi::MPI_Comm, outcome: Result<T>) -> Result<T> {
    let own = i32::from(outcome.is_err());
    let failed = output(|failed: *mut i32| {
        let own = (&raw const own).cast();
        call!(MPI_Allreduce(
            own,
            failed.cast(),
            1,
            ffi::RSMPI_INT32_T,
            ffi::RSMPI_MAX,
            comm
        ))
    })?;
    match outcome {
        Err(error) => Err(Error::NoWindow(error.to_string())),
        Ok(_) if failed != 0 => Err(Error::NoWindow("another rank got none".into())),
        Ok(value) => Ok(value),
    }
}

/// Where the library keeps its windows.
fn folder() -> PathBuf {
    let usual = Path::new("/dev/shm");
    match std::env::var_os("OMPI_MCA_osc_sm_backing_directory") {
        Some(folder) if super::is_open_mpi() => folder.into(),
        _ if free_bytes(usual).is_ok() => usual.into(),
        _ => std::env::temp_dir(),
    }
}

/// The bytes that this process may yet write in `folder`.
fn free_bytes(folder: &Path) -> io::Result<u64> {
    let path = CString::new(folder.as_os_str().as_bytes())?;
    // SAFETY: the path ends in a zero, and the other is plain data for the call to fill.
    unsafe {
        let mut space: libc::statvfs = std::mem::zeroed();
        if libc::access(path.as_ptr(), libc::W_OK) != 0
            || libc::statvfs(path.as_ptr(), &mut space) != 0
        {
            return Err(io::Error::last_os_error());
        }
        // A file system in memory that has no limit reports no blocks at all.
        Ok(match space.f_blocks {
            0 => u64::MAX,
            _ => space.f_bavail.saturating_mul(space.f_frsize),
        })
    }
}

fn check_room(sizes: &[usize]) -> Result<()> {
    // Open MPI wants a twentieth to spare.
    let share = |&size: &usize| (size as u64).saturating_add(size as u64 / 16 + RESERVE);
    let needed = sizes.iter().map(share).fold(0, u64::saturating_add);
    let folder = folder();
    let shown = folder.display();
    let reason = match free_bytes(&folder) {
        Ok(free) if free >= needed => return Ok(()),
        Ok(free) => {
            let (free, needed) = (free >> 20, needed.div_ceil(1 << 20));
            format!("{shown} has {free} MiB free, and this one needs {needed} MiB")
        }
        Err(error) => format!("cannot write in {shown}: {error}"),
    };
    Err(Error::Transport(reason))
}

fn allocate(comm: ffi::MPI_Comm, bytes: usize) -> Result<ffi::MPI_Win> {
    // A window's base is not aligned, but it has the same offset in its page on every rank.
    let padded = bytes.saturating_add(ALIGNMENT).min(isize::MAX as usize) as ffi::MPI_Aint;
    let mut base = std::ptr::null_mut::<u8>();
    let base = (&raw mut base).cast();
    let window = output(|window| {
        call!(MPI_Win_allocate_shared(
            padded,
            1,
            ffi::RSMPI_INFO_NULL,
            comm,
            base,
            window
        ))
    });
    window.map_err(|error| match std::env::var("OMPI_MCA_osc") {
        Ok(components) if super::is_open_mpi() => {
            Error::Transport(format!("{error}, with OMPI_MCA_osc={components}"))
        }
        _ => error,
    })
}

fn segments(window: ffi::MPI_Win, sizes: &[usize]) -> Result<Vec<Region>> {
    call!(MPI_Win_set_errhandler(window, ffi::RSMPI_ERRORS_RETURN))?;
    let segment = |(rank, &size): (usize, &usize)| {
        let mut granted = 0;
        let start: *mut u8 = output(|start: *mut *mut u8| {
            call!(MPI_Win_shared_query(
                window,
                rank as c_int,
                &mut granted,
                &mut 0,
                start.cast()
            ))
        })?;
        if start.is_null() || (granted as usize) < size + ALIGNMENT {
            return Err(Error::Transport(
                "the MPI library maps no other rank's part".into(),
            ));
        }
        let start = start.map_addr(|start| start.next_multiple_of(ALIGNMENT));
        // SAFETY: within what MPI has mapped, which stays until the window is freed.
        Ok(unsafe { Region::host(start, size) })
    };
    sizes.iter().enumerate().map(segment).collect()
}

/// Zeroes this rank's segment, unless others have filled the folder since [`check_room`].
fn claim(segment: Region) -> Result<()> {
    let (start, bytes) = (segment.address(), segment.bytes());
    // SAFETY: the segment is mapped, and so is the rest of its first page. The advice changes no
    // byte, and no other rank knows the segment yet.
    unsafe {
        let before = start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let page = start.wrapping_sub(before).cast();
        // A kernel before 5.14 does not know the advice, and says EINVAL.
        if libc::madvise(page, before + bytes, libc::MADV_POPULATE_WRITE) != 0
            && io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT)
        {
            return Err(Error::Transport(
                "the node has run out of shared memory".into(),
            ));
        }
        start.write_bytes(0, bytes);
    }
    Ok(())
}
