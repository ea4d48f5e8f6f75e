//! A launch as a step of the job that this process is in.

use std::process::Command;
use std::sync::LazyLock;

use itertools::Itertools;

use super::Allocation;
use super::tools::{answer, hide, query};
use crate::launch::env_number;
use crate::workload::LaunchShape;

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some()
}

/// The options of `srun` that place a shape's ranks, and give them this process's environment.
pub(crate) fn options(shape: &LaunchShape) -> Vec<String> {
    let ranks = shape.ranks;
    let allocated = env_number("SLURM_NTASKS_PER_NODE");
    let planned = Allocation::of_this_job().map(|allocation| allocation.ranks_per_node(shape));
    // A directive may have given the job fewer tasks on a node than were planned.
    let usual = planned.into_iter().chain(allocated).min();
    let per_node = shape.ranks_per_node.or(usual);
    let per_node = per_node.map(|count| count.clamp(1, ranks));
    let nodes = match per_node {
        Some(per_node) => Some(ranks.div_ceil(per_node)),
        None => env_number("SLURM_JOB_NUM_NODES").map(|nodes| nodes.clamp(1, ranks)),
    };
    let fits = Some(ranks) <= env_number("SLURM_NTASKS")
        && allocated.is_none_or(|allocated| per_node <= Some(allocated));
    let spare = env_number("SLURM_CPUS_PER_TASK").filter(|_| fits);
    let cpus = shape.threads.max(spare.unwrap_or(1));

    let mut options = vec![
        format!("--ntasks={ranks}"),
        format!("--cpus-per-task={cpus}"),
    ];
    options.extend(nodes.map(|nodes| format!("--nodes={nodes}")));
    options.extend(per_node.map(|count| format!("--ntasks-per-node={count}")));
    let on_one_node = per_node.unwrap_or(ranks.div_ceil(nodes.unwrap_or(1)));
    if !binding_is_chosen() && has_cores(on_one_node * cpus) {
        options.push("--hint=nomultithread".to_owned());
    }
    // A job that was submitted with another `--export` hands that on to its steps.
    options.push("--export=ALL".to_owned());
    options.extend(is_set("SLURM_STEP_ID").then(|| "--overlap".to_owned()));
    options
}

/// Whether `SLURM_CPU_BIND` describes the step that this process is in, not what the user wants.
fn binding_is_inherited() -> bool {
    is_set("SLURM_CPU_BIND_LIST")
}

/// Whether the job or the user has said how ranks go on cores, which `srun` then follows.
fn binding_is_chosen() -> bool {
    let choices = [
        "SLURM_HINT",
        "SLURM_THREADS_PER_CORE",
        "SLURM_NTASKS_PER_CORE",
    ];
    choices.into_iter().any(is_set) || is_set("SLURM_CPU_BIND") && !binding_is_inherited()
}

/// Whether each node of the job has so many whole cores. Slurm's CPUs are hardware threads, and it
/// refuses a step that asks for more cores than they make.
fn has_cores(cores: usize) -> bool {
    static THREADS_PER_CORE: LazyLock<usize> = LazyLock::new(|| {
        let nodes = std::env::var("SLURM_JOB_NODELIST").ok();
        let ask = |nodes| {
            answer(
                query("sinfo")
                    .args(["--exact", "--format=%Z", "--nodes"])
                    .arg(nodes),
            )
        };
        let counts = nodes.and_then(|nodes| ask(nodes).ok()).unwrap_or_default();
        let counts = counts.lines().filter_map(|count| count.trim().parse().ok());
        counts.max().unwrap_or(2)
    });
    // As in `72(x2),36`.
    let cpus = std::env::var("SLURM_JOB_CPUS_PER_NODE").unwrap_or_default();
    let cpus = cpus.split(',').map(|count| count.split('(').next());
    cpus.filter_map(|count| count?.parse::<usize>().ok())
        .all(|cpus| cpus >= cores * *THREADS_PER_CORE)
}

/// Keeps from `srun` what it would refuse: the variables of an outer job or step, and the job's
/// CPUs per task, which the step's replace.
pub(crate) fn clean_environment(srun: &mut Command) {
    let is_memory = |name: &str| name.starts_with("SLURM_MEM_PER_");
    let memory = ["SLURM_MEM_PER_CPU", "SLURM_MEM_PER_NODE"];
    let memory_clashes = memory.into_iter().all(is_set);
    hide(srun, |name| {
        is_memory(name) && memory_clashes
            || name.starts_with("SLURM_CPU_BIND") && binding_is_inherited()
            || ["SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK"].contains(&name)
    });
    if let Ok(each_task) = std::env::var("SLURM_TRES_PER_TASK") {
        let mut others = each_task.split(',').filter(|one| !one.starts_with("cpu"));
        match others.join(",") {
            others if others.is_empty() => srun.env_remove("SLURM_TRES_PER_TASK"),
            others => srun.env("SLURM_TRES_PER_TASK", others),
        };
    }
}
