//! The CUDA device: our kernels in `cu/`, cuBLASLt for products, cuDNN for convolutions
//! and fused attention.
//!
//! Invariant of the whole module: an address reaches a kernel or a library only
//! from a span whose place, type and length `check.rs` has accepted.

#![allow(unsafe_code)]

mod blas;
mod compile;
mod conv;
mod conv_graph;
mod dense;
mod descriptor;
mod device;
mod dnn;
mod foreign;
mod gpu;
mod kernels;
mod lane;
mod launch;
mod memory;
mod optimizer;
mod queue;
mod status;
mod stream;
mod transformer;
mod tune;
mod version;

pub(crate) use device::{check_present, open};
pub use foreign::ForeignStream;
pub(crate) use memory::{allocate, allocate_pinned, copy, reduce};
pub(crate) use stream::{Event, Graph};
