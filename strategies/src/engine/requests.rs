//! A list's communication, in flight.
//!
//! NCCL's calls go on its stream at once, and events order them among the kernels. Everything else
//! is started by the host, when the device has come to the point where it stands in the list.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use dmlbench_collectives::{Algorithm, Communicator, Nccl, Request as Handle};
use dmlbench_kernels::{DType, Lease, Mark, Place};
use itertools::Itertools;

use super::Rank;
use super::clock::Ticket;
use crate::Result;
use crate::program::{Activity, Blocks, Op, Program, Request, RequestId};

/// A start, a send or a receive, with its memory.
type Posted = (Request, Op, Lease);

pub(super) struct Requests {
    teams: Vec<Communicator>,
    /// The team of the latest collective that the host started.
    latest_team: Option<usize>,
    /// The ids that go by NCCL.
    on_stream: HashMap<RequestId, Nccl>,
    /// For the host to start, each once the device has reached its mark.
    deferred: VecDeque<(Ticket, Posted)>,
    in_flight: Vec<(Request, Handle)>,
    /// For NCCL's next launch.
    group: Vec<Posted>,
    /// Each with the end of its launch.
    queued: Vec<(Request, Rc<Mark>)>,
}

impl Requests {
    /// Makes the list's teams and connections. Every rank calls it.
    pub(super) fn new(program: &Program, rank: &Rank) -> Result<Self> {
        let place = rank.device.info().place;
        let world = if rank.uses_nccl {
            rank.comm.clone()
        } else {
            rank.comm.without_nccl()
        };
        let teams = program
            .teams
            .iter()
            .map(|team| world.subgroup(&team.members));
        let teams: Vec<_> = teams.try_collect()?;
        let (mut on_stream, mut peers) = (HashMap::new(), Vec::new());
        let ops = || program.ops().filter(|_| rank.uses_nccl);
        // Connecting blocks, and the order of the teams is the one that all ranks have in common.
        for (index, communicator) in teams.iter().enumerate() {
            for op in ops() {
                if let Op::Start {
                    id,
                    team,
                    collective,
                    data,
                    ..
                } = op
                    && *team == index
                    && communicator
                        .choose(collective, data.bytes(), place)?
                        .algorithm()
                        == Algorithm::NCCL
                {
                    on_stream.insert(*id, communicator.nccl(place)?);
                }
            }
        }
        for op in ops() {
            if let Op::Send { id, peer, .. } | Op::Receive { id, peer, .. } = *op {
                on_stream.insert(id, world.nccl(place)?);
                peers.push(peer);
            }
        }
        if !peers.is_empty() {
            connect(rank, &peers.into_iter().unique().collect_vec())?;
        }
        Ok(Self {
            // The host starts calls at moments that differ between ranks, as NCCL's must not.
            teams: teams.iter().map(Communicator::without_nccl).collect(),
            latest_team: None,
            on_stream,
            deferred: VecDeque::new(),
            in_flight: Vec::new(),
            group: Vec::new(),
            queued: Vec::new(),
        })
    }

    /// How its collectives moved their data, or else its transfers if by NCCL.
    pub(super) fn path(&self) -> Option<&'static str> {
        match self.latest_team {
            Some(team) => self.teams[team].path(),
            None => (!self.on_stream.is_empty()).then_some(Nccl::PATH),
        }
    }

    pub(super) fn post(
        &mut self,
        rank: &mut Rank,
        request: Request,
        op: &Op,
        lease: Lease,
    ) -> Result<()> {
        if let Op::Send { .. } = op {
            rank.pipeline_bytes += lease.byte_len() as u64;
        }
        let (posted, is_collective) =
            ((request, op.clone(), lease), matches!(op, Op::Start { .. }));
        if is_collective {
            self.launch_group(rank)?;
        }
        if !self.on_stream.contains_key(&request.0) {
            self.deferred.push_back((rank.clock.ticket(), posted));
            return self.start_deferred(
                rank,
                matches!(
                    op,
                    Op::Start {
                        may_block: true,
                        ..
                    }
                ),
            );
        }
        self.group.push(posted);
        if is_collective {
            self.launch_group(rank)
        } else {
            Ok(())
        }
    }

    /// Queues what was posted for NCCL, behind the kernels so far.
    pub(super) fn launch_group(&mut self, rank: &Rank) -> Result<()> {
        let Some(((id, _), ..)) = self.group.first() else {
            return Ok(());
        };
        let nccl = &self.on_stream[id];
        if let Some(ready) = rank.clock.mark(rank.clock.ticket()) {
            nccl.wait_for(ready)?;
        }
        nccl.group(|| {
            self.group
                .iter_mut()
                .try_for_each(|(_, op, lease)| match op {
                    Op::Start {
                        collective, blocks, ..
                    } => nccl.queue(
                        collective,
                        None,
                        lease.span_mut(),
                        &Blocks::counts(blocks.as_ref()),
                    ),
                    Op::Send { peer, .. } => nccl.send(*peer, lease.span()),
                    Op::Receive { peer, .. } => nccl.receive(*peer, lease.span_mut()),
                    Op::Kernel(_) | Op::Wait(..) => unreachable!("{op:?} is never posted"),
                })
        })?;
        let mut end = Mark::default();
        nccl.mark(&mut end)?;
        let requests = self.group.drain(..).map(|(request, ..)| request);
        self.queued
            .extend(requests.zip(std::iter::repeat(Rc::new(end))));
        Ok(())
    }

    /// Starts what the device is ready for, or with `all` waits for it and starts everything.
    pub(super) fn start_deferred(&mut self, rank: &mut Rank, all: bool) -> Result<()> {
        while let Some(&(ticket, _)) = self.deferred.front() {
            if !rank.clock.has_reached(ticket)? {
                if !all {
                    break;
                }
                rank.comm.progress()?;
                std::thread::yield_now();
            } else if let Some((_, posted)) = self.deferred.pop_front() {
                self.start(rank, posted)?;
            }
        }
        Ok(())
    }

    fn start(&mut self, rank: &mut Rank, (request, op, mut lease): Posted) -> Result<()> {
        // Both ends start their messages in the same order, so the receiver's id is tag enough.
        let tag = |(RequestId::Microbatch(number) | RequestId::Step(number))| number as u16;
        let handle = match op {
            Op::Start {
                team,
                collective,
                blocks,
                may_block,
                ..
            } => {
                self.latest_team = Some(team);
                let (team, counts) = (&self.teams[team], Blocks::counts(blocks.as_ref()));
                if may_block {
                    team.run_uneven(&collective, lease.span_mut(), &counts)?;
                    return rank.clock.tick(rank.device, Activity::Sync);
                }
                team.start_uneven(&collective, lease, &counts)?
            }
            Op::Send { peer, tag: id, .. } => rank.comm.start_send(peer, tag(id), lease)?,
            Op::Receive { peer, id, .. } => rank.comm.start_receive(Some(peer), tag(id), lease)?,
            Op::Kernel(_) | Op::Wait(..) => unreachable!("{op:?} is never posted"),
        };
        self.in_flight.push((request, handle));
        // On a GPU this happens beside the kernels, and takes none of their time.
        if rank.device.info().place == Place::Host {
            rank.clock.tick(rank.device, Activity::Transfer)?;
        }
        Ok(())
    }

    /// The kernels that are queued after this find `request` ended.
    pub(super) fn wait(
        &mut self,
        rank: &mut Rank,
        request: Request,
        activity: Activity,
    ) -> Result<()> {
        self.launch_group(rank)?;
        // One stream runs its launches in order, so the last stands for all.
        if let Some((_, end)) = self
            .queued
            .extract_if(.., |(queued, _)| *queued == request)
            .last()
        {
            rank.device.wait_for(&end)?;
            return rank.clock.tick(rank.device, activity);
        }
        let mut blocks = self
            .deferred
            .iter()
            .any(|(_, (posted, ..))| *posted == request);
        for (_, handle) in self
            .in_flight
            .iter()
            .filter(|(started, _)| *started == request)
        {
            blocks = blocks || !rank.comm.test(handle)?;
        }
        if blocks {
            self.start_deferred(rank, true)?;
        }
        for (_, handle) in self
            .in_flight
            .extract_if(.., |(started, _)| *started == request)
        {
            rank.comm.wait(handle)?;
        }
        // Testing a collective may do all the work that is left of it.
        if blocks || activity == Activity::Sync {
            rank.clock.tick(rank.device, activity)?;
        }
        Ok(())
    }
}

/// The first message each way connects two ranks, and blocks the host until both are there. In
/// the middle of a step, that could be for good.
fn connect(rank: &Rank, peers: &[usize]) -> Result<()> {
    let nccl = rank.comm.uncounted().nccl(rank.device.info().place)?;
    let sent = rank.device.alloc(DType::U8, 1)?;
    let mut received = rank.device.alloc(DType::U8, peers.len())?;
    nccl.group(|| {
        peers.iter().enumerate().try_for_each(|(index, &peer)| {
            nccl.send(peer, sent.span())?;
            nccl.receive(peer, received.span_mut().slice(index..=index))
        })
    })?;
    Ok(nccl.synchronize()?)
}
