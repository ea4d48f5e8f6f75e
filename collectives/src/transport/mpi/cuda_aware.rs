//! Whether the MPI library takes device pointers.

use std::ffi::c_int;
use std::sync::LazyLock;

/// Set to 1 or 0 for a library that cannot be asked, or to compare the two paths.
const OVERRIDE: &str = "DMLBENCH_CUDA_AWARE_MPI";

/// MPI must be initialised.
pub(super) fn is_cuda_aware() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| match std::env::var(OVERRIDE) {
        Ok(value) if !value.is_empty() => value == "1",
        _ => ask_the_library(),
    });
    *ANSWER
}

/// Open MPI and MPICH 4 have this extension; other libraries count as unaware.
fn ask_the_library() -> bool {
    let process = libloading::os::unix::Library::this();
    // SAFETY: this is the function's type in both libraries, and MPI is initialised.
    unsafe {
        let query = process.get::<unsafe extern "C" fn() -> c_int>("MPIX_Query_cuda_support");
        query.is_ok_and(|query| query() == 1)
    }
}
