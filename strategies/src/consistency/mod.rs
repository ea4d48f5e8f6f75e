//! Ways for replicas to stop waiting for each other: staleness, sparse graphs, parameter servers
//! and redundant work. Each is a [`Driver`], which turns gradients into updates.

mod agnostic;
mod broadcast;
mod delayed;
mod factors;
mod gossip;
mod participant;
mod server;
mod wire;
mod worker;

use dmlbench_collectives::{Collective, Communicator};
use dmlbench_kernels::Sgd;

pub(crate) use participant::Participant;

use crate::plan::piece;
use crate::spec::Relaxed;
use crate::sync::periodic::LocalSteps;
use crate::{Result, Spec};
use gossip::{Asap, Gossip, Mixing};
use server::{Client, Host, Service};
use worker::Worker;

/// One worker's side of a protocol.
trait Driver {
    /// Computes this worker's gradient, shares it, and applies whatever is due.
    fn step(&mut self, step: usize, worker: &mut Worker) -> Result<()>;

    /// Delivers and applies everything in flight after `steps` steps. Training may go on.
    fn drain(&mut self, _steps: usize, _worker: &mut Worker) -> Result<()> {
        Ok(())
    }

    /// The optimizer's velocity after a drain, if it is kept elsewhere than on the workers.
    fn remote_velocity(&mut self) -> Result<Option<Vec<f32>>> {
        Ok(None)
    }

    /// Ends the protocol after a drain, and leaves its counts with the worker.
    fn close(&mut self, _worker: &mut Worker) -> Result<()> {
        Ok(())
    }
}

/// The rule of a protocol that applies gradients by its own arithmetic.
fn rule(spec: &Spec) -> Sgd {
    let rule = spec.optimizer.constant();
    rule.expect("only plain SGD gets past the checks")
}

/// The driver of `relaxed`. `peers` are the workers, and `host` a server on this rank.
fn open(
    relaxed: &Relaxed,
    peers: Communicator,
    host: Option<Host>,
    worker: &mut Worker,
) -> Result<Box<dyn Driver>> {
    let (spec, world) = (worker.rank.spec, worker.rank.comm.clone());
    let (workers, allreduce) = (peers.ranks(), spec.sync.allreduce());
    let rows = piece(&(0..spec.data.batch), workers, peers.rank());
    let gossip = |mixing| {
        Box::new(Gossip {
            peers: peers.clone(),
            mixing,
            local: LocalSteps::new(spec, rows.len()),
        })
    };
    Ok(match *relaxed {
        Relaxed::Delayed {
            staleness,
            read_my_writes,
        } => Box::new(delayed::Delayed::new(
            world,
            allreduce,
            staleness,
            read_my_writes,
            worker,
        )?),
        Relaxed::Factors {
            graph, staleness, ..
        } => Box::new(broadcast::Broadcast::new(
            peers,
            &graph.offsets(workers),
            staleness,
        )),
        Relaxed::Averaged { .. } => gossip(Mixing::Collective(allreduce.average())),
        Relaxed::Gossip { graph, is_asap, .. } => gossip(match is_asap {
            true => Mixing::Asap(Asap::new(graph.offsets(workers))),
            false => Mixing::Collective(Collective::mix(graph).average()),
        }),
        Relaxed::Agnostic { patience } => {
            Box::new(agnostic::Agnostic::new(peers, allreduce, patience, worker)?)
        }
        Relaxed::Served(ref server) => {
            let service = Service::new(spec, server, world.ranks())?;
            Box::new(Client::new(world, peers, service, host.map(Host::spawn)))
        }
    })
}
