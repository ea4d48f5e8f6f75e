//! NVIDIA's collectives, called in place: the baseline where each rank has a GPU of its own.

use super::{Algorithm, Definition};
use crate::Operation::{Allgather, Allreduce, Broadcast, Reduce, ReduceScatter};

pub(super) const NCCL: Algorithm = Algorithm(&Definition::runner(
    "nccl",
    &[Allreduce, Broadcast, Reduce, Allgather, ReduceScatter],
    runner::set_up,
));

#[cfg(not(feature = "cuda"))]
mod runner {
    use crate::runtime::Runner;
    use crate::{Collective, Communicator, Error, Result};

    pub(super) fn set_up(_: &Communicator, _: &Collective) -> Result<Box<dyn Runner>> {
        Err(Error::Invalid(
            "`nccl` needs a build with the `cuda` feature".into(),
        ))
    }
}

#[cfg(feature = "cuda")]
mod runner {
    use dmlbench_kernels::{ForeignStream, Place};

    use crate::error::require;
    use crate::gpu::nccl::{Nccl, UniqueId};
    use crate::runtime::{Context, Job, Progress, Runner};
    use crate::{Collective, Communicator, Error, Result};

    pub(super) fn set_up(
        communicator: &Communicator,
        collective: &Collective,
    ) -> Result<Box<dyn Runner>> {
        let place = collective.place;
        let Place::Cuda(ordinal) = place else {
            return Err(Error::Invalid(
                "`nccl` needs buffers on a GPU: use `--device cuda`".into(),
            ));
        };
        let stream = ForeignStream::new(ordinal)?;
        let gpus = communicator.allgather_bytes(stream.uuid()?.as_bytes())?;
        for (rank, gpu) in gpus.iter().enumerate() {
            let first = gpus.iter().position(|other| other == gpu).unwrap_or(rank);
            require!(
                first == rank,
                "`nccl` needs a GPU for each rank, but ranks {first} and {rank} share one; use `ring`"
            );
        }
        let (rank, ranks) = (communicator.rank(), communicator.ranks());
        let mut id = if rank == 0 {
            UniqueId::generate()?
        } else {
            UniqueId([0; 128])
        };
        let shared = communicator.broadcast_bytes(0, id.0.to_vec())?;
        id.0.copy_from_slice(&shared);
        // Connecting blocks, so nobody may still be waiting for this rank.
        communicator.barrier()?;
        Ok(Box::new(NcclRunner {
            nccl: Nccl::connect(stream, id, rank, ranks)?,
            place,
        }))
    }

    struct NcclRunner {
        nccl: Nccl,
        place: Place,
    }

    impl Runner for NcclRunner {
        fn begin(&mut self, job: &Job, context: &mut Context) -> Result<()> {
            let (place, found) = (self.place, job.data.place());
            require!(
                found == place,
                "`nccl` was set up on {place}, but this buffer is on {found}"
            );
            context.traffic.uncounted += 1;
            self.nccl.start(&job.collective, job.data, &job.counts)
        }

        fn advance(&mut self, _: &mut Context) -> Result<Progress> {
            Ok(Progress::of(self.nccl.is_done()?, false))
        }

        fn path(&self) -> &'static str {
            "NCCL"
        }

        fn reaches_gpu(&self, _: &Job) -> bool {
            true
        }
    }
}
