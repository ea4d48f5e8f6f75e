//! How long a waiting rank polls before it yields its core.
//!
//! Polling on a core that another rank needs makes a microsecond's wait last a time slice, and
//! yielding on a free core adds a system call to it. Nobody can tell a rank which is the case,
//! what with containers and other jobs, so it watches whether anything ran when it last yielded.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const FEWEST_SPINS: u32 = 16;
const MOST_SPINS: u32 = 4096;
/// A yield that takes longer has let another thread run.
const LONE_YIELD: Duration = Duration::from_micros(2);

pub(super) struct Backoff(AtomicU32);

impl Default for Backoff {
    fn default() -> Self {
        Self(AtomicU32::new(MOST_SPINS))
    }
}

impl Backoff {
    /// The fruitless polls to make before yielding.
    #[inline]
    pub(super) fn spins(&self) -> u32 {
        self.0.load(Relaxed)
    }

    pub(super) fn give_way(&self) {
        let start = Instant::now();
        std::thread::yield_now();
        let spins = match start.elapsed() > LONE_YIELD {
            true => self.spins() / 4,
            false => self.spins() + FEWEST_SPINS,
        };
        self.0.store(spins.clamp(FEWEST_SPINS, MOST_SPINS), Relaxed);
    }
}
