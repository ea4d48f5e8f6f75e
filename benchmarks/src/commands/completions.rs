//! `dmlbench completions`.

use anyhow::Result;

use super::{COMMANDS, Command, program_of};
use crate::exit::Exit;
use crate::launch::RANK_COMMAND;
use crate::{Harness, output};

#[derive(clap::Args)]
pub(super) struct Completions {
    /// The shell to write them for
    shell: clap_complete::Shell,
}

impl Command for Completions {
    const ABOUT: &str = "Print completions for a shell";
    const EXAMPLES: &str = "source <(dmlbench completions bash)\n\
        dmlbench completions fish > ~/.config/fish/completions/dmlbench.fish";

    fn run(self, _: &Harness) -> Result<Exit> {
        // clap_complete offers hidden commands too.
        let mut program = program_of(COMMANDS.iter().filter(|entry| entry.name != RANK_COMMAND));
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "dmlbench", &mut script);
        output::print(String::from_utf8(script)?)?;
        Ok(Exit::Success)
    }
}
