//! The price of a call on the simulated network.

use anyhow::{Context, Result};
use dmlbench_collectives::Algorithm;
use dmlbench_collectives::simulation::nccl::Spread;
use dmlbench_collectives::simulation::{Simulation, price};
use dmlbench_reports::{Case, Combine, Evidence, Metric, Record, names};

use super::measure::timings;
use super::options::Options;
use crate::World;
use crate::cluster::calls;
use crate::launch::join_records;

/// The seconds of NCCL's own call on a cluster that starts from a preset, and its nodes.
fn nccl(options: &Options, world: &World) -> Result<Option<(f64, usize)>> {
    let (gpus, ranks) = (world.cluster_file()?.gpus, world.ranks);
    let Some(gpus) = gpus.filter(|_| options.algo == Algorithm::NCCL) else {
        return Ok(None);
    };
    let (nodes, bytes) = (
        ranks.div_ceil(gpus.per_node),
        options.len(ranks) * options.dtype().size(),
    );
    let call = calls::predicted(
        options.collective,
        Spread { ranks, nodes },
        bytes as f64,
        &gpus,
    )?;
    Ok(Some((call.seconds, nodes)))
}

/// Gives the bytes that the simulator will need.
pub(super) fn check(options: &Options, world: &World) -> Result<f64> {
    if nccl(options, world)?.is_some() {
        return Ok(0.0);
    }
    let mut simulation = Simulation::new(&world.simulated_cluster()?.topology, world.ranks);
    let (members, len) = (Vec::from_iter(0..world.ranks), options.len(world.ranks));
    simulation.define(&options.call(), &members, len, &[], options.dtype())?;
    Ok(simulation.queue_bytes())
}

pub(super) fn record(options: &Options, world: &World) -> Result<Record> {
    if let Some((seconds, nodes)) = nccl(options, world)? {
        let mut record = Record::new(Case::new(), Evidence::Simulated);
        record.metrics = timings(options, world.ranks, vec![seconds]);
        record
            .notes
            .insert(names::NODES.to_owned(), nodes.to_string());
        return Ok(record);
    }
    let (topology, ranks) = (world.simulated_cluster()?.topology, world.ranks);
    let price = price(
        &topology,
        &options.call(),
        ranks,
        options.len(ranks),
        options.dtype(),
    )?;
    let messages = options.messages() as f64;
    let share = |(seconds, bytes): (&f64, &u64)| {
        let mut record = Record::new(Case::new(), Evidence::Simulated);
        record.metrics = timings(options, ranks, vec![seconds / messages]);
        // A rank that takes no part, or is alone, has no rate.
        record
            .metrics
            .retain(|metric| *seconds > 0.0 || metric.name == names::TIME);
        let sent = Metric::scalar(names::BYTES_SENT, "B", *bytes as f64 / messages);
        record.metrics.extend(
            price
                .algorithm
                .is_plan()
                .then(|| sent.over_ranks(Combine::Sum)),
        );
        record
    };
    let shares = price.seconds.iter().zip(&price.bytes_sent).map(share);
    let mut record = join_records(shares).context("there are no ranks")?;
    let nodes = ranks.div_ceil(topology.ranks_per_node);
    record
        .notes
        .insert("algorithm".to_owned(), price.algorithm.to_string());
    record
        .notes
        .insert(names::NODES.to_owned(), nodes.to_string());
    Ok(record)
}
