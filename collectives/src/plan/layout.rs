//! Where the chunks of each lane lie in a buffer.

use std::ops::Range;

/// A buffer cut into lanes, and each lane into a plan's chunks.
///
/// For most operations a lane is a contiguous slice, which stays in cache from its reduction
/// to its broadcast. For an operation on blocks, lane l is segment l of every block.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    len: usize,
    chunks: usize,
    /// Elements per lane; per lane and block, where there are blocks.
    stride: usize,
    lanes: usize,
    /// Where each block starts, then where the last ends. Empty without blocks.
    bounds: Vec<usize>,
}

impl Layout {
    /// Cuts `len` elements so that no message of `widest` chunks exceeds `segment` elements.
    pub(crate) fn slice(&mut self, len: usize, chunks: usize, widest: usize, segment: usize) {
        self.len = len;
        self.chunks = chunks;
        self.stride = (segment * chunks / widest).min(len).max(1);
        self.lanes = len.div_ceil(self.stride);
        self.bounds.clear();
    }

    /// Cuts consecutive blocks of these lengths into segments of `segment` elements.
    pub(crate) fn interleave(&mut self, counts: impl Iterator<Item = usize>, segment: usize) {
        self.bounds.clear();
        self.bounds.push(0);
        self.len = 0;
        let mut longest = 0;
        for count in counts {
            self.len += count;
            self.bounds.push(self.len);
            longest = longest.max(count);
        }
        self.chunks = self.bounds.len() - 1;
        self.stride = segment.min(longest).max(1);
        self.lanes = longest.div_ceil(self.stride);
    }

    pub(crate) fn lanes(&self) -> usize {
        self.lanes
    }

    pub(crate) fn chunks(&self) -> usize {
        self.chunks
    }

    /// An upper bound on the elements of any chunk.
    pub(crate) fn longest_chunk(&self) -> usize {
        if self.bounds.is_empty() {
            self.stride.div_ceil(self.chunks)
        } else {
            self.stride
        }
    }

    /// The elements of `chunks` in `lane`. A range of blocks must be a single one.
    #[inline]
    pub(crate) fn elements(&self, lane: usize, chunks: Range<usize>) -> Range<usize> {
        let offset = lane * self.stride;
        if self.bounds.is_empty() {
            let len = self.stride.min(self.len - offset);
            let edge = |chunk: usize| offset + chunk * len / self.chunks;
            edge(chunks.start)..edge(chunks.end)
        } else {
            let (start, end) = (self.bounds[chunks.start] + offset, self.bounds[chunks.end]);
            start.min(end)..(start + self.stride).min(end)
        }
    }
}

/// Part `index` of `len` elements cut into `parts` that differ by at most one.
#[inline]
pub(crate) fn even_part(len: usize, parts: usize, index: usize) -> Range<usize> {
    index * len / parts..(index + 1) * len / parts
}
