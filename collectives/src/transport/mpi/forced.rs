//! Forces an algorithm of Open MPI's `tuned` component.
//!
//! The component reads its variables when a communicator is made. So one launch can hold the
//! library at its defaults and with several forced algorithms, side by side.

use std::ffi::{CStr, c_int};

use mpi::ffi;

use super::calls::{call, output};
use super::mpi_library;
use super::variable::{Change, Variable};
use crate::error::require;
use crate::library_algorithm::open_mpi_version;
use crate::{Error, LibraryAlgorithm, Result};

/// Without it the component ignores forced algorithms. By itself it changes no choice.
pub(super) const SWITCH: &str = "OMPI_MCA_coll_tuned_use_dynamic_rules";

/// Puts `tuned` before every other component of one communicator, whatever their priorities.
/// The first two only pass a GPU's buffers on to it.
const PREFERENCE: [&CStr; 2] = [
    c"ompi_comm_coll_preference",
    c"cuda,accelerator,tuned,^han,hcoll",
];

/// A copy of `comm` that runs `algorithm`. All its ranks call this.
pub(super) fn duplicate(
    comm: ffi::MPI_Comm,
    ranks: usize,
    algorithm: &LibraryAlgorithm,
) -> Result<ffi::MPI_Comm> {
    let library = mpi_library();
    algorithm.check(&library, ranks)?;
    check_obeyed(open_mpi_version(&library).unwrap_or_default())?;
    let mut changes = Vec::new();
    for (function, name) in algorithm.settings() {
        changes.push(choose(function, name)?);
        let segment = tuned(&format!("{function}_algorithm_segmentsize"))?;
        changes.push(segment.set(algorithm.segment as c_int)?);
    }
    let mut info = output(|info| call!(MPI_Info_create(info)))?;
    let [key, value] = PREFERENCE.map(CStr::as_ptr);
    call!(MPI_Info_set(info, key, value))?;
    let copy = output(|copy| call!(MPI_Comm_dup_with_info(comm, info, copy)));
    call!(MPI_Info_free(&mut info))?;
    copy
}

fn tuned(name: &str) -> Result<Variable> {
    Variable::find(&format!("coll_tuned_{name}")).ok_or_else(|| {
        Error::Invalid("forcing an algorithm needs Open MPI's `tuned` component".into())
    })
}

fn choose(function: &str, wanted: &str) -> Result<Change> {
    let variable = tuned(&format!("{function}_algorithm"))?;
    let mut known = Vec::new();
    // The first is `ignore`, which stands for the defaults.
    for (name, value) in variable.choices()?.into_iter().skip(1) {
        if LibraryAlgorithm::spelling(&name) == wanted {
            return variable.set(value);
        }
        known.push(name);
    }
    let known = known.join(", ");
    Err(Error::Invalid(format!(
        "Open MPI has no algorithm {wanted:?} for this; it has {known}"
    )))
}

/// Refuses the settings under which this version takes a forced algorithm, and runs another.
fn check_obeyed(version: (u32, u32)) -> Result<()> {
    let selection = Variable::find("coll").map_or(Ok(String::new()), |all| all.text())?;
    let is_selected = |component: &str| {
        let mut named = selection.trim_start_matches('^').split(',');
        selection.is_empty() || named.any(|name| name == component) != selection.starts_with('^')
    };
    require!(
        is_selected("tuned") && tuned("priority")?.number()? >= 0,
        "forcing an algorithm needs Open MPI's `tuned` component, which OMPI_MCA_coll or \
         OMPI_MCA_coll_tuned_priority turns off"
    );
    require!(
        tuned("use_dynamic_rules")?.number()? != 0,
        "forcing an algorithm needs {SWITCH}=1"
    );
    if version < (5, 0) {
        let file = tuned("dynamic_rules_filename")?.text()?;
        require!(
            file.is_empty(),
            "before Open MPI 5 the rules in {file} outrank a forced algorithm; set \
             OMPI_MCA_coll_tuned_dynamic_rules_filename to nothing"
        );
    }
    require!(
        version >= (4, 1) || !is_selected("hcoll") || Variable::find("coll_hcoll_enable").is_none(),
        "before Open MPI 4.1 hcoll outranks a forced algorithm; set OMPI_MCA_coll=^hcoll"
    );
    Ok(())
}
