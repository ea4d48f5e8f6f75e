//! A stream for another library's kernels.

use super::gpu::Gpu;
use super::stream::{Priority, Stream};
use crate::Result;

/// A high-priority stream for NCCL. It is no part of the public interface.
#[doc(hidden)]
pub struct ForeignStream {
    stream: Stream,
}

// SAFETY: a stream may move between threads, and each method makes its GPU current.
unsafe impl Send for ForeignStream {}

impl ForeignStream {
    /// Creates a stream on the GPU with this ordinal.
    pub fn new(ordinal: usize) -> Result<Self> {
        let gpu = Gpu::get(ordinal)?;
        Ok(Self {
            stream: Stream::new(gpu, Priority::Communication)?,
        })
    }

    /// The UUID of its GPU.
    pub fn uuid(&self) -> Result<String> {
        self.stream.gpu.uuid()
    }

    /// Makes its GPU current on this thread, and gives its `cudaStream_t`.
    pub fn bind(&self) -> Result<*mut std::ffi::c_void> {
        self.stream.gpu.bind()?;
        Ok(self.stream.handle.cast())
    }

    /// Whether all its work has ended. Never waits.
    pub fn is_idle(&self) -> Result<bool> {
        self.stream.gpu.bind()?;
        self.stream.is_idle()
    }
}
