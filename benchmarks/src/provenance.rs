//! Where a result came from. Only what is listed here is recorded, never the whole environment.

use std::collections::hash_map::RandomState;
use std::hash::BuildHasher;
use std::time::SystemTime;

use dmlbench_reports::{Provenance, Results, is_incidental, names};
use itertools::{Itertools, chain};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The name that all launches of one run share.
pub(crate) const RUN: &str = "run";
/// The absolute folder from which the suite's relative paths start.
pub(crate) const FOLDER: &str = "folder";
pub(crate) const TIMEOUT: &str = "timeout";
pub(crate) const SEED: &str = "order_seed";

/// Variables that place a job, or that change how fast a library is.
const VARIABLES: &[&str] = &[
    "SLURM_CLUSTER_NAME",
    "SLURM_JOB_ID",
    "SLURM_ARRAY_JOB_ID",
    "SLURM_ARRAY_TASK_ID",
    "SLURM_RESTART_COUNT",
    "SLURM_JOB_PARTITION",
    "SLURM_JOB_NODELIST",
    "SLURM_CPUS_PER_TASK",
    "SLURM_GPUS_ON_NODE",
    "LOADEDMODULES",
    "CUDA_VISIBLE_DEVICES",
    "OMPI_MCA_pml",
    "OMPI_MCA_btl",
    "OMPI_MCA_coll",
    "OMPI_MCA_coll_tuned_use_dynamic_rules",
    "OMPI_MCA_coll_tuned_allreduce_algorithm",
    "OMPI_MCA_coll_tuned_allreduce_algorithm_segmentsize",
    "OMPI_MCA_mpi_yield_when_idle",
    "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM",
    "UCX_TLS",
    "UCX_NET_DEVICES",
    "FI_PROVIDER",
    "NCCL_ALGO",
    "NCCL_PROTO",
    "NCCL_IB_DISABLE",
    "NCCL_P2P_DISABLE",
    "NCCL_SOCKET_IFNAME",
];

pub(crate) fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

/// A name that no other run or launch has.
pub(crate) fn unique_name() -> String {
    format!("{:016x}", RandomState::new().hash_one(SystemTime::now()))
}

pub(crate) fn host() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// The first line of a file under `/proc` or `/sys`.
pub(crate) fn system_fact(path: &str) -> Option<String> {
    Some(
        std::fs::read_to_string(path)
            .ok()?
            .lines()
            .next()?
            .to_owned(),
    )
}

/// The value of the first line of `path` that is named `name`.
fn system_field(path: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}

pub(crate) fn cpu_model() -> Option<String> {
    let field = |name| system_field("/proc/cpuinfo", name);
    // Arm names its cores by number only.
    let numbered = || {
        Some(format!(
            "Arm {} {}",
            field("CPU implementer")?,
            field("CPU part")?
        ))
    };
    field("model name").or_else(numbered)
}

/// This binary, this machine and this job.
pub(crate) fn here() -> Provenance {
    const CPU_FOLDER: &str = "/sys/devices/system/cpu";
    let facts = [
        ("version", Some(VERSION.to_owned())),
        (names::COMMIT, Some(env!("BUILT_FROM").to_owned())),
        ("build", Some(env!("BUILT_WITH").to_owned())),
        ("mpi", crate::launch::mpi_library()),
        (names::CPU, cpu_model()),
        ("cpus_online", system_fact(&format!("{CPU_FOLDER}/online"))),
        ("smt", system_fact(&format!("{CPU_FOLDER}/smt/active"))),
        (
            "governor",
            system_fact(&format!("{CPU_FOLDER}/cpu0/cpufreq/scaling_governor")),
        ),
        ("memory", system_field("/proc/meminfo", "MemTotal")),
        ("kernel", system_fact("/proc/sys/kernel/osrelease")),
    ];
    let variables = VARIABLES
        .iter()
        .map(|name| (*name, std::env::var(name).ok()));
    chain(facts, variables)
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect()
}

/// A fact that all launches of a run share, such as its folder.
pub(crate) fn of_run<'a>(results: &'a Results, name: &str) -> Option<&'a str> {
    match results.launches.first() {
        Some(launch) => results.fact(launch, name),
        None => results.provenance.get(name).map(String::as_str),
    }
}

/// Copies to the file's provenance what all its launches agree on.
pub(crate) fn hoist(results: &mut Results) {
    let own = [RUN, names::STARTED, FOLDER, TIMEOUT];
    results
        .provenance
        .retain(|name, _| own.contains(&name.as_str()) || name.starts_with(names::TAG));
    let Some((first, rest)) = results.launches.split_first() else {
        return;
    };
    for (name, value) in &first.provenance {
        let shared = rest
            .iter()
            .all(|launch| launch.provenance.get(name) == Some(value));
        if shared && !own.contains(&name.as_str()) {
            results.provenance.insert(name.clone(), value.clone());
        }
    }
}

/// Rows of name, old value and new value, for the facts of launches that differ.
pub(crate) fn differences(old: &[Provenance], new: &[Provenance]) -> Vec<Vec<String>> {
    let values = |launches: &[Provenance], name: &str| {
        let values = launches.iter().filter_map(|facts| facts.get(name));
        let text = values.sorted().dedup().join(" | ");
        if text.is_empty() {
            "(none)".to_owned()
        } else {
            text
        }
    };
    let names = chain(old, new).flat_map(|facts| facts.keys()).unique();
    names
        .filter(|name| !is_incidental(name))
        .map(|name| vec![name.clone(), values(old, name), values(new, name)])
        .filter(|row| row[1] != row[2])
        .collect()
}
