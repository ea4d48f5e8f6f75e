//! `dmlbench init`.

use std::path::PathBuf;

use anyhow::Result;

use super::Command;
use crate::closing::Line;
use crate::exit::Exit;
use crate::suite::ClusterSize;
use crate::{Harness, output, results, suite};

const STARTER: &str = include_str!("../../suites/starter.toml");

#[derive(clap::Args)]
pub(super) struct Init {
    /// The file to write
    #[arg(value_name = "SUITE.toml", default_value = "suite.toml")]
    file: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Write the built-in acceptance suite instead
    #[arg(long)]
    acceptance: bool,
    #[command(flatten)]
    size: ClusterSize,
}

impl Command for Init {
    const ABOUT: &str = "Write a commented suite to start from";
    const EXAMPLES: &str = "dmlbench init sweep.toml && dmlbench run sweep.toml --dry-run\n\
        dmlbench init ours.toml --acceptance --nodes 16 --gpus-per-node 8";

    fn run(self, _: &Harness) -> Result<Exit> {
        let text = if self.acceptance {
            self.size.text()?
        } else {
            self.size.refuse()?;
            suite::for_this_build(STARTER)
        };
        results::save_text(&text, &self.file, self.force)?;
        let line = Line::new("run").files([&self.file]);
        output::note(format_args!(
            "Wrote {}. To run it:\n  {line}",
            self.file.display()
        ));
        Ok(Exit::Success)
    }
}
