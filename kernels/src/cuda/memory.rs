//! Allocations and copies, and the stream on which a thread communicates.

use std::cell::RefCell;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};

use super::gpu::Gpu;
use super::launch::Tensor;
use super::status::Status;
use super::stream::{Priority, Stream};
use crate::{Error, Place, Reduction, Result, Span, SpanMut};

type Allocation = (*mut u8, Box<dyn Send + Sync>);

/// Plain `cuMemAlloc` memory: CUDA-aware MPI cannot share the stream-ordered kind.
struct DeviceMemory(&'static Gpu, sys::CUdeviceptr);

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        if self.0.bind().is_ok() {
            // SAFETY: allocated in `allocate`; the driver first waits for queued work.
            unsafe { sys::cuMemFree_v2(self.1) };
        }
    }
}

struct PinnedMemory(&'static Gpu, usize);

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        if self.0.bind().is_ok() {
            // SAFETY: allocated in `allocate_pinned`; every copy of host memory has been waited for.
            unsafe { sys::cuMemFreeHost(std::ptr::with_exposed_provenance_mut(self.1)) };
        }
    }
}

fn allocated(status: CUresult, place: Place, bytes: usize) -> Result<()> {
    match status {
        // The driver calls an absurd size invalid.
        CUresult::CUDA_ERROR_OUT_OF_MEMORY | CUresult::CUDA_ERROR_INVALID_VALUE => {
            Err(Error::OutOfMemory { place, bytes })
        }
        status => status.to("allocate memory"),
    }
}

pub(crate) fn allocate(ordinal: usize, bytes: usize) -> Result<Allocation> {
    let gpu = Gpu::get(ordinal)?;
    let mut address = 0;
    // SAFETY: the pointer is to a local.
    let status = unsafe { sys::cuMemAlloc_v2(&raw mut address, bytes.max(1)) };
    allocated(status, gpu.place(), bytes)?;
    let owner = Box::new(DeviceMemory(gpu, address));
    let whole = Tensor {
        address: address as usize,
        len: bytes,
        dtype: crate::DType::U8,
    };
    communicate(ordinal, &mut |stream| stream.clear(whole))?;
    Ok((whole.pointer().cast(), owner))
}

pub(crate) fn allocate_pinned(ordinal: usize, bytes: usize) -> Result<Allocation> {
    let gpu = Gpu::get(ordinal)?;
    let mut address = null_mut();
    // SAFETY: the pointer is to a local, and the zeros go into the new allocation.
    // It is not write-combined, which the host would be slow to read.
    unsafe {
        allocated(
            sys::cuMemHostAlloc(
                &raw mut address,
                bytes.max(1),
                sys::CU_MEMHOSTALLOC_PORTABLE,
            ),
            Place::Host,
            bytes,
        )?;
        address.cast::<u8>().write_bytes(0, bytes);
    }
    Ok((
        address.cast(),
        Box::new(PinnedMemory(gpu, address.expose_provenance())),
    ))
}

pub(crate) fn copy(ordinal: usize, source: Span, target: SpanMut) -> Result<()> {
    let target = Tensor::from(target);
    communicate(ordinal, &mut |stream| stream.copy(source.into(), target))
}

pub(crate) fn reduce(
    ordinal: usize,
    reduction: Reduction,
    inputs: &[Span],
    output: SpanMut,
) -> Result<()> {
    let output = Tensor::from(output);
    communicate(ordinal, &mut |stream| {
        stream.reduce(reduction, inputs, output)
    })
}

/// Runs `work` on this thread's communication stream for a GPU, and waits for it.
fn communicate(ordinal: usize, work: &mut dyn FnMut(&Stream) -> Result<()>) -> Result<()> {
    thread_local! {
        static STREAMS: RefCell<Vec<Stream>> = const { RefCell::new(Vec::new()) };
    }
    STREAMS.with_borrow_mut(|streams| {
        let known = streams
            .iter()
            .position(|stream| stream.gpu.ordinal == ordinal);
        if known.is_none() {
            streams.push(Stream::new(Gpu::get(ordinal)?, Priority::Communication)?);
        }
        let stream = &streams[known.unwrap_or(streams.len() - 1)];
        stream.gpu.bind()?;
        work(stream)?;
        stream.synchronize()
    })
}

impl Stream {
    /// Queues a copy. If it involves the host, wait for it before that borrow ends.
    pub(super) fn copy(&self, source: Tensor, target: Tensor) -> Result<()> {
        if source.len == 0 {
            return Ok(());
        }
        if source.dtype != target.dtype {
            return self.convert(source, target, false);
        }
        // SAFETY: both have this size, and with unified addressing the driver finds their places.
        unsafe {
            sys::cuMemcpyAsync(
                target.address as u64,
                source.address as u64,
                source.byte_len(),
                self.handle,
            )
        }
        .to("copy memory")
    }

    pub(super) fn clear(&self, target: Tensor) -> Result<()> {
        if target.len == 0 {
            return Ok(());
        }
        // SAFETY: the target has this size, on this GPU.
        unsafe { sys::cuMemsetD8Async(target.address as u64, 0, target.byte_len(), self.handle) }
            .to("clear memory")
    }
}
