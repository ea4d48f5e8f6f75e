//! Memory that an operation in flight works on, without a lifetime.
//!
//! Invariant: whoever makes a [`Region`] keeps its memory alive until every operation that was
//! given it has ended or been withdrawn. Nothing touches elements while another party writes
//! them: the executor orders a plan's steps, and counters order the ranks of a shared window.
//! Regions never leave this crate, and references to their elements never leave this module.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::AtomicU64;

use dmlbench_kernels::{DType, ForeignStream, Place, ReduceOp, Reduction, Span, SpanMut, reduce};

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
    // SAFETY: it has no bytes.
    pub(crate) const EMPTY: Self = unsafe { Self::host(std::ptr::dangling_mut::<u64>().cast(), 0) };

    /// # Safety
    ///
    /// `bytes` of host memory at `address` are valid for as long as the region is used.
    pub(crate) const unsafe fn host(address: *mut u8, bytes: usize) -> Self {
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

    /// Whether `other` has the same length, type and place.
    #[inline]
    pub(crate) fn is_like(self, other: Self) -> bool {
        (self.len, self.dtype, self.place) == (other.len, other.dtype, other.place)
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

    /// # Safety
    ///
    /// Nothing writes the elements while the span is in use.
    #[inline]
    unsafe fn span(&self) -> Span<'_> {
        // SAFETY: alive by the module's invariant, and the caller's promise.
        unsafe { Span::from_raw_parts(self.address, self.len, self.dtype, self.place) }
    }

    /// # Safety
    ///
    /// Nothing else touches the elements while the span is in use.
    #[inline]
    unsafe fn span_mut(&mut self) -> SpanMut<'_> {
        // SAFETY: alive by the module's invariant, and the caller's promise.
        unsafe { SpanMut::from_raw_parts(self.address, self.len, self.dtype, self.place) }
    }

    /// Panics if the two share a byte.
    #[inline]
    fn assert_apart(self, address: *const u8, bytes: usize) {
        let (own, other) = (self.address.addr(), address.addr());
        assert!(own.max(other) >= (own + self.bytes()).min(other + bytes));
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
        let [mut into, from] = [self, source].map(|it| it.view(0, DType::U8, source.bytes()));
        // SAFETY: the module's invariant. A GPU's memory is never behind a reference.
        Ok(unsafe { dmlbench_kernels::copy(from.span(), into.span_mut()) }?)
    }

    /// Queues a copy of `source` on `stream`. Both are on its GPU.
    pub(crate) fn queue_copy_from(mut self, source: Self, stream: &ForeignStream) -> Result<()> {
        // SAFETY: the module's invariant. A GPU's memory is never behind a reference.
        Ok(unsafe { stream.copy(source.span(), self.span_mut()) }?)
    }

    /// `self = self op source`.
    pub(crate) fn accumulate(mut self, source: Self, op: ReduceOp) -> Result<()> {
        self.assert_apart(source.address, source.bytes());
        let is_plain = (op, self.dtype, self.place) == (ReduceOp::Sum, DType::F32, Place::Host);
        // SAFETY: they are apart, and others keep away by the module's invariant.
        let (sums, terms) = unsafe { (self.span_mut(), source.span()) };
        if !is_plain {
            return Ok(reduce(Reduction::accumulate(op), &[terms], sums)?);
        }
        // The commonest case skips the general fold's set-up, which outlasts a small sum.
        let (sums, terms): (&mut [f32], &[f32]) = (sums.into_slice()?, terms.as_slice()?);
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

    /// Overwrites both with their sum, in one pass. They are `f32` on the host.
    pub(crate) fn add_into_both(mut self, mut other: Self) -> Result<()> {
        #[inline(always)]
        fn run(own: &mut [f32], other: &mut [f32]) {
            for (own, other) in own.iter_mut().zip(other) {
                *own += *other;
                *other = *own;
            }
        }
        self.assert_apart(other.address, other.bytes());
        // SAFETY: they are apart, and others keep away by the module's invariant.
        let (own, other) = unsafe { (self.span_mut(), other.span_mut()) };
        let (own, other) = (own.into_slice()?, other.into_slice()?);
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || run(own, other),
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
            &Terms::default(),
        )
    }

    pub(crate) fn fold(mut self, reduction: Reduction, terms: &Terms) -> Result<()> {
        for term in &terms.0 {
            self.assert_apart(term.as_ptr(), term.byte_len());
        }
        // SAFETY: it is apart from the terms, and others keep away by the module's invariant.
        Ok(reduce(reduction, &terms.0, unsafe { self.span_mut() })?)
    }
}

/// The regions that [`Region::fold`] reads, in the form that the kernels take.
#[derive(Default)]
pub(crate) struct Terms(Vec<Span<'static>>);

impl Terms {
    #[inline]
    pub(crate) fn push(&mut self, term: Region) {
        // SAFETY: a span is only an address until `fold` reads it, under the module's invariant.
        let span = unsafe { Span::from_raw_parts(term.address, term.len, term.dtype, term.place) };
        self.0.push(span);
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}
