//! A plan's cost from the load that it puts on each link, without following its messages.
//!
//! Walking a plan once gives a [`Profile`], which then prices any length at once. A search over
//! thousands of ranks needs that: one ring allreduce there is millions of messages.

use std::collections::HashMap;

use super::network::Network;
use super::run::Pattern;
use super::topology::{Level, Route};
use crate::plan::{Action, Merge, Schedule, Steps};
use crate::{Algorithm, Operation};

/// More than any tree or hypercube has.
const MOST_ROUNDS: usize = 64;

/// What one lane of a plan costs, where each chunk is one byte.
#[derive(Clone, Debug)]
struct Profile {
    rounds: usize,
    /// The rounds' latencies and overheads, summed.
    delay: f64,
    /// The seconds of each round's busiest link and processor, summed.
    transfer: f64,
    /// By level, the seconds of its busiest link.
    links: Vec<f64>,
    /// The seconds that the busiest processor spends on bytes, and on messages.
    handling: f64,
    overhead: f64,
    messages: u64,
}

/// What a whole schedule costs.
#[derive(Clone, Debug)]
pub(super) struct Estimate {
    pub(super) seconds: f64,
    /// By level, the seconds for which its busiest link is taken.
    pub(super) links: Vec<f64>,
    /// The seconds for which the busiest processor is taken.
    pub(super) processor: f64,
    pub(super) messages: u64,
}

/// Profiles that several simulations of one [`Topology`](super::Topology) can share.
#[derive(Default)]
pub struct Profiles(HashMap<(&'static str, Operation, usize, Vec<usize>), Profile>);

impl Profiles {
    /// The cost of `pattern`, which `algorithm` planned.
    pub(super) fn estimate(
        &mut self,
        algorithm: Algorithm,
        pattern: &Pattern,
        network: &Network,
    ) -> Estimate {
        let Pattern {
            schedule,
            members,
            bytes,
        } = pattern;
        let shape = schedule.shape();
        let key = (
            algorithm.name(),
            shape.operation,
            shape.servers,
            members.clone(),
        );
        let profile = self.0.entry(key);
        let profile = profile.or_insert_with(|| Profile::new(schedule, members, network));
        profile.estimate(schedule, *bytes)
    }
}

/// Sums by index, with their maximum for the current round and over all rounds.
#[derive(Clone)]
struct Loads {
    /// The total, the round of the last addition, and that round's sum.
    entries: Vec<(f64, usize, f64)>,
    peak: f64,
}

impl Loads {
    fn new(len: usize) -> Self {
        Self {
            entries: vec![(0.0, 0, 0.0); len],
            peak: 0.0,
        }
    }

    fn add(&mut self, index: usize, round: usize, seconds: f64) {
        let (total, last, sum) = &mut self.entries[index];
        *total += seconds;
        *sum = if *last == round { *sum } else { 0.0 } + seconds;
        *last = round;
        self.peak = self.peak.max(*sum);
    }

    fn end_round(&mut self) -> f64 {
        std::mem::take(&mut self.peak)
    }

    fn most(&self) -> f64 {
        self.entries.iter().map(|entry| entry.0).fold(0.0, f64::max)
    }
}

impl Profile {
    fn new(schedule: &Schedule, members: &[usize], network: &Network) -> Self {
        let (plan, levels, ranks) = (schedule.plan(), &network.levels, network.ranks.len());
        let directions = |level: &Level| Loads::new(2 * level.link(ranks) + 2);
        let mut links: Vec<Loads> = levels.iter().map(directions).collect();
        let [mut copying, mut adding, mut overhead] = [(); 3].map(|()| Loads::new(ranks));
        let (mut delay, mut transfer, mut messages) = (0.0, 0.0, 0.0);
        let mut steps = Steps::default();
        // A long plan without a root is a ring, whose rounds are alike: a sample stands for all.
        let regular = !schedule.shape().operation.has_root();
        let walked = plan
            .rounds()
            .min(if regular { MOST_ROUNDS } else { usize::MAX });
        for round in (0..walked).map(|index| index * plan.rounds() / walked) {
            let mut latency = 0.0_f64;
            for (member, &rank) in members.iter().enumerate() {
                for step in steps.of(plan, member, round) {
                    let chunks = step.chunks.len() as f64;
                    if let Action::Receive(_, Merge::Add) | Action::Local(_, Merge::Add) =
                        step.action
                    {
                        adding.add(rank, round, chunks / network.topology.reduce_rate);
                    }
                    let Action::Send(peer) = step.action else {
                        continue;
                    };
                    let route = Route::new(levels, rank, members[peer]);
                    let wire = network.topology.wire(route);
                    latency = latency.max(levels[usize::from(route.top)].latency);
                    messages += 1.0;
                    for (direction, end) in [rank, members[peer]].into_iter().enumerate() {
                        copying.add(end, round, chunks / wire.copy_rate);
                        overhead.add(end, round, wire.overhead);
                        for level in route.levels() {
                            let link = 2 * levels[level].link(end) + direction;
                            links[level].add(link, round, chunks / levels[level].bandwidth);
                        }
                    }
                }
            }
            let busiest = links.iter_mut().map(Loads::end_round);
            transfer += busiest.fold(copying.end_round(), f64::max) + adding.end_round();
            delay += latency + overhead.end_round();
        }
        let scale = plan.rounds() as f64 / walked.max(1) as f64;
        Self {
            rounds: plan.rounds(),
            delay: scale * delay,
            transfer: scale * transfer,
            links: links.iter().map(|link| scale * link.most()).collect(),
            handling: scale * (copying.most() + adding.most()),
            overhead: scale * overhead.most(),
            messages: (scale * messages) as u64,
        }
    }

    /// The lanes take as long as the busiest link or processor needs, plus the time to fill the
    /// pipeline, unless the window lets too few of them overlap for that.
    fn estimate(&self, schedule: &Schedule, bytes: usize) -> Estimate {
        let lanes = schedule.lanes().max(1) as f64;
        let chunk = bytes as f64 / schedule.plan().chunks() as f64;
        let links: Vec<f64> = self.links.iter().map(|link| link * chunk).collect();
        let processor = self.handling * chunk + self.overhead * lanes;
        let busiest = links.iter().copied().fold(processor, f64::max);
        let transfer = self.transfer * chunk / lanes;
        let fill = (transfer - busiest / lanes).max(0.0) + self.delay / self.rounds.max(1) as f64;
        let waves = (lanes / schedule.window().max(1) as f64).ceil();
        Estimate {
            seconds: (busiest + fill).max(waves * (self.delay + transfer)),
            links,
            processor,
            messages: self.messages * lanes as u64,
        }
    }
}
