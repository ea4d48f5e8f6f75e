//! Borrowed runs of elements.
//!
//! Invariant: a span's address is valid, initialised and aligned for `len`
//! elements of its type at its place for its lifetime, and a `SpanMut` is the
//! only live view of them. Addresses on a GPU are never dereferenced here.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use super::{DType, Element};
use crate::{Error, Result};

/// Where memory lives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    /// Main memory.
    Host,
    /// The GPU with this ordinal among those the process sees.
    Cuda(usize),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("the host"),
            Self::Cuda(ordinal) => write!(f, "GPU {ordinal}"),
        }
    }
}

/// A run of elements, with no claim on them.
#[derive(Debug, Clone, Copy)]
pub(super) struct Region {
    pub(super) address: *mut u8,
    pub(super) len: usize,
    pub(super) dtype: DType,
    pub(super) place: Place,
}

// SAFETY: a region is only an address; the types that wrap it govern access.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    fn host<T: Element>(address: *mut T, len: usize) -> Self {
        Self {
            address: address.cast(),
            len,
            dtype: T::DTYPE,
            place: Place::Host,
        }
    }

    pub(super) fn resolve(&self, range: impl RangeBounds<usize>) -> Range<usize> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        assert!(
            start <= end && end <= self.len,
            "range {start}..{end} is outside {} elements",
            self.len
        );
        start..end
    }

    pub(super) fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let range = self.resolve(range);
        let address = self.address.wrapping_add(range.start * self.dtype.size());
        Self {
            address,
            len: range.len(),
            ..self
        }
    }

    fn cast(self, dtype: DType) -> Result<Self> {
        let bytes = self.len * self.dtype.size();
        if !bytes.is_multiple_of(dtype.size()) || !self.address.addr().is_multiple_of(dtype.size())
        {
            return Err(Error::argument(
                "cast",
                format!("{bytes} bytes are not whole, aligned {dtype} elements"),
            ));
        }
        Ok(Self {
            len: bytes / dtype.size(),
            dtype,
            ..self
        })
    }

    fn host_elements<T: Element>(&self) -> Result<*mut T> {
        if self.place != Place::Host
            || self.dtype != T::DTYPE
            || size_of::<T>() != self.dtype.size()
            || !self.address.cast::<T>().is_aligned()
        {
            let problem = format!(
                "wanted {} on the host, found {} on {}",
                T::DTYPE,
                self.dtype,
                self.place
            );
            return Err(Error::argument("slice access", problem));
        }
        Ok(self.address.cast())
    }
}

/// Gives a type with a `region` field its accessors.
macro_rules! region_accessors {
    () => {
        /// The number of elements.
        pub fn len(&self) -> usize {
            self.region.len
        }

        /// Whether there are no elements.
        pub fn is_empty(&self) -> bool {
            self.region.len == 0
        }

        /// The size in bytes.
        pub fn byte_len(&self) -> usize {
            self.region.len * self.region.dtype.size()
        }

        /// The element type.
        pub fn dtype(&self) -> $crate::DType {
            self.region.dtype
        }

        /// Where the elements live.
        pub fn place(&self) -> $crate::Place {
            self.region.place
        }
    };
}
pub(super) use region_accessors;

/// A shared borrow of elements, like `&[T]`, on the host or a GPU.
#[derive(Debug, Clone, Copy)]
pub struct Span<'a> {
    region: Region,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Span<'a> {
    pub(super) fn new(region: Region) -> Self {
        Self {
            region,
            borrow: PhantomData,
        }
    }

    /// Borrows memory by its address.
    ///
    /// # Safety
    /// `address` must be valid, initialised and aligned for `len` elements at
    /// `place`, and nothing may write them during `'a`.
    #[doc(hidden)]
    pub unsafe fn from_raw_parts(
        address: *const u8,
        len: usize,
        dtype: DType,
        place: Place,
    ) -> Self {
        Self::new(Region {
            address: address.cast_mut(),
            len,
            dtype,
            place,
        })
    }

    region_accessors!();

    /// The first element's address, which is a device pointer on a GPU.
    pub fn as_ptr(&self) -> *const u8 {
        self.region.address
    }

    /// A range of the elements. Panics when out of bounds, as a slice does.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        Self::new(self.region.slice(range))
    }

    /// The same bytes as another type.
    pub fn cast(self, dtype: DType) -> Result<Self> {
        self.region.cast(dtype).map(Self::new)
    }

    /// The elements, if they are `T`s on the host.
    pub fn as_slice<T: Element>(self) -> Result<&'a [T]> {
        let address = self.region.host_elements()?;
        // SAFETY: the module's invariant, with the place and type just checked.
        Ok(unsafe { std::slice::from_raw_parts(address, self.len()) })
    }

    /// The bytes, if they are on the host.
    pub fn as_bytes(self) -> Result<&'a [u8]> {
        self.cast(DType::U8)?.as_slice()
    }

    /// Copies the elements to the host. Synchronise first any device that writes them.
    pub fn to_vec<T: Element>(self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.len()];
        crate::copy(self, values.as_mut_slice().into())?;
        Ok(values)
    }
}

impl<'a, T: Element> From<&'a [T]> for Span<'a> {
    fn from(values: &'a [T]) -> Self {
        const { assert!(size_of::<T>() == T::DTYPE.size() && align_of::<T>() == size_of::<T>()) };
        Self::new(Region::host(values.as_ptr().cast_mut(), values.len()))
    }
}

/// An exclusive borrow of elements, like `&mut [T]`, on the host or a GPU.
#[derive(Debug)]
pub struct SpanMut<'a> {
    region: Region,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> SpanMut<'a> {
    pub(super) fn new(region: Region) -> Self {
        Self {
            region,
            borrow: PhantomData,
        }
    }

    /// Borrows memory by its address.
    ///
    /// # Safety
    /// `address` must be valid, initialised and aligned for `len` elements at
    /// `place`, and nothing else may read or write them during `'a`.
    #[doc(hidden)]
    pub unsafe fn from_raw_parts(address: *mut u8, len: usize, dtype: DType, place: Place) -> Self {
        Self::new(Region {
            address,
            len,
            dtype,
            place,
        })
    }

    region_accessors!();

    /// The first element's address, which is a device pointer on a GPU.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.region.address
    }

    /// A shared view of the elements.
    pub fn span(&self) -> Span<'_> {
        Span::new(self.region)
    }

    /// A shorter borrow, to pass to a call and go on using `self` afterwards.
    pub fn reborrow(&mut self) -> SpanMut<'_> {
        SpanMut::new(self.region)
    }

    /// A range of the elements. Panics when out of bounds, as a slice does.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        Self::new(self.region.slice(range))
    }

    /// The elements before `middle`, and the rest. Panics when out of bounds.
    pub fn split_at(self, middle: usize) -> (Self, Self) {
        (
            Self::new(self.region.slice(..middle)),
            Self::new(self.region.slice(middle..)),
        )
    }

    /// The same bytes as another type.
    pub fn cast(self, dtype: DType) -> Result<Self> {
        self.region.cast(dtype).map(Self::new)
    }

    /// The elements, if they are `T`s on the host.
    pub fn into_slice<T: Element>(self) -> Result<&'a mut [T]> {
        let address = self.region.host_elements()?;
        // SAFETY: the module's invariant, with the place and type just checked.
        Ok(unsafe { std::slice::from_raw_parts_mut(address, self.len()) })
    }

    /// The bytes, if they are on the host.
    pub fn into_bytes(self) -> Result<&'a mut [u8]> {
        self.cast(DType::U8)?.into_slice()
    }
}

impl<'a, T: Element> From<&'a mut [T]> for SpanMut<'a> {
    fn from(values: &'a mut [T]) -> Self {
        const { assert!(size_of::<T>() == T::DTYPE.size() && align_of::<T>() == size_of::<T>()) };
        Self::new(Region::host(values.as_mut_ptr(), values.len()))
    }
}
