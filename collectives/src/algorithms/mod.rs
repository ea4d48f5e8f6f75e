//! The algorithms, one file each, and their registry.

mod direct;
mod double_tree;
mod gossip;
mod halton;
mod hierarchical;
mod hypercube;
mod library;
mod mesh;
mod nccl;
mod pairwise;
mod phases;
mod ps;
mod ring;
mod shm;
mod tree;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use strum::VariantArray;

use self::phases::Phases;
use crate::gpu::Staged;
use crate::plan::{Plan, Schedule, Shape};
use crate::runtime::{Executor, Runner};
use crate::{Collective, Communicator, Error, Operation, Result};

/// Every algorithm. Listed here, it is on the command line, in the tests and in the benches.
const REGISTRY: &[Algorithm] = &[
    Algorithm::AUTO,
    ring::RING,
    tree::TREE,
    double_tree::DOUBLE_TREE,
    hypercube::HALVING_DOUBLING,
    hypercube::DOUBLING,
    halton::HALTON,
    halton::WINDOW,
    halton::CHORD,
    ps::PS,
    mesh::MESH,
    direct::DIRECT,
    pairwise::PAIRWISE,
    gossip::GOSSIP,
    shm::SHM,
    hierarchical::HIERARCHICAL,
    library::MPI,
    nccl::NCCL,
];

/// A way to run collectives, known by its name: parse one from `"ring"`.
#[derive(Clone, Copy)]
pub struct Algorithm(&'static Definition);

struct Definition {
    name: &'static str,
    operations: &'static [Operation],
    method: Method,
}

/// Sets an algorithm up on every rank of a communicator at once. It may communicate.
type Setup = fn(&Communicator, &Collective) -> Result<Box<dyn Runner>>;

enum Method {
    /// Stands for one of the others.
    Choice,
    Plan(fn(Shape) -> Box<dyn Plan>),
    Runner(Setup),
}

impl Definition {
    const fn plan(
        name: &'static str,
        operations: &'static [Operation],
        build: fn(Shape) -> Box<dyn Plan>,
    ) -> Self {
        Self {
            name,
            operations,
            method: Method::Plan(build),
        }
    }

    /// An algorithm that is no plan of messages.
    const fn runner(name: &'static str, operations: &'static [Operation], setup: Setup) -> Self {
        Self {
            name,
            operations,
            method: Method::Runner(setup),
        }
    }
}

impl Algorithm {
    /// Whichever suits the operation, the size and the network.
    pub const AUTO: Self = Self(&Definition {
        name: "auto",
        operations: Operation::VARIANTS,
        method: Method::Choice,
    });
    /// The segmented ring.
    pub const RING: Self = ring::RING;
    /// The binomial tree.
    pub const TREE: Self = tree::TREE;
    /// The sharded parameter server.
    pub const PS: Self = ps::PS;
    /// Every piece straight to where it belongs.
    pub const DIRECT: Self = direct::DIRECT;
    /// Through the memory that the ranks of one node share.
    pub const SHM: Self = shm::SHM;
    /// Shared memory inside nodes, and another algorithm between them.
    pub const HIERARCHICAL: Self = hierarchical::HIERARCHICAL;
    /// The MPI library's own call.
    pub const MPI: Self = library::MPI;
    /// NVIDIA's library, for ranks that each have a GPU.
    pub const NCCL: Self = nccl::NCCL;
    pub(crate) const DOUBLING: Self = hypercube::DOUBLING;
    pub(crate) const HALVING_DOUBLING: Self = hypercube::HALVING_DOUBLING;
    pub(crate) const PAIRWISE: Self = pairwise::PAIRWISE;
    pub(crate) const GOSSIP: Self = gossip::GOSSIP;

    /// Every algorithm.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        REGISTRY.iter().copied()
    }

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// Whether it can run `operation`.
    pub fn supports(self, operation: Operation) -> bool {
        self.0.operations.contains(&operation)
    }

    /// Whether it is a plan of messages, which runs over any transport and can be counted and simulated.
    pub fn is_plan(self) -> bool {
        matches!(self.0.method, Method::Plan(_))
    }

    /// Whether it can reduce buffers in a shared window without copying them.
    #[doc(hidden)]
    pub fn uses_windows(self) -> bool {
        [Self::AUTO, Self::SHM, Self::HIERARCHICAL].contains(&self)
    }

    /// Its plan for `shape`, if it is a plan and supports that operation.
    #[doc(hidden)]
    pub fn plan(self, shape: Shape) -> Option<Box<dyn Plan>> {
        match self.0.method {
            Method::Plan(build) if self.supports(shape.operation) => Some(build(shape)),
            _ => None,
        }
    }

    /// The names of the algorithms that pass `filter`, for a message.
    pub(crate) fn list(filter: impl Fn(Self) -> bool) -> String {
        let names: Vec<_> = Self::all()
            .filter(|&other| filter(other))
            .map(Self::name)
            .collect();
        names.join(", ")
    }

    pub(crate) fn set_up(
        self,
        communicator: &Communicator,
        collective: &Collective,
    ) -> Result<Box<dyn Runner>> {
        match self.0.method {
            Method::Choice => unreachable!("`auto` is resolved before anything is set up"),
            Method::Runner(setup) => setup(communicator, collective).map(Staged::around),
            Method::Plan(build) => {
                let shape = collective.shape(communicator.ranks());
                let schedule = Schedule::new(build(shape), shape);
                Ok(Box::new(Executor::new(schedule, communicator.rank())))
            }
        }
    }
}

impl Default for Algorithm {
    fn default() -> Self {
        Self::AUTO
    }
}

impl PartialEq for Algorithm {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        // Constants have no unique address, so equal addresses are only the quick case.
        std::ptr::eq(self.0, other.0) || self.name() == other.name()
    }
}

impl Eq for Algorithm {}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Algorithm {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let spelled = name.trim().to_ascii_lowercase().replace('_', "-");
        Self::all()
            .find(|algorithm| algorithm.name() == spelled)
            .ok_or_else(|| {
                let known = Self::list(|_| true);
                Error::Invalid(format!(
                    "there is no algorithm {name:?}; choose from {known}"
                ))
            })
    }
}

impl Serialize for Algorithm {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Algorithm {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}
