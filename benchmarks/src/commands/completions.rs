//! `dmlbench completions`.

use anyhow::Result;

use super::{Command, definition};
use crate::exit::Exit;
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
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut definition(), "dmlbench", &mut script);
        output::print(String::from_utf8(script)?)?;
        Ok(Exit::Success)
    }
}
