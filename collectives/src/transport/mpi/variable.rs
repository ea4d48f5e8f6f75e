//! The MPI library's control variables, through its tools interface.

use std::ffi::{CString, c_int};
use std::ptr::null_mut;
use std::sync::OnceLock;

use mpi::ffi;

use super::calls::{call, output, until_zero};
use crate::Result;

/// The index of a control variable.
pub(super) struct Variable(c_int);

/// Puts an integer variable back when dropped.
pub(super) struct Change {
    handle: ffi::MPI_T_cvar_handle,
    old: c_int,
}

impl Variable {
    pub(super) fn find(name: &str) -> Option<Self> {
        static STARTED: OnceLock<bool> = OnceLock::new();
        let start = || call!(MPI_T_init_thread(ffi::RSMPI_THREAD_SERIALIZED, &mut 0)).is_ok();
        let name = CString::new(name)
            .ok()
            .filter(|_| *STARTED.get_or_init(start))?;
        let index = output(|index| call!(MPI_T_cvar_get_index(name.as_ptr(), index)));
        index.ok().map(Self)
    }

    /// The value's bytes, followed by zeros.
    fn read(&self) -> Result<Vec<u8>> {
        let mut count = 0;
        let mut handle =
            output(|out| call!(MPI_T_cvar_handle_alloc(self.0, null_mut(), out, &mut count)))?;
        let mut words = vec![0u64; count as usize + 1];
        call!(MPI_T_cvar_read(handle, words.as_mut_ptr().cast()))?;
        call!(MPI_T_cvar_handle_free(&mut handle))?;
        Ok(bytemuck::cast_slice(&words).to_vec())
    }

    /// The value of an integer or a switch.
    pub(super) fn number(&self) -> Result<c_int> {
        Ok(bytemuck::pod_read_unaligned(
            &self.read()?[..size_of::<c_int>()],
        ))
    }

    pub(super) fn text(&self) -> Result<String> {
        Ok(until_zero(&self.read()?))
    }

    /// The values that it can have, with their names.
    pub(super) fn choices(&self) -> Result<Vec<(String, c_int)>> {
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
        let choice = |index| {
            let (mut text, mut value) = ([0u8; 128], 0);
            let name = text.as_mut_ptr().cast();
            call!(MPI_T_enum_get_item(
                names, index, &mut value, name, &mut 127
            ))?;
            Ok((until_zero(&text), value))
        };
        (0..count).map(choice).collect()
    }

    pub(super) fn set(&self, value: c_int) -> Result<Change> {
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
