//! Shared windows, and a rank's list of them.
//!
//! Invariant: a window's memory stays mapped while any handle on it is alive.

#![allow(unsafe_code)]

use std::sync::Arc;

use dmlbench_kernels::{Arena, Buffer, DType, Place};

use crate::Result;
use crate::region::Region;

/// Memory that every rank of a group can address, with one segment per rank.
pub(crate) struct Window {
    pub(super) segments: Vec<Region>,
    /// Frees the memory; all ranks call it together. Dropping it leaves that to the process's end.
    free: Box<dyn FnOnce() + Send + Sync>,
}

impl Window {
    /// Each segment starts at a multiple of [`dmlbench_kernels::ALIGNMENT`].
    pub(crate) fn new(segments: Vec<Region>, free: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self {
            segments,
            free: Box::new(free),
        }
    }

    /// Zeroed segments of these sizes for ranks that are all in this process, and their memory.
    pub(crate) fn allocate(sizes: &[usize]) -> Result<(Vec<Region>, Vec<Buffer>)> {
        let allocate = |&size| Buffer::zeroed(Place::Host, DType::U8, size);
        let mut buffers = sizes.iter().map(allocate).collect::<Result<Vec<_>, _>>()?;
        let segments = buffers
            .iter_mut()
            .map(|buffer| Region::of(buffer.span_mut()));
        Ok((segments.collect(), buffers))
    }

    /// The segment of `rank` as an arena. Call it once.
    pub(crate) fn into_arena(self: Arc<Self>, rank: usize, dtype: DType, len: usize) -> Arena {
        let address = self.segments[rank].view(0, dtype, len).address();
        // SAFETY: in bounds, aligned and zeroed, and mapped while the buffer holds the window.
        // Other ranks touch elements only while a collective holds the lease on them.
        Arena::new(unsafe {
            Buffer::from_raw_parts(address, len, dtype, Place::Host, Box::new(self))
        })
    }
}

pub(super) struct Entry {
    /// The same on all members, and on each of them no other window's.
    pub(super) id: i64,
    /// The owners of the segments, numbered in the whole launch.
    pub(super) members: Vec<usize>,
    pub(super) window: Arc<Window>,
}

impl Entry {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.window) > 1
    }
}

/// The windows that one rank is a member of, oldest first.
#[derive(Default)]
pub(crate) struct Windows {
    pub(super) entries: Vec<Entry>,
    next_id: i64,
    /// Why a counted call has done without a window, if one has since that was last asked.
    pub(crate) fallback: Option<Arc<str>>,
}

impl Windows {
    pub(crate) fn next_id(&self) -> i64 {
        self.next_id
    }

    pub(crate) fn add(&mut self, id: i64, members: &[usize], window: Window) -> Arc<Window> {
        self.next_id = id + 1;
        let window = Arc::new(window);
        self.entries.push(Entry {
            id,
            members: members.to_vec(),
            window: window.clone(),
        });
        window
    }

    /// For each window of exactly these members, whether this rank still uses it.
    pub(crate) fn in_use(&self, members: &[usize]) -> impl Iterator<Item = bool> {
        self.entries
            .iter()
            .filter(move |entry| entry.members == members)
            .map(Entry::is_in_use)
    }

    #[cfg(feature = "mpi")]
    pub(crate) fn any_in_use(&self) -> bool {
        self.entries.iter().any(Entry::is_in_use)
    }

    /// Frees those windows of [`Windows::in_use`] that no member uses.
    pub(crate) fn free(&mut self, members: &[usize], mut unused: impl Iterator<Item = bool>) {
        let doomed = |entry: &mut Entry| entry.members == members && unused.next() == Some(true);
        for entry in self.entries.extract_if(.., doomed) {
            if let Some(window) = Arc::into_inner(entry.window) {
                (window.free)();
            }
        }
    }
}
