//! How much memory this machine has. A cgroup's limit, as Slurm and containers set it, is not seen.

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit};

pub(crate) fn installed_memory() -> Result<usize> {
    Ok(nix::sys::sysinfo::sysinfo()?.ram_total() as usize)
}

/// The bytes that so many processes may take on this machine, also under `ulimit -v`.
pub(crate) fn host_memory(processes: usize) -> Result<f64> {
    let (allowed, _) = getrlimit(Resource::RLIMIT_AS)?;
    Ok((installed_memory()? as f64).min(allowed as f64 * processes as f64))
}
