//! Memory on the host or a GPU, with its element type known at run time.

#![allow(unsafe_code)]

mod arena;
mod buffer;
mod dtype;
mod span;

pub use arena::{Arena, Lease};
pub use buffer::{ALIGNMENT, Buffer};
pub use dtype::{DType, Element};
pub use span::{Place, Span, SpanMut};
