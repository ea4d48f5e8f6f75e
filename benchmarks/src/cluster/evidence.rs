//! Gathers what `calibrate --from` fits a cluster to: tables, logs of nccl-tests, and results.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dmlbench_collectives::Operation;
use dmlbench_collectives::simulation::nccl::Spread;
use dmlbench_kernels::Precision;
use dmlbench_reports::{self as reports, Case, ImportOptions, Results, Summary, names, printable};
use dmlbench_strategies::Options;
use dmlbench_strategies::simulation::gpu::{
    self, Arithmetic, Attention, Constant, Evidence, GpuCluster, Job, MOST_FITTED, MeasuredMemory,
    Placement, Preset, Software, Step, TimedCall,
};
use itertools::Itertools;

use super::runs::{Jobs, Measured};
use super::sheet::{Row, Sheet};
use super::{calls, gpus};
use crate::{options, output, results};

/// What the other way to cut pipelines must gain to be believed, in squared deviations.
const RECUT: f64 = 9.0;

enum Source {
    Table(Sheet),
    Results(String, Results),
}

struct Gathered {
    /// What the fit starts from.
    prior: GpuCluster,
    evidence: Evidence,
    /// Whether `prior` was asked for, so that it stands for whatever GPUs the files name.
    is_given: bool,
    /// The GPUs on a node, and the rail, of each job.
    nodes: Vec<(usize, Option<f64>)>,
    /// What was left out, and why.
    warnings: Vec<String>,
}

impl Source {
    fn open(path: &Path) -> Result<Self> {
        let extension = path
            .extension()
            .map(|end| end.to_string_lossy().to_lowercase());
        let results = match extension.as_deref() {
            Some("csv" | "tsv") => return Sheet::read(path).map(Self::Table),
            Some("h5" | "hdf5") => results::open(path)?,
            _ => match Sheet::read(path) {
                Ok(sheet) => return Ok(Self::Table(sheet)),
                Err(_) => reports::import(&[path.to_owned()], &ImportOptions::default())?.0,
            },
        };
        Ok(Self::Results(path.display().to_string(), results))
    }

    /// Whether two clusters would cut any of its pipelines differently.
    fn is_cut_apart(&self, clusters: [&GpuCluster; 2]) -> bool {
        let Self::Table(sheet) = self else {
            return false;
        };
        Jobs::of(sheet).is_ok_and(|jobs| {
            sheet.rows().any(|row| {
                let [one, other] =
                    clusters.map(|cluster| jobs.read(row, cluster).ok()?.options.cuts);
                one != other
            })
        })
    }

    fn gpus(&self) -> Vec<&str> {
        match self {
            Self::Table(sheet) => sheet.rows().filter_map(|row| row.text("gpu")).collect(),
            Self::Results(_, results) => {
                let launches = results.launches.iter();
                launches
                    .filter_map(|launch| results.fact(launch, names::GPU))
                    .collect()
            }
        }
    }
}

/// The cluster that explains the files best, and what they hold. Warns of what it leaves out.
pub(crate) fn fit(paths: &[PathBuf], given: Option<GpuCluster>) -> Result<(GpuCluster, Evidence)> {
    let sources: Vec<_> = paths.iter().map(|path| Source::open(path)).try_collect()?;
    let named = sources.iter().flat_map(Source::gpus).collect_vec();
    let is_given = given.is_some();
    let prior = given.map_or_else(|| commonest_preset(&named).map(GpuCluster::new), Ok)?;
    let mut recut = prior.clone();
    recut[Constant::BalancedStages] = 1.0 - prior[Constant::BalancedStages].round();
    let first = Gathered::from(&sources, prior, is_given)?;
    first.warnings.iter().for_each(output::note);
    let Evidence {
        steps,
        calls,
        memories,
    } = &first.evidence;
    ensure!(
        steps.len() + calls.len() + memories.len() > 0,
        "there is nothing to fit: no transformer's step_s, peak_mem_gb or status, and no time of NCCL"
    );
    let fitted = gpu::fit(&first.prior, &first.evidence);
    // A table does not say where its pipelines were cut, and other cuts are other lists.
    if sources
        .iter()
        .any(|source| source.is_cut_apart([&first.prior, &recut]))
    {
        let second = Gathered::from(&sources, recut, is_given)?;
        let other = gpu::fit(&second.prior, &second.evidence);
        if other.loss + RECUT < fitted.loss {
            return Ok((other.cluster, second.evidence));
        }
    }
    Ok((fitted.cluster, first.evidence))
}

impl Gathered {
    fn from(sources: &[Source], prior: GpuCluster, is_given: bool) -> Result<Self> {
        let mut gathered = Self {
            is_given,
            prior,
            warnings: Vec::new(),
            evidence: Evidence::default(),
            nodes: Vec::new(),
        };
        for source in sources {
            match source {
                Source::Table(sheet) => gathered.add_table(sheet)?,
                Source::Results(origin, results) => {
                    let added = source
                        .gpus()
                        .into_iter()
                        .try_for_each(|gpu| gathered.check_gpu(gpu));
                    let added = added.map(|()| gathered.add_results(origin, results));
                    gathered.leave_out(origin, added);
                }
            }
        }
        if let Some(&(per_node, rail)) = commonest(&gathered.nodes) {
            gathered.prior.per_node = per_node;
            gathered.prior.rail = rail.unwrap_or(gathered.prior.rail);
        }
        Ok(gathered)
    }

    fn check_gpu(&self, name: &str) -> Result<()> {
        ensure!(
            self.is_given || Preset::named(name) == Some(self.prior.preset),
            "its GPU is {:.60}, and most are {}; fit each kind apart",
            printable(name),
            self.prior.preset.name
        );
        Ok(())
    }

    fn add_table(&mut self, sheet: &Sheet) -> Result<()> {
        let jobs = (!sheet.has_calls()?).then(|| Jobs::of(sheet)).transpose()?;
        let is_timed = |row: &Row<'_>| Measured::of(*row).is_ok_and(|run| run.seconds.is_some());
        let (timed, mut seen) = (sheet.rows().filter(is_timed).count(), 0);
        for row in sheet.rows() {
            seen += usize::from(is_timed(&row));
            // By the golden ratio, which no period in a table's order can keep step with.
            let is_drawn =
                (seen as f64 * 0.618_033_988_75).fract() * (timed as f64) < MOST_FITTED as f64;
            let added = row.text("gpu").map_or(Ok(()), |gpu| self.check_gpu(gpu));
            let added = added.and_then(|()| match &jobs {
                Some(jobs) => {
                    let (job, mut run) = (jobs.read(row, &self.prior)?, Measured::of(row)?);
                    run.seconds = run.seconds.filter(|_| is_drawn);
                    self.add_run(&job, run)
                }
                None => {
                    let call = calls::read(row, &self.prior)?;
                    let timed =
                        calls::measured_seconds(row)?.map(|seconds| TimedCall { seconds, ..call });
                    self.evidence.calls.extend(timed);
                    Ok(())
                }
            });
            self.leave_out(&row.place(), added);
        }
        Ok(())
    }

    fn add_run(&mut self, job: &Job, run: Measured) -> Result<()> {
        if run.seconds.is_none() && run.has_fitted.is_none() {
            return Ok(());
        }
        let step = Step::new(job)?;
        self.nodes.push((job.per_node, job.rail));
        self.evidence
            .memories
            .extend(run.has_fitted.map(|has_fitted| MeasuredMemory {
                memory: step.memory.clone(),
                bytes: run.bytes,
                has_fitted,
            }));
        self.evidence
            .steps
            .extend(run.seconds.map(|seconds| (step, seconds)));
        Ok(())
    }

    /// Only what GPUs of their own have measured counts.
    fn add_results(&mut self, origin: &str, results: &Results) {
        use reports::Evidence::{Imported, Measured};
        let (summary, mut causes) = (Summary::of(results), Vec::new());
        let times = summary
            .rows()
            .filter(|row| row.metric == names::TIME && row.estimate.value > 0.0);
        for row in times {
            let records = results.launches.iter().flat_map(|launch| &launch.records);
            let noted = || {
                let mut own = records.filter(|record| record.case == row.case);
                own.find_map(|record| record.notes.get(names::NODES)?.parse().ok())
            };
            let nodes = row
                .case
                .number(names::NODES)
                .map(|nodes| nodes as usize)
                .or_else(noted);
            let added = match row.evidence {
                Measured | Imported => self.add_case(&row.case, nodes, row.estimate.value),
                other => Err(anyhow::anyhow!("they are {other}")),
            };
            causes.extend(added.err().map(|cause| format!("{cause:#}")));
        }
        for (count, cause) in causes.into_iter().sorted().dedup_with_count() {
            let cases = reports::units::count(count, "case");
            self.warnings
                .push(format!("warning: {origin}: left out {cases}: {cause}"));
        }
    }

    fn add_case(&mut self, case: &Case, nodes: Option<usize>, seconds: f64) -> Result<()> {
        let text = |key| {
            case.get_or_default(key)
                .map(ToString::to_string)
                .unwrap_or_default()
        };
        let count = |key| {
            text(key)
                .parse()
                .ok()
                .filter(|count| (1..=super::MOST_RANKS).contains(count))
        };
        let ranks: usize = count(names::RANKS).context("they do not say their ranks")?;
        let per_node = count("ranks-per-node").unwrap_or(self.prior.per_node);
        if text(names::WORKLOAD) == "collective" && text("algo") == "nccl" {
            let spread = Spread {
                ranks,
                nodes: nodes.unwrap_or(ranks.div_ceil(per_node)),
            };
            let bytes = case
                .number(names::BYTES)
                .context("they do not say their bytes")?;
            let operation = Operation::try_from(text(names::OPERATION))?;
            let call = calls::predicted(operation, spread, bytes, &self.prior)?;
            self.evidence.calls.push(TimedCall { seconds, ..call });
            return Ok(());
        }
        ensure!(
            text(names::WORKLOAD) == "train" && text("device") == "cuda",
            "they are neither calls of NCCL nor training on GPUs"
        );
        ensure!(
            ranks == 1 || text("algo") == "nccl",
            "they train without --algo nccl"
        );
        let options: Options = options(case)?;
        let software = Software {
            attention: Attention::Flash2,
            fuses_rms: true,
            arithmetic: match options.precision {
                Precision::Fp32 => Arithmetic::Fp32,
                Precision::Tf32 => Arithmetic::Tf32,
                _ => Arithmetic::Bf16,
            },
            placement: Placement::Stages,
        };
        let job = Job {
            options,
            gpus: ranks,
            per_node,
            rail: None,
            software,
        };
        let run = Measured {
            seconds: Some(seconds),
            ..Measured::default()
        };
        self.add_run(&job, run)
    }

    fn leave_out(&mut self, place: &str, added: Result<()>) {
        if let Err(cause) = added {
            self.warnings
                .push(format!("warning: {place}: left out: {cause:#}"));
        }
    }
}

/// The first of the commonest.
fn commonest<T: PartialEq>(values: &[T]) -> Option<&T> {
    let mut counts = Vec::<(&T, usize)>::new();
    for value in values {
        match counts.iter_mut().find(|(known, _)| *known == value) {
            Some((_, count)) => *count += 1,
            None => counts.push((value, 1)),
        }
    }
    counts
        .into_iter()
        .rev()
        .max_by_key(|(_, count)| *count)
        .map(|(value, _)| value)
}

fn commonest_preset(names: &[&str]) -> Result<&'static Preset> {
    let presets = names
        .iter()
        .filter_map(|name| Preset::named(name))
        .collect_vec();
    let preset = match (commonest(&presets), names.first()) {
        (Some(preset), _) => Ok(*preset),
        (None, Some(name)) => gpus::preset(&printable(name)),
        (None, None) => Err(anyhow::anyhow!("the files name no GPU")),
    };
    preset.context("give --cluster a preset or a file to start from")
}
