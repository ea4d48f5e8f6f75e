//! A rank's weights, gradient and optimizer's state, for those who use them outside its list.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use dmlbench_collectives::{Algorithm, Collective, Communicator};
use dmlbench_kernels::{Arena, DType, Device, Result, Span};

use super::kernels::Binding;
use super::memory::Memory;
use super::{Origin, Rank};
use crate::optimizer::{Held, Optimizer, ParameterSlots};
use crate::program::{Contents, Kernel, Moment, Program, Slot};
use crate::state::Snapshot;
use crate::{Error, Spec};

pub(crate) struct Parameters {
    /// Of all layers that are not sharded.
    pub(crate) weights: Arena,
    pub(crate) gradient: Arena,
    optimizer: Optimizer,
    slots: ParameterSlots,
    memory: Memory,
    /// By their members: the groups that have put a layer together.
    groups: RefCell<HashMap<Vec<usize>, Communicator>>,
}

impl Parameters {
    pub(super) fn new(spec: &Spec, slots: ParameterSlots, memory: &Memory) -> Self {
        Self {
            weights: memory.arena(slots.flat.weights),
            gradient: memory.arena(slots.flat.gradient),
            optimizer: spec.optimizer,
            slots,
            memory: memory.clone(),
            groups: RefCell::default(),
        }
    }

    /// All of a model that has no list, laid out as it says.
    pub(crate) fn whole(rank: &mut Rank) -> crate::Result<Self> {
        let (spec, mut program) = (rank.spec, Program::default());
        let layers = Vec::from_iter(0..spec.model.depth());
        let held = (&layers[..], Default::default());
        let slots = ParameterSlots::declare(spec, held, &[], Contents::Zeros, &mut program);
        Ok(Self::new(spec, slots, &Memory::new(&program, rank)?))
    }

    /// Goes back to the state that a group's training starts from.
    pub(crate) fn initialise(&self, rank: &mut Rank, group: usize) -> crate::Result<()> {
        let mut origin = Origin::open(rank.spec, group)?;
        for &layer in self.slots.held.keys() {
            self.import(rank, layer, origin.layer(layer)?)?;
        }
        Ok(self.set_steps_taken(rank.device, rank.spec.steps.before)?)
    }

    /// Tells the optimizer how many steps the whole training has taken.
    pub(crate) fn set_steps_taken(&self, device: &mut dyn Device, steps: usize) -> Result<()> {
        let Some(scalars) = self.slots.scalars else {
            return Ok(());
        };
        let mut count = self.memory.arena(scalars).lease(..1)?;
        device.copy([steps as f64][..].into(), count.span_mut())
    }

    fn run(
        &self,
        device: &mut dyn Device,
        kernels: impl IntoIterator<Item = Kernel>,
        gradient: Option<Span>,
    ) -> Result<()> {
        let binding = Binding {
            memory: &self.memory,
            moment: Moment::default(),
            gradient,
        };
        (kernels.into_iter()).try_for_each(|kernel| binding.run(device, &kernel, None))
    }

    /// One step of the optimizer on all weights, along `scale` times any gradient.
    pub(crate) fn descend(
        &self,
        device: &mut dyn Device,
        gradient: Span,
        scale: f32,
    ) -> Result<()> {
        let (optimizer, slots) = (&self.optimizer, &self.slots);
        let kernels = [
            optimizer.norm(slots, 0, slots.flat.gradient),
            optimizer.advance(slots, scale),
            Some(optimizer.update(slots, slots.flat, scale)),
        ];
        self.run(device, kernels.into_iter().flatten(), Some(gradient))
    }

    /// Must follow any change to a range of [`Self::weights`] other than a descent.
    pub(crate) fn weights_changed(
        &self,
        device: &mut dyn Device,
        range: Range<usize>,
    ) -> Result<()> {
        self.run(device, self.slots.flat.part(range).refresh(), None)
    }

    /// Copies all of one layer's state to the host. If ranks divide it, they all call this.
    pub(crate) fn export(&self, rank: &mut Rank, layer: usize) -> crate::Result<Snapshot> {
        let held = &self.slots.held[&layer];
        rank.device.synchronize()?;
        // What the layer reads is taken where it is exact, so that replicas can be compared.
        let weights = held.values.filter(|values| values.dtype == DType::F32);
        let state = held.owned.state.iter().flatten();
        Ok(Snapshot {
            weights: self.collect(rank, layer, weights.unwrap_or(held.owned.weights))?,
            state: state
                .map(|&slot| self.collect(rank, layer, slot))
                .collect::<crate::Result<_>>()?,
        })
    }

    /// One value for each of a layer's parameters, from what `slot` has of them on each rank.
    fn collect(&self, rank: &Rank, layer: usize, slot: Slot) -> crate::Result<Vec<f32>> {
        let Held {
            len, shard, owned, ..
        } = &self.slots.held[&layer];
        let mut values = self
            .memory
            .lease(slot, Moment::default())?
            .span()
            .to_vec()?;
        if let Some(shard) = shard.as_ref().filter(|_| slot.len == owned.weights.len) {
            values = self.allgather(rank, shard.members.to_vec(), &values)?;
        }
        values.truncate(*len);
        let Some(model) = rank.spec.model.transformer() else {
            return Ok(values);
        };
        let cell = rank.spec.parallelism.tensor.cell_of(rank.comm.rank());
        if cell.len() > 1 {
            values = self.allgather(rank, cell.clone().collect(), &values)?;
        }
        model.join(layer, cell.len(), &values).ok_or_else(|| {
            Error::Wrong(format!(
                "ranks {cell:?} ended with different copies of what they share of layer {layer}"
            ))
        })
    }

    fn allgather(&self, rank: &Rank, members: Vec<usize>, own: &[f32]) -> crate::Result<Vec<f32>> {
        let (mut all, mut groups) = (own.repeat(members.len()), self.groups.borrow_mut());
        let group = match groups.entry(members) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let group = rank.comm.subgroup(new.key())?.uncounted();
                new.insert(group)
            }
        };
        group.run(
            &Collective::allgather(Algorithm::RING),
            all.as_mut_slice().into(),
        )?;
        Ok(all)
    }

    /// Replaces one layer's state by this rank's part of `snapshot`.
    pub(crate) fn import(
        &self,
        rank: &mut Rank,
        layer: usize,
        mut snapshot: Snapshot,
    ) -> Result<()> {
        let (held, cell) = (&self.slots.held[&layer], rank.spec.parallelism.tensor.ranks);
        let shards = held.shard.as_ref().map_or(1, |shard| shard.members.len());
        for values in snapshot.parts_mut() {
            if let Some(model) = rank.spec.model.transformer() {
                *values = model.divide(layer, (cell, rank.comm.rank() % cell), values);
            }
            values.resize(shards * held.owned.weights.len, 0.0);
        }
        let (device, lease) = (&mut *rank.device, |slot| {
            self.memory.lease(slot, Moment::default())
        });
        let slots = [held.owned.weights]
            .into_iter()
            .chain(held.owned.state.into_iter().flatten());
        let mut parts = snapshot.parts();
        for slot in slots {
            match parts.next() {
                Some(values) => {
                    device.copy(values[held.owned_range()].into(), lease(slot)?.span_mut())?
                }
                None => device.clear(lease(slot)?.span_mut())?,
            }
        }
        let Some(values) = held.values.filter(|_| shards > 1) else {
            return self.run(device, held.owned.refresh(), None);
        };
        // Only a copy within the device converts.
        let all = device.upload(snapshot.weights[..].into())?;
        device.copy(all.span(), lease(values)?.span_mut())?;
        device.synchronize()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.memory.bytes()
    }
}
