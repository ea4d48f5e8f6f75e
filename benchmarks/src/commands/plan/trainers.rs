//! A layout as the flags of Megatron-LM, of torchtitan and of our engine.

use anyhow::Result;
use dmlbench_reports::{Case, Value};
use dmlbench_strategies::simulation::gpu::{Arithmetic, Job, Priced, Split};
use dmlbench_strategies::{Recompute, Schedule};
use itertools::Itertools;

use super::ranking::schedule;
use crate::shell;

fn decoders(job: &Job) -> usize {
    job.options.model.depth() - 2
}

fn sequence(job: &Job) -> usize {
    job.options.tokens_per_sample().unwrap_or(1)
}

/// The flags of Megatron-LM and torchtitan, each for the first of the `options` that it can run.
pub(super) fn others(job: &Job, options: &[Priced]) -> Result<String> {
    // Neither has ZB-H1, and Megatron's FSDP is documented without pipelines.
    let is_common = |split: &Split| split.schedule != Schedule::ZeroBubble;
    let suits_megatron = |split: &Split| is_common(split) && (split.stages == 1 || split.zero < 2);
    let first = |name: &str, can_run: &dyn Fn(&Split) -> bool| match options
        .iter()
        .map(|option| option.split)
        .find_position(can_run)
    {
        Some((0, split)) => (format!("{name}:"), Some(split)),
        Some((index, split)) => (
            format!("{name}, whose best is option {}:", index + 1),
            Some(split),
        ),
        None => (
            format!("{name} runs none of these; try --schedule 1f1b,interleaved --zero 0,1."),
            None,
        ),
    };
    let (of_megatron, for_megatron) = first("Megatron-LM", &suits_megatron);
    let (of_torchtitan, for_torchtitan) = first("torchtitan 0.2", &is_common);
    let mut lines = vec![of_megatron];
    if let Some(split) = for_megatron {
        lines.push(format!("  {}", megatron(job, &split)?));
    }
    lines.push(of_torchtitan);
    lines.extend(for_torchtitan.map(|split| format!("  {}", torchtitan(job, &split))));
    Ok(lines.join("\n") + "\n")
}

/// Those of `pretrain_gpt.py` that say how the step is divided. The model's are the user's own.
fn megatron(job: &Job, split: &Split) -> Result<String> {
    let mut flags = vec![
        format!("--tensor-model-parallel-size {}", split.tensor),
        format!("--pipeline-model-parallel-size {}", split.stages),
    ];
    let layers = split.layers(decoders(job));
    if !layers.iter().all_equal() {
        let run = |&count: &usize| {
            if count > 0 {
                format!("t*{count}")
            } else {
                String::new()
            }
        };
        let layout = format!("E{}L", layers.iter().map(run).join("|"));
        flags.push(format!(
            "--pipeline-model-parallel-layout {}",
            shell::quote(layout)?
        ));
    } else if split.chunks > 1 {
        flags.push(format!(
            "--num-layers-per-virtual-pipeline-stage {}",
            layers[0]
        ));
    }
    flags.push(format!(
        "--micro-batch-size {} --global-batch-size {} --seq-length {}",
        split.micro_batch,
        job.options.batch,
        sequence(job)
    ));
    let sharded = "--use-distributed-optimizer --overlap-param-gather";
    let fsdp = |strategy| {
        format!(
            "{sharded} --use-megatron-fsdp --data-parallel-sharding-strategy {strategy} \
             --no-gradient-accumulation-fusion --ckpt-format fsdp_dtensor"
        )
    };
    flags.extend(
        split
            .sequence_parallel
            .then(|| "--sequence-parallel".to_owned()),
    );
    flags.extend((split.replicas > 1).then(|| "--overlap-grad-reduce".to_owned()));
    flags.extend(match split.zero {
        0 => None,
        1 => Some(sharded.to_owned()),
        2 => Some(fsdp("optim_grads")),
        _ => Some(fsdp("optim_grads_params")),
    });
    let recompute = match split.recompute {
        Recompute::Selective => Some("--recompute-granularity selective"),
        Recompute::Full => {
            Some("--recompute-granularity full --recompute-method uniform --recompute-num-layers 1")
        }
        _ => None,
    };
    let precision = match job.software.arithmetic {
        Arithmetic::Fp32 | Arithmetic::Tf32 => None,
        Arithmetic::Bf16 => Some("--bf16"),
        Arithmetic::Fp16 => Some("--fp16"),
        Arithmetic::Fp8 => Some("--bf16 --fp8-format hybrid"),
    };
    flags.extend(
        [recompute, precision]
            .into_iter()
            .flatten()
            .map(str::to_owned),
    );
    Ok(flags.join(" "))
}

/// It shards with FSDP alone, which is nearest to ZeRO's lower stages if it keeps the weights.
fn torchtitan(job: &Job, split: &Split) -> String {
    let mut flags = Vec::new();
    let mut parallelism = |key: &str, value: &dyn ToString| {
        flags.push(format!("--parallelism.{key} {}", value.to_string()));
    };
    let is_ddp = split.zero == 0 && split.tensor * split.stages == 1;
    let (replicated, sharded) = if is_ddp {
        (split.replicas, 1)
    } else {
        (1, split.replicas)
    };
    parallelism("data_parallel_replicate_degree", &replicated);
    parallelism("data_parallel_shard_degree", &sharded);
    if sharded > 1 {
        let policy = if split.zero == 3 { "always" } else { "never" };
        parallelism("fsdp_reshard_after_forward", &policy);
    }
    parallelism("tensor_parallel_degree", &split.tensor);
    parallelism("pipeline_parallel_degree", &split.stages);
    let mut local_batch = split.micro_batch;
    if split.stages > 1 {
        let name = match split.schedule {
            Schedule::Interleaved => "Interleaved1F1B",
            Schedule::GPipe => "GPipe",
            _ => "1F1B",
        };
        parallelism("pipeline_parallel_schedule", &name);
        parallelism("pipeline_parallel_microbatch_size", &split.micro_batch);
        // It counts the embedding and the head as so many layers each.
        let runs = split.stages * split.chunks;
        let [first, last] = match split.head_layers {
            0 => [usize::from(!decoders(job).is_multiple_of(runs)); 2],
            // It refuses a head that outweighs a stage.
            head => [0, head.min(decoders(job) / (runs - 1))],
        };
        parallelism("pipeline_parallel_first_stage_less_layers", &first);
        parallelism("pipeline_parallel_last_stage_less_layers", &last);
        if split.chunks > 1 {
            let each = (decoders(job) + first + last) / runs;
            parallelism("pipeline_parallel_layers_per_stage", &each);
        }
        local_batch = job.options.batch / split.replicas;
    }
    flags.push(format!(
        "--training.local_batch_size {local_batch} --training.global_batch_size {} --training.seq_len {} \
         --activation_checkpoint.mode {}",
        job.options.batch,
        sequence(job),
        split.recompute
    ));
    // Its default would recompute every second layer whole.
    if split.recompute == Recompute::Selective {
        flags.push("--activation_checkpoint.selective_ac_option op".to_owned());
    }
    if job.software.arithmetic == Arithmetic::Fp8 {
        flags.push("--model.converters quantize.linear.float8".to_owned());
    }
    flags.join(" ")
}

/// The keys of `train`.
pub(in crate::commands) fn engine(job: &Job, split: &Split) -> Result<Case> {
    let options = split.options(&job.options)?;
    let above = |count: usize, least: usize| (count > least).then(|| count.into());
    let keys: [(&str, Option<Value>); 13] = [
        ("ranks", Some(job.gpus.into())),
        (
            "ranks-per-node",
            (job.gpus > job.per_node).then(|| job.per_node.into()),
        ),
        ("algo", (job.gpus > 1).then(|| "nccl".into())),
        ("strategy", Some(options.strategy.to_string().into())),
        ("groups", options.groups.map(Into::into)),
        (
            "cuts",
            options.cuts.map(|cuts| cuts.0.iter().join("/").into()),
        ),
        (
            "schedule",
            (split.stages > 1).then(|| schedule(split).into()),
        ),
        ("chunks", above(split.chunks, 1)),
        ("microbatches", options.microbatches.map(Into::into)),
        ("tensor-parallel", above(split.tensor, 1)),
        (
            "sequence-parallel",
            split.sequence_parallel.then(|| true.into()),
        ),
        ("zero", above(split.zero, 0)),
        (
            "recompute",
            (split.recompute != Recompute::None).then(|| split.recompute.to_string().into()),
        ),
    ];
    Ok(keys
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect())
}
