//! One rank's handle on a group of ranks.

mod backoff;
mod collectives;
mod groups;
mod helpers;
mod memory;
mod messages;
mod nccl;
mod requests;
mod shutdown;

use std::collections::{BTreeMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use self::backoff::Backoff;
pub use self::nccl::Nccl;
pub use self::requests::{Completed, Request};
use crate::auto::Placement;
use crate::runtime::{Engine, Group, Traffic};
use crate::transport::{Transport, World};
use crate::{BoxError, Error, Result, Tuning};

/// How often a waiting rank yields between two looks at whether another has returned.
const YIELDS_PER_LOOK: u32 = 256;

/// One rank's handle on a group of ranks. Clones share everything.
///
/// All ranks of a group must call its collectives in the same order, and they run in that
/// order. Operations advance only inside this type's methods, each of which advances those of
/// every group; call [`progress`](Self::progress) while computing.
///
/// [`Error::Invalid`] from a call that starts something leaves the communicator usable. Any
/// failure of an operation in flight ends the launch, as [`abort`](Self::abort) does. So does
/// waiting for a collective that another rank has returned without starting, except inside the
/// MPI library's own blocking calls.
#[derive(Clone)]
pub struct Communicator {
    rank: Arc<Rank>,
    membership: Arc<Membership>,
    /// The indices of its group and its tally in the engine.
    group: usize,
    tally: usize,
    tuning: Arc<Tuning>,
    counted: bool,
    /// False behind an emulated link, which NCCL would bypass.
    allows_nccl: bool,
    /// The rank that all bookkeeping passes through, where other pairs may be cut off.
    hub: Option<usize>,
}

/// What all communicators of one rank share.
struct Rank {
    engine: Mutex<Engine>,
    world: Arc<dyn World>,
    backoff: Backoff,
    /// Its number in the whole launch.
    number: usize,
}

struct Membership {
    rank: usize,
    /// Each member's number in the whole launch.
    members: Vec<usize>,
    /// For each member, a number that it has in common with the others of its node.
    nodes: Vec<usize>,
    placement: Placement,
    /// Why they cannot use NCCL, once they have been asked.
    nccl_obstacle: OnceLock<Option<String>>,
}

impl Membership {
    fn new(rank: usize, members: Vec<usize>, nodes: Vec<usize>) -> Arc<Self> {
        let distinct: HashSet<_> = nodes.iter().collect();
        let placement = Placement::new(members.len(), distinct.len());
        Arc::new(Self {
            rank,
            members,
            nodes,
            placement,
            nccl_obstacle: OnceLock::new(),
        })
    }
}

impl Communicator {
    /// The communicator of a whole launch.
    pub(crate) fn world(
        world: Arc<dyn World>,
        transport: Box<dyn Transport>,
        rank: usize,
        nodes: Vec<usize>,
    ) -> Self {
        let membership = Membership::new(rank, (0..nodes.len()).collect(), nodes);
        let mut engine = Engine::default();
        let group = engine.add_group(Group::new(transport), Arc::downgrade(&membership) as _);
        let tally = engine.tally(&membership.members);
        let rank = Arc::new(Rank {
            engine: Mutex::new(engine),
            world,
            backoff: Backoff::default(),
            number: rank,
        });
        Self {
            rank,
            membership,
            group,
            tally,
            tuning: Arc::default(),
            counted: true,
            allows_nccl: true,
            hub: None,
        }
    }

    #[cfg(feature = "mpi")]
    pub(crate) fn with_hub(self, hub: Option<usize>) -> Self {
        Self { hub, ..self }
    }

    /// Runs a rank's whole life. An error or a panic ends the launch.
    pub(crate) fn run_rank(&self, body: &mut dyn FnMut(&Self) -> Result<(), BoxError>) {
        let reason = match catch_unwind(AssertUnwindSafe(|| body(self))) {
            Ok(Ok(())) => return self.rank.engine.lock().close(),
            Ok(Err(error)) => describe(&*error),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied());
                format!("panicked: {}", text.unwrap_or("no message"))
            }
        };
        self.abort(&reason);
    }

    /// This rank's number in the group, from 0.
    pub fn rank(&self) -> usize {
        self.membership.rank
    }

    /// How many ranks the group has.
    pub fn ranks(&self) -> usize {
        self.membership.members.len()
    }

    /// How many nodes they are spread over.
    pub fn nodes(&self) -> usize {
        self.membership.placement.nodes
    }

    /// The ranks on the same node as `rank`, in rising order.
    pub fn node_of(&self, rank: usize) -> Vec<usize> {
        let nodes = &self.membership.nodes;
        (0..self.ranks())
            .filter(|&other| nodes[other] == nodes[rank])
            .collect()
    }

    /// The ranks of each node, in rising order.
    pub(crate) fn ranks_by_node(&self) -> Vec<Vec<usize>> {
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        for (rank, node) in self.membership.nodes.iter().enumerate() {
            nodes.entry(node).or_default().push(rank);
        }
        nodes.into_values().collect()
    }

    /// This rank's position among those on its node.
    pub fn local_rank(&self) -> usize {
        self.node_of(self.rank())
            .partition_point(|&other| other < self.rank())
    }

    /// What this rank has sent so far.
    pub fn traffic(&self) -> Traffic {
        self.rank.engine.lock().traffic
    }

    /// A handle whose traffic [`traffic`](Self::traffic) leaves out, for bookkeeping messages.
    pub fn uncounted(&self) -> Self {
        Self {
            counted: false,
            ..self.clone()
        }
    }

    /// A handle on which `auto` follows `tuning`, as it does on its subgroups.
    pub fn with_tuning(&self, tuning: Tuning) -> Self {
        Self {
            tuning: Arc::new(tuning),
            ..self.clone()
        }
    }

    /// Advances every operation of this rank, in all groups, as far as it goes without waiting.
    pub fn progress(&self) -> Result<()> {
        let mut engine = self.engine()?;
        self.guarded(&mut engine, Engine::progress).map(drop)
    }

    /// Ends the launch on every rank, and returns the first failure of any.
    ///
    /// Under MPI it prints `reason` and does not return.
    pub fn abort(&self, reason: &str) -> Error {
        self.fail(&mut self.rank.engine.lock(), reason)
    }

    fn fail(&self, engine: &mut Engine, reason: &str) -> Error {
        self.rank.world.abort(self.rank.number, reason);
        crate::gpu::nccl::abort(self.launch_id());
        engine.close();
        self.ended()
    }

    fn ended(&self) -> Error {
        let over = || Error::Invalid("the communicator's launch is over".into());
        self.rank.world.check().err().unwrap_or_else(over)
    }

    fn engine(&self) -> Result<MutexGuard<'_, Engine>> {
        let engine = self.rank.engine.lock();
        if engine.is_closed() {
            Err(self.ended())
        } else {
            Ok(engine)
        }
    }

    /// Runs `step`. After a failure nothing is left in flight, so borrowed memory is free again.
    fn guarded<T>(
        &self,
        engine: &mut Engine,
        step: impl FnOnce(&mut Engine) -> Result<T>,
    ) -> Result<T> {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            self.rank.world.check()?;
            step(engine)
        }));
        match outcome {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) => Err(self.fail(engine, &error.to_string())),
            Err(_) => Err(self.fail(engine, "panicked while communicating")),
        }
    }

    /// Advances everything until `ready` has a value.
    fn block_until<'a, T>(
        &'a self,
        mut engine: MutexGuard<'a, Engine>,
        mut ready: impl FnMut(&mut Engine) -> Result<Option<T>>,
    ) -> Result<T> {
        let (mut idle, mut yields) = (0, 0);
        loop {
            let poll = |engine: &mut Engine| Ok((engine.progress()?, ready(engine)?));
            match self.guarded(&mut engine, poll)? {
                (_, Some(value)) => return Ok(value),
                (true, None) => idle = 0,
                (false, None) if idle < self.rank.backoff.spins() => idle += 1,
                (false, None) => {
                    yields = (yields + 1) % YIELDS_PER_LOOK;
                    if yields == 0 {
                        self.guarded(&mut engine, shutdown::read_shutdown_notices)?;
                    }
                    drop(engine);
                    self.rank.backoff.give_way();
                    engine = self.engine()?;
                }
            }
        }
    }
}

/// An error and its causes, each said once.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
