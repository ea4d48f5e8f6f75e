//! Notices a rank that has returned while others still call collectives with it.
//!
//! All members of a group start the same number of collectives in it. A rank that returns tells
//! the next member its number, and that one fails if its own is higher. If some members have
//! returned and others not, one of the others is next after one that has, so one letter is enough.

use super::Communicator;
use crate::runtime::Engine;
use crate::transport::Tag;
use crate::{Error, Result};

impl Communicator {
    /// Posts the farewells, on the communicator of the whole launch.
    pub(crate) fn say_farewell(&self) -> Result<()> {
        let own = self.rank.number;
        let tallies = self.engine()?.tallies.clone();
        for tally in tallies {
            let mut around = tally.members.iter().cycle();
            around.find(|&&member| member == own);
            let next = around.next().copied().unwrap_or(own);
            let words = [&[tally.started][..], &tally.members].concat();
            let letter = bytemuck::cast_slice(&words).to_vec();
            self.uncounted().post_tagged(next, Tag::FAREWELL, letter)?;
        }
        Ok(())
    }

    /// Waits for all farewells to this rank, and then for every rank to have got as far.
    #[cfg(feature = "mpi")]
    pub(crate) fn hear_farewells(&self) -> Result<()> {
        self.block_until(self.engine()?, |engine| {
            read_farewells(engine)?;
            let heard = engine.tallies.iter().all(|tally| tally.limit.is_some());
            Ok(heard.then_some(()))
        })?;
        // The barrier is a collective more than any rank has spoken of.
        for tally in &mut self.engine()?.tallies {
            tally.limit = None;
        }
        self.barrier()
    }
}

/// Fails if a rank has returned before a collective that this one has started.
pub(super) fn read_farewells(engine: &mut Engine) -> Result<()> {
    while let Some((source, letter)) = engine.group(Engine::WORLD).fetch(None, Tag::FAREWELL)? {
        let words = letter.chunks(size_of::<usize>());
        let words: Vec<usize> = words.map(bytemuck::pod_read_unaligned).collect();
        let tally = engine.tally(&words[1..]);
        engine.tallies[tally].limit = Some((source, words[0]));
    }
    for tally in &engine.tallies {
        if let Some((source, started)) = tally.limit.filter(|limit| limit.1 < tally.started) {
            return Err(Error::Mismatch(format!(
                "rank {source} has returned after {started} collectives of a group of {}, but \
                 this rank has started {}; all ranks must make the same calls",
                tally.members.len(),
                tally.started
            )));
        }
    }
    Ok(())
}
