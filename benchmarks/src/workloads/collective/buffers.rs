//! The memory that a timed call works on.

use anyhow::{Result, ensure};
use dmlbench_collectives::{Algorithm, Collective, Communicator, Operation, ReduceOp};
use dmlbench_kernels::{Arena, Buffer, DType, Lease, Place, Span, SpanMut, copy};

use super::options::{Memory, Options, Placement};
use super::pattern::Pattern;
use crate::workload::installed_memory;

/// Room for some calls, a slot each. Only the first slot is written and verified.
pub(super) struct Buffers {
    /// What the collective works on, or writes its result to.
    data: Lease,
    /// The elements of a slot.
    len: usize,
    /// What it reads, if it is out of place.
    input: Option<Buffer>,
    /// The input, while it is in place.
    spare: Option<Buffer>,
    /// Where a GPU's values are written and verified.
    mirror: Option<Vec<u8>>,
    /// In place, the library leaves a reduce-scatter's result first: this rank, and the ranks.
    displaced: Option<(usize, usize)>,
}

impl Buffers {
    pub(super) fn new(
        options: &Options,
        comm: &Communicator,
        place: Place,
        placement: Placement,
        slots: usize,
    ) -> Result<Self> {
        let (dtype, len) = (options.dtype(), options.len(comm.ranks()));
        let is_apart = placement == Placement::OutOfPlace;
        let copies = 1 + usize::from(is_apart && place == Place::Host);
        check_room(comm, copies * len * dtype.size())?;
        let arena = match options.memory {
            Memory::Window => comm.shared_arena(dtype, slots * len)?,
            Memory::Ordinary => Arena::zeroed(place, dtype, slots * len)?,
        };
        let input = is_apart.then(|| Buffer::zeroed(place, dtype, slots * len));
        let displaces =
            (options.algo, options.collective) == (Algorithm::MPI, Operation::ReduceScatter);
        Ok(Self {
            data: arena.lease(..)?,
            len,
            input: input.transpose()?,
            spare: None,
            mirror: (place != Place::Host).then(|| vec![0; len * dtype.size()]),
            displaced: displaces.then(|| (comm.rank(), comm.ranks())),
        })
    }

    /// Lets buffers that are in place be placed either way, if every rank has room for that.
    pub(super) fn add_spare(&mut self, comm: &Communicator) -> Result<bool> {
        let data = &self.data;
        // The library may want as much again for itself.
        let fits = check_room(comm, 4 * data.byte_len()).is_ok();
        let input = fits
            .then(|| Buffer::zeroed(data.place(), data.dtype(), data.len()).ok())
            .flatten();
        let mut all_have = [i32::from(input.is_some())];
        comm.combine(&mut all_have, ReduceOp::Min)?;
        self.spare = input.filter(|_| all_have == [1]);
        Ok(self.spare.is_some())
    }

    pub(super) fn place(&mut self, placement: Placement) {
        if self.input.is_some() != (placement == Placement::OutOfPlace) {
            std::mem::swap(&mut self.input, &mut self.spare);
        }
    }

    pub(super) fn write(&mut self, pattern: &Pattern, iteration: usize) -> Result<()> {
        let target = match &mut self.input {
            Some(input) => input.span_mut(),
            None => self.data.span_mut(),
        };
        let target = target.slice(..self.len);
        match &mut self.mirror {
            None => pattern.write(target.into_bytes()?, iteration),
            Some(mirror) => {
                pattern.write(mirror, iteration);
                copy(mirror.as_slice().into(), target.cast(DType::U8)?)?;
            }
        }
        Ok(())
    }

    /// A slot's input, if that is apart, and its output.
    pub(super) fn slot(&mut self, slot: usize) -> (Option<Span<'_>>, SpanMut<'_>) {
        let range = slot * self.len..(slot + 1) * self.len;
        let input = self.input.as_ref();
        (
            input.map(|input| input.span().slice(range.clone())),
            self.data.span_mut().slice(range),
        )
    }

    pub(super) fn run(
        &mut self,
        comm: &Communicator,
        call: &Collective,
        slot: usize,
    ) -> Result<()> {
        let is_displaced = self.displaced.is_some();
        Ok(match self.slot(slot) {
            (Some(input), data) => comm.run_from(call, input, data),
            (None, data) if is_displaced => comm.run(&call.leave_result_first(), data),
            (None, data) => comm.run(call, data),
        }?)
    }

    pub(super) fn verify(&mut self, pattern: &Pattern, iteration: usize) -> Result<()> {
        let result = match &mut self.mirror {
            None => self.data.span_mut().slice(..self.len).into_bytes()?,
            Some(mirror) => {
                copy(
                    self.data.span().slice(..self.len).cast(DType::U8)?,
                    mirror.as_mut_slice().into(),
                )?;
                mirror
            }
        };
        if let (Some((rank, ranks)), None) = (self.displaced, &self.input) {
            let block = result.len() / ranks;
            result.copy_within(..block, rank * block);
        }
        pattern.verify(result, iteration)
    }
}

/// Zeroed memory is granted before it is there, so the kernel would kill a rank later on.
fn check_room(comm: &Communicator, bytes_per_rank: usize) -> Result<()> {
    let needed = bytes_per_rank * comm.node_of(comm.rank()).len();
    let present = installed_memory()?;
    ensure!(
        needed <= present,
        "this node's ranks need {} MiB, and it has {}",
        needed >> 20,
        present >> 20
    );
    Ok(())
}
