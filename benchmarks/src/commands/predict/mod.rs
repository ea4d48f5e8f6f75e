//! `dmlbench predict`.

mod answer;
pub(super) mod errors;
mod show;

use std::path::PathBuf;

use anyhow::Result;
use dmlbench_reports::{Decision, Statement, units};
use dmlbench_strategies::simulation::gpu::{Constant, GpuCluster, Preset, Step};

use super::Command;
use crate::closing::{Closing, Line, NOTHING_SAVED, Next, free_file};
use crate::cluster::runs::{Jobs, Measured};
use crate::cluster::sheet::{Row, Sheet};
use crate::cluster::{ClusterFile, calls};
use crate::exit::Exit;
use crate::{Harness, output};

#[derive(clap::Args)]
pub(super) struct Predict {
    /// A row for each transformer's training, or for each call of NCCL
    #[arg(value_name = "RUNS.csv")]
    table: PathBuf,
    /// A preset, or a file from `calibrate --from` [default: the preset of each row's gpu]
    #[arg(long, value_name = "CLUSTER.toml")]
    cluster: Option<PathBuf>,
    /// How to print the rows
    #[arg(long, default_value = "table")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Aligned, for reading
    Table,
    /// The table's own columns, and then the predictions
    Csv,
}

#[derive(Clone, Copy)]
struct Prediction {
    seconds: f64,
    /// The true time is within this share of that, nine times in ten.
    error: f64,
    /// Of a training: its bytes, and whether they fit.
    memory: Option<(f64, bool)>,
}

struct Judged<'a> {
    row: Row<'a>,
    predicted: Result<Prediction>,
    measured: Measured,
}

impl Judged<'_> {
    /// Of its time, as a share of the measured one.
    fn error(&self) -> Option<f64> {
        Some(self.predicted.as_ref().ok()?.seconds / self.measured.seconds? - 1.0)
    }
}

impl Command for Predict {
    const ABOUT: &str = "Predict the step and the memory of each run in a table, on GPUs\n\n\
        The columns are layers, hidden, heads, kv_heads, ffn, gated, vocab, tied, seq, \
        global_batch, micro_batch, gpu, gpus, tp, pp, dp, vpp, zero, seq_parallel, recompute, \
        attention and precision, and optionally gpus_per_node, node_net_gbit, schedule and \
        head_layers. With \
        step_s, peak_mem_gb or status it reports its errors. It exits 1 if a row is impossible.";
    const EXAMPLES: &str = "dmlbench predict runs.csv\n\
        dmlbench predict runs.csv --cluster cluster.toml --format csv";

    fn run(self, _: &Harness) -> Result<Exit> {
        let given = self
            .cluster
            .as_deref()
            .map(ClusterFile::read_gpus)
            .transpose()?;
        let sheet = Sheet::read(&self.table)?;
        let jobs = (!sheet.has_calls()?)
            .then(|| Jobs::of(&sheet))
            .transpose()?;
        if let Some(given) = &given {
            warn_of_other_gpus(&sheet, given);
        }
        let judge = |row| judge(row, jobs.as_ref(), given.as_ref());
        let judged = Vec::from_iter(sheet.rows().map(judge));
        let decision = match judged.iter().all(|one| one.predicted.is_ok()) {
            true => Decision::Pass,
            false => Decision::Fail,
        };
        let answer = Statement::new(decision, answer::sentence(&judged, jobs.is_some()));
        let closing = Closing {
            statements: vec![answer.with(errors::summary(&judged))],
            place: NOTHING_SAVED.to_owned(),
            next: self.next(&judged),
        };
        match self.format {
            Format::Table => {
                output::print(show::table(&judged, jobs.is_some()))?;
                closing.print()?;
            }
            Format::Csv => {
                output::print(show::csv(&sheet, &judged, jobs.is_some())?)?;
                closing.note();
            }
        }
        Ok(decision.into())
    }
}

impl Predict {
    fn next(&self, judged: &[Judged<'_>]) -> Next {
        if self.cluster.is_none() && judged.iter().any(|one| one.error().is_some()) {
            let line = Line::new("calibrate").set("--from", &self.table);
            let line = line.set("--to", free_file("cluster", "toml"));
            return Next::new("to fit a cluster to these measurements", line);
        }
        let (purpose, other) = match self.format {
            Format::Table => ("for the predictions beside all columns", "csv"),
            Format::Csv => ("to read them as a table", "table"),
        };
        Next::new(purpose, Line::typed().set("--format", other))
    }
}

fn judge<'a>(row: Row<'a>, jobs: Option<&Jobs>, given: Option<&GpuCluster>) -> Judged<'a> {
    let predicted = row.cluster(given).and_then(|cluster| {
        let Some(jobs) = jobs else {
            return Ok(Prediction {
                seconds: calls::read(row, &cluster)?.seconds,
                error: cluster[Constant::CollectiveError],
                memory: None,
            });
        };
        let step = Step::new(&jobs.read(row, &cluster)?)?;
        let timing = step.time(&cluster);
        Ok(Prediction {
            seconds: timing.seconds,
            error: timing.error(&cluster),
            memory: Some((step.memory.allocated(&cluster), step.memory.fits(&cluster))),
        })
    });
    let measured = match jobs {
        Some(_) => Measured::of(row),
        None => calls::measured_seconds(row).map(|seconds| Measured {
            seconds,
            ..Measured::default()
        }),
    };
    match (&predicted, &measured) {
        (Err(cause), _) => output::note(format_args!("error: {}: {cause:#}", row.place())),
        (_, Err(cause)) => output::note(format_args!("warning: {}: {cause:#}", row.place())),
        _ => {}
    }
    Judged {
        row,
        predicted,
        measured: measured.unwrap_or_default(),
    }
}

fn warn_of_other_gpus(sheet: &Sheet, given: &GpuCluster) {
    let presets = sheet
        .rows()
        .filter_map(|row| Preset::named(row.text("gpu")?));
    let others = presets.filter(|&preset| preset != given.preset).count();
    if others > 0 {
        output::note(format_args!(
            "warning: the cluster's {} stands in for another gpu in {}",
            given.preset.name,
            units::count(others, "row")
        ));
    }
}
