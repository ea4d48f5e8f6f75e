//! Tests of the `dmlbench` binary, as a user runs it.

mod collective;
mod durability;
mod failures;
mod interface;
mod launching;
mod reading;
mod sandbox;
mod slurm;
mod suites;
mod training;
