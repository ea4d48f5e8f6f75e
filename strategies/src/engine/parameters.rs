//! The weights of one stage, with their gradient and the optimizer's state, in flat arenas.

use std::ops::Range;

use dmlbench_kernels::{
    ALIGNMENT, Arena, Buffer, DType, Device, Lease, Result, Sgd, Span, SpanMut, Update,
};

use super::{Origin, Rank, Snapshot};
use crate::Options;
use crate::model::Model;

/// Every bucket starts at a multiple of this many elements, which suits 16-bit shadows too.
/// Nothing is padded inside a bucket, so that padding is never sent.
const ALIGNED: usize = ALIGNMENT / 2;

/// All arenas share one set of offsets, so a bucket is the same range in each.
pub(crate) struct Parameters {
    pub(crate) weights: Arena,
    pub(crate) gradient: Arena,
    pub(crate) rule: Sgd,
    velocity: Option<Buffer>,
    /// What layers read in place of the weights, in a 16-bit precision.
    shadow: Option<Arena>,
    /// Earlier versions of what layers read.
    stash: Vec<Arena>,
    offsets: Offsets,
}

/// Where each layer of a stage lies in its arenas.
pub(super) struct Offsets {
    first_layer: usize,
    ranges: Vec<Range<usize>>,
}

impl Offsets {
    pub(super) fn new(
        model: &Model,
        layers: Range<usize>,
        starts_bucket: impl Fn(usize) -> bool,
    ) -> Self {
        let mut end = 0_usize;
        let place = |layer: usize| {
            let start = if starts_bucket(layer) {
                end.next_multiple_of(ALIGNED)
            } else {
                end
            };
            end = start + model.layers()[layer].parameters().len();
            start..end
        };
        Self {
            first_layer: layers.start,
            ranges: layers.map(place).collect(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.ranges.last().map_or(0, |range| range.end)
    }
}

impl Parameters {
    /// `gradient` comes from the caller, because collectives may want it in special memory.
    pub(super) fn new(
        device: &dyn Device,
        offsets: Offsets,
        gradient: Arena,
        rule: Sgd,
        stashes: usize,
    ) -> Result<Self> {
        let dtype = device.info().precision.dtype();
        let buffer = |dtype| device.alloc(dtype, offsets.len());
        let arena = |dtype| buffer(dtype).map(Arena::new);
        Ok(Self {
            weights: arena(DType::F32)?,
            gradient,
            rule,
            velocity: (rule.momentum != 0.0)
                .then(|| buffer(DType::F32))
                .transpose()?,
            shadow: (dtype != DType::F32).then(|| arena(dtype)).transpose()?,
            stash: (0..stashes).map(|_| arena(dtype)).collect::<Result<_>>()?,
            offsets,
        })
    }

    /// All of a model, laid out as it says.
    pub(crate) fn whole(device: &dyn Device, options: &Options) -> Result<Self> {
        let offsets = Offsets::new(&options.model, 0..options.model.layers().len(), |_| false);
        let gradient = Arena::new(device.alloc(DType::F32, offsets.len())?);
        Self::new(device, offsets, gradient, options.rule(), 0)
    }

    /// Goes back to the state that a group's training starts from.
    pub(crate) fn initialise(&mut self, this: &mut Rank, group: usize) -> crate::Result<()> {
        let (first, mut origin) = (self.offsets.first_layer, Origin::open(this.options, group)?);
        for layer in first..first + self.offsets.ranges.len() {
            self.import(this.device, layer, &origin.layer(layer)?)?;
        }
        Ok(())
    }

    /// Where some consecutive layers lie in the arenas.
    pub(crate) fn range(&self, layers: Range<usize>) -> Range<usize> {
        let Offsets {
            first_layer,
            ranges,
        } = &self.offsets;
        ranges[layers.start - first_layer].start..ranges[layers.end - 1 - first_layer].end
    }

    /// A layer's weights and bias as its kernels read them: the latest, or a stashed version.
    pub(super) fn read(&self, layer: usize, stashed: Option<usize>) -> Result<Lease> {
        let latest = self.shadow.as_ref().unwrap_or(&self.weights);
        let arena = stashed.map_or(latest, |slot| &self.stash[slot]);
        arena.lease(self.range(layer..layer + 1))
    }

    pub(super) fn stash(&mut self, device: &mut dyn Device, slot: usize) -> Result<()> {
        let latest = self.shadow.as_ref().unwrap_or(&self.weights).lease(..)?;
        device.copy(latest.span(), self.stash[slot].lease(..)?.span_mut())
    }

    /// One optimizer step on a range, with `scale` times its own gradient.
    pub(crate) fn descend(
        &mut self,
        device: &mut dyn Device,
        range: Range<usize>,
        scale: f32,
    ) -> Result<()> {
        let gradient = self.gradient.lease(range.clone())?;
        self.descend_along(device, range, gradient.span(), scale)
    }

    /// One optimizer step on a range, with `scale` times any gradient.
    pub(crate) fn descend_along(
        &mut self,
        device: &mut dyn Device,
        range: Range<usize>,
        gradient: Span,
        scale: f32,
    ) -> Result<()> {
        let mut shadow = self
            .shadow
            .as_ref()
            .map(|arena| arena.lease(range.clone()))
            .transpose()?;
        device.update(Update {
            rule: Sgd {
                gradient_scale: scale,
                ..self.rule
            },
            gradient,
            weights: self.weights.lease(range.clone())?.span_mut(),
            velocity: self
                .velocity
                .as_mut()
                .map(|buffer| buffer.span_mut().slice(range)),
            shadow: shadow.as_mut().map(Lease::span_mut),
        })
    }

    /// Must follow any change to a range of [`Self::weights`] other than a descent.
    pub(crate) fn weights_changed(
        &mut self,
        device: &mut dyn Device,
        range: Range<usize>,
    ) -> Result<()> {
        let Some(shadow) = &self.shadow else {
            return Ok(());
        };
        let weights = self.weights.lease(range.clone())?;
        device.copy(weights.span(), shadow.lease(range)?.span_mut())
    }

    /// Copies one layer's state to the host.
    pub(crate) fn export(&self, device: &mut dyn Device, layer: usize) -> Result<Snapshot> {
        let range = self.range(layer..layer + 1);
        device.synchronize()?;
        let velocity = self
            .velocity
            .as_ref()
            .map(|buffer| buffer.span().slice(range.clone()).to_vec());
        Ok(Snapshot {
            weights: self.weights.lease(range)?.span().to_vec()?,
            velocity: velocity.transpose()?.unwrap_or_default(),
        })
    }

    /// Replaces one layer's state. A snapshot with no velocity starts from rest.
    pub(crate) fn import(
        &mut self,
        device: &mut dyn Device,
        layer: usize,
        state: &Snapshot,
    ) -> Result<()> {
        let range = self.range(layer..layer + 1);
        device.copy(
            state.weights[..].into(),
            self.weights.lease(range.clone())?.span_mut(),
        )?;
        if let Some(velocity) = &mut self.velocity {
            let velocity: SpanMut = velocity.span_mut().slice(range.clone());
            match state.velocity.is_empty() {
                true => device.clear(velocity)?,
                false => device.copy(state.velocity[..].into(), velocity)?,
            }
        }
        self.weights_changed(device, range)
    }

    pub(crate) fn bytes(&self) -> usize {
        let arenas = [&self.weights, &self.gradient]
            .into_iter()
            .chain(&self.shadow)
            .chain(&self.stash);
        arenas.map(Arena::byte_len).sum::<usize>()
            + self.velocity.as_ref().map_or(0, Buffer::byte_len)
    }
}
