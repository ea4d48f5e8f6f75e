//! How replicas are kept in step.

use dmlbench_collectives::{Algorithm, Collective, Operation};

use super::{Relaxed, Server};
use crate::error::require;
use crate::{Options, Result, Sfb};

#[derive(Clone, Debug)]
pub(crate) struct Synchronisation {
    pub(crate) algo: Algorithm,
    segment: Option<usize>,
    /// The last ranks, which only serve.
    pub(crate) servers: usize,
    pub(crate) way: Way,
}

#[derive(Clone, Debug)]
pub(crate) enum Way {
    /// By operations of the ranks' lists.
    Listed(Buckets),
    /// By a protocol, which takes each gradient from a list or a learner.
    Relaxed(Relaxed),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Buckets {
    pub(crate) bytes: usize,
    /// Whether one is sent as soon as it is complete.
    pub(crate) overlap: bool,
    pub(crate) exchange: Exchange,
}

/// What the holders of a bucket exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exchange {
    /// Its gradient, or that of these dense layers as factors.
    Gradients(Sfb),
    /// Its weights, after so many steps.
    Weights(usize),
    /// Shards.
    Shards(Zero),
}

/// The last thing that ZeRO shards, after all before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Zero {
    State = 1,
    Gradients,
    Weights,
}

impl Synchronisation {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let (servers, factors) = (options.servers, options.factor_choice());
        require!(
            servers == 0
                || options.algo == Algorithm::PS
                || options.consistency.protocol.is_served(),
            "--servers needs --algo ps or --protocol server"
        );
        let exchange = match (options.zero, options.sync_every, factors) {
            (0, 1, factors) => Exchange::Gradients(factors),
            (0, every, Sfb::Off) => Exchange::Weights(every),
            (1, 1, Sfb::Off) => Exchange::Shards(Zero::State),
            (2, 1, Sfb::Off) => Exchange::Shards(Zero::Gradients),
            (_, 1, Sfb::Off) => Exchange::Shards(Zero::Weights),
            (0, ..) => {
                refuse("sufficient factors carry one step's gradient, so they need --sync-every 1")?
            }
            _ => {
                refuse("--zero shards each step's gradient, so it takes no --sync-every or --sfb")?
            }
        };
        require!(
            servers == 0 || matches!(exchange, Exchange::Gradients(_)),
            "--sync-every and --zero work among workers, and cannot use dedicated --servers"
        );
        let way = match Relaxed::new(options)? {
            Some(relaxed) => Way::Relaxed(relaxed),
            None => Way::Listed(Buckets {
                bytes: options.bucket,
                overlap: !options.no_overlap,
                exchange,
            }),
        };
        let is_listed = matches!(way, Way::Listed(_));
        require!(
            is_listed || options.zero == 0,
            "--zero needs a network under --protocol collective, with no --staleness or --graph"
        );
        let is_exact = matches!(
            exchange,
            Exchange::Gradients(Sfb::Off) | Exchange::Shards(_)
        );
        require!(
            options.model.transformer().is_none() || (is_listed && is_exact && servers == 0),
            "a transformer's gradients are summed in every step: it takes no --protocol, \
             --staleness, --graph, --sync-every, --servers or sufficient factors"
        );
        Ok(Self {
            algo: options.algo,
            segment: options.segment,
            servers,
            way,
        })
    }

    pub(crate) fn buckets(&self) -> Option<Buckets> {
        match self.way {
            Way::Listed(buckets) => Some(buckets),
            Way::Relaxed(_) => None,
        }
    }

    /// Changes its buckets, if it has any.
    pub(crate) fn rebucket(&mut self, bytes: usize, overlap: bool) {
        if let Way::Listed(buckets) = &mut self.way {
            (buckets.bytes, buckets.overlap) = (bytes, overlap);
        }
    }

    /// Has its buckets' gradients summed into shards, or whole.
    pub(crate) fn shard(&mut self, zero: Option<Zero>) {
        if let Way::Listed(buckets) = &mut self.way {
            buckets.exchange = zero.map_or(Exchange::Gradients(Sfb::Off), Exchange::Shards);
        }
    }

    pub(crate) fn relaxed(&self) -> Option<&Relaxed> {
        match &self.way {
            Way::Listed(_) => None,
            Way::Relaxed(relaxed) => Some(relaxed),
        }
    }

    pub(crate) fn server(&self) -> Option<&Server> {
        match self.relaxed()? {
            Relaxed::Served(server) => Some(server),
            _ => None,
        }
    }

    pub(crate) fn zero(&self) -> Option<Zero> {
        match self.buckets()?.exchange {
            Exchange::Shards(zero) => Some(zero),
            _ => None,
        }
    }

    /// The steps between two meetings of the replicas.
    pub(crate) fn period(&self) -> usize {
        match (
            self.buckets().map(|buckets| buckets.exchange),
            self.relaxed(),
        ) {
            (Some(Exchange::Weights(every)), _)
            | (_, Some(&Relaxed::Averaged { every } | &Relaxed::Gossip { every, .. })) => every,
            _ => 1,
        }
    }

    /// Which dense layers leave factors in place of their gradient.
    pub(crate) fn factors(&self) -> Sfb {
        match (
            self.buckets().map(|buckets| buckets.exchange),
            self.relaxed(),
        ) {
            (Some(Exchange::Gradients(layers)), _)
            | (_, Some(&Relaxed::Factors { layers, .. })) => layers,
            (_, Some(Relaxed::Served(server))) if server.filters.is_none() => Sfb::On,
            _ => Sfb::Off,
        }
    }

    /// Whether `algo` synchronises the replicas, and not a protocol's own messages.
    pub(crate) fn uses_algo(&self) -> bool {
        matches!(
            self.relaxed(),
            None | Some(
                Relaxed::Delayed { .. } | Relaxed::Averaged { .. } | Relaxed::Agnostic { .. }
            )
        )
    }

    /// Whether the replicas' weights may differ when nothing is in flight.
    pub(crate) fn replicas_differ(&self) -> bool {
        self.period() > 1 || self.relaxed().is_some_and(Relaxed::spreads_unevenly)
    }

    pub(crate) fn allreduce(&self) -> Collective {
        self.collective(Operation::Allreduce).servers(self.servers)
    }

    /// `operation` by `algo`, or by `auto` if that has none.
    pub(crate) fn collective(&self, operation: Operation) -> Collective {
        let algo = Some(self.algo).filter(|algo| algo.supports(operation));
        Collective::new(operation, algo.unwrap_or(Algorithm::AUTO)).segment(self.segment)
    }
}

fn refuse(cause: &str) -> Result<Exchange> {
    Err(crate::Error::Invalid(cause.to_owned()))
}
