//! A measured case, from its call to its record.

use anyhow::Result;
use dmlbench_collectives::{Algorithm, Nccl};
use dmlbench_kernels::{Place, Precision};
use dmlbench_reports::{Combine, Metric, Record, names};

use super::calls::Calls;
use super::options::{Options, Timing};
use super::timer::{ALIGN, Timer};
use crate::Rank;

pub(super) fn measure(options: &Options, rank: &mut Rank<'_>) -> Result<Record> {
    let place = rank.open_device(Precision::Fp32)?.info().place;
    let comm = &match options.is_forced() {
        false => rank.comm.clone(),
        true => rank.comm.with_library_algorithm(
            options.collective,
            &options.mpi_algorithm,
            options.mpi_segment,
        )?,
    };
    let (call, ways) = (options.call(), options.ways(comm.ranks()));
    let mut timer = Timer {
        options,
        timing: options.timing(&rank.world),
        starter: rank.unthrottled.uncounted(),
        calls: Calls::new(options, &rank.world, comm, place, &ways[0])?,
    };
    let (warmup, timed) = options.iterations(&rank.world);
    let (way, was_raced) = timer.fastest(ways, timed)?;
    let (before, made_before) = (comm.traffic(), timer.calls.made);
    let times = timer.time(&way, warmup, timed)?;
    let Timer {
        calls,
        starter,
        timing,
        ..
    } = timer;

    let mut record = rank.record();
    record.metrics = timings(options, comm.ranks(), times);
    if let Some(bytes) = comm.traffic().bytes_since(&before) {
        let each = bytes as f64 / ((calls.made - made_before) * options.messages()) as f64;
        record = record.with(Metric::scalar(names::BYTES_SENT, "B", each).over_ranks(Combine::Sum));
    }
    let len = options.len(comm.ranks());
    let ran = comm.resolve(&call, len * options.dtype().size(), place);
    let segment = ran.segment_bytes().filter(|_| ran.algorithm().is_plan());
    let substitute = options.forced()?.and_then(|forced| {
        let name = forced.substitute(comm.ranks(), len, options.dtype())?;
        Some(format!("at this size Open MPI runs `{name}`"))
    });
    let barrier = starter.window_refusal(&ALIGN, size_of::<i32>(), Place::Host);
    let is_queued = timing == Timing::Queued;
    let timing = match timing {
        Timing::Isolated => "isolated",
        Timing::Queued if options.cudagraph > 0 => "queued in a CUDA graph",
        Timing::Queued => "queued",
    };
    let by_nccl = ran.algorithm() == Algorithm::NCCL;
    let notes = [
        ("algorithm", Some(ran.algorithm().to_string())),
        ("segment", segment.map(|bytes| bytes.to_string())),
        ("path", calls.path().map(str::to_owned)),
        ("timing", Some(timing.to_owned())),
        ("queued_iterations", is_queued.then(|| timed.to_string())),
        ("nccl", by_nccl.then(Nccl::version).transpose()?),
        (
            "call",
            (options.algo == Algorithm::MPI).then(|| way.describe(was_raced)),
        ),
        (names::FALLBACK, substitute),
        (
            "barrier",
            barrier.map(|reason| format!("by messages, with no shared window: {reason}")),
        ),
        (names::NODES, Some(comm.nodes().to_string())),
    ];
    record.notes.extend(
        notes
            .into_iter()
            .filter_map(|(name, note)| Some((name.to_owned(), note?))),
    );
    Ok(record)
}

pub(super) fn timings(options: &Options, ranks: usize, times: Vec<f64>) -> Vec<Metric> {
    let bandwidths = [
        ("algbw", 1.0),
        ("busbw", options.collective.bus_factor(ranks)),
    ];
    let bandwidths = bandwidths.map(|(name, factor)| (name, factor * options.bytes as f64));
    let rates = bandwidths
        .into_iter()
        .filter(|(_, bytes)| *bytes > 0.0)
        .map(|(name, bytes)| Metric::rate(name, "B/s", bytes));
    [Metric::time(vec![times])]
        .into_iter()
        .chain(rates)
        .collect()
}
