//! `dmlbench kernels`.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use dmlbench_reports::Case;

use super::Command;
use crate::campaign::RunFlags;
use crate::exit::Exit;
use crate::suite::{Experiment, Flags};
use crate::workloads::kernel::{Kernel, Name, OpenBlas};
use crate::{Harness, output};

#[derive(clap::Args)]
pub(super) struct Kernels {
    #[command(flatten)]
    flags: Flags<Kernel>,
    #[command(flatten)]
    run: RunFlags,
}

impl Command for Kernels {
    const ABOUT: &str = "Time each kernel, as a rate and as a share of the device's ceiling\n\n\
        Each is first checked against a float64 reference. Without --kernel, all of them run. \
        On the CPU, products are compared with OpenBLAS where it is installed.";
    const EXAMPLES: &str = "dmlbench kernels\n\
        dmlbench kernels --kernel dense-forward --shape 32x4096x4096,256x4096x4096\n\
        dmlbench kernels --device cuda --precision fp32,bf16 --out kernels.h5";

    fn run(self, harness: &Harness) -> Result<Exit> {
        let Self { mut flags, run } = self;
        if flags.given("kernel").is_none() {
            ensure!(
                flags.given("shape").is_none(),
                "--shape needs --kernel, since each kernel has its own sizes"
            );
            flags.sweep("kernel", Name::value_variants().iter().map(Name::to_string));
        }
        let on_cpu = flags
            .given("device")
            .is_none_or(|devices| devices == ["cpu".into()]);
        let wants_peer = on_cpu && flags.given("library").is_none();
        flags.prefer_baseline("library", "openblas");
        let mut suite = flags.into_suite();
        if wants_peer && let Some(race) = against_openblas(&suite.experiments[0]) {
            suite.experiments.insert(0, race);
        }
        run.run(suite, harness)
    }
}

/// The part of an experiment that OpenBLAS can run too, with it as the baseline.
fn against_openblas(experiment: &Experiment) -> Option<Experiment> {
    let mut race = experiment.clone();
    let kernels = race.matrix.axes.get_mut("kernel")?;
    kernels.retain(|kernel| {
        Name::IN_BLAS
            .iter()
            .any(|name| *kernel == name.to_string().into())
    });
    if kernels.is_empty() || race.baseline.is_some() {
        return None;
    }
    if let Err(error) = OpenBlas::load() {
        output::note(format!("no peer is measured: {error}"));
        return None;
    }
    race.baseline = Some(Case::new().with("library", "openblas"));
    Some(race)
}
