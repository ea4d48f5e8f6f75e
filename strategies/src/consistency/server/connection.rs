//! A worker's connections to the shards: requests, answers and failover.

use std::time::Instant;

use dmlbench_collectives::Communicator;

use super::handover::{self, Sent};
use super::message::{Header, KeyCache, Keys, Kind, Request, post};
use super::{Background, Service};
use crate::Result;
use crate::consistency::wire::{TO_SERVER, TO_WORKER};

pub(super) struct Connections {
    world: Communicator,
    service: Service,
    by_shard: Vec<Connection>,
    own_server: Option<Background>,
}

struct Connection {
    sequence: usize,
    cache: KeyCache,
    /// What the request in flight asked for.
    awaited: Option<Keys>,
    /// That request, while it may have to be sent again.
    copy: Option<Vec<u8>>,
    failed_over: bool,
}

pub(super) struct Answer {
    pub(super) shard: usize,
    pub(super) clock: usize,
    pub(super) keys: Keys,
    pub(super) values: Vec<f32>,
}

impl Connections {
    pub(super) fn new(
        world: Communicator,
        service: &Service,
        own_server: Option<Background>,
    ) -> Self {
        let connection = |_| Connection {
            sequence: 0,
            cache: KeyCache::new(service.settings.key_caching),
            awaited: None,
            copy: None,
            failed_over: false,
        };
        Self {
            world,
            service: service.clone(),
            by_shard: service.servers.clone().map(connection).collect(),
            own_server,
        }
    }

    pub(super) fn send(&mut self, shard: usize, request: Request) -> Result<()> {
        let connection = &mut self.by_shard[shard];
        connection.sequence += 1;
        let mut out = Header {
            shard,
            worker: self.world.rank(),
            sequence: connection.sequence,
        }
        .begin();
        request.write(&mut connection.cache, &mut out);
        connection.awaited = Some(request.pull.keys);
        if connection.failed_over {
            return self.send_to_both(shard, out.0);
        }
        if self.service.settings.failover.is_some() {
            connection.copy = Some(out.0.clone());
            out.0[0] = Kind::Chained as u8;
        }
        post(&self.world, self.service.primary(shard), TO_SERVER, out.0)
    }

    fn send_to_both(&self, shard: usize, message: Vec<u8>) -> Result<()> {
        if let Some(replica) = self.service.replica(shard) {
            post(&self.world, replica, TO_SERVER, message.clone())?;
        }
        post(&self.world, self.service.primary(shard), TO_SERVER, message)
    }

    /// Waits for the next answer, unless no request is in flight.
    pub(super) fn answer(&mut self) -> Result<Option<Answer>> {
        let since = Instant::now();
        while self.by_shard.iter().any(|one| one.awaited.is_some()) {
            let Some((_, message)) = self.world.try_fetch(None, TO_WORKER)? else {
                self.idle(since)?;
                continue;
            };
            // After a failover both copies of a shard may answer.
            if let Some((header, mut body)) = Header::read(&message)
                && let connection = &mut self.by_shard[header.shard]
                && header.sequence == connection.sequence
                && let Some(keys) = connection.awaited.take()
            {
                connection.copy = None;
                return Ok(Some(Answer {
                    shard: header.shard,
                    clock: body.number(),
                    keys,
                    values: body.compressed(),
                }));
            }
        }
        Ok(None)
    }

    fn idle(&mut self, since: Instant) -> Result<()> {
        if let Some(server) = self.own_server.as_mut().filter(|server| server.has_ended()) {
            server.join()?;
        }
        if since.elapsed() > self.service.failover_timeout() {
            for shard in 0..self.by_shard.len() {
                if let Some(message) = self.by_shard[shard].copy.take() {
                    self.by_shard[shard].failed_over = true;
                    self.send_to_both(shard, message)?;
                }
            }
        }
        std::thread::yield_now();
        Ok(())
    }

    /// Has the servers make their next change. No request may be in flight.
    pub(super) fn announce(&self, flushed: usize) -> Result<Sent> {
        handover::announce(&self.world, &self.service, flushed)
    }

    pub(super) fn failovers(&self) -> usize {
        self.by_shard.iter().filter(|one| one.failed_over).count()
    }

    /// Exchanges shutdown notices with all servers. Gives the bytes that this rank's own received.
    pub(super) fn close(&mut self) -> Result<Option<usize>> {
        for server in self.service.servers.clone() {
            post(&self.world, server, TO_SERVER, vec![Kind::Shutdown as u8])?;
        }
        let received = self.own_server.as_mut().map(Background::join).transpose()?;
        for server in self.service.servers.clone() {
            while Header::read(&self.world.fetch(Some(server), TO_WORKER)?.1).is_some() {}
        }
        Ok(received)
    }
}
