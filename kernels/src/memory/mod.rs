//! Memory on the host or a GPU, with its element type known at run time.

#![allow(unsafe_code)]

mod arena;
mod buffer;
mod dtype;
mod huge_pages;
mod span;

pub use arena::{Arena, Lease};
pub use buffer::{ALIGNMENT, Buffer};
pub use dtype::{DType, Element};
pub(crate) use huge_pages::{HUGE_PAGE, prefer_huge_pages};
pub use span::{Place, Span, SpanMut};
