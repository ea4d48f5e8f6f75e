//! The sharded parameter server (Li et al. 2014), used synchronously: push, then pull.
//!
//! It takes two rounds. Colocated, every rank serves one shard and sends the ring's 2M(P−1)/P
//! bytes. With S dedicated servers, each of W workers sends M and each server WM/S.

use super::{Algorithm, Definition, Phases};
use crate::Operation::Allreduce;
use crate::plan::{Merge, Plan, Shape, Steps, chunk};

pub(super) const PS: Algorithm = Algorithm(&Definition::plan("ps", &[Allreduce], sharded));

/// Each shard goes straight to its server, or straight from it, or both.
pub(super) fn sharded(shape: Shape) -> Box<dyn Plan> {
    Box::new(Sharded(shape, Phases::of(shape.operation, 1)))
}

struct Sharded(Shape, Phases);

impl Plan for Sharded {
    fn keeps_all_busy(&self) -> bool {
        self.0.servers == 0
    }

    fn chunks(&self) -> usize {
        if self.0.servers == 0 {
            self.0.ranks
        } else {
            self.0.servers
        }
    }

    fn rounds(&self) -> usize {
        self.1.rounds()
    }

    fn round(&self, rank: usize, round: usize, steps: &mut Steps) {
        let (shape, shards) = (&self.0, self.chunks());
        let (half, _) = self.1.at(round);
        let (workers, first_server) = (shape.workers(), shape.ranks - shards);
        // Each rank starts with a different peer, so that no link takes everything at once.
        let after = move |count: usize| (1..=count).map(move |i| (rank + i) % count);
        let before = move |count: usize| (1..=count).map(move |i| (rank + count - i) % count);
        if rank < workers {
            for shard in after(shards).filter(|shard| first_server + shard != rank) {
                match half {
                    Merge::Add => steps.send(first_server + shard, chunk(shard)),
                    Merge::Store => steps.receive(first_server + shard, chunk(shard), half),
                }
            }
        }
        let Some(shard) = rank.checked_sub(first_server) else {
            return;
        };
        if half == Merge::Store {
            after(workers)
                .filter(|&w| w != rank)
                .for_each(|w| steps.send(w, chunk(shard)));
            return;
        }
        for (nth, worker) in before(workers).filter(|&worker| worker != rank).enumerate() {
            // A dedicated server has no value of its own to add to.
            let merge = if nth == 0 && rank >= workers {
                Merge::Store
            } else {
                Merge::Add
            };
            steps.receive(worker, chunk(shard), merge);
        }
    }
}
