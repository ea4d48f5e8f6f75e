//! Prices training on a [`Cluster`] in virtual time, with no model memory.
//!
//! Each rank goes through the same list of operations that the engine runs, and its collectives
//! are the same plans. [`search()`] ranks the ways to train a model by that price, [`contest()`]
//! sets the strategies against each other, and [`gpu`] prices transformers by kinds of GPUs.
//!
//! ```
//! use clap::Parser;
//! use dmlbench_collectives::simulation::{Topology, Wire};
//! use dmlbench_strategies::Options;
//! use dmlbench_strategies::simulation::{Cluster, simulate};
//!
//! let options = Options::parse_from("train --model vgg19 --algo ring --steps 1".split(' '));
//! let gigabit = Cluster::new(Topology::flat(Wire::new(125e6, 50e-6)));
//! let rank = simulate(&options, 4, &gigabit, 0)?.outcomes().next().unwrap();
//! assert_eq!(rank.sync_bytes, Some(862_003_440.0));
//! # Ok::<(), dmlbench_strategies::Error>(())
//! ```

mod cluster;
mod compute;
mod contest;
pub mod gpu;
pub mod graph_sgd;
mod interpreter;
mod script;
mod search;
mod tally;
mod training;

pub use cluster::Cluster;
pub use compute::{Compute, Demand, Kernel, Pass, Speed};
pub use contest::{Absence, CONTENDERS, Entries, Entry, Tuned, contest};
pub use search::{Candidate, search};
pub use training::{Simulated, check, simulate};
