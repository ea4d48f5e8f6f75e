//! The algorithms that Open MPI can be forced to, and where it runs another regardless.
//!
//! These are facts of its `tuned` component up to version 5.0, so that a case can be refused
//! without starting MPI. A later version is asked for its names when the ranks run.

use std::ffi::c_int;

use dmlbench_kernels::DType;

use crate::Operation::{
    Allgather, Allreduce, Alltoall, Broadcast, Gather, Reduce, ReduceScatter, Scatter,
};
use crate::error::require;
use crate::{Error, Operation, Result};

const LATEST_KNOWN: (u32, u32) = (5, 0);

/// The algorithms of one operation, by their names with spaces between them.
#[derive(Clone, Copy, Debug)]
struct Choices {
    operation: Operation,
    /// The operation's name in the component's variables.
    #[cfg_attr(not(feature = "mpi"), allow(dead_code))]
    function: &'static str,
    /// Those that send whole chunks.
    whole: &'static str,
    /// Those that send segments.
    segmented: &'static str,
}

const CHOICES: [Choices; 8] = [
    Choices {
        operation: Allreduce,
        function: "allreduce",
        whole: "basic_linear nonoverlapping recursive_doubling ring rabenseifner",
        segmented: "segmented_ring tree",
    },
    Choices {
        operation: Broadcast,
        function: "bcast",
        whole: "basic_linear scatter_allgather scatter_allgather_ring",
        segmented: "chain pipeline split_binary_tree binary_tree binomial knomial",
    },
    Choices {
        operation: Reduce,
        function: "reduce",
        whole: "linear rabenseifner",
        segmented: "chain pipeline binary binomial in_order_binary",
    },
    Choices {
        operation: Allgather,
        function: "allgather",
        whole: "linear bruck recursive_doubling ring neighbor two_proc sparbit",
        segmented: "",
    },
    Choices {
        operation: ReduceScatter,
        function: "reduce_scatter_block",
        whole: "basic_linear recursive_doubling recursive_halving butterfly",
        segmented: "",
    },
    Choices {
        operation: Alltoall,
        function: "alltoall",
        whole: "linear pairwise modified_bruck linear_sync two_proc",
        segmented: "",
    },
    Choices {
        operation: Gather,
        function: "gather",
        whole: "basic_linear binomial",
        segmented: "linear_sync",
    },
    Choices {
        operation: Scatter,
        function: "scatter",
        whole: "basic_linear binomial linear_nb",
        segmented: "",
    },
];

/// One of Open MPI's algorithms for one operation, with its segment size.
#[derive(Clone, Debug)]
pub struct LibraryAlgorithm {
    choices: Choices,
    name: String,
    pub(crate) segment: usize,
}

impl LibraryAlgorithm {
    /// Takes the name in any letter case, with hyphens or underscores.
    pub fn new(operation: Operation, name: &str, segment: usize) -> Result<Self> {
        let choices = CHOICES
            .into_iter()
            .find(|choices| choices.operation == operation);
        let choices = choices.ok_or_else(|| {
            Error::Invalid(format!("MPI has no choice of algorithm for {operation}"))
        })?;
        require!(
            segment <= c_int::MAX as usize,
            "MPI takes no segment of {segment} bytes"
        );
        Ok(Self {
            choices,
            name: Self::spelling(name),
            segment,
        })
    }

    pub(crate) fn spelling(name: &str) -> String {
        name.trim().to_lowercase().replace('-', "_")
    }

    pub(crate) fn operation(&self) -> Operation {
        self.choices.operation
    }

    /// The names that the library of this description has for the operation, if they are known.
    pub fn names(&self, library: &str) -> Option<Vec<&'static str>> {
        let version = open_mpi_version(library).filter(|&version| version <= LATEST_KNOWN)?;
        let (whole, segmented) = (self.choices.whole, self.choices.segmented);
        let names = whole.split_whitespace().chain(segmented.split_whitespace());
        Some(
            names
                .filter(|&name| name != "sparbit" || version >= (5, 0))
                .collect(),
        )
    }

    /// Refuses what the library of this description would run at no size on `ranks` ranks.
    pub fn check(&self, library: &str, ranks: usize) -> Result<()> {
        let (operation, name) = (self.operation(), self.name.as_str());
        require!(
            open_mpi_version(library).is_some(),
            "forcing an algorithm needs Open MPI; with another library, set its own variables, \
             such as MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM"
        );
        if let Some(names) = self.names(library) {
            require!(
                names.contains(&name),
                "Open MPI has no algorithm {name:?} for {operation}; it has {}",
                names.join(", ")
            );
        }
        let needed = match (operation, name) {
            _ if ranks == 1 => return Ok(()),
            (_, "two_proc") if ranks != 2 => "two ranks",
            (Allgather, "neighbor") if !ranks.is_multiple_of(2) => "an even number of ranks",
            (Allgather, "recursive_doubling") if !ranks.is_power_of_two() => {
                "a power of two of ranks"
            }
            (Allreduce, "segmented_ring") if self.segment == 0 => "a segment size",
            _ => return Ok(()),
        };
        Err(Error::Invalid(format!(
            "Open MPI runs {operation} by `{name}` only with {needed}"
        )))
    }

    /// Whether the segment size can matter.
    pub fn takes_segments(&self) -> bool {
        !self.choices.whole.split(' ').any(|name| name == self.name)
    }

    /// What Open MPI runs instead on `len` elements, if those are too few for this algorithm.
    pub fn substitute(&self, ranks: usize, len: usize, dtype: DType) -> Option<&'static str> {
        let size = dtype.size();
        let in_a_segment = (self.segment + (size - 1) / 2) / size;
        let fills_segments = self.segment >= size && len >= ranks * in_a_segment;
        Some(match (self.operation(), self.name.as_str()) {
            _ if ranks == 1 || len == 0 => return None,
            (Allreduce, "ring" | "segmented_ring") if len < ranks => "recursive_doubling",
            (Allreduce, "segmented_ring") if !fills_segments => "ring",
            (Allreduce, "rabenseifner") if len < 1 << ranks.ilog2() => "basic_linear",
            (Reduce, "rabenseifner") if len < 1 << ranks.ilog2() => "linear",
            (Broadcast, "scatter_allgather" | "scatter_allgather_ring") if len < ranks => {
                "basic_linear"
            }
            (Broadcast, "split_binary_tree") if len / 2 * size < self.segment.max(1) => "pipeline",
            _ => return None,
        })
    }

    /// The component's names of the operations to force, each with its algorithm.
    #[cfg(feature = "mpi")]
    pub(crate) fn settings(&self) -> Vec<(&str, &str)> {
        match (self.operation(), self.name.as_str()) {
            // The library has no tree by that name, but this is a binomial reduce and broadcast.
            (Allreduce, "tree") => vec![
                ("allreduce", "nonoverlapping"),
                ("reduce", "binomial"),
                ("bcast", "binomial"),
            ],
            (_, name) => vec![(self.choices.function, name)],
        }
    }
}

/// The major and minor version in a description such as `Open MPI v4.1.4`.
pub(crate) fn open_mpi_version(library: &str) -> Option<(u32, u32)> {
    let mut numbers = library.split_once("Open MPI v")?.1.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

#[test]
fn what_would_not_run_is_refused() {
    let check = |operation, name, library, ranks| {
        LibraryAlgorithm::new(operation, name, 0)?.check(library, ranks)
    };
    let (four, five, six) = ("Open MPI v4.1.4", "Open MPI v5.0.11", "Open MPI v6.0.0");
    for (operation, name, library, ranks, cause) in [
        (Operation::Sendrecv, "ring", five, 2, "no choice"),
        (
            Allreduce,
            "ring",
            "MPICH Version: 5.0.2",
            2,
            "needs Open MPI",
        ),
        (Alltoall, "ring", five, 2, "it has linear, pairwise"),
        (Allgather, "sparbit", four, 2, "no algorithm"),
        (Alltoall, "two_proc", five, 4, "two ranks"),
        (Allgather, "neighbor", five, 3, "even number"),
        (Allgather, "recursive-doubling", five, 6, "power of two"),
        (Allreduce, "segmented_ring", four, 2, "segment size"),
    ] {
        let error = check(operation, name, library, ranks).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    check(Allgather, "Sparbit", five, 3).unwrap();
    check(Reduce, "in-order_binary", four, 3).unwrap();
    check(Allreduce, "not_invented_yet", six, 3).unwrap();
}
