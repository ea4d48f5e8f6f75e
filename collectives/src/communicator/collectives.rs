//! Starting collectives.

use dmlbench_kernels::{Lease, Place, Span, SpanMut};
use parking_lot::MutexGuard;

use super::{Communicator, Membership, Request};
use crate::auto::Placement;
use crate::error::require;
use crate::region::Region;
use crate::runtime::{Engine, Held, Job, Runner};
use crate::{Algorithm, Collective, Error, Result};

impl Communicator {
    /// Runs `collective` on `data`, and returns when this rank's part has ended.
    ///
    /// If one rank calls this, all must: MPI does not match its blocking and nonblocking calls.
    /// While the `mpi` algorithm blocks, this rank's other operations stand still.
    pub fn run(&self, collective: &Collective, data: SpanMut) -> Result<()> {
        self.run_uneven(collective, data, &[])
    }

    /// Like [`run`](Self::run), for an allgather whose block r has `counts[r]` elements.
    pub fn run_uneven(
        &self,
        collective: &Collective,
        data: SpanMut,
        counts: &[usize],
    ) -> Result<()> {
        let (engine, request) =
            self.enqueue(collective, Region::of(data), None, counts, Held::Borrowed)?;
        self.finish(engine, request).map(drop)
    }

    /// Like [`run`](Self::run), out of place. An algorithm that works only in place is given a
    /// copy of this rank's part of `input`.
    #[doc(hidden)]
    pub fn run_from(&self, collective: &Collective, input: Span, output: SpanMut) -> Result<()> {
        let (input, output) = (Region::reading(input), Region::of(output));
        require!(
            input.is_like(output),
            "an input and its output must have one length, type and place"
        );
        let (engine, request) =
            self.enqueue(collective, output, Some(input), &[], Held::Borrowed)?;
        self.finish(engine, request).map(drop)
    }

    /// Starts `collective` on `lease`. The first use of an algorithm that needs setting up, such
    /// as `shm`, waits for the other ranks.
    pub fn start(&self, collective: &Collective, lease: Lease) -> Result<Request> {
        self.start_uneven(collective, lease, &[])
    }

    /// Like [`start`](Self::start), for an allgather whose block r has `counts[r]` elements.
    pub fn start_uneven(
        &self,
        collective: &Collective,
        mut lease: Lease,
        counts: &[usize],
    ) -> Result<Request> {
        let data = Region::of(lease.span_mut());
        let (mut engine, index) =
            self.enqueue(collective, data, None, counts, Held::Lease(lease))?;
        self.guarded(&mut engine, Engine::progress)?;
        Ok(Request {
            index,
            is_receive: false,
        })
    }

    /// `collective` as it runs on `bytes` at `place`: with a real algorithm and a segment size.
    ///
    /// The group learns whether it can use NCCL during its first `auto` on a GPU, and whether
    /// it can have a shared window when it first wants one.
    pub fn resolve(&self, collective: &Collective, bytes: usize, place: Place) -> Collective {
        let preferred = self.prefer(collective, bytes, place);
        match self.window_refusal(collective, bytes, place) {
            Some(_) if collective.algorithm == Algorithm::AUTO => {
                preferred.by_messages(self.ranks(), bytes)
            }
            _ => preferred,
        }
    }

    /// Why `collective` has no shared window, if it has asked for one in vain.
    #[doc(hidden)]
    pub fn window_refusal(
        &self,
        collective: &Collective,
        bytes: usize,
        place: Place,
    ) -> Option<String> {
        let preferred = self.prefer(collective, bytes, place);
        let reason = self.engine().ok()?.group(self.group).refusal(&preferred)?;
        Some(reason.to_string())
    }

    /// What `collective` runs as, if it gets the window that it may want.
    fn prefer(&self, collective: &Collective, bytes: usize, place: Place) -> Collective {
        let Membership {
            placement,
            nccl_obstacle,
            ..
        } = &*self.membership;
        let has_nccl = place != Place::Host && self.allows_nccl && placement.ranks > 1;
        let placement = Placement {
            has_nccl: has_nccl && nccl_obstacle.get() == Some(&None),
            ..*placement
        };
        self.tuning.resolve(collective, placement, bytes, place)
    }

    /// Like [`resolve`](Self::resolve), but it asks the other ranks if need be, so all call it.
    /// It takes shared windows for granted.
    #[doc(hidden)]
    #[inline]
    pub fn choose(
        &self,
        collective: &Collective,
        bytes: usize,
        place: Place,
    ) -> Result<Collective> {
        if place != Place::Host
            && collective.algorithm == Algorithm::AUTO
            && Algorithm::NCCL.supports(collective.operation)
        {
            self.suits_nccl(place)?;
        }
        Ok(self.prefer(collective, bytes, place))
    }

    /// How this group's latest collective moved its data, in a few words for a report.
    pub fn path(&self) -> Option<&'static str> {
        self.engine().ok()?.group(self.group).path
    }

    pub(crate) fn library(&self) -> Result<Option<Box<dyn Runner>>> {
        Ok(self.engine()?.transport(self.group).library())
    }

    fn enqueue(
        &self,
        collective: &Collective,
        data: Region,
        input: Option<Region>,
        counts: &[usize],
        held: Held,
    ) -> Result<(MutexGuard<'_, Engine>, usize)> {
        collective.check_lengths(self.ranks(), data.len(), counts)?;
        let is_auto = collective.algorithm == Algorithm::AUTO;
        let mut collective = self.choose(collective, data.bytes(), data.place())?;
        let mut engine = self.engine()?;
        let runner = loop {
            let group = engine.group(self.group);
            if let Some(runner) = group.runner_for(&collective) {
                break runner;
            }
            match group.refusal(&collective) {
                None => {
                    drop(engine);
                    engine = self.set_up(collective)?;
                }
                Some(reason) if is_auto => {
                    collective = collective.by_messages(self.ranks(), data.bytes());
                    if self.counted {
                        engine.windows.fallback = Some(reason);
                    }
                }
                Some(reason) => {
                    let algorithm = collective.algorithm;
                    return Err(Error::NoWindow(format!(
                        "{reason}; `{algorithm}` needs one, and `auto` does not"
                    )));
                }
            }
        };
        let group = engine.group(self.group);
        let mut job = Job {
            collective,
            data,
            input,
            counts: if counts.is_empty() {
                Vec::new()
            } else {
                group.copy_counts(counts)
            },
            awaited: matches!(held, Held::Borrowed),
        };
        if let Some(input) = input
            && !group.runner(runner).takes_input(&job)
        {
            let given = collective.given(self.rank(), self.ranks(), data.len());
            data.slice(given.clone()).copy_from(input.slice(given))?;
            job.input = None;
        }
        engine.tallies[self.tally].started += 1;
        let request = engine.add_request(held);
        let group = engine.group(self.group);
        if let Err(error) = group.enqueue(job, runner, request, self.counted) {
            return Err(self.fail(&mut engine, &error.to_string()));
        }
        Ok((engine, request))
    }

    /// Gives the group a runner for `collective`, or else the reason why it has no window.
    #[cold]
    fn set_up(&self, collective: Collective) -> Result<MutexGuard<'_, Engine>> {
        collective.check(self.ranks())?;
        let runner = collective.algorithm.set_up(self, &collective);
        let mut engine = self.engine()?;
        let group = engine.group(self.group);
        match runner {
            Err(Error::NoWindow(reason)) => group.refused.push((collective, reason.into())),
            runner => group.add_runner(collective, runner?),
        }
        Ok(engine)
    }
}
