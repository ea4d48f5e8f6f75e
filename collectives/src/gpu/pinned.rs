//! Page-locked host memory that stands in for a region on a GPU.

use dmlbench_kernels::{Buffer, DType, Place};

use crate::Result;
use crate::region::Region;

/// Smaller buffers are not worth an allocation each.
const LEAST_BYTES: usize = 64 << 10;

/// Buffers to use again: locking pages takes milliseconds.
#[derive(Default)]
pub(crate) struct PinnedPool(Vec<Buffer>);

/// A host region with the type and length of one on a GPU.
pub(crate) struct StandIn {
    pub(crate) host: Region,
    pub(crate) device: Region,
    buffer: Buffer,
}

impl PinnedPool {
    /// A stand-in with unspecified values, unless `region` is on the host already.
    pub(crate) fn stand_in(&mut self, region: Region) -> Result<Option<StandIn>> {
        let Place::Cuda(ordinal) = region.place() else {
            return Ok(None);
        };
        let bytes = region.bytes().next_power_of_two().max(LEAST_BYTES);
        let mut buffer = match self.0.iter().position(|spare| spare.len() == bytes) {
            Some(index) => self.0.swap_remove(index),
            None => Buffer::pinned(ordinal, DType::U8, bytes)?,
        };
        let host = Region::of(buffer.span_mut()).view_like(0, region);
        Ok(Some(StandIn {
            host,
            device: region,
            buffer,
        }))
    }

    /// A stand-in with the values of `region`, unless that is on the host already.
    pub(crate) fn download(&mut self, region: Region) -> Result<Option<StandIn>> {
        let stand_in = self.stand_in(region)?;
        if let Some(stand_in) = &stand_in {
            stand_in.host.copy_from(region)?;
        }
        Ok(stand_in)
    }

    /// Takes a stand-in back, after copying its first `bytes` to the GPU.
    pub(crate) fn upload(&mut self, stand_in: StandIn, bytes: usize) -> Result<()> {
        stand_in
            .device
            .copy_from(stand_in.host.view(0, DType::U8, bytes))?;
        self.0.push(stand_in.buffer);
        Ok(())
    }
}
