//! One launch of the world that the user's own `mpirun` or `srun` has started.

use std::collections::HashSet;

use anyhow::{Result, bail};
use dmlbench_reports::{Case, Launch, Results, names};
use sha2::{Digest, Sha256};

use super::launching::named;
use super::{Campaign, LaunchFlags, OutputFlags, inputs, store};
use crate::closing::Shown;
use crate::launch::{self, Job, Outer};
use crate::suite::{Files, Suite};
use crate::{Harness, Transport, output, provenance, results};

/// Runs the suite's cases of this world's size. Only rank 0 gets the results.
pub(super) fn run(
    suite: &Suite,
    outer: Outer,
    block: Option<u32>,
    flags: &OutputFlags,
    harness: &Harness,
) -> Result<Option<Results>> {
    let out = flags.out.as_deref();
    let mut lock = None;
    let mut results = Results::default();
    let mut order = Vec::new();
    let journal = launch::run_in_place(outer, harness, &mut |ranks| {
        let job;
        let files;
        (job, order, results, files) = prepare(suite, ranks, block, harness)?;
        // Only rank 0 writes, and the other nodes need not see its folder.
        if outer.rank == 0 {
            flags.check_files(files, 1)?;
            out.map_or(Ok(()), |path| results::check_free(path, flags.force))?;
            lock = flags.claim(out)?;
        }
        Ok(job)
    })?;
    let Some(journal) = journal else {
        return Ok(None);
    };
    let order: Vec<&Case> = order.iter().collect();
    results.launches[0].provenance.extend(journal.provenance);
    results.launches[0]
        .records
        .extend(named(journal.records, &order));
    let others = results.cases.len() - order.len();
    if others > 0 {
        output::note(format_args!(
            "Cases of other worlds than this one, left out: {others}"
        ));
    }
    let ran: HashSet<&Case> = order.into_iter().collect();
    results.cases.retain(|case| ran.contains(case));
    inputs::hoist(&mut results);
    if let Some(path) = out
        && let Err(error) = results::save(&results, path, flags.force)
    {
        // The tables are all that will be left of the launch.
        Shown::of(&results).print_grounds()?;
        return Err(error);
    }
    drop(lock);
    Ok(Some(results))
}

/// The job for a world of `ranks`, its cases as the suite wrote them, results with one empty
/// launch, and the suite's files.
fn prepare(
    suite: &Suite,
    ranks: usize,
    block: Option<u32>,
    harness: &Harness,
) -> Result<(Job, Vec<Case>, Results, Files)> {
    let run = run_name(suite, block);
    let block = block.unwrap_or(0);
    let mut suite = suite.clone();
    for experiment in &mut suite.experiments {
        let axis = experiment.matrix.axes.entry(names::RANKS.to_owned());
        axis.or_insert_with(|| vec![ranks.into()]);
    }
    let mut once = suite.clone();
    (once.settings.launches, once.settings.relative_precision) = (Some(1), None);
    let campaign = Campaign::new(&once, &LaunchFlags::default(), harness)?;
    let mut order = campaign.order(block, 1);
    order.retain(|(shape, ..)| shape.transport == Transport::Mpi && shape.ranks == ranks);
    let shapes = order.iter().map(|(shape, ..)| shape);
    let Some(widest) = shapes.max_by_key(|shape| shape.threads) else {
        bail!(
            "no case is for MPI with the {ranks} ranks that the launcher started; \
             start dmlbench without a launcher, and it starts its own ranks"
        );
    };
    let cases: Vec<_> = order
        .iter()
        .flat_map(|(.., cases)| cases)
        .copied()
        .collect();
    let mut job = campaign.job(block, widest, &cases)?;
    job.bind = false;

    let mut launch = Launch::new(provenance::unique_name(), &run, block);
    campaign.describe(&mut launch, "the user's own".to_owned());
    let mut results = store::blank(&suite, &campaign.expansion, run)?;
    results.provenance.extend(campaign.inputs.facts());
    results.launches.push(launch);
    let files = Files::of(&suite, &campaign.expansion, harness)?;
    Ok((job, cases.into_iter().cloned().collect(), results, files))
}

/// Launches that name their block are paired with the others of the same suite and Slurm job.
fn run_name(suite: &Suite, block: Option<u32>) -> String {
    if block.is_none() {
        return provenance::unique_name();
    }
    let job = std::env::var("SLURM_ARRAY_JOB_ID").or_else(|_| std::env::var("SLURM_JOB_ID"));
    let digest = Sha256::digest(suite.resolved() + &job.unwrap_or_default());
    launch::hex(&digest[..8])
}
