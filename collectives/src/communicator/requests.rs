//! Waiting for what has been started.

use dmlbench_kernels::Lease;
use parking_lot::MutexGuard;

use super::Communicator;
use crate::Result;
use crate::runtime::{Engine, Held};
use crate::transport::Envelope;

/// An operation in flight, which holds its lease until [`Communicator::wait`] gives it back.
#[derive(Debug)]
#[must_use = "the lease comes back only by waiting"]
pub struct Request {
    pub(super) index: usize,
    pub(super) is_receive: bool,
}

/// An operation that has ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completed {
    /// The lease that it was started with.
    pub lease: Lease,
    /// The sender of a received message; otherwise this rank.
    pub source: usize,
    /// The elements of a received message; otherwise all of the lease.
    pub len: usize,
}

impl Communicator {
    /// Advances everything once, and says whether `request` has ended.
    pub fn test(&self, request: &Request) -> Result<bool> {
        let mut engine = self.engine()?;
        if !engine.is_complete(request.index) {
            self.guarded(&mut engine, Engine::progress)?;
        }
        Ok(engine.is_complete(request.index))
    }

    /// Advances everything until `request` has ended.
    pub fn wait(&self, request: Request) -> Result<Completed> {
        let (held, envelope) = self.finish(self.engine()?, request.index)?;
        Ok(self.completed(held, request.is_receive.then_some(envelope)))
    }

    pub(super) fn finish<'a>(
        &'a self,
        engine: MutexGuard<'a, Engine>,
        request: usize,
    ) -> Result<(Held, Envelope)> {
        self.block_until(engine, |engine| {
            let taken = engine.is_complete(request).then(|| engine.take(request));
            Ok(taken.map(|(held, envelope)| (held, envelope.unwrap_or_default())))
        })
    }

    fn completed(&self, held: Held, received: Option<Envelope>) -> Completed {
        let Held::Lease(lease) = held else {
            unreachable!("every request holds a lease")
        };
        let own = Envelope {
            source: self.rank(),
            bytes: lease.byte_len(),
        };
        let Envelope { source, bytes } = received.unwrap_or(own);
        Completed {
            source,
            len: bytes / lease.dtype().size(),
            lease,
        }
    }
}
