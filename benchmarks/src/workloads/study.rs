//! Any [`Study`] as a workload.

use std::marker::PhantomData;

use anyhow::{Result, ensure};
use dmlbench_collectives::Operation;
use dmlbench_kernels::DeviceKind;
use dmlbench_reports::{Better, Case, Combine, Evidence, Metric, Record, Status, names};
use dmlbench_strategies::studies::{Findings, Study, Trial};
use strum::VariantArray;

use crate::{Keys, Rank, Workload, World, options, workload};

/// Calls the macro `$each` with the names of all built-in studies.
macro_rules! with_studies {
    ($each:ident) => {
        $each!(Lasso Topics Factorization Graph NextUser CodedProduct CodedShuffle Geo Compression Search Serving Ensemble LockFree)
    };
}
pub(crate) use with_studies;

pub(super) fn built_in() -> Vec<Box<dyn Workload>> {
    macro_rules! workloads {
        ($($study:ident)*) => {
            vec![$(Box::new(StudyWorkload::<dmlbench_strategies::studies::$study>::default())),*]
        };
    }
    with_studies!(workloads)
}

/// The workload `study-NAME`. Add a study of your own with
/// `Harness::new().with(StudyWorkload::<YourStudy>::default())`.
pub struct StudyWorkload<S> {
    name: String,
    study: PhantomData<fn() -> S>,
}

impl<S: Study> Default for StudyWorkload<S> {
    fn default() -> Self {
        Self {
            name: format!("{}{}", names::STUDY_PREFIX, S::NAME),
            study: PhantomData,
        }
    }
}

#[derive(clap::Args)]
struct Seed {
    /// Seeds the data, the schedules and the delays. Each launch adds its number
    #[arg(long, default_value = "0")]
    seed: u64,
}

impl<S: Study> Workload for StudyWorkload<S> {
    fn name(&self) -> &str {
        &self.name
    }

    fn keys(&self) -> Keys {
        let keys = Keys::of::<S>()
            .and::<Seed>()
            .stated(&["method"])
            .default_to("ranks", S::RANKS);
        if S::THREADS > 1 {
            keys.default_to("threads", S::THREADS)
        } else {
            keys
        }
    }

    fn check(&self, case: &Case) -> Result<()> {
        self.examine(case).map(drop)
    }

    fn examine(&self, case: &Case) -> Result<workload::Findings> {
        let world = World::of(case)?;
        world.refuse_simulation(&self.name)?;
        ensure!(
            world.device == DeviceKind::Cpu,
            "studies run on the CPU only"
        );
        options::<Seed>(case)?;
        let study = options::<S>(case)?;
        study.check(world.ranks)?;
        for &operation in Operation::VARIANTS {
            world.check_rules(operation, &Vec::from_iter(0..world.ranks))?;
        }
        Ok(workload::Findings {
            idle: study.idle_flags(),
            ..Default::default()
        })
    }

    fn run(&self, case: &Case, rank: &mut Rank<'_>) -> Result<Record> {
        let seed = options::<Seed>(case)?.seed.wrapping_add(rank.block.into());
        let findings =
            Trial::on_cpu(rank.comm, rank.world.threads, seed)?.conduct(&options::<S>(case)?)?;
        Ok(fill(rank.record(), findings))
    }
}

fn fill(mut record: Record, findings: Findings) -> Record {
    record = record.with(Metric::time(vec![findings.times]));
    if !findings.bytes_sent.is_empty() {
        record = record.with(
            Metric::new(names::BYTES_SENT, "B", vec![findings.bytes_sent]).over_ranks(Combine::Sum),
        );
    }
    for figure in findings.figures {
        let metric = Metric::scalar(figure.name, figure.unit, figure.value);
        record = record.with(match figure.name {
            "test_accuracy" | "compression_ratio" => metric.better(Better::Higher),
            names::STEPS_TO_TARGET
            | "updates"
            | "rounds"
            | "model_scans"
            | "final_loss"
            | "prediction_rmse" => metric.better(Better::Lower),
            _ => metric,
        });
    }
    if findings.emulated {
        record.evidence = record.evidence.max(Evidence::Emulated);
    }
    match findings.missed_target {
        Some(message) => record.ended(Status::MissedTarget, message),
        None => record,
    }
}
