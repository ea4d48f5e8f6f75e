//! `dmlbench plan` for a transformer on GPUs.

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;
use dmlbench_reports::{Case, printable, units};
use dmlbench_strategies::simulation::gpu::{
    self, Arithmetic, Choices, GpuCluster, Job, Priced, Software,
};
use dmlbench_strategies::{Options, Recompute, Schedule};

use super::ranking::{Report, describe};
use super::{PlanArguments, trainers};
use crate::exit::Exit;
use crate::{Harness, options, output, quantity};

pub(in crate::commands) const SAMPLES_PER_GPU: usize = 4;
pub(in crate::commands) const USUAL_ATTENTION: &str = "flash2+rms";
const USUAL_TOKENS: f64 = 1e12;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Transformers on GPUs")]
#[group(id = "transformer")]
pub(super) struct Flags {
    /// Give the GPU-hours for so many tokens, as in 300B or 15T [default: 1T]
    #[arg(long, value_name = "N", value_parser = tokens)]
    tokens: Option<f64>,
    /// plain, fused-softmax, flash, flash2 or flash3, with +rms for a fused RMSNorm [default: flash2+rms]
    #[arg(long, value_name = "KERNEL")]
    attention: Option<String>,
    /// Try only these degrees [default: all that stay inside a node]
    #[arg(long, value_name = "T,...", value_delimiter = ',', value_parser = count(1))]
    tensor_parallel: Vec<usize>,
    /// Try only pipelines of so many stages
    #[arg(long, value_name = "K,...", value_delimiter = ',', value_parser = count(1))]
    stages: Vec<usize>,
    /// Try only these schedules [default: 1f1b,interleaved,zero-bubble]
    #[arg(
        long,
        value_name = "NAME,...",
        value_delimiter = ',',
        hide_possible_values = true
    )]
    schedule: Vec<Schedule>,
    /// Try only microbatches of so many samples
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = count(1))]
    micro_batch: Vec<usize>,
    /// Try only these stages of ZeRO
    #[arg(long, value_name = "STAGE,...", value_delimiter = ',', value_parser = count(0).range(..=3))]
    zero: Vec<usize>,
    /// Try only these of none, selective and full
    #[arg(
        long,
        value_name = "WHAT,...",
        value_delimiter = ',',
        hide_possible_values = true
    )]
    recompute: Vec<Recompute>,
}

fn count(least: u64) -> RangedU64ValueParser<usize> {
    (least..=1 << 20).into()
}

/// People count tokens in billions, so `B` is no byte here.
fn tokens(text: &str) -> Result<f64> {
    let lower = text.trim().to_lowercase().replace('_', "");
    let prefixes = [
        ("k", 1e3),
        ("m", 1e6),
        ("b", 1e9),
        ("g", 1e9),
        ("t", 1e12),
        ("", 1.0),
    ];
    let count = prefixes.into_iter().find_map(|(prefix, scale)| {
        Some(lower.strip_suffix(prefix)?.trim().parse::<f64>().ok()? * scale)
    });
    (count.filter(|count| (1.0..1e21).contains(count))).context("write it like 300B, 15T or 2e12")
}

pub(super) fn plan(
    flags: &PlanArguments,
    mut cluster: GpuCluster,
    harness: &Harness,
) -> Result<Exit> {
    let own = &flags.transformer;
    ensure!(
        flags.momentum.is_none(),
        "a transformer is planned with AdamW, so --momentum has no effect"
    );
    ensure!(
        !own.schedule.contains(&Schedule::PipeDream),
        "--schedule pipedream runs no transformer"
    );
    if let Some(memory) = &flags.memory {
        cluster.memory = quantity::size(memory).context("--memory")? as f64;
    }
    let (keys, job) = job(flags, &cluster, harness)?;
    let choices = Choices {
        tensor: own.tensor_parallel.clone(),
        stages: own.stages.clone(),
        schedules: own.schedule.clone(),
        micro_batch: own.micro_batch.clone(),
        zero: own.zero.clone(),
        recompute: own.recompute.clone(),
    };
    let wanted = flags.top.max(flags.measure).max(2) as usize;
    let ranking = gpu::search(&job, &cluster, &choices, wanted)?;
    if let Some(Priced { split, bytes, .. }) = ranking.smallest {
        bail!(
            "no layout fits: the smallest ({}) needs {} on a GPU, which has room for {}; use more \
             --nodes, or a shorter --sequence",
            describe(&split),
            units::quantity(bytes, "B"),
            units::quantity(cluster.room(), "B")
        );
    }
    let report = Report {
        job: &job,
        cluster: &cluster,
        ranking: &ranking,
        tokens: own.tokens.unwrap_or(USUAL_TOKENS),
    };
    let ours = |priced: &Priced| {
        Ok((
            trainers::engine(&job, &priced.split)?,
            priced.timing.seconds,
        ))
    };
    let chosen = ranking.best.iter().take(flags.measure as usize).map(ours);
    let chosen: Vec<(Case, f64)> = chosen.collect::<Result<_>>()?;
    output::print(format_args!(
        "{} on {} × {} {} in {}, simulated\n{}\n{}\n",
        printable(&format!(
            "model={:.200}, sequence={}, batch={}",
            job.options.model.to_string(),
            job.options.tokens_per_sample().unwrap_or(1),
            job.options.batch
        )),
        flags.nodes,
        cluster.per_node,
        cluster.preset.name,
        job.software.arithmetic,
        report.text(flags.top as usize),
        trainers::others(&job, &ranking.best)?,
    ))?;
    flags.close(report.answer(), &keys, &chosen)
}

/// The keys of `train` that every option shares, and the job that they make.
fn job(flags: &PlanArguments, cluster: &GpuCluster, harness: &Harness) -> Result<(Case, Job)> {
    let gpus = flags.nodes as usize * cluster.per_node;
    let arithmetic = Arithmetic::from_str(flags.precision.as_deref().unwrap_or("bf16"), true);
    let arithmetic =
        arithmetic.map_err(|_| anyhow!("--precision must be fp32, tf32, bf16, fp16 or fp8"))?;
    let attention = flags
        .transformer
        .attention
        .as_deref()
        .unwrap_or(USUAL_ATTENTION);
    let software = attention
        .parse()
        .map_err(|cause| anyhow!("--attention: {cause}"))?;
    let (batch, precision) = (
        (SAMPLES_PER_GPU * gpus).to_string(),
        arithmetic.precision().to_string(),
    );
    let given = [
        ("model", Some(&flags.model)),
        ("sequence", flags.sequence.as_ref()),
        ("batch", flags.batch.as_ref().or(Some(&batch))),
        ("precision", Some(&precision)),
    ];
    let keys = with_usual_training(PlanArguments::keys(given, harness)?);
    let job = Job {
        options: options::<Options>(&keys)?,
        gpus,
        per_node: cluster.per_node,
        rail: None,
        software: Software {
            arithmetic,
            ..software
        },
    };
    Ok((keys, job))
}

pub(in crate::commands) fn with_usual_training(keys: Case) -> Case {
    let usual = Job::usual_options();
    keys.with("optimizer", usual.optimizer.to_string())
        .with("clip-norm", usual.clip_norm.unwrap_or(1.0))
        .with("lr", 3e-4)
        .with("device", "cuda")
}
