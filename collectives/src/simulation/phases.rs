//! From a collective to the phases that its ranks go through.

use std::rc::Rc;

use dmlbench_kernels::DType;

use super::estimate::{Estimate, Profiles};
use super::network::Network;
use super::run::Pattern;
use crate::auto::Placement;
use crate::error::require;
use crate::plan::{Schedule, even_part};
use crate::{Algorithm, Collective, Error, Operation, Result, Tuning};

/// Something that some ranks do together.
pub(super) enum Work {
    /// A plan, message by message.
    Messages(Rc<Pattern>),
    /// It starts when its last rank is there, and ends for all of them at once.
    Lump { members: Vec<usize>, cost: Estimate },
}

impl Work {
    pub(super) fn members(&self) -> &[usize] {
        match self {
            Self::Messages(pattern) => &pattern.members,
            Self::Lump { members, .. } => members,
        }
    }
}

/// Lists the phases of collectives. Each rank goes through its own in the order listed.
pub(super) struct Phases<'a> {
    pub(super) network: &'a Network,
    /// Where plans are estimated and not followed: the cache, and how many ranks are simulated.
    pub(super) folding: Option<(&'a mut Profiles, usize)>,
    pub(super) dtype: DType,
    pub(super) list: Vec<Work>,
}

impl Phases<'_> {
    /// Adds `collective` on `len` elements, and gives what `auto` stood for.
    pub(super) fn add(
        &mut self,
        collective: &Collective,
        members: &[usize],
        len: usize,
        counts: &[usize],
    ) -> Result<Algorithm> {
        collective.check(members.len())?;
        collective.check_lengths(members.len(), len, counts)?;
        let topology = &self.network.topology;
        let same_node = |a: &usize, b: &usize| topology.node(*a) == topology.node(*b);
        let nodes: Vec<&[usize]> = members.chunk_by(same_node).collect();
        let placement = Placement::new(members.len(), nodes.len());
        let bytes = len * self.dtype.size();
        let mut chosen = Tuning::default().resolve(collective, placement, bytes, topology.place);
        if chosen.algorithm == Algorithm::SHM {
            require!(
                nodes.len() == 1,
                "`shm` needs all ranks on one node, not {}; use `hierarchical`",
                nodes.len()
            );
            // Apart from its allreduce, it moves and counts just what `direct` sends.
            if chosen.operation != Operation::Allreduce {
                chosen.algorithm = Algorithm::DIRECT;
            }
        }
        if chosen.algorithm == Algorithm::SHM {
            self.share(members, bytes, 2.0);
        } else if chosen.algorithm == Algorithm::HIERARCHICAL {
            self.hierarchical(&chosen, &nodes, len)?;
        } else {
            self.plan(&chosen, members, len, counts)?;
        }
        Ok(chosen.algorithm)
    }

    fn plan(
        &mut self,
        chosen: &Collective,
        members: &[usize],
        len: usize,
        counts: &[usize],
    ) -> Result<()> {
        let (algorithm, shape) = (chosen.algorithm, chosen.shape(members.len()));
        let plan = algorithm.plan(shape).ok_or_else(|| {
            Error::Invalid(format!(
                "`{algorithm}` is a library's own call, so it cannot be simulated; choose from {}",
                Algorithm::list(|other| other.is_plan() && other.supports(shape.operation))
            ))
        })?;
        let mut schedule = Schedule::new(plan, shape);
        schedule.fit(len, counts, self.dtype, chosen);
        let pattern = Pattern {
            schedule,
            members: members.to_vec(),
            bytes: len * self.dtype.size(),
        };
        match &mut self.folding {
            None => self.list.push(Work::Messages(Rc::new(pattern))),
            Some((profiles, _)) => {
                let cost = profiles.estimate(algorithm, &pattern, self.network);
                self.lump(members, cost);
            }
        }
        Ok(())
    }

    fn hierarchical(&mut self, chosen: &Collective, nodes: &[&[usize]], len: usize) -> Result<()> {
        let bytes = len * self.dtype.size();
        let owners = nodes.iter().map(|node| node.len()).min().unwrap_or(1);
        let crossing = Collective::allreduce(chosen.between).segment(chosen.segment);
        nodes.iter().for_each(|node| self.share(node, bytes, 1.0));
        for owner in 0..owners {
            let rail: Vec<usize> = nodes.iter().map(|node| node[owner]).collect();
            self.plan(&crossing, &rail, even_part(len, owners, owner).len(), &[])?;
        }
        nodes.iter().for_each(|node| self.share(node, bytes, 1.0));
        Ok(())
    }

    /// One or both `halves` of an allreduce by loads and stores, which no plan describes.
    fn share(&mut self, members: &[usize], bytes: usize, halves: f64) {
        let topology = &self.network.topology;
        let bandwidth = topology
            .shared_bandwidth
            .unwrap_or(topology.inside.bandwidth);
        let others = (members.len() - 1) as f64 / members.len() as f64;
        let processor = halves * others * bytes as f64 / bandwidth;
        let cost = Estimate {
            seconds: processor + halves * topology.inside.latency,
            links: Vec::new(),
            processor,
            messages: 0,
        };
        if members.len() > 1 {
            self.lump(members, cost);
        }
    }

    fn lump(&mut self, members: &[usize], cost: Estimate) {
        let simulated = self
            .folding
            .as_ref()
            .map_or(usize::MAX, |(_, ranks)| *ranks);
        let members = members.iter().copied().filter(|&rank| rank < simulated);
        let members = members.collect();
        self.list.push(Work::Lump { members, cost });
    }
}
