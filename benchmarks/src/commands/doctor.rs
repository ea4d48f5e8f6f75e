//! `dmlbench doctor`.

mod suite;
mod window;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dmlbench_reports::{Launch, Results, names, units};
use itertools::Itertools;

use super::Command;
use crate::campaign::{LaunchFlags, RunFlags};
use crate::exit::Exit;
use crate::launch::Outer;
use crate::suite::{Experiment, Settings, Suite};
use crate::{Harness, output, provenance, results};

#[derive(clap::Args)]
pub(super) struct Doctor {
    /// A suite to check too, and to have Slurm check if this is a cluster
    #[arg(value_name = "SUITE.toml")]
    suite: Option<PathBuf>,
    /// Ranks for the trial launch [default: 2, or those of your own mpirun or srun]
    #[arg(long, value_name = "N")]
    ranks: Option<String>,
    /// CPU threads for each rank
    #[arg(long, value_name = "N")]
    threads: Option<String>,
    /// cpu, or cuda to check how ranks map to GPUs
    #[arg(long)]
    device: Option<String>,
    /// mpi or threads
    #[arg(long)]
    transport: Option<String>,
    /// The folder that results will go to
    #[arg(long, value_name = "PATH", default_value = ".")]
    folder: PathBuf,
    #[command(flatten)]
    launch: LaunchFlags,
}

/// What a check found.
enum Finding {
    Fine(String),
    Doubt(String),
    /// Why it could not be made.
    Skipped(String),
}

impl Command for Doctor {
    const ABOUT: &str = "Check the launcher, world size, binding, GPUs, timer and output folder\n\n\
        It makes one short launch, and ends with status 1 if a check fails.";
    const EXAMPLES: &str = "dmlbench doctor\n\
        dmlbench doctor sweep.toml --folder /scratch/results\n\
        srun --mpi=pmix -N 2 -n 8 dmlbench doctor --device cuda";

    fn run(self, harness: &Harness) -> Result<Exit> {
        let mut checks = Vec::new();
        match self.trial(self.probe(harness)?, harness) {
            Ok(None) => return Ok(Exit::Success),
            Ok(Some(launch)) => checks.extend(launch_checks(&launch)),
            Err(error) if Outer::detect().is_some() => return Err(error),
            Err(error) => checks.push(("launch", Err(error))),
        }
        checks.push(("timer", Ok(timer())));
        checks.push(("folder", folder(&self.folder)));
        if let Some(path) = &self.suite {
            checks.extend(suite::checks(path, &self.launch, harness));
        }

        let failed = checks.iter().any(|(_, finding)| finding.is_err());
        for (name, finding) in checks {
            let (verdict, text) = match finding {
                Ok(Finding::Fine(text)) => ("ok", text),
                Ok(Finding::Doubt(text)) => ("warning", text),
                Ok(Finding::Skipped(text)) => ("skipped", format!("not checked: {text}")),
                Err(error) => ("FAILED", format!("{error:#}")),
            };
            output::print(format_args!("{verdict:8} {name:9} {text}\n"))?;
        }
        Ok(if failed { Exit::Failure } else { Exit::Success })
    }
}

impl Doctor {
    fn probe(&self, harness: &Harness) -> Result<Experiment> {
        let mut experiment = Experiment {
            workload: "probe".to_owned(),
            ..Experiment::default()
        };
        let (_, keys) = harness.workload(&experiment.workload)?;
        for (name, text) in [
            (names::RANKS, &self.ranks),
            ("threads", &self.threads),
            ("device", &self.device),
            ("transport", &self.transport),
        ] {
            if let Some(text) = text {
                let value = keys.find(name)?.parse(text).context(format!("--{name}"))?;
                experiment.matrix.axes.insert(name.to_owned(), vec![value]);
            }
        }
        window::request(&mut experiment);
        Ok(experiment)
    }

    /// One launch of the probe. The harness itself refuses a world of the wrong size.
    fn trial(&self, experiment: Experiment, harness: &Harness) -> Result<Option<Launch>> {
        let settings = Settings {
            launches: Some(1),
            timeout: Some(Duration::from_mins(1)),
            ..Settings::default()
        };
        let mut flags = RunFlags::default();
        flags.launch = self.launch.clone();
        flags.launch.quiet = true;
        let results = flags.measure(Suite::of(experiment, settings), harness)?;
        Ok(results.and_then(|mut results| results.launches.pop()))
    }
}

fn launch_checks(launch: &Launch) -> Vec<(&'static str, Result<Finding>)> {
    let fact = |name: &str| launch.provenance.get(name).map_or("none", String::as_str);
    let record = &launch.records[0];
    let launcher = Finding::Fine(format!("{}; MPI: {}", fact("launcher"), fact("mpi")));
    let Some(time) = record.metric(names::TIME) else {
        return vec![
            ("launcher", Ok(launcher)),
            ("world", Err(anyhow::anyhow!("{}", record.message))),
        ];
    };
    let ranks = time.ranks();
    let barrier = units::quantity(time.value(), "s");
    let world = format!(
        "{ranks} ranks on {}; a barrier takes {barrier}",
        fact("hosts")
    );
    let world = match time.value() {
        ..1e-3 => Finding::Fine(world),
        _ => Finding::Doubt(format!("{world}: are ranks spinning on shared cores?")),
    };
    let cores = format!("cores by rank: {}", fact("binding"));
    let mut bindings = fact("binding").split(" | ").map(|host| host.split(' '));
    let binding = if record.oversubscribed {
        Finding::Doubt(format!(
            "{cores}; there are more ranks than cores or GPUs, so results will be labelled oversubscribed"
        ))
    } else if bindings.all(|mut ranks| ranks.all_unique()) {
        Finding::Fine(cores)
    } else {
        Finding::Doubt(format!(
            "{cores}; ranks may move between cores, which adds noise"
        ))
    };
    let gpus = match launch.provenance.get(names::GPU) {
        Some(model) => Finding::Fine(format!("{model}; GPUs by rank: {}", fact("gpu_map"))),
        None => Finding::Skipped("--device cuda tries them".to_owned()),
    };
    let findings = [
        ("launcher", launcher),
        ("world", world),
        ("binding", binding),
        ("window", window::finding(record)),
        ("gpus", gpus),
    ];
    findings.map(|(name, finding)| (name, Ok(finding))).into()
}

fn timer() -> Finding {
    let tick = || {
        let start = Instant::now();
        std::iter::repeat_with(|| start.elapsed()).find(|time| !time.is_zero())
    };
    let step = (0..1000).filter_map(|_| tick()).min().unwrap_or_default();
    let source =
        provenance::system_fact("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    let text = format!(
        "steps of {}, from {}",
        units::quantity(step.as_secs_f64(), "s"),
        source.as_deref().unwrap_or("an unknown source")
    );
    if step < Duration::from_nanos(200) {
        Finding::Fine(text)
    } else {
        Finding::Doubt(format!("{text}: too coarse for small messages"))
    }
}

/// Writes and reads a real results file.
fn folder(path: &Path) -> Result<Finding> {
    const ENOUGH: f64 = 1e9;
    let trial = tempfile::tempdir_in(path)
        .with_context(|| format!("cannot write in {}", path.display()))?;
    let file = trial.path().join("trial.h5");
    results::save(&Results::default(), &file, false)?;
    ensure!(
        results::open(&file)? == Results::default(),
        "a file read back differently"
    );
    let disk = nix::sys::statvfs::statvfs(path)?;
    let free = disk.blocks_available() as f64 * disk.fragment_size() as f64;
    let text = format!(
        "{} takes HDF5 files, and has {} free",
        path.display(),
        units::quantity(free, "B")
    );
    Ok(if free < ENOUGH {
        Finding::Doubt(text)
    } else {
        Finding::Fine(text)
    })
}
