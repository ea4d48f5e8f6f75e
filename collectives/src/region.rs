//! Memory that an operation in flight works on, without a lifetime.
//!
//! Invariant: whoever makes a [`Region`] keeps its memory alive until every operation that was
//! given it has ended or been withdrawn. Nothing touches elements while another party writes
//! them: the executor orders a plan's steps, and counters order the ranks of a shared window.
//! Regions never leave this crate.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::AtomicU64;

use dmlbench_kernels::{DType, Place, ReduceOp, Reduction, Span, SpanMut};

use crate::Result;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    address: *mut u8,
    len: usize,
    dtype: DType,
    place: Place,
}

// SAFETY: a region is only an address; the module's invariant governs access.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    pub(crate) const EMPTY: Self = Self::host(std::ptr::dangling_mut::<u64>().cast(), 0);

    pub(crate) const fn host(address: *mut u8, bytes: usize) -> Self {
        Self {
            address,
            len: bytes,
            dtype: DType::U8,
            place: Place::Host,
        }
    }

    #[inline]
    pub(crate) fn of(mut span: SpanMut) -> Self {
        let address = span.as_mut_ptr();
        Self {
            address,
            len: span.len(),
            dtype: span.dtype(),
            place: span.place(),
        }
    }

    /// A region that must only be read.
    pub(crate) fn reading(span: Span) -> Self {
        let address = span.as_ptr().cast_mut();
        Self {
            address,
            len: span.len(),
            dtype: span.dtype(),
            place: span.place(),
        }
    }

    #[inline]
    pub(crate) fn address(self) -> *mut u8 {
        self.address
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn bytes(self) -> usize {
        self.len * self.dtype.size()
    }

    #[inline]
    pub(crate) fn dtype(self) -> DType {
        self.dtype
    }

    #[inline]
    pub(crate) fn place(self) -> Place {
        self.place
    }

    #[inline]
    pub(crate) fn slice(self, range: Range<usize>) -> Self {
        assert!(
            range.start <= range.end && range.end <= self.len,
            "{range:?} of {}",
            self.len
        );
        let address = self.address.wrapping_add(range.start * self.dtype.size());
        Self {
            address,
            len: range.len(),
            ..self
        }
    }

    /// `len` elements of `dtype`, starting `offset` bytes in.
    #[inline]
    pub(crate) fn view(self, offset: usize, dtype: DType, len: usize) -> Self {
        let address = self.address.wrapping_add(offset);
        assert!(
            offset + len * dtype.size() <= self.bytes() && address.addr() & (dtype.size() - 1) == 0
        );
        Self {
            address,
            len,
            dtype,
            place: self.place,
        }
    }

    /// As many elements as `other` has, of its type, starting `offset` bytes in.
    #[inline]
    pub(crate) fn view_like(self, offset: usize, other: Self) -> Self {
        self.view(offset, other.dtype, other.len)
    }

    /// How many bytes into this region `inner` starts, if it lies within it.
    #[inline]
    pub(crate) fn offset_of(self, inner: Self) -> Option<usize> {
        let offset = inner.address.addr().checked_sub(self.address.addr())?;
        (inner.place == self.place && offset + inner.bytes() <= self.bytes()).then_some(offset)
    }

    /// The counter `offset` bytes into host memory, where nothing else is ever kept.
    #[inline]
    pub(crate) fn counter(&self, offset: usize) -> &AtomicU64 {
        let word = self.view(offset, DType::I64, 1);
        // SAFETY: in bounds and aligned, as `view` checked, and alive by the invariant.
        unsafe { AtomicU64::from_ptr(word.address.cast()) }
    }

    #[inline]
    pub(crate) fn span<'a>(self) -> Span<'a> {
        // SAFETY: the module's invariant.
        unsafe { Span::from_raw_parts(self.address, self.len, self.dtype, self.place) }
    }

    #[inline]
    pub(crate) fn span_mut<'a>(self) -> SpanMut<'a> {
        // SAFETY: the module's invariant.
        unsafe { SpanMut::from_raw_parts(self.address, self.len, self.dtype, self.place) }
    }

    /// Overwrites the start of this region with the bytes of `source`.
    #[inline]
    pub(crate) fn copy_from(self, source: Self) -> Result<()> {
        if (self.place, source.place) == (Place::Host, Place::Host) {
            assert!(source.bytes() <= self.bytes());
            // SAFETY: both are host memory of that size, and alive by the module's invariant.
            unsafe { std::ptr::copy(source.address, self.address, source.bytes()) };
            return Ok(());
        }
        let bytes = |region: Self| region.view(0, DType::U8, source.bytes());
        Ok(dmlbench_kernels::copy(
            bytes(source).span(),
            bytes(self).span_mut(),
        )?)
    }

    /// `self = self op source`.
    pub(crate) fn accumulate(self, source: Self, op: ReduceOp) -> Result<()> {
        if (op, self.dtype, self.place) != (ReduceOp::Sum, DType::F32, Place::Host) {
            return self.fold(Reduction::accumulate(op), &[source.span()]);
        }
        // The commonest case skips the general fold's set-up, which outlasts a small sum.
        let (sums, terms): (&mut [f32], &[f32]) =
            (self.span_mut().into_slice()?, source.span().as_slice()?);
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for (sum, term) in sums.iter_mut().zip(terms) {
                    *sum += term;
                }
            },
        );
        Ok(())
    }

    #[inline]
    pub(crate) fn divide(self, divisor: u32) -> Result<()> {
        if divisor == 1 {
            return Ok(());
        }
        self.fold(
            Reduction {
                divisor,
                ..Reduction::accumulate(ReduceOp::Sum)
            },
            &[],
        )
    }

    pub(crate) fn fold(self, reduction: Reduction, inputs: &[Span]) -> Result<()> {
        Ok(dmlbench_kernels::reduce(
            reduction,
            inputs,
            self.span_mut(),
        )?)
    }
}
