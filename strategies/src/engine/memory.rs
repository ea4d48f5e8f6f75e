//! The allocations of a list, and leases on its slots.

use std::rc::Rc;

use dmlbench_kernels::{Arena, Lease, Result};

use super::Rank;
use crate::program::{Allocation, Contents, MemoryMap, Moment, Program, Slot};

/// Clones share everything.
#[derive(Clone)]
pub(super) struct Memory {
    pub(super) map: Rc<MemoryMap>,
    arenas: Rc<[Arena]>,
}

impl Memory {
    /// Every rank calls it, if its list has a buffer that is reduced.
    pub(super) fn new(program: &Program, rank: &mut Rank) -> crate::Result<Self> {
        let map = MemoryMap::of(program, rank.spec.hardware.on_gpu);
        let place = rank.device.info().place;
        let allocate = |&Allocation {
                            dtype,
                            len,
                            contents,
                        }: &Allocation| {
            Ok(match contents {
                Contents::Zeros => Arena::new(rank.device.alloc(dtype, len)?),
                Contents::Reduced(algorithm) => rank.comm.arena(algorithm, place, dtype, len)?,
                Contents::Rotations(rope) => Arena::new(
                    rank.device
                        .upload(rope.table(len / rope.head_width)[..].into())?,
                ),
                Contents::Multiples(step) => {
                    let values = Vec::from_iter((0..len).map(|index| (index * step) as i32));
                    Arena::new(rank.device.upload(values[..].into())?)
                }
            })
        };
        Ok(Self {
            arenas: map
                .allocations
                .iter()
                .map(allocate)
                .collect::<crate::Result<_>>()?,
            map: Rc::new(map),
        })
    }

    pub(super) fn lease(&self, slot: Slot, moment: Moment) -> Result<Lease> {
        let (allocation, range) = self.map.locate(slot, moment);
        self.arenas[allocation].lease(range)
    }

    /// The arena of a buffer that lasts for the whole training, which it has to itself.
    pub(super) fn arena(&self, slot: Slot) -> Arena {
        self.arenas[self.map.locate(slot, Moment::default()).0].clone()
    }

    pub(super) fn bytes(&self) -> usize {
        self.arenas.iter().map(Arena::byte_len).sum()
    }
}
