//! An emulated link, wrapped around another transport.
//!
//! Messages travel at once, each with the time at which it would start to leave its sender.
//! Only their completion is held back. So the link keeps working while a rank computes, as a
//! network card does, and needs no thread of its own.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;
use slab::Slab;

use super::{Envelope, Link, Tag, Ticket, Transport};
use crate::Result;
use crate::region::Region;
use crate::shared::Window;

/// Nanoseconds on a scale that all ranks share.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    started: Instant,
    origin: i64,
}

impl Clock {
    /// A steady clock, set by this machine's time of day.
    pub(crate) fn local() -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            started: Instant::now(),
            origin: since_epoch.as_nanos() as i64,
        }
    }

    pub(crate) fn now(&self) -> i64 {
        self.origin + self.started.elapsed().as_nanos() as i64
    }

    pub(crate) fn shifted(self, nanoseconds: i64) -> Self {
        Self {
            origin: self.origin + nanoseconds,
            ..self
        }
    }
}

/// When a rank's link is next free, in each direction. All its subgroups share it.
#[derive(Default)]
struct Card {
    outgoing: i64,
    incoming: i64,
}

struct Flight {
    tag: Tag,
    payload: Option<Ticket>,
    stamp: Option<Ticket>,
    /// The buffer of the stamp: when the first byte leaves the sender.
    departure: Box<[i64; 1]>,
    envelope: Envelope,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// A receive from any rank, which cannot ask for the stamp before it knows whose.
    Anonymous,
    /// A receive that has not yet reached this rank's link.
    Travelling,
    /// Complete at this time.
    Due(i64),
}

pub(crate) struct Throttled {
    // The transports come first, so that they are dropped before the stamps' buffers.
    payloads: Box<dyn Transport>,
    stamps: Box<dyn Transport>,
    link: Link,
    clock: Clock,
    card: Arc<Mutex<Card>>,
    flights: Slab<Flight>,
    #[expect(clippy::vec_box, reason = "a stamp in flight must not move")]
    spare: Vec<Box<[i64; 1]>>,
}

impl Throttled {
    /// Throttles `payloads`. `stamps` is a second channel between the same ranks.
    pub(crate) fn new(
        payloads: Box<dyn Transport>,
        stamps: Box<dyn Transport>,
        link: Link,
        clock: Clock,
    ) -> Self {
        let (card, flights, spare) = Default::default();
        Self {
            payloads,
            stamps,
            link,
            clock,
            card,
            flights,
            spare,
        }
    }

    fn transmission(&self, bytes: usize) -> i64 {
        self.link.transmission(bytes).as_nanos() as i64
    }

    fn launch(&mut self, tag: Tag, payload: Ticket, state: State) -> usize {
        let (departure, envelope) = (self.spare.pop().unwrap_or_default(), Envelope::default());
        let payload = Some(payload);
        self.flights.insert(Flight {
            tag,
            payload,
            stamp: None,
            departure,
            envelope,
            state,
        })
    }

    fn await_stamp(&mut self, index: usize, source: usize) -> Result<()> {
        let flight = &mut self.flights[index];
        let stamp = Region::of(flight.departure.as_mut_slice().into());
        flight.stamp = Some(self.stamps.receive(Some(source), flight.tag, stamp)?);
        flight.state = State::Travelling;
        Ok(())
    }

    /// Whether the payload and its stamp have really been delivered.
    fn is_delivered(&mut self, index: usize) -> Result<bool> {
        let flight = &mut self.flights[index];
        if let Some(ticket) = flight.payload {
            let Some(envelope) = self.payloads.test(ticket)? else {
                return Ok(false);
            };
            (flight.payload, flight.envelope) = (None, envelope);
            if flight.state == State::Anonymous {
                self.await_stamp(index, envelope.source)?;
            }
        }
        let flight = &mut self.flights[index];
        if let Some(ticket) = flight.stamp
            && self.stamps.test(ticket)?.is_some()
        {
            flight.stamp = None;
        }
        Ok(flight.stamp.is_none())
    }

    /// Queues on the incoming link, in the order of their arrival, the messages that have
    /// reached it by `now`.
    fn admit(&mut self, now: i64) -> Result<()> {
        for index in 0..self.flights.capacity() {
            if self
                .flights
                .get(index)
                .is_some_and(|f| !matches!(f.state, State::Due(_)))
            {
                self.is_delivered(index)?;
            }
        }
        let latency = self.link.latency.as_nanos() as i64;
        loop {
            let waiting = self.flights.iter().filter(|(_, flight)| {
                flight.state == State::Travelling && flight.payload.or(flight.stamp).is_none()
            });
            let first = waiting
                .map(|(index, flight)| (flight.departure[0] + latency, index))
                .min();
            let Some((arrival, index)) = first.filter(|&(arrival, _)| arrival <= now) else {
                return Ok(());
            };
            let transmission = self.transmission(self.flights[index].envelope.bytes);
            let mut card = self.card.lock();
            card.incoming = card.incoming.max(arrival) + transmission;
            self.flights[index].state = State::Due(card.incoming);
        }
    }

    fn land(&mut self, ticket: Ticket) -> Envelope {
        let flight = self.flights.remove(ticket.0);
        self.spare.push(flight.departure);
        flight.envelope
    }
}

impl Transport for Throttled {
    fn send(&mut self, to: usize, tag: Tag, data: Region) -> Result<Ticket> {
        let (departure, gone) = {
            let mut card = self.card.lock();
            let departure = card.outgoing.max(self.clock.now());
            card.outgoing = departure + self.transmission(data.bytes());
            (departure, card.outgoing)
        };
        let payload = self.payloads.send(to, tag, data)?;
        let index = self.launch(tag, payload, State::Due(gone));
        let flight = &mut self.flights[index];
        flight.departure[0] = departure;
        let stamp = Region::reading(flight.departure.as_slice().into());
        flight.stamp = Some(self.stamps.send(to, tag, stamp)?);
        Ok(Ticket(index))
    }

    fn receive(&mut self, from: Option<usize>, tag: Tag, into: Region) -> Result<Ticket> {
        let payload = self.payloads.receive(from, tag, into)?;
        let index = self.launch(tag, payload, State::Anonymous);
        if let Some(source) = from {
            self.await_stamp(index, source)?;
        }
        Ok(Ticket(index))
    }

    fn test(&mut self, ticket: Ticket) -> Result<Option<Envelope>> {
        if !self.is_delivered(ticket.0)? {
            return Ok(None);
        }
        let now = self.clock.now();
        let flight = &self.flights[ticket.0];
        if flight.state == State::Travelling && flight.departure[0] <= now {
            self.admit(now)?;
        }
        let due = matches!(self.flights[ticket.0].state, State::Due(time) if time <= now);
        Ok(due.then(|| self.land(ticket)))
    }

    fn probe(&mut self, from: Option<usize>, tag: Tag) -> Result<Option<Envelope>> {
        self.payloads.probe(from, tag)
    }

    fn subgroup(&mut self, members: &[usize]) -> Result<Box<dyn Transport>> {
        let (payloads, stamps) = (
            self.payloads.subgroup(members)?,
            self.stamps.subgroup(members)?,
        );
        let card = self.card.clone();
        Ok(Box::new(Self {
            card,
            ..Self::new(payloads, stamps, self.link, self.clock)
        }))
    }

    fn gpu_path(&self) -> &'static str {
        self.payloads.gpu_path()
    }

    fn share(&mut self, sizes: &[usize]) -> Result<Window> {
        self.payloads.share(sizes)
    }
}
