//! Owned memory.
//!
//! Invariant: the region stays valid, and is the buffer's alone, until its owner drops.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::fmt;

use super::span::{Region, region_accessors};
use super::{DType, HUGE_PAGE, Place, Span, SpanMut};
use crate::{Error, Result};

/// Every allocation starts at a multiple of this many bytes. Start each tensor
/// of an arena at such a multiple too: the fastest GPU kernels need it.
pub const ALIGNMENT: usize = 256;

/// An owned run of elements on the host or a GPU.
pub struct Buffer {
    pub(super) region: Region,
    _owner: Box<dyn Send + Sync>,
}

impl Buffer {
    /// Allocates `len` zeros.
    pub fn zeroed(place: Place, dtype: DType, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(dtype.size());
        let (address, owner) = match place {
            Place::Host => {
                HostAllocation::zeroed(bytes).ok_or(Error::OutOfMemory { place, bytes })?
            }
            Place::Cuda(ordinal) => crate::cuda::allocate(ordinal, bytes)?,
        };
        Ok(Self {
            region: Region {
                address,
                len,
                dtype,
                place,
            },
            _owner: owner,
        })
    }

    /// Allocates `len` zeros on the host, page-locked so that copies to and
    /// from the GPU with this ordinal run at the bus's full speed.
    #[doc(hidden)]
    pub fn pinned(ordinal: usize, dtype: DType, len: usize) -> Result<Self> {
        let (address, owner) =
            crate::cuda::allocate_pinned(ordinal, len.saturating_mul(dtype.size()))?;
        Ok(Self {
            region: Region {
                address,
                len,
                dtype,
                place: Place::Host,
            },
            _owner: owner,
        })
    }

    /// Wraps memory allocated elsewhere, such as part of an MPI shared window.
    ///
    /// # Safety
    /// `address` must be valid, initialised and aligned for `len` elements at
    /// `place` until `owner` is dropped. Nothing else may write the elements
    /// while a span of them is live, nor read them while a `SpanMut` is.
    #[doc(hidden)]
    pub unsafe fn from_raw_parts(
        address: *mut u8,
        len: usize,
        dtype: DType,
        place: Place,
        owner: Box<dyn Send + Sync>,
    ) -> Self {
        Self {
            region: Region {
                address,
                len,
                dtype,
                place,
            },
            _owner: owner,
        }
    }

    region_accessors!();

    /// Borrows the elements.
    pub fn span(&self) -> Span<'_> {
        Span::new(self.region)
    }

    /// Borrows the elements for writing.
    pub fn span_mut(&mut self) -> SpanMut<'_> {
        SpanMut::new(self.region)
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Buffer({} {} on {})",
            self.len(),
            self.dtype(),
            self.place()
        )
    }
}

struct HostAllocation {
    region: Region,
    layout: Layout,
}

impl HostAllocation {
    fn zeroed(bytes: usize) -> Option<(*mut u8, Box<dyn Send + Sync>)> {
        // Aligned by hand: with a small alignment this is `calloc`, whose pages
        // cost nothing until the thread that uses them touches them.
        let alignment = if bytes < HUGE_PAGE {
            ALIGNMENT
        } else {
            HUGE_PAGE
        };
        let layout = Layout::array::<u8>(bytes.checked_add(alignment)?).ok()?;
        // SAFETY: the layout's size is not zero.
        let address = unsafe { alloc_zeroed(layout) };
        if address.is_null() {
            return None;
        }
        let region = Region {
            address,
            len: layout.size(),
            dtype: DType::U8,
            place: Place::Host,
        };
        let aligned = address.map_addr(|address| address.next_multiple_of(alignment));
        Some((aligned, Box::new(Self { region, layout })))
    }
}

impl Drop for HostAllocation {
    fn drop(&mut self) {
        // SAFETY: allocated in `zeroed` with this layout.
        unsafe { dealloc(self.region.address, self.layout) }
    }
}
