//! Sufficient factor broadcasting under SSP, on any graph (Xie et al. 2016; Xing et al. 2016).
//!
//! In each step a worker sends one message to each out-neighbour, with its own factors and those
//! that it relays. Factors follow shortest paths, one hop per step, and reach everyone once. So
//! with slack s, those from d hops away are at most d(s+1) − 1 steps stale. A sparse graph saves
//! messages, not bytes.
//!
//! Without slack and on a full graph, `sync/factors.rs` does this with two allgathers on a step's
//! list, and its factors never leave the device.

use std::collections::BTreeMap;

use dmlbench_collectives::Communicator;

use super::factors;
use super::wire::{self, Reader, Writer};
use super::{Driver, worker::Worker};
use crate::Result;
use crate::learners::Factors;
use crate::program::Activity;

pub(super) struct Broadcast {
    peers: Communicator,
    slack: usize,
    edges: Vec<Edge>,
    /// By a packet's distance from its origin, in ranks: the edges on which it goes on.
    routes: Vec<Vec<usize>>,
    diameter: usize,
    rounds: usize,
    /// By origin: how many of its steps have arrived.
    arrived: Vec<usize>,
    /// By step and origin, which fixes the order of the sums.
    unapplied: BTreeMap<(usize, usize), Vec<u8>>,
}

struct Edge {
    offset: usize,
    outgoing: Writer,
    rounds_received: usize,
}

impl Broadcast {
    pub(super) fn new(peers: Communicator, offsets: &[usize], slack: usize) -> Self {
        let ranks = peers.ranks();
        let (mut routes, mut hops) = (vec![Vec::new(); ranks], vec![None; ranks]);
        hops[0] = Some(0);
        let mut queue = std::collections::VecDeque::from([(0, 0)]);
        while let Some((from, depth)) = queue.pop_front() {
            for (edge, offset) in offsets.iter().enumerate() {
                let to = (from + offset) % ranks;
                if hops[to].is_none() {
                    hops[to] = Some(depth + 1);
                    routes[from].push(edge);
                    queue.push_back((to, depth + 1));
                }
            }
        }
        let edge = |&offset| Edge {
            offset,
            outgoing: Writer::default(),
            rounds_received: 0,
        };
        Self {
            peers,
            slack,
            edges: offsets.iter().map(edge).collect(),
            routes,
            diameter: hops.into_iter().flatten().max().unwrap_or(0),
            rounds: 0,
            arrived: vec![0; ranks],
            unapplied: BTreeMap::new(),
        }
    }

    fn accept(&mut self, step: usize, origin: usize, packet: Vec<u8>) {
        let ranks = self.peers.ranks();
        for &edge in &self.routes[(self.peers.rank() + ranks - origin) % ranks] {
            let out = &mut self.edges[edge].outgoing;
            out.number(step);
            out.number(origin);
            out.list(&packet);
        }
        self.arrived[origin] = step + 1;
        self.unapplied.insert((step, origin), packet);
    }

    fn send(&mut self) -> Result<()> {
        for edge in &mut self.edges {
            let receiver = (self.peers.rank() + edge.offset) % self.peers.ranks();
            self.peers.post(
                receiver,
                wire::FACTORS,
                std::mem::take(&mut edge.outgoing).0,
            )?;
        }
        self.rounds += 1;
        Ok(())
    }

    /// Takes what has arrived, and waits for any neighbour that is over `slack` rounds behind.
    fn receive(&mut self, slack: usize) -> Result<()> {
        let ranks = self.peers.ranks();
        for edge in 0..self.edges.len() {
            let sender = Some((self.peers.rank() + ranks - self.edges[edge].offset) % ranks);
            while let behind @ 1.. = self.rounds - self.edges[edge].rounds_received {
                let message = match behind > slack {
                    true => Some(self.peers.fetch(sender, wire::FACTORS)?),
                    false => self.peers.try_fetch(sender, wire::FACTORS)?,
                };
                let Some((_, message)) = message else { break };
                self.edges[edge].rounds_received += 1;
                let mut input = Reader(&message);
                while !input.0.is_empty() {
                    self.accept(input.number(), input.number(), input.bytes().to_vec());
                }
            }
        }
        Ok(())
    }

    /// One product for each matrix, over the samples of all packets.
    fn apply(&mut self, worker: &mut Worker) -> Result<()> {
        let packets = std::mem::take(&mut self.unapplied);
        let mut packets = packets.values().map(|packet| unpack(packet));
        let Some((mut matrices, mut rest)) = packets.next() else {
            return Ok(());
        };
        for (more_matrices, more_rest) in packets {
            for (matrix, more) in matrices.iter_mut().zip(more_matrices) {
                matrix.u.extend(more.u);
                matrix.v.extend(more.v);
            }
            rest.iter_mut()
                .zip(more_rest)
                .for_each(|(sum, value)| *sum += value);
        }
        let (mut gradient, mut rest) = (worker.gradient()?, &rest[..]);
        for gap in factors::uncovered(&matrices, gradient.len()) {
            let (own, later) = rest.split_at(gap.len());
            worker.copy(own.into(), gradient.span_mut().slice(gap))?;
            rest = later;
        }
        for matrix in &matrices {
            matrix.rebuild(worker.device(), gradient.span_mut().slice(matrix.range()))?;
        }
        worker.descend(gradient.span(), 1.0)
    }
}

/// A worker's factors, and its plain gradient where it has none.
fn pack(worker: &Worker) -> Result<Vec<u8>> {
    let (matrices, gradient) = (worker.factors(), worker.gradient()?);
    let mut rest: Vec<f32> = Vec::new();
    for gap in factors::uncovered(&matrices, gradient.len()) {
        rest.extend(gradient.span().slice(gap).to_vec::<f32>()?);
    }
    let mut out = Writer::default();
    Factors::write_all(&matrices, &mut out);
    out.compressed(&rest);
    Ok(out.0)
}

fn unpack(packet: &[u8]) -> (Vec<Factors>, Vec<f32>) {
    let mut input = Reader(packet);
    (Factors::read_all(&mut input), input.compressed())
}

impl Driver for Broadcast {
    fn step(&mut self, step: usize, worker: &mut Worker) -> Result<()> {
        worker.observe_staleness(step - self.arrived.iter().min().unwrap_or(&step));
        worker.compute(step)?;
        self.accept(step, self.peers.rank(), pack(worker)?);
        self.send()?;
        worker.spent(Activity::Transfer)?;
        self.receive(self.slack)?;
        worker.spent(Activity::Sync)?;
        self.apply(worker)
    }

    fn drain(&mut self, _steps: usize, worker: &mut Worker) -> Result<()> {
        self.receive(0)?;
        for _ in 1..self.diameter {
            self.send()?;
            self.receive(0)?;
        }
        worker.spent(Activity::Sync)?;
        self.apply(worker)
    }
}
