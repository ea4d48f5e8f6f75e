//! Ordinary buffers: slices small enough to stay in cache pass through the window in a pipeline.
//!
//! For each slice, a rank *stages* the pieces that others own, *reduces* its own piece from
//! what the others staged, and *gathers* the results that the owners left in place of its own.

use std::sync::atomic::Ordering::Relaxed;

use super::board::{DEPTH, Signal, disagreement};
use super::shard::Shard;
use super::{Board, Call};
use crate::Result;
use crate::region::Region;
use crate::runtime::Progress;

/// Slices are numbered over all calls, so that no counter is ever reset.
#[derive(Default)]
pub(super) struct Staged {
    first: u64,
    end: u64,
    staged: u64,
    reduced: u64,
    gathered: u64,
    /// Elements per piece.
    piece: usize,
    shard: Shard,
}

impl Staged {
    pub(super) fn begin(&mut self, board: &Board, call: &Call) {
        self.piece = board.piece / call.data.dtype().size();
        self.first = self.end;
        self.end += call.data.len().div_ceil(call.owners).div_ceil(self.piece) as u64;
    }

    /// A rank stages slice s only after gathering slice s − DEPTH, whose room it takes.
    pub(super) fn advance(&mut self, board: &Board, call: &Call) -> Result<Progress> {
        let mut moved = false;
        while self.gathered < self.end {
            if self.staged < self.end.min(self.gathered + DEPTH) {
                self.stage(board, call)?;
                self.staged += 1;
                let bytes = call.data.bytes() as u64;
                board
                    .word(board.rank, Signal::Staged, 1)
                    .store(bytes, Relaxed);
                board.raise(Signal::Staged, self.staged);
            } else if self.reduced < self.staged
                && board.all_reached(Signal::Staged, self.reduced + 1)
            {
                self.reduce(board, call)?;
                self.reduced += 1;
                board.raise(Signal::Reduced, self.reduced);
            } else if self.gathered < self.reduced
                && board.all_reached(Signal::Reduced, self.gathered + 1)
            {
                self.gather(board, call)?;
                self.gathered += 1;
            } else {
                return Ok(Progress::of(false, moved));
            }
            moved = true;
        }
        Ok(Progress::Done)
    }

    /// The elements of the buffer that `owner` owns in slice number `slice`.
    fn piece(&self, call: &Call, owner: usize, slice: u64) -> Region {
        let shard = call.shard(call.data, owner);
        let start = (slice - self.first) as usize * self.piece;
        shard.slice(start.min(shard.len())..(start + self.piece).min(shard.len()))
    }

    fn stage(&self, board: &Board, call: &Call) -> Result<()> {
        for owner in board.others().filter(|_| call.reduce) {
            let piece = self.piece(call, owner, self.staged);
            board
                .piece(board.rank, owner, self.staged, piece)
                .copy_from(piece)?;
        }
        Ok(())
    }

    fn reduce(&mut self, board: &Board, call: &Call) -> Result<()> {
        let own = self.piece(call, board.rank, self.reduced);
        self.shard.copies.clear();
        for rank in board.others() {
            if board.word(rank, Signal::Staged, 1).load(Relaxed) != call.data.bytes() as u64 {
                return Err(disagreement());
            }
            self.shard
                .copies
                .push(board.piece(rank, board.rank, self.reduced, own));
        }
        self.shard.work(own, call)
    }

    fn gather(&self, board: &Board, call: &Call) -> Result<()> {
        for owner in board.others().filter(|_| call.gather) {
            let piece = self.piece(call, owner, self.gathered);
            piece.copy_from(board.piece(board.rank, owner, self.gathered, piece))?;
        }
        Ok(())
    }
}
