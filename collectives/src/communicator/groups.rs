//! Communicators made from others.

use std::sync::Arc;

use super::{Communicator, Membership};
use crate::error::require;
use crate::runtime::{Group, Port};
use crate::transport::{Clock, Throttled, Transport};
use crate::{Error, LibraryAlgorithm, Link, Operation, Result};

impl Communicator {
    /// The group of `members`, numbered in that order. They, and only they, call this.
    ///
    /// Under MPI it waits for them, and this rank's operations in flight stand still meanwhile.
    /// So ranks that are in several new groups must make them in the same order.
    pub fn subgroup(&self, members: &[usize]) -> Result<Self> {
        let mut sorted = members.to_vec();
        sorted.sort_unstable();
        sorted.dedup();
        self.check_peer(sorted.last().copied())?;
        require!(
            sorted.len() == members.len(),
            "the subgroup {members:?} repeats a rank"
        );
        let rank = members
            .iter()
            .position(|&member| member == self.rank())
            .ok_or_else(|| {
                Error::Invalid(format!(
                    "rank {} is not in the subgroup {members:?}",
                    self.rank()
                ))
            })?;
        let pick = |all: &[usize]| members.iter().map(|&member| all[member]).collect();
        let Membership {
            members: launch_ranks,
            nodes,
            ..
        } = &*self.membership;
        self.adopt(
            self.channel(members)?,
            Membership::new(rank, pick(launch_ranks), pick(nodes)),
        )
    }

    /// The same ranks, each as a node of its own behind an emulated `link`. All ranks call this.
    pub fn with_link(&self, link: Link) -> Result<Self> {
        require!(link.bandwidth > 0.0, "a link needs a positive bandwidth");
        let clock = self.common_clock()?;
        let everyone: Vec<_> = (0..self.ranks()).collect();
        let throttled = Throttled::new(
            self.channel(&everyone)?,
            self.channel(&everyone)?,
            link,
            clock,
        );
        self.without_nccl()
            .adopt(Box::new(throttled), self.on_nodes(everyone))
    }

    /// The same ranks, with each node treated as several of at most `ranks` ranks, such as one
    /// per socket. All ranks call this.
    #[doc(hidden)]
    pub fn with_ranks_per_node(&self, ranks: usize) -> Result<Self> {
        require!(ranks > 0, "a node needs at least one rank");
        let everyone: Vec<_> = (0..self.ranks()).collect();
        let leader = |&rank: &usize| {
            let node = self.node_of(rank);
            node[node.partition_point(|&other| other < rank) / ranks * ranks]
        };
        self.adopt(
            self.channel(&everyone)?,
            self.on_nodes(everyone.iter().map(leader).collect()),
        )
    }

    /// The same ranks, with [`Algorithm::MPI`](crate::Algorithm::MPI) running `operation` by the
    /// Open MPI algorithm of this name, in segments of `segment` bytes. All ranks call this.
    ///
    /// It fails where Open MPI would run something else: so does a started or an uneven call of
    /// that operation.
    pub fn with_library_algorithm(
        &self,
        operation: Operation,
        name: &str,
        segment: usize,
    ) -> Result<Self> {
        let algorithm = LibraryAlgorithm::new(operation, name, segment)?;
        let forced = self.engine()?.transport(self.group).forced(&algorithm)?;
        self.adopt(forced, self.on_nodes(self.membership.nodes.clone()))
    }

    /// Takes the group's transport away from the engine, for a runner that drives it itself.
    /// The communicator must have no clones.
    pub(crate) fn into_port(self) -> Result<Port> {
        Ok(self.engine()?.take_group(self.group).port)
    }

    /// Each member's number in the whole launch.
    pub(crate) fn members(&self) -> &[usize] {
        &self.membership.members
    }

    fn on_nodes(&self, nodes: Vec<usize>) -> Arc<Membership> {
        Membership::new(self.rank(), self.members().to_vec(), nodes)
    }

    fn channel(&self, members: &[usize]) -> Result<Box<dyn Transport>> {
        self.engine()?.transport(self.group).subgroup(members)
    }

    fn adopt(&self, transport: Box<dyn Transport>, membership: Arc<Membership>) -> Result<Self> {
        let user = Arc::downgrade(&membership);
        let mut engine = self.engine()?;
        Ok(Self {
            group: engine.add_group(Group::new(transport), user),
            tally: engine.tally(&membership.members),
            membership,
            hub: None,
            ..self.clone()
        })
    }

    /// Rank 0's clock. Ranks on other nodes set theirs by the quickest of a few round trips.
    fn common_clock(&self) -> Result<Clock> {
        const ROUND_TRIPS: usize = 16;
        let (own, neighbours) = (Clock::local(), self.node_of(0));
        if self.nodes() == 1 {
            return Ok(own);
        }
        let channel = self
            .uncounted()
            .subgroup(&(0..self.ranks()).collect::<Vec<_>>())?;
        let (mut quickest, mut shift) = (i64::MAX, 0);
        for remote in (0..self.ranks()).filter(|rank| !neighbours.contains(rank)) {
            for _ in 0..ROUND_TRIPS {
                let mut time = [own.now()];
                if self.rank() == 0 {
                    channel.receive(Some(remote), 0, time.as_mut_slice().into())?;
                    channel.send(remote, 0, [own.now()].as_slice().into())?;
                } else if self.rank() == remote {
                    let asked = time[0];
                    channel.send(0, 0, time.as_slice().into())?;
                    channel.receive(Some(0), 0, time.as_mut_slice().into())?;
                    let trip = own.now() - asked;
                    if trip < quickest {
                        (quickest, shift) = (trip, time[0] - (asked + trip / 2));
                    }
                }
            }
        }
        Ok(own.shifted(shift))
    }
}
