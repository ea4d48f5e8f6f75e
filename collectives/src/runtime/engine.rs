//! Everything that one rank has in flight, in all its groups.

use std::any::Any;
use std::sync::Weak;

use dmlbench_kernels::Lease;
use slab::Slab;

use super::{Group, Traffic};
use crate::Result;
use crate::gpu::nccl::Connections;
use crate::shared::Windows;
use crate::transport::{Envelope, Ticket, Transport};

/// What keeps a request's memory alive.
pub(crate) enum Held {
    /// The caller, which is waiting.
    Borrowed,
    Lease(Lease),
    /// A message on its way out, which nobody will ask about.
    Message(#[expect(dead_code, reason = "only owned")] Vec<u8>),
}

struct Request {
    held: Held,
    outcome: Option<Envelope>,
}

/// A point-to-point message that has yet to complete.
struct Message {
    request: usize,
    group: usize,
    ticket: Ticket,
}

/// The collectives that this rank has started in all its groups of certain members.
#[derive(Clone)]
pub(crate) struct Tally {
    /// Numbered in the whole launch.
    pub(crate) members: Vec<usize>,
    pub(crate) started: usize,
    /// A member that has returned, and how many it had started.
    pub(crate) limit: Option<(usize, usize)>,
}

#[derive(Default)]
pub(crate) struct Engine {
    // The groups come first, so that they are dropped before the memory they work on.
    /// Each with a watch on the communicators that use it.
    groups: Slab<(Group, Weak<dyn Any + Send + Sync>)>,
    pub(crate) nccl: Connections,
    requests: Slab<Request>,
    messages: Vec<Message>,
    pub(crate) windows: Windows,
    pub(crate) traffic: Traffic,
    pub(crate) tallies: Vec<Tally>,
    closed: bool,
}

impl Engine {
    /// The group of the whole launch, which is added first and stays to the end.
    pub(crate) const WORLD: usize = 0;

    /// The index of the tally of these members.
    pub(crate) fn tally(&mut self, members: &[usize]) -> usize {
        let known = self.tallies.iter().position(|t| t.members == members);
        known.unwrap_or_else(|| {
            self.tallies.push(Tally {
                members: members.to_vec(),
                started: 0,
                limit: None,
            });
            self.tallies.len() - 1
        })
    }

    /// Adds a group, and drops those that are of no more use.
    pub(crate) fn add_group(&mut self, group: Group, user: Weak<dyn Any + Send + Sync>) -> usize {
        self.groups.retain(|index, (group, user)| {
            user.strong_count() > 0
                || !group.is_idle()
                || self.messages.iter().any(|message| message.group == index)
        });
        self.groups.insert((group, user))
    }

    pub(crate) fn group(&mut self, index: usize) -> &mut Group {
        &mut self.groups[index].0
    }

    #[inline]
    pub(crate) fn transport(&mut self, group: usize) -> &mut dyn Transport {
        &mut *self.group(group).port.transport
    }

    pub(crate) fn take_group(&mut self, index: usize) -> Group {
        self.groups.remove(index).0
    }

    /// Withdraws everything in flight, for good.
    pub(crate) fn close(&mut self) {
        self.closed = true;
        self.messages.clear();
        self.groups.clear();
        self.nccl = Connections::default();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    pub(crate) fn add_request(&mut self, held: Held) -> usize {
        self.requests.insert(Request {
            held,
            outcome: None,
        })
    }

    pub(crate) fn add_message(&mut self, group: usize, ticket: Ticket, held: Held) -> usize {
        let request = self.add_request(held);
        self.messages.push(Message {
            request,
            group,
            ticket,
        });
        request
    }

    pub(crate) fn is_complete(&self, request: usize) -> bool {
        self.requests[request].outcome.is_some()
    }

    /// Forgets a request that is complete, and returns what it had.
    pub(crate) fn take(&mut self, request: usize) -> (Held, Option<Envelope>) {
        let Request { held, outcome } = self.requests.remove(request);
        (held, outcome)
    }

    /// Advances everything once, and says whether anything happened.
    pub(crate) fn progress(&mut self) -> Result<bool> {
        let mut moved = false;
        for (_, (group, _)) in &mut self.groups {
            if !group.is_idle() {
                let ended = |request| self.requests[request].outcome = Some(Envelope::default());
                moved |= group.advance(&self.windows, &mut self.traffic, ended)?;
            }
        }
        let mut index = 0;
        while let Some(&Message {
            request,
            group,
            ticket,
        }) = self.messages.get(index)
        {
            let Some(envelope) = self.transport(group).test(ticket)? else {
                index += 1;
                continue;
            };
            moved = true;
            self.messages.swap_remove(index);
            self.requests[request].outcome = Some(envelope);
            if let Held::Message(_) = self.requests[request].held {
                self.requests.remove(request);
            }
        }
        Ok(moved)
    }
}
