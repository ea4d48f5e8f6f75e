//! Point-to-point messages: into the receiver's buffer, or as mail of any length.
//!
//! Messages from one rank to another with one tag arrive in the order sent. Buffers and mail
//! have separate tags, and so has each group.

use dmlbench_kernels::{Lease, Span, SpanMut};
use parking_lot::MutexGuard;

use super::{Communicator, Request};
use crate::Result;
use crate::error::require;
use crate::region::Region;
use crate::runtime::{Engine, Held};
use crate::transport::Tag;

type Posted<'a> = (MutexGuard<'a, Engine>, usize);

impl Communicator {
    /// Starts to send `lease`, of less than 2 GiB. It may not end before it is received.
    pub fn start_send(&self, to: usize, tag: u16, lease: Lease) -> Result<Request> {
        let data = Region::reading(lease.span());
        let (_, index) = self.post_send(to, Tag::user(tag), data, Held::Lease(lease))?;
        Ok(Request {
            index,
            is_receive: false,
        })
    }

    /// Starts to receive into `lease`, from one rank or from any. The message may be shorter.
    pub fn start_receive(
        &self,
        from: Option<usize>,
        tag: u16,
        mut lease: Lease,
    ) -> Result<Request> {
        let into = Region::of(lease.span_mut());
        let (_, index) = self.post_receive(from, Tag::user(tag), into, Held::Lease(lease))?;
        Ok(Request {
            index,
            is_receive: true,
        })
    }

    /// Sends `data`, of less than 2 GiB. It may not return before that is received.
    pub fn send(&self, to: usize, tag: u16, data: Span) -> Result<()> {
        let data = Region::reading(data);
        let (engine, request) = self.post_send(to, Tag::user(tag), data, Held::Borrowed)?;
        self.finish(engine, request).map(drop)
    }

    /// Receives from one rank or from any, and returns the sender and the number of elements.
    pub fn receive(&self, from: Option<usize>, tag: u16, into: SpanMut) -> Result<(usize, usize)> {
        let into = Region::of(into);
        let (engine, request) = self.post_receive(from, Tag::user(tag), into, Held::Borrowed)?;
        let (_, envelope) = self.finish(engine, request)?;
        Ok((envelope.source, envelope.bytes / into.dtype().size()))
    }

    /// Sends a message of less than 2 GiB, without waiting. The receiver must fetch it.
    pub fn post(&self, to: usize, tag: u16, message: Vec<u8>) -> Result<()> {
        self.post_tagged(to, Tag::mail(tag), message)
    }

    /// Advances everything once, and returns a message with its sender if one has arrived.
    pub fn try_fetch(&self, from: Option<usize>, tag: u16) -> Result<Option<(usize, Vec<u8>)>> {
        self.check_peer(from)?;
        self.guarded(&mut *self.engine()?, |engine| {
            engine.progress()?;
            engine.group(self.group).fetch(from, Tag::mail(tag))
        })
    }

    /// Waits for a message from one rank or from any, and returns it with its sender.
    pub fn fetch(&self, from: Option<usize>, tag: u16) -> Result<(usize, Vec<u8>)> {
        self.fetch_tagged(from, Tag::mail(tag))
    }

    pub(super) fn post_tagged(&self, to: usize, tag: Tag, message: Vec<u8>) -> Result<()> {
        let data = Region::reading(message.as_slice().into());
        self.post_send(to, tag, data, Held::Message(message))
            .map(drop)
    }

    pub(super) fn fetch_tagged(&self, from: Option<usize>, tag: Tag) -> Result<(usize, Vec<u8>)> {
        self.check_peer(from)?;
        self.block_until(self.engine()?, |engine| {
            engine.group(self.group).fetch(from, tag)
        })
    }

    fn post_send(&self, to: usize, tag: Tag, data: Region, held: Held) -> Result<Posted<'_>> {
        self.check_peer(Some(to))?;
        check_size(data)?;
        let mut engine = self.engine()?;
        let ticket = engine.transport(self.group).send(to, tag, data)?;
        if self.counted {
            engine.traffic.count(data);
        }
        let request = engine.add_message(self.group, ticket, held);
        Ok((engine, request))
    }

    fn post_receive(
        &self,
        from: Option<usize>,
        tag: Tag,
        into: Region,
        held: Held,
    ) -> Result<Posted<'_>> {
        self.check_peer(from)?;
        check_size(into)?;
        let mut engine = self.engine()?;
        let ticket = engine.transport(self.group).receive(from, tag, into)?;
        let request = engine.add_message(self.group, ticket, held);
        Ok((engine, request))
    }

    pub(super) fn check_peer(&self, peer: Option<usize>) -> Result<()> {
        let (peer, ranks) = (peer.unwrap_or(0), self.ranks());
        require!(
            peer < ranks,
            "there is no rank {peer} in a group of {ranks}"
        );
        Ok(())
    }
}

fn check_size(message: Region) -> Result<()> {
    let bytes = message.bytes();
    require!(
        bytes <= i32::MAX as usize,
        "a message of {bytes} bytes is past the limit of 2 GiB"
    );
    Ok(())
}
