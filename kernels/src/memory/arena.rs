//! One allocation, lent out in disjoint ranges.
//!
//! Invariant: the ranges in `leased` are disjoint, and each live, non-empty
//! lease lies in one of them.

use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use parking_lot::Mutex;

use super::span::{Region, region_accessors};
use super::{Buffer, DType, Place, Span, SpanMut};
use crate::{Error, Result};

/// A buffer whose ranges are lent out at run time, so that an operation in
/// flight can own one range while kernels write the others. Clones share it.
#[derive(Debug, Clone)]
pub struct Arena {
    region: Region,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    _buffer: Buffer,
    leased: Mutex<Vec<Range<usize>>>,
}

impl Arena {
    /// Takes over a buffer.
    pub fn new(buffer: Buffer) -> Self {
        let region = buffer.region;
        let leased = Mutex::new(Vec::with_capacity(64));
        Self {
            region,
            shared: Arc::new(Shared {
                _buffer: buffer,
                leased,
            }),
        }
    }

    /// Allocates `len` zeros.
    pub fn zeroed(place: Place, dtype: DType, len: usize) -> Result<Self> {
        Buffer::zeroed(place, dtype, len).map(Self::new)
    }

    region_accessors!();

    /// Lends a range until the lease is dropped. Fails if part of it is already
    /// lent. Panics when out of bounds, as a slice does.
    pub fn lease(&self, range: impl RangeBounds<usize>) -> Result<Lease> {
        let range = self.region.resolve(range);
        if !range.is_empty() {
            let mut leased = self.shared.leased.lock();
            if let Some(held) = leased
                .iter()
                .find(|held| held.start < range.end && range.start < held.end)
            {
                return Err(Error::Leased {
                    wanted: range,
                    held: held.clone(),
                });
            }
            leased.push(range.clone());
        }
        Ok(Lease {
            region: self.region.slice(range.clone()),
            range,
            shared: Arc::clone(&self.shared),
        })
    }
}

/// Exclusive use of a range of an [`Arena`], which it keeps alive.
#[derive(Debug)]
pub struct Lease {
    region: Region,
    range: Range<usize>,
    shared: Arc<Shared>,
}

impl Lease {
    region_accessors!();

    /// The leased elements' positions in their arena.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Borrows the elements.
    pub fn span(&self) -> Span<'_> {
        Span::new(self.region)
    }

    /// Borrows the elements for writing.
    pub fn span_mut(&mut self) -> SpanMut<'_> {
        SpanMut::new(self.region)
    }
}

impl From<Buffer> for Lease {
    /// A lease on the whole of a buffer.
    fn from(buffer: Buffer) -> Self {
        let Arena { region, shared } = Arena::new(buffer);
        Self {
            region,
            range: 0..region.len,
            shared,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shared.leased.lock().retain(|held| *held != self.range);
    }
}
