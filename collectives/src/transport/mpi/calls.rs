//! Calling MPI's C functions: their statuses, outputs, handles and buffers.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;

use dmlbench_kernels::Place;
use mpi::ffi;

use super::cuda_aware::is_cuda_aware;
use crate::error::require;
use crate::region::Region;
use crate::{Error, Result};

/// Turns the status of an MPI call into a result.
#[inline]
pub(super) fn checked(call: &str, status: c_int) -> Result<()> {
    if status == ffi::MPI_SUCCESS as c_int {
        Ok(())
    } else {
        Err(failure(call, status))
    }
}

#[cold]
fn failure(call: &str, status: c_int) -> Error {
    let mut text = [0u8; ffi::MPI_MAX_ERROR_STRING as usize + 1];
    // SAFETY: the buffer has the size that MPI asks for.
    unsafe { ffi::MPI_Error_string(status, text.as_mut_ptr().cast(), &mut 0) };
    Error::Transport(format!("{call} failed: {}", until_zero(&text)))
}

/// Calls an MPI function and checks its status. The caller answers for the arguments: handles
/// are live, and memory is a [`Region`] or outlives the call.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: the module's invariant, and the macro's.
        $crate::transport::mpi::calls::checked(stringify!($function), unsafe { ffi::$function($($argument),*) })
    };
}
pub(super) use call;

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
pub(super) fn is_reachable(region: Region) -> bool {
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

pub(super) fn until_zero(bytes: &[u8]) -> String {
    let text = CStr::from_bytes_until_nul(bytes).unwrap_or_default();
    text.to_string_lossy().into_owned()
}
