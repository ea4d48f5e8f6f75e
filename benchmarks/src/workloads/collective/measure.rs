//! The timing loop, which is the same for every algorithm.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use dmlbench_collectives::{Algorithm, Collective, Communicator, Operation};
use dmlbench_kernels::{Arena, Buffer, DType, Lease, Place, Precision, copy};
use dmlbench_reports::{Combine, Metric, Record, names};

use super::options::{Memory, Options, Placement};
use super::pattern::Pattern;
use crate::Rank;

/// The note that says how many nodes the ranks were on.
pub(crate) const NODES: &str = "nodes";

pub(super) fn measure(options: &Options, rank: &mut Rank<'_>) -> Result<Record> {
    let place = rank.open_device(Precision::Fp32)?.info().place;
    let comm = &match options.mpi_algorithm.as_str() {
        "default" => rank.comm.clone(),
        name => rank
            .comm
            .with_library_algorithm(options.collective, name, options.mpi_segment)?,
    };
    let call = options.call();
    let pattern = Pattern::new(options, &call.shape(comm.ranks()), comm.rank());
    let mut buffers = Buffers::new(options, comm, place)?;
    let (warmup, timed) = options.iterations(&rank.world);
    let mut times = Vec::with_capacity(timed);
    let before = comm.traffic();
    let starter = rank.unthrottled.uncounted();
    for iteration in 0..warmup + timed {
        buffers.write(&pattern, iteration)?;
        align(&starter)?;
        let start = Instant::now();
        buffers.run(comm, &call)?;
        let time = start.elapsed();
        // A rank that finishes early must not take memory bandwidth, or a core, from the others.
        align(&starter)?;
        if options.check > 0 || iteration == 0 {
            buffers.verify(&pattern, iteration)?;
        }
        times.extend((iteration >= warmup).then(|| time.as_secs_f64() / options.messages() as f64));
    }

    let mut record = rank.record();
    record.metrics = timings(options, comm.ranks(), times);
    if let Some(bytes) = comm.traffic().bytes_since(&before) {
        let each = bytes as f64 / ((warmup + timed) * options.messages()) as f64;
        record = record.with(Metric::scalar(names::BYTES_SENT, "B", each).over_ranks(Combine::Sum));
    }
    let ran = comm.resolve(&call, buffers.data.byte_len(), place);
    let segment = ran.segment_bytes().filter(|_| ran.algorithm().is_plan());
    let notes = [
        ("algorithm", Some(ran.algorithm().to_string())),
        ("segment", segment.map(|bytes| bytes.to_string())),
        ("path", comm.path().map(str::to_owned)),
        (NODES, Some(comm.nodes().to_string())),
    ];
    record.notes.extend(
        notes
            .into_iter()
            .filter_map(|(name, note)| Some((name.to_owned(), note?))),
    );
    Ok(record)
}

/// The quickest barrier there is, so that ranks start as close together as they can.
fn align(comm: &Communicator) -> Result<()> {
    Ok(comm.run(
        &Collective::allreduce(Algorithm::AUTO),
        [0i32].as_mut_slice().into(),
    )?)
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
        .map(|(name, bytes)| {
            let rates = times.iter().map(|time| bytes / time).collect();
            Metric::new(name, "B/s", vec![rates]).over_ranks(Combine::Min)
        });
    [Metric::time(vec![times.clone()])]
        .into_iter()
        .chain(rates)
        .collect()
}

struct Buffers {
    /// What the collective works on.
    data: Lease,
    /// Out of place: the input, and the part of it that is copied to `data`.
    input: Option<(Buffer, Range<usize>)>,
    /// Where a GPU's values are written and verified.
    mirror: Option<Vec<u8>>,
}

impl Buffers {
    fn new(options: &Options, comm: &Communicator, place: Place) -> Result<Self> {
        let (dtype, len) = (options.dtype(), options.len(comm.ranks()));
        // Zeroed memory is granted before it is there, so the kernel would kill a rank later on.
        let copies =
            1 + usize::from(options.placement == Placement::OutOfPlace && place == Place::Host);
        let needed = len * dtype.size() * copies * comm.node_of(comm.rank()).len();
        let present = nix::sys::sysinfo::sysinfo()?.ram_total() as usize;
        ensure!(
            needed <= present,
            "this node's ranks need {} MiB, and it has {}",
            needed >> 20,
            present >> 20
        );
        let arena = match options.memory {
            Memory::Window => comm.shared_arena(dtype, len)?,
            Memory::Ordinary => Arena::zeroed(place, dtype, len)?,
        };
        let (rank, count) = (comm.rank(), options.count(comm.ranks()));
        let given = match options.collective {
            Operation::Allgather => rank * count..(rank + 1) * count,
            Operation::Broadcast if rank != options.root => 0..0,
            _ => 0..len,
        };
        let input = match options.placement {
            Placement::InPlace => None,
            Placement::OutOfPlace => Some((Buffer::zeroed(place, dtype, len)?, given)),
        };
        let mirror = (place != Place::Host).then(|| vec![0; arena.byte_len()]);
        Ok(Self {
            data: arena.lease(..)?,
            input,
            mirror,
        })
    }

    fn write(&mut self, pattern: &Pattern, iteration: usize) -> Result<()> {
        let target = match &mut self.input {
            Some((input, _)) => input.span_mut(),
            None => self.data.span_mut(),
        };
        match &mut self.mirror {
            None => pattern.write(target.into_bytes()?, iteration),
            Some(mirror) => {
                pattern.write(mirror, iteration);
                copy(mirror.as_slice().into(), target.cast(DType::U8)?)?;
            }
        }
        Ok(())
    }

    fn run(&mut self, comm: &Communicator, call: &Collective) -> Result<()> {
        if let Some((input, given)) = &self.input {
            copy(
                input.span().slice(given.clone()),
                self.data.span_mut().slice(given.clone()),
            )?;
        }
        Ok(comm.run(call, self.data.span_mut())?)
    }

    fn verify(&mut self, pattern: &Pattern, iteration: usize) -> Result<()> {
        let Some(mirror) = &mut self.mirror else {
            return pattern.verify(self.data.span().as_bytes()?, iteration);
        };
        copy(
            self.data.span().cast(DType::U8)?,
            mirror.as_mut_slice().into(),
        )?;
        pattern.verify(mirror, iteration)
    }
}
