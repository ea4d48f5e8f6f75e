//! Forces an algorithm of Open MPI's `tuned` component, through MPI's tools interface.
//!
//! The component reads its variables when a communicator is made. So one launch can hold the
//! library at its defaults and with several forced algorithms, side by side.

use std::ffi::{CStr, CString, c_int};
use std::ptr::null_mut;
use std::sync::OnceLock;

use mpi::ffi;

use super::call;
use super::transport::output;
use crate::error::require;
use crate::{Error, Operation, Result};

/// Without it the component ignores forced algorithms. By itself it changes no choice.
pub(super) const SWITCH: &str = "OMPI_MCA_coll_tuned_use_dynamic_rules";

/// Runs `make` while `operation` is forced to the algorithm `name`.
pub(super) fn with_forced<T>(
    operation: Operation,
    name: &str,
    segment: usize,
    make: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let choices = match (operation, name) {
        // The library has no tree by that name, but this is a binomial reduce and broadcast.
        (Operation::Allreduce, "tree") => {
            vec![
                ("allreduce", "nonoverlapping"),
                ("reduce", "binomial"),
                ("bcast", "binomial"),
            ]
        }
        (Operation::Allreduce, _) => vec![("allreduce", name)],
        (Operation::Broadcast, _) => vec![("bcast", name)],
        (Operation::Reduce, _) => vec![("reduce", name)],
        (Operation::Allgather, _) => vec![("allgather", name)],
        (Operation::ReduceScatter, _) => vec![("reduce_scatter_block", name)],
        (Operation::Alltoall, _) => vec![("alltoall", name)],
        _ => {
            return Err(Error::Invalid(format!(
                "MPI has no choice of algorithm for {operation}"
            )));
        }
    };
    require!(
        segment <= c_int::MAX as usize,
        "MPI takes no segment of {segment} bytes"
    );
    let mut changed = Vec::new();
    for (function, name) in choices {
        let algorithm = Variable::find(&format!("coll_tuned_{function}_algorithm"))?;
        changed.push(algorithm.set(algorithm.value_named(name)?)?);
        let size = Variable::find(&format!("coll_tuned_{function}_algorithm_segmentsize"))?;
        changed.push(size.set(segment as c_int)?);
    }
    make()
}

/// The index of an integer control variable.
struct Variable(c_int);

/// Puts a variable back when dropped.
struct Change {
    handle: ffi::MPI_T_cvar_handle,
    old: c_int,
}

impl Variable {
    fn find(name: &str) -> Result<Self> {
        static STARTED: OnceLock<bool> = OnceLock::new();
        let start = || call!(MPI_T_init_thread(ffi::RSMPI_THREAD_SERIALIZED, &mut 0)).is_ok();
        let text = CString::new(name).unwrap_or_default();
        let mut index = 0;
        require!(
            *STARTED.get_or_init(start)
                && std::env::var(SWITCH).is_ok_and(|switch| switch != "0")
                && call!(MPI_T_cvar_get_index(text.as_ptr(), &mut index)).is_ok(),
            "forcing an algorithm needs Open MPI's `tuned` component; with another library, \
             set its own variables, such as MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM"
        );
        Ok(Self(index))
    }

    fn value_named(&self, wanted: &str) -> Result<c_int> {
        let (none, mut datatype) = (null_mut(), output(|_| Ok(()))?);
        let names = output(|names| {
            call!(MPI_T_cvar_get_info(
                self.0,
                none,
                &mut 0,
                &mut 0,
                &mut datatype,
                names,
                none,
                &mut 0,
                &mut 0,
                &mut 0
            ))
        })?;
        let count = output(|count| call!(MPI_T_enum_get_info(names, count, none, &mut 0)))?;
        let mut known = Vec::new();
        // The first is `ignore`, which stands for the defaults.
        for index in 1..count {
            let (mut text, mut value) = ([0u8; 128], 0);
            call!(MPI_T_enum_get_item(
                names,
                index,
                &mut value,
                text.as_mut_ptr().cast(),
                &mut 127
            ))?;
            let name = CStr::from_bytes_until_nul(&text)
                .unwrap_or_default()
                .to_string_lossy();
            if name == wanted.replace('-', "_") {
                return Ok(value);
            }
            known.push(name.into_owned());
        }
        let known = known.join(", ");
        Err(Error::Invalid(format!(
            "Open MPI has no algorithm {wanted:?} for this; it has {known}"
        )))
    }

    fn set(&self, value: c_int) -> Result<Change> {
        let handle = output(|out| call!(MPI_T_cvar_handle_alloc(self.0, null_mut(), out, &mut 0)))?;
        let old = output(|old: *mut c_int| call!(MPI_T_cvar_read(handle, old.cast())))?;
        call!(MPI_T_cvar_write(handle, (&raw const value).cast()))?;
        Ok(Change { handle, old })
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        // Both have just worked on this handle.
        call!(MPI_T_cvar_write(self.handle, (&raw const self.old).cast())).ok();
        call!(MPI_T_cvar_handle_free(&mut self.handle)).ok();
    }
}
