//! `dmlbench train`.

use anyhow::Result;

use super::Command;
use crate::Harness;
use crate::campaign::RunFlags;
use crate::exit::Exit;
use crate::suite::Flags;
use crate::workloads::train;

#[derive(clap::Args)]
pub(super) struct Train {
    #[command(flatten)]
    flags: Flags<train::Train>,
    #[command(flatten)]
    run: RunFlags,
}

impl Command for Train {
    const ABOUT: &str = "Time the training of a model, by one strategy or several\n\n\
        Commas sweep a flag; --model, --data and --link are repeated instead.";
    const EXAMPLES: &str = "dmlbench train --ranks 1,2 --scaling strong\n\
        dmlbench train --strategy vertical,horizontal,hove,sfb --ranks 4 --link 1Gbit,50us\n\
        dmlbench train --data /usr/share/datasets/fashion-mnist --lr 0.05 --steps 2000 --target-accuracy 0.87";

    fn run(mut self, harness: &Harness) -> Result<Exit> {
        self.flags.prefer_baseline("strategy", "vertical");
        self.flags.prefer_baseline("algo", "mpi");
        self.run.run(self.flags.into_suite(), harness)
    }
}
