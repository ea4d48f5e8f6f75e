//! The hidden command that each process of a launch runs.

use std::path::PathBuf;

use anyhow::Result;

use super::Command;
use crate::exit::Exit;
use crate::{Harness, launch};

#[derive(clap::Args)]
#[command(hide = true)]
pub(super) struct RankProcess {
    /// The file in which the parent describes the launch
    job: PathBuf,
}

impl Command for RankProcess {
    const ABOUT: &str = "Be one process of a launch. Only dmlbench itself starts this";
    const EXAMPLES: &str = "mpirun -n 2 dmlbench rank job.json";

    fn run(self, harness: &Harness) -> Result<Exit> {
        launch::run_as_child(&self.job, harness);
        Ok(Exit::Success)
    }
}
