//! Buffers in a shared window: each owner reads its shard of every buffer where it lies, and
//! writes the result straight back. Two signals in all, and no staging.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dmlbench_kernels::Span;

use super::board::Signal;
use super::{Board, Call, Window, Windows};
use crate::region::Region;
use crate::runtime::Progress;
use crate::{Error, Result};

/// The bytes reduced at a time, so that they are still in the first-level cache to be spread.
const BLOCK: usize = 8 << 10;

pub(super) struct Direct {
    /// The ranks, numbered in the whole launch.
    members: Vec<usize>,
    turn: u64,
    worked: bool,
    /// The call's window and its id, and in it the segment of each rank.
    window: Option<(Arc<Window>, u64)>,
    segments: Vec<Region>,
    /// The other ranks' copies of this rank's shard.
    shards: Vec<Region>,
    inputs: Vec<Span<'static>>,
}

impl Direct {
    pub(super) fn new(members: &[usize]) -> Self {
        let (segments, shards, inputs) = Default::default();
        let members = members.to_vec();
        Self {
            members,
            turn: 0,
            worked: false,
            window: None,
            segments,
            shards,
            inputs,
        }
    }

    /// Enters the call, if its buffer lies in a window that all ranks are members of.
    pub(super) fn begin(&mut self, board: &Board, call: &Call, windows: &Windows) -> bool {
        for entry in &windows.entries {
            let segment = |member: &usize| {
                Some(entry.window.segments[entry.members.iter().position(|m| m == member)?])
            };
            let own = segment(&self.members[board.rank]);
            let Some(offset) = own.and_then(|own| own.offset_of(call.data)) else {
                continue;
            };
            self.segments.clear();
            self.segments.extend(self.members.iter().map_while(segment));
            if self.segments.len() < board.ranks {
                return false;
            }
            self.window = Some((entry.window.clone(), entry.id as u64));
            (self.turn, self.worked) = (self.turn + 1, false);
            for (word, value) in [(1, entry.id as usize), (2, offset), (3, call.data.bytes())] {
                board
                    .word(board.rank, Signal::Entered, word)
                    .store(value as u64, Relaxed);
            }
            board.raise(Signal::Entered, self.turn);
            return true;
        }
        false
    }

    pub(super) fn advance(&mut self, board: &Board, call: &Call) -> Result<Progress> {
        let working = !self.worked && board.all_reached(Signal::Entered, self.turn);
        if working {
            self.find_shards(board, call)?;
            self.work(call.shard(call.data, board.rank), call)?;
            self.worked = true;
            board.raise(Signal::Left, self.turn);
        }
        let done = self.worked && board.all_reached(Signal::Left, self.turn);
        if done {
            self.window = None;
        }
        Ok(Progress::of(done, working))
    }

    fn find_shards(&mut self, board: &Board, call: &Call) -> Result<()> {
        self.shards.clear();
        let id = self.window.as_ref().map(|(_, id)| *id);
        for rank in board.others() {
            let word = |index| board.word(rank, Signal::Entered, index).load(Relaxed);
            if Some(word(1)) != id || word(3) != call.data.bytes() as u64 {
                let problem = "ranks disagree on the length of a buffer, or on its shared window";
                return Err(Error::Mismatch(problem.into()));
            }
            let buffer = self.segments[rank].view_like(word(2) as usize, call.data);
            self.shards.push(call.shard(buffer, board.rank));
        }
        Ok(())
    }

    fn work(&mut self, own: Region, call: &Call) -> Result<()> {
        let block = BLOCK / own.dtype().size();
        for start in (0..own.len()).step_by(block) {
            let range = start..own.len().min(start + block);
            let theirs = self.shards.iter().map(|shard| shard.slice(range.clone()));
            let own = own.slice(range.clone());
            if call.reduce {
                self.inputs.clear();
                self.inputs.extend(theirs.clone().map(Region::span));
                own.fold(call.reduction(Some(0)), &self.inputs)?;
            }
            if call.gather {
                for other in theirs {
                    other.copy_from(own)?;
                }
            }
        }
        Ok(())
    }
}
