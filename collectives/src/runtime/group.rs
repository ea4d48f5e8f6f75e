//! One rank's state in one group: its queue of collectives, and its incoming mail.

use std::collections::VecDeque;
use std::sync::Arc;

use dmlbench_kernels::{Buffer, DType};

use super::{Context, Job, Progress, Runner, Traffic};
use crate::region::Region;
use crate::shared::Windows;
use crate::transport::{Tag, Ticket, Transport};
use crate::{Collective, Result};

/// A transport, and the memory in which its messages wait to be added.
pub(crate) struct Port {
    // The transport comes first, so that it is dropped before the memory it writes to.
    pub(crate) transport: Box<dyn Transport>,
    /// At most one buffer per place.
    staging: Vec<Buffer>,
}

impl Port {
    /// `len` elements with the type and the place of `like`, valid until the next call.
    pub(crate) fn staging(&mut self, like: Region, len: usize) -> Result<Region> {
        let (place, bytes) = (like.place(), len * like.dtype().size());
        let fits = |buffer: &Buffer| buffer.place() == place && buffer.len() >= bytes;
        let index = match self.staging.iter().position(fits) {
            Some(index) => index,
            None => {
                self.staging.retain(|buffer| buffer.place() != place);
                self.staging
                    .push(Buffer::zeroed(place, DType::U8, bytes.max(1))?);
                self.staging.len() - 1
            }
        };
        Ok(Region::of(self.staging[index].span_mut()).view(0, like.dtype(), len))
    }
}

struct Queued {
    job: Job,
    runner: usize,
    request: usize,
    counted: bool,
    begun: bool,
}

/// Mail that has been announced, and may still be arriving.
struct Mail {
    source: usize,
    tag: Tag,
    ticket: Ticket,
    bytes: Vec<u8>,
}

pub(crate) struct Group {
    pub(crate) port: Port,
    /// Each with the collective that it was set up for.
    runners: Vec<(Collective, Box<dyn Runner>)>,
    /// The collectives that could not be set up for want of a shared window, and why.
    pub(crate) refused: Vec<(Collective, Arc<str>)>,
    /// Only the first runs, so that all ranks agree on what a message belongs to.
    queue: VecDeque<Queued>,
    spare_counts: Vec<Vec<usize>>,
    inbox: Vec<Mail>,
    /// How the latest counted collective moved its data.
    pub(crate) path: Option<&'static str>,
}

impl Group {
    pub(crate) fn new(transport: Box<dyn Transport>) -> Self {
        let port = Port {
            transport,
            staging: Vec::new(),
        };
        let (runners, queue, spare_counts, inbox) = Default::default();
        Self {
            port,
            runners,
            refused: Vec::new(),
            queue,
            spare_counts,
            inbox,
            path: None,
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub(crate) fn runner_for(&self, collective: &Collective) -> Option<usize> {
        self.runners
            .iter()
            .position(|(known, _)| known.shares_setup_with(collective))
    }

    pub(crate) fn runner(&self, index: usize) -> &dyn Runner {
        &*self.runners[index].1
    }

    /// Why `collective` has no shared window, if it has asked for one in vain.
    pub(crate) fn refusal(&self, collective: &Collective) -> Option<Arc<str>> {
        let mut refused = self.refused.iter();
        let (_, reason) = refused.find(|(known, _)| known.shares_setup_with(collective))?;
        Some(reason.clone())
    }

    pub(crate) fn add_runner(&mut self, collective: Collective, runner: Box<dyn Runner>) {
        self.runners.push((collective, runner));
    }

    /// A copy of `counts`, in the memory of an earlier job's.
    pub(crate) fn copy_counts(&mut self, counts: &[usize]) -> Vec<usize> {
        let mut copy = self.spare_counts.pop().unwrap_or_default();
        copy.clear();
        copy.extend_from_slice(counts);
        copy
    }

    pub(crate) fn enqueue(
        &mut self,
        job: Job,
        runner: usize,
        request: usize,
        counted: bool,
    ) -> Result<()> {
        self.runners[runner].1.admit(&job)?;
        self.queue.push_back(Queued {
            job,
            runner,
            request,
            counted,
            begun: false,
        });
        Ok(())
    }

    /// Advances the queue, reports each request that ends, and says whether anything happened.
    pub(crate) fn advance(
        &mut self,
        windows: &Windows,
        traffic: &mut Traffic,
        mut ended: impl FnMut(usize),
    ) -> Result<bool> {
        let mut moved = false;
        while let Some(first) = self.queue.front_mut() {
            let runner = &mut self.runners[first.runner].1;
            let traffic = if first.counted {
                &mut *traffic
            } else {
                &mut Traffic::default()
            };
            let mut context = Context {
                port: &mut self.port,
                windows,
                traffic,
            };
            if !std::mem::replace(&mut first.begun, true) {
                runner.begin(&first.job, &mut context)?;
            }
            match runner.advance(&mut context)? {
                Progress::Done => moved = true,
                progress => return Ok(moved || progress == Progress::Moved),
            }
            if first.counted {
                self.path = Some(runner.path());
            }
            if first.job.counts.capacity() > 0 {
                self.spare_counts
                    .push(std::mem::take(&mut first.job.counts));
            }
            ended(first.request);
            self.queue.pop_front();
        }
        Ok(moved)
    }

    /// A message that has fully arrived, and its sender. Each sender's messages keep their order.
    pub(crate) fn fetch(
        &mut self,
        from: Option<usize>,
        tag: Tag,
    ) -> Result<Option<(usize, Vec<u8>)>> {
        let transport = &mut self.port.transport;
        while let Some(envelope) = transport.probe(from, tag)? {
            let mut bytes = vec![0; envelope.bytes];
            let into = Region::of(bytes.as_mut_slice().into());
            let ticket = transport.receive(Some(envelope.source), tag, into)?;
            self.inbox.push(Mail {
                source: envelope.source,
                tag,
                ticket,
                bytes,
            });
        }
        let mut delayed = Vec::new();
        for (index, message) in self.inbox.iter().enumerate() {
            let wanted = message.tag == tag && from.is_none_or(|from| from == message.source);
            if !wanted || delayed.contains(&message.source) {
                continue;
            }
            if transport.test(message.ticket)?.is_some() {
                let Mail { source, bytes, .. } = self.inbox.remove(index);
                return Ok(Some((source, bytes)));
            }
            delayed.push(message.source);
        }
        Ok(None)
    }
}
