//! NCCL's calls, queued on a stream and ordered by events, so that the host need not wait.

use std::sync::Arc;

use dmlbench_kernels::{Mark, Place, Replay, Span, SpanMut};

use super::Communicator;
use crate::error::require;
use crate::gpu::nccl::{self, Connection, LaunchId, UniqueId};
use crate::region::Region;
use crate::runtime::Engine;
use crate::{Collective, Error, Result};

/// A group's NCCL communicator. All of a rank's share one stream, so ranks that have several
/// groups in common must make their calls in one order.
///
/// As with a [`Device`](dmlbench_kernels::Device), a call only queues its work: nothing else may
/// touch the memory before a later [`mark`](Self::mark) is reached.
#[doc(hidden)]
#[derive(Clone)]
pub struct Nccl {
    communicator: Communicator,
    connection: Arc<Connection>,
}

impl Communicator {
    /// A handle on which `auto` never chooses NCCL, nor on its subgroups.
    #[doc(hidden)]
    pub fn without_nccl(&self) -> Self {
        Self {
            allows_nccl: false,
            ..self.clone()
        }
    }

    /// Whether `auto` may choose NCCL for buffers at `place`. All ranks call this.
    #[doc(hidden)]
    pub fn suits_nccl(&self, place: Place) -> Result<bool> {
        match place {
            Place::Cuda(ordinal) if self.allows_nccl && self.ranks() > 1 => {
                Ok(self.nccl_obstacle(ordinal)?.is_none())
            }
            _ => Ok(false),
        }
    }

    /// Connects the group, unless it is connected. All ranks call this, each with its own GPU.
    #[doc(hidden)]
    pub fn nccl(&self, place: Place) -> Result<Nccl> {
        Ok(Nccl {
            connection: self.connection(place)?,
            communicator: self.clone(),
        })
    }

    pub(crate) fn connection(&self, place: Place) -> Result<Arc<Connection>> {
        let Place::Cuda(ordinal) = place else {
            return Err(Error::Invalid(
                "`nccl` needs buffers on a GPU: use `--device cuda`".into(),
            ));
        };
        require!(self.allows_nccl, "--link cannot throttle NCCL");
        if let Some(obstacle) = self.nccl_obstacle(ordinal)? {
            return Err(Error::Invalid(obstacle.to_owned()));
        }
        if let Some(known) = self.engine()?.nccl.find(self.members(), place) {
            return Ok(known);
        }
        let mut id = match self.rank() {
            0 => UniqueId::generate()?,
            _ => UniqueId([0; 128]),
        };
        let shared = self.broadcast_bytes(0, id.0.to_vec())?;
        id.0.copy_from_slice(&shared);
        // Connecting blocks, so nobody may still be waiting for this rank.
        self.barrier()?;
        let seat = (self.members(), self.rank());
        let connection = self.guarded(&mut *self.engine()?, |engine| {
            engine.nccl.connect(self.launch_id(), id, seat, ordinal)
        })?;
        // Nor may a kernel start while another rank of this process still allocates.
        self.barrier()?;
        Ok(connection)
    }

    /// Why this group cannot use NCCL. The first call asks every rank.
    fn nccl_obstacle(&self, ordinal: usize) -> Result<Option<&str>> {
        let known = &self.membership.nccl_obstacle;
        if known.get().is_none() {
            let gpu = self.engine()?.nccl.stream(ordinal)?.uuid()?;
            let gpus = self.allgather_bytes(gpu.as_bytes())?;
            let fault = nccl::version().err().map(|error| error.to_string());
            let faults = self.allgather_bytes(fault.unwrap_or_default().as_bytes())?;
            known.get_or_init(|| missing_library(&faults).or_else(|| shared_gpu(&gpus)));
        }
        Ok(known.get().and_then(Option::as_deref))
    }

    pub(super) fn launch_id(&self) -> LaunchId {
        LaunchId(Arc::as_ptr(&self.rank.world).addr())
    }
}

fn missing_library(faults: &[Vec<u8>]) -> Option<String> {
    let rank = faults.iter().position(|fault| !fault.is_empty())?;
    let fault = String::from_utf8_lossy(&faults[rank]);
    Some(format!("rank {rank} cannot use `nccl`: {fault}"))
}

fn shared_gpu(gpus: &[Vec<u8>]) -> Option<String> {
    let mut owners = std::collections::HashMap::new();
    gpus.iter().enumerate().find_map(|(rank, gpu)| {
        let first = owners.insert(gpu, rank)?;
        Some(format!(
            "`nccl` needs a GPU for each rank, but ranks {first} and {rank} share one; use `ring`"
        ))
    })
}

impl Nccl {
    /// What [`Communicator::path`] calls it.
    pub const PATH: &str = "NCCL";

    /// The library's version, such as `2.28.9`.
    pub fn version() -> Result<String> {
        nccl::version()
    }

    /// Queues `collective`, whatever algorithm it names. Out of place it reads `input`, which is
    /// laid out like `data`. `counts` are the lengths of an allgather's blocks, if they differ.
    pub fn queue(
        &self,
        collective: &Collective,
        input: Option<Span>,
        data: SpanMut,
        counts: &[usize],
    ) -> Result<()> {
        let (input, data) = (input.map(Region::reading), Region::of(data));
        let ranks = self.communicator.ranks();
        let algorithm = crate::Algorithm::NCCL;
        Collective {
            algorithm,
            ..*collective
        }
        .check(ranks)?;
        collective.check_lengths(ranks, data.len(), counts)?;
        self.connection.check_place(data)?;
        require!(
            input.is_none_or(|input| input.is_like(data)),
            "the input must have the place, the type and the length of the output"
        );
        self.call(|engine| {
            engine.traffic.uncounted += u64::from(self.communicator.counted);
            self.connection.queue(collective, input, data, counts)
        })
    }

    /// Queues a send, which holds up the stream until it is received.
    pub fn send(&self, to: usize, data: Span) -> Result<()> {
        let data = self.message(to, Region::reading(data))?;
        self.call(|engine| {
            if self.communicator.counted {
                engine.traffic.count(data);
            }
            self.connection.send(data, to)
        })
    }

    /// Queues a receive of exactly this length.
    pub fn receive(&self, from: usize, into: SpanMut) -> Result<()> {
        let into = self.message(from, Region::of(into))?;
        self.call(|_| self.connection.receive(into, from))
    }

    fn message(&self, peer: usize, data: Region) -> Result<Region> {
        self.communicator.check_peer(Some(peer))?;
        self.connection.check_place(data)?;
        Ok(data)
    }

    /// Launches the calls that `body` makes as one, so that none of them waits for another.
    pub fn group(&self, body: impl FnOnce() -> Result<()>) -> Result<()> {
        nccl::group(body)
    }

    /// Makes later calls wait for `mark`, on the GPU.
    pub fn wait_for(&self, mark: &Mark) -> Result<()> {
        Ok(self.connection.stream.wait_for(mark)?)
    }

    /// Sets `mark` to the moment when the calls so far have ended.
    pub fn mark(&self, mark: &mut Mark) -> Result<()> {
        Ok(self.connection.stream.mark(mark)?)
    }

    /// Records the calls that `body` makes as a CUDA graph, without running them.
    pub fn record(&self, body: impl FnOnce() -> Result<()>) -> Result<Replay> {
        self.connection.stream.record(body)
    }

    /// Queues the calls of a graph.
    pub fn launch(&self, graph: &Replay) -> Result<()> {
        Ok(self.connection.stream.launch(graph)?)
    }

    /// Waits until the calls so far have ended.
    pub fn synchronize(&self) -> Result<()> {
        let communicator = &self.communicator;
        communicator.block_until(communicator.engine()?, |_| {
            let idle = self.connection.stream.is_idle()?;
            self.connection.check()?;
            Ok(idle.then_some(()))
        })
    }

    fn call(&self, call: impl FnOnce(&mut Engine) -> Result<()>) -> Result<()> {
        self.communicator
            .guarded(&mut *self.communicator.engine()?, call)
    }
}
