//! A server: the loop that feeds requests to its shards.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use dmlbench_collectives::Communicator;
use dmlbench_kernels::{Device, DeviceOptions};

use super::Service;
use super::handover::Handover;
use super::message::{Header, Kind, post};
use super::placement::Placement;
use super::shard::Shard;
use crate::consistency::wire::{TO_SERVER, TO_WORKER};
use crate::engine::Origin;
use crate::{Result, Spec};

/// How long a server that shares its rank with a worker leaves the core to it when idle.
const NAP: Duration = Duration::from_micros(30);

pub(crate) struct Host {
    world: Communicator,
    service: Service,
    index: usize,
    shards: BTreeMap<usize, Shard>,
    handover: Handover,
}

impl Host {
    pub(crate) fn new(world: Communicator, service: &Service, spec: &Spec) -> Result<Self> {
        let mut origin = Origin::open(spec, 0)?;
        let (rank, service) = (world.rank(), service.clone());
        let is_here =
            |&shard: &usize| service.primary(shard) == rank || service.replica(shard) == Some(rank);
        let (placement, mut shards) = (Placement::new(&service), BTreeMap::new());
        for shard in (0..service.servers.len()).filter(is_here) {
            let (share, hull) = (placement.share(shard), placement.share(shard).hull());
            let mut whole = Shard::new(&service, shard, hull.clone(), origin.range(&hull)?);
            whole.reshape(share);
            shards.insert(shard, whole);
        }
        Ok(Self {
            index: rank - service.servers.start,
            world,
            service,
            shards,
            handover: Handover::new(placement),
        })
    }

    /// Serves on a rank of its own until all workers have left. Gives the bytes received.
    pub(crate) fn serve(self) -> Result<usize> {
        let world = self.world.clone();
        self.run(&|| Ok(Some(world.fetch(None, TO_SERVER)?.1)))
    }

    /// Serves beside a worker.
    pub(crate) fn spawn(self) -> Background {
        let stop = Arc::new(AtomicBool::new(false));
        let (world, stopped) = (self.world.clone(), stop.clone());
        let thread = std::thread::spawn(move || {
            let next = || {
                while !stopped.load(Ordering::Relaxed) {
                    match world.try_fetch(None, TO_SERVER)? {
                        Some((_, message)) => return Ok(Some(message)),
                        None => std::thread::sleep(NAP),
                    }
                }
                Ok(None)
            };
            self.run(&next)
        });
        Background {
            thread: Some(thread),
            stop,
        }
    }

    /// Each stream of messages ends with a shutdown notice, so that none is left for the next case.
    fn run(mut self, next: &dyn Fn() -> Result<Option<Vec<u8>>>) -> Result<usize> {
        let mut cpu = dmlbench_kernels::open(&DeviceOptions::default())?;
        let (workers, replica) = (self.service.workers(), self.service.replica(self.index));
        let (mut workers_left, mut primary_left, mut received) = (workers, replica.is_some(), 0);
        while workers_left > 0 || primary_left {
            let Some(message) = next()? else {
                return Ok(received);
            };
            match (Kind::from_repr(message[0]), message.len()) {
                (Some(Kind::Shutdown), 1) => {
                    workers_left -= 1;
                    if let (0, Some(replica)) = (workers_left, replica) {
                        post(
                            &self.world,
                            replica,
                            TO_SERVER,
                            vec![Kind::Shutdown as u8; 2],
                        )?;
                    }
                }
                (Some(Kind::Shutdown), _) => primary_left = false,
                (Some(Kind::Change | Kind::Range), _) => {
                    let own = self.shards.get_mut(&self.index).expect("it has its own");
                    self.handover.receive(message, own, &self.world)?;
                }
                _ if self.has_failed() => {}
                _ => {
                    received += message.len();
                    self.handle(message, &mut *cpu)?;
                }
            }
        }
        for worker in 0..workers {
            post(&self.world, worker, TO_WORKER, vec![Kind::Shutdown as u8])?;
        }
        Ok(received)
    }

    /// The emulated failure: from some step on, the first server drops every request.
    fn has_failed(&self) -> bool {
        let step = self.service.fails_at();
        self.index == 0 && step.is_some_and(|step| self.shards[&0].clock >= step)
    }

    fn handle(&mut self, mut message: Vec<u8>, device: &mut dyn Device) -> Result<()> {
        let chained = message[0] == Kind::Chained as u8;
        if let Some((header, body)) = Header::read(&message)
            && let Some(shard) = self.shards.get_mut(&header.shard)
        {
            shard.receive(header, body, !chained, device)?;
            for (worker, answer) in shard.answers() {
                post(&self.world, worker, TO_WORKER, answer)?;
            }
        }
        if let Some(replica) = self.service.replica(self.index).filter(|_| chained) {
            message[0] = Kind::Direct as u8;
            post(&self.world, replica, TO_SERVER, message)?;
        }
        Ok(())
    }
}

/// A server's thread. It is stopped when this is dropped, as after an error.
pub(crate) struct Background {
    thread: Option<JoinHandle<Result<usize>>>,
    stop: Arc<AtomicBool>,
}

impl Background {
    /// Whether the server has ended. Before all workers have left, that means a failure.
    pub(super) fn has_ended(&self) -> bool {
        self.thread.as_ref().is_some_and(JoinHandle::is_finished)
    }

    /// Waits for the server to end, and gives the bytes that it received.
    pub(super) fn join(&mut self) -> Result<usize> {
        match self.thread.take().map(JoinHandle::join) {
            Some(Ok(outcome)) => outcome,
            Some(Err(panic)) => std::panic::resume_unwind(panic),
            None => Ok(0),
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            // The error that led here is the one to report.
            let _ = thread.join();
        }
    }
}
