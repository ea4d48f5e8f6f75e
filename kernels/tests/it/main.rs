//! Tests of the kernels through the public interface.

mod buffers;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod memory;
mod optimizer;
mod reference;
mod special_values;
mod transformer;
