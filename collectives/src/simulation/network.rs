//! Messages on their way through shared links.
//!
//! Each link serves whole messages, first come first served, in each direction. A message cuts
//! through: it may enter its next link as soon as it has entered this one, but it ends nowhere
//! before it has ended upstream. So n bytes alone take the latency plus n over the least bandwidth.

use super::estimate::Estimate;
use super::topology::{Level, Route, Topology};

/// When each link and each processor is next free.
pub(super) struct Network {
    pub(super) topology: Topology,
    pub(super) levels: Vec<Level>,
    /// By level and link: outward, then inward.
    links: Vec<Vec<[f64; 2]>>,
    pub(super) ranks: Vec<Endpoint>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Endpoint {
    free: f64,
    /// The seconds that its processor has given to communication.
    pub(super) busy: f64,
    pub(super) bytes_sent: u64,
}

/// A message between two links.
#[derive(Clone, Copy)]
pub(super) struct Message {
    from: u32,
    to: u32,
    route: Route,
    /// The links that it has entered.
    entered: u8,
    bytes: f64,
    /// When its last byte has passed them all.
    pub(super) tail: f64,
}

/// How far a message got.
pub(super) enum Progress {
    /// It is queued, and its head moves on at this time.
    Waits(f64),
    /// The receiver has all of it at this time.
    Arrives(f64),
}

const OUT: usize = 0;
const IN: usize = 1;

impl Network {
    pub(super) fn new(topology: &Topology, ranks: usize) -> Self {
        let levels = topology.levels();
        let links = |level: &Level| vec![[0.0; 2]; level.link(ranks) + 1];
        Self {
            topology: topology.clone(),
            links: levels.iter().map(links).collect(),
            levels,
            ranks: vec![Endpoint::default(); ranks],
        }
    }

    /// Gives `seconds` of a rank's processor to communication, and says when they start.
    pub(super) fn work(&mut self, rank: usize, now: f64, seconds: f64) -> f64 {
        let endpoint = &mut self.ranks[rank];
        endpoint.busy += seconds;
        reserve(&mut endpoint.free, now, seconds)
    }

    /// Takes the links and the processors that `cost` needs, and says when it ends.
    pub(super) fn hold(&mut self, members: &[usize], cost: &Estimate, now: f64) -> f64 {
        let mut start = now;
        for (level, &seconds) in cost.links.iter().enumerate() {
            let link = self.levels[level].link(members[0]);
            if seconds > 0.0 {
                start = start.max(reserve(&mut self.links[level][link][OUT], now, seconds));
            }
        }
        let mut end = start + cost.seconds;
        for &rank in members {
            end = end.max(self.work(rank, now, cost.processor) + cost.processor);
        }
        end
    }

    /// Puts a message on the sender's link, and says when its head enters. Its `tail` is then
    /// the moment when the sender is done with it.
    pub(super) fn post(
        &mut self,
        from: usize,
        to: usize,
        bytes: usize,
        now: f64,
    ) -> (Message, f64) {
        self.ranks[from].bytes_sent += bytes as u64;
        let route = Route::new(&self.levels, from, to);
        let wire = *self.topology.wire(route);
        let handling = wire.overhead + bytes as f64 / wire.copy_rate;
        let start = self.work(from, now, handling);
        let mut message = Message {
            from: from as u32,
            to: to as u32,
            route,
            entered: 0,
            bytes: bytes as f64,
            tail: start + handling,
        };
        let head = self.enter(&mut message, start + wire.overhead);
        (message, head)
    }

    /// Takes a message whose head is ready `now` as far as it gets without queueing.
    pub(super) fn forward(&mut self, message: &mut Message, now: f64) -> Progress {
        let links = 2 * message.route.top.max(1);
        let mut head = now;
        while message.entered < links {
            if head > now {
                return Progress::Waits(head);
            }
            head = self.enter(message, now);
        }
        let wire = *self.topology.wire(message.route);
        let handling = wire.overhead + message.bytes / wire.copy_rate;
        if handling > 0.0 && head > now {
            return Progress::Waits(head);
        }
        let handled = self.work(message.to as usize, now, handling) + handling;
        let latency = self.levels[usize::from(message.route.top)].latency;
        Progress::Arrives(handled.max(message.tail + wire.overhead) + latency)
    }

    /// Queues a message for its next link, and says when its head enters.
    fn enter(&mut self, message: &mut Message, now: f64) -> f64 {
        let (lowest, top) = message.route.levels().into_inner();
        let climbed = lowest + usize::from(message.entered);
        let (level, rank, direction) = match climbed <= top {
            true => (climbed, message.from, OUT),
            false => (2 * top + 1 - climbed, message.to, IN),
        };
        let link = self.levels[level].link(rank as usize);
        let seconds = message.bytes / self.levels[level].bandwidth;
        let start = reserve(&mut self.links[level][link][direction], now, seconds);
        message.tail = message.tail.max(start + seconds);
        message.entered += 1;
        start
    }
}

fn reserve(free: &mut f64, now: f64, seconds: f64) -> f64 {
    let start = free.max(now);
    *free = start + seconds;
    start
}
