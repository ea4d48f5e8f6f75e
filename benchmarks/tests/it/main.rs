//! Tests of the `dmlbench` binary, as a user runs it.

mod collective;
mod durability;
mod failures;
mod interface;
mod launching;
mod planning;
mod reading;
mod reproduce;
mod sandbox;
mod slurm;
mod suites;
mod training;
