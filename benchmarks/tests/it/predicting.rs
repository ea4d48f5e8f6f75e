//! `predict`, `calibrate --from`, and `plan` for transformers on GPUs.

use std::collections::HashMap;

use dmlbench_reports::{Evidence, Overwrite, Summary};

use crate::closing::paste;
use crate::sandbox::Sandbox;

const HEADER: &str = "layers,hidden,heads,kv_heads,ffn,gated,vocab,tied,seq,global_batch,\
    micro_batch,gpu,gpus,tp,pp,dp,vpp,zero,seq_parallel,recompute,attention,precision";
const RUNS: [&str; 4] = [
    "4,4096,32,8,14336,1,32000,0,4096,64,1,H100,16,2,1,8,1,1,1,none,flash2+rms,bf16",
    "5,4096,32,8,14336,1,32000,1,4096,64,2,H100,16,1,2,8,1,0,0,full,flash2,bf16",
    "4,4096,32,4,16384,0,32000,1,2048,64,2,H100,16,4,2,2,2,0,1,selective,fused-softmax,fp16",
    "4,4096,32,8,14336,1,32000,0,65536,64,4,H100,16,1,1,16,1,3,0,none,flash3+rms,fp8",
];

fn table(columns: &str, rows: impl IntoIterator<Item = String>) -> String {
    let rows: String = rows.into_iter().map(|row| row + "\n").collect();
    format!("{HEADER}{columns}\n{rows}")
}

fn column(csv: &str, name: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let rows = reader.deserialize::<HashMap<String, String>>();
    rows.map(|row| row.unwrap()[name].clone()).collect()
}

fn predicted(sandbox: &Sandbox, arguments: &str, name: &str) -> Vec<f64> {
    let csv = sandbox
        .run(&format!("dmlbench predict {arguments} --format csv"))
        .ok();
    column(&csv, name)
        .iter()
        .map(|cell| cell.parse().unwrap())
        .collect()
}

#[test]
fn an_impossible_row_gets_its_line_and_the_others_go_on() {
    let sandbox = Sandbox::new();
    for (good, bad, reason) in [
        (
            ",16,2,1,8,",
            ",16,2,1,4,",
            "tp × pp × dp is 8, and gpus is 16",
        ),
        (
            ",16,2,1,8,",
            ",16,16,1,1,",
            "does not divide the model's 8 heads of keys",
        ),
        (
            ",16,2,1,8,",
            ",16,2,8,1,",
            "8 runs of layers are more than the model's 4",
        ),
        (",64,1,", ",64,3,", "do not divide a batch of 64"),
        (
            "32000",
            "32.000",
            "vocab is `32.000`, and must be a whole number",
        ),
        ("H100", "TPU", "unknown GPU `TPU`"),
        ("flash2+rms", "magic", "attention: `magic` is none of"),
        ("none", "", "recompute is empty"),
    ] {
        let rows = [
            RUNS[1].to_owned(),
            RUNS[0].replace(good, bad),
            RUNS[3].to_owned(),
        ];
        sandbox.write("runs.csv", table("", rows));
        let ran = sandbox
            .run("dmlbench predict runs.csv --format csv")
            .fails(1, "runs.csv:3: ");
        assert!(
            column(&ran.stdout, "problem")[1].contains(reason),
            "{}",
            ran.stderr
        );
        assert_eq!(column(&ran.stdout, "fits"), ["true", "false", "false"]);
        let times = column(&ran.stdout, "predicted_step_s");
        assert_eq!(
            Vec::from_iter(times.iter().map(String::is_empty)),
            [false, true, false]
        );
    }
    sandbox.write(
        "runs.csv",
        table("", [RUNS[0].to_owned()]).replace(",zero,", ",zer0,"),
    );
    sandbox
        .run("dmlbench predict runs.csv")
        .fails(2, "lacks these columns: zero");
}

#[test]
fn a_fit_follows_the_measurements_and_a_prediction_ignores_them() {
    let sandbox = Sandbox::new();
    sandbox.write("plain.csv", table("", RUNS.map(str::to_owned)));
    let preset = predicted(&sandbox, "plain.csv", "predicted_step_s");
    let slower = RUNS
        .iter()
        .zip(&preset)
        .map(|(run, time)| format!("{run},ok,{}", 1.25 * time));
    // As a spreadsheet saves it where the comma is decimal.
    let saved = table(",status,step_s", slower)
        .replace(',', ";")
        .replace('.', ",");
    sandbox.write(
        "runs.csv",
        format!("\u{feff}Our runs\r\n\r\n{}", saved.replace('\n', "\r\n")),
    );
    assert_eq!(predicted(&sandbox, "runs.csv", "predicted_step_s"), preset);
    let report = sandbox.run_narrow("dmlbench predict runs.csv").ok();
    assert!(report.contains("the median error is 20.0%"), "{report}");
    let answer = report
        .lines()
        .find(|line| line.starts_with("3 of 4 runs would fit"));
    assert!(answer.unwrap().ends_with("off by 20.0%."), "{report}");
    assert!(
        report
            .lines()
            .take(6)
            .all(|line| line.chars().count() <= 100)
    );

    let fit = paste(&sandbox, &report).ok();
    assert!(fit.starts_with("Fitted to 4 steps"), "{fit}");
    assert!(paste(&sandbox, &fit).ok().contains("\nUse tp "));
    let fitted = predicted(
        &sandbox,
        "plain.csv --cluster cluster.toml",
        "predicted_step_s",
    );
    for (fitted, preset) in fitted.iter().zip(&preset) {
        assert!(
            (fitted / preset / 1.25 - 1.0).abs() < 0.04,
            "{fitted} {preset}"
        );
    }
    sandbox.write(
        "odd.csv",
        table(",status,step_s", [format!("{},fine,1", RUNS[0])]),
    );
    sandbox
        .run("dmlbench calibrate --from odd.csv")
        .fails(2, "odd.csv:2: left out: status is `fine` and not `ok`");
    sandbox
        .run("dmlbench calibrate --from plain.csv")
        .fails(2, "nothing to fit");
    sandbox
        .run("dmlbench calibrate --from runs.csv --ranks 2")
        .fails(2, "--ranks has no effect");
    sandbox
        .run("dmlbench calibrate --from runs.csv --to cluster.toml")
        .fails(2, "cluster.toml exists");
}

#[test]
fn a_fit_finds_where_a_trainer_cuts_its_pipelines() {
    let sandbox = Sandbox::new();
    let runs = [(1, 8), (2, 4), (4, 2), (8, 1)].map(|(pp, dp)| {
        format!(
            "16,2048,32,32,8192,1,131072,0,4096,64,2,H100,8,1,{pp},{dp},1,0,0,none,flash2+rms,bf16"
        )
    });
    for (head_layers, constant) in [(0, "balanced-stages = 0"), (4, "balanced-stages = 1")] {
        let cut = runs.iter().map(|run| format!("{run},{head_layers}"));
        sandbox.write("cut.csv", table(",head_layers", cut));
        let times = predicted(&sandbox, "cut.csv", "predicted_step_s");
        let timed = runs
            .iter()
            .zip(times)
            .map(|(run, time)| format!("{run},{time}"));
        sandbox.write("runs.csv", table(",step_s", timed));
        let ran = sandbox.run("dmlbench calibrate --from runs.csv");
        assert!(ran.stderr.ends_with(" --to cluster.toml\n"), "{ran:?}");
        let fitted = ran.ok();
        assert!(!fitted.contains("Next, "), "{fitted}");
        assert!(fitted.contains(constant), "{fitted}");
    }
}

#[test]
fn runs_that_ended_teach_what_fits() {
    let sandbox = Sandbox::new();
    let run = |size: usize| RUNS[0].replace(",64,1,", &format!(",{},{size},", 8 * size));
    sandbox.write("plain.csv", table("", (1..=60).map(run)));
    let fits = |arguments: &str| {
        let csv = sandbox
            .run(&format!(
                "dmlbench predict plain.csv --format csv {arguments}"
            ))
            .ok();
        column(&csv, "fits")
            .iter()
            .filter(|fits| *fits == "true")
            .count()
    };
    let limit = fits("") * 3 / 4;
    let ended = |size| format!("{},{}", run(size), if size <= limit { "ok" } else { "OOM" });
    sandbox.write("runs.csv", table(",status", (1..=60).map(ended)));
    sandbox
        .run("dmlbench calibrate --from runs.csv --to c.toml")
        .ok();
    assert!(limit > 15 && fits("--cluster c.toml").abs_diff(limit) <= 1);
}

#[test]
fn a_log_of_nccl_tests_gives_the_network() {
    let sandbox = Sandbox::new();
    let mut log = "# Collective test starting: all_reduce_perf\n# Using devices\n".to_owned();
    for rank in 0..2 {
        log += &format!(
            "#  Rank {rank} Group 0 Pid 7 on node{rank} device 0 [0x1b] NVIDIA H100 80GB HBM3\n"
        );
    }
    log += "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n\
        #  (B) (elements) (us) (GB/s) (GB/s) (us) (GB/s) (GB/s)\n";
    for bytes in (26..32).map(|bits| 1_u64 << bits) {
        let half = format!("{:.1} 20.00 20.00 0", bytes as f64 / 20e3);
        log += &format!("{bytes} {} float sum -1 {half} {half}\n", bytes / 4);
    }
    sandbox.write(
        "a.log",
        log + "# Out of bounds values : 0 OK\n# Avg bus bandwidth : 20\n",
    );
    sandbox.run("dmlbench import a.log --out a.h5").ok();
    sandbox.write(
        "calls.csv",
        "collective,bytes,ranks,nodes\nall_reduce,1073741824,2,2\n",
    );
    for source in ["a.log", "a.h5"] {
        sandbox
            .run(&format!(
                "dmlbench calibrate --from {source} --to c.toml --force"
            ))
            .ok();
        let time = predicted(&sandbox, "calls.csv --cluster c.toml", "predicted_time_us")[0];
        assert!((time / 53_687.0 - 1.0).abs() < 0.03, "{time}");
    }
    let call =
        "allreduce --algo nccl --bytes 1G --ranks 2 --ranks-per-node 1 --transport simulated";
    sandbox
        .run(&format!(
            "dmlbench collective {call} --cluster c.toml --launches 1 --out r.h5"
        ))
        .ok();
    let summary = Summary::of(&sandbox.results("r.h5"));
    let busbw = summary.rows().find(|row| row.metric == "busbw").unwrap();
    assert!((busbw.estimate.value / 20e9 - 1.0).abs() < 0.03);
    sandbox
        .run("dmlbench calibrate --from r.h5 --cluster h100")
        .fails(2, "they are simulated");
}

#[test]
fn a_plan_explains_itself_and_its_suite_is_one_that_the_engine_takes() {
    let sandbox = Sandbox::new();
    let plan = "dmlbench plan --model llama3-8b:layers=7 --sequence 4096 --batch 32 --cluster h100 --nodes 2";
    let text = sandbox
        .run_narrow(&format!("{plan} --memory 16G --suite s.toml"))
        .ok();
    for part in [
        "Data parallelism alone does not fit",
        "The best's step: products",
        "--seq-length 4096",
    ] {
        assert!(text.contains(part), "{text}");
    }
    assert!(
        text.lines()
            .take_while(|line| !line.is_empty())
            .all(|line| line.chars().count() <= 100),
        "{text}"
    );
    assert!(
        text.contains("\nUse tp ") && text.ends_with(" run s.toml --out s.h5\n"),
        "{text}"
    );
    let suite = std::fs::read_to_string(sandbox.path("s.toml")).unwrap();
    let simulated =
        "workload = \"train\"\ntransport = \"simulated\"\ncluster = \"h100\"\nsteps = 1";
    let suite = suite
        .replace("workload = \"train\"", simulated)
        .replace("\"nccl\"", "\"ring\"");
    sandbox.write("s.toml", suite);
    sandbox.run("dmlbench run s.toml --dry-run").ok();

    let held =
        "--tensor-parallel 2 --stages 2 --schedule 1f1b --zero 1 --recompute full --micro-batch 2";
    let text = sandbox.run(&format!("{plan} {held}")).ok();
    for flags in [
        "--pipeline-model-parallel-layout 'Et*4|t*3L' --micro-batch-size 2",
        "--use-distributed-optimizer --overlap-param-gather --recompute-granularity full",
        "--parallelism.data_parallel_shard_degree 4",
        "--training.local_batch_size 8",
        "--groups 4 --cuts 5 --schedule 1f1b --microbatches 4 --tensor-parallel 2 --sequence-parallel --zero 1",
    ] {
        assert!(text.contains(flags), "{text}");
    }
    let balanced = "dmlbench plan --model llama3-8b --sequence 8192 --batch 512 --cluster h100 \
        --nodes 4 --tensor-parallel 1 --stages 2 --schedule 1f1b --zero 1 --micro-batch 1 --memory 72GiB";
    let text = sandbox.run(balanced).ok();
    for part in [
        "'Et*17|t*15L'",
        "last_stage_less_layers 2",
        "--cuts 18",
        "of a GPU's room",
    ] {
        assert!(text.contains(part), "{text}");
    }
    let step = |flags: &str| {
        let text = sandbox.run(&format!("{plan} {held} {flags}")).ok();
        let first = text
            .lines()
            .find(|line| line.trim_start().starts_with("1 "))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>();
        first[1].parse::<f64>().unwrap() * if first[2] == "ms" { 1e-3 } else { 1.0 }
    };
    assert!(step("--link 10Gbit") > 1.2 * step(""));
    sandbox
        .run(&format!("{plan} --memory 4G"))
        .fails(2, "no layout fits: the smallest");
    sandbox
        .run(&format!("{plan} --stages 3"))
        .fails(2, "no layout divides");
}

#[test]
fn a_fault_in_a_presets_file_is_named_with_its_line() {
    let sandbox = Sandbox::new();
    let plan = "dmlbench plan --model gpt2 --nodes 1 --cluster";
    for (text, message) in [
        ("preset = \"v100\"", "c.toml:1: preset: unknown GPU"),
        (
            "preset = \"h100\"\n[constants]\nproducts = 0",
            "c.toml:3: products: `0` is not a number from",
        ),
        (
            "preset = \"h100\"\n[constants]\nlaunch = 40",
            "c.toml:3: launch: `40` has no unit",
        ),
        (
            "preset = \"h100\"\n[node]\nmemory = 80",
            "c.toml:3: memory: `80` is in bytes",
        ),
    ] {
        sandbox.write("c.toml", text);
        sandbox.run(&format!("{plan} c.toml")).fails(2, message);
    }
    sandbox
        .run("dmlbench plan --model gpt2")
        .fails(2, "dmlbench plan --model gpt2 --cluster h100");
    sandbox
        .run(&format!("{plan} my-h100"))
        .fails(2, "there is no cluster file my-h100");
    sandbox
        .run(&format!("{plan} a100 --precision fp8"))
        .fails(2, "has no fp8");
}

#[test]
fn our_own_training_is_fitted_too() {
    let sandbox = Sandbox::new();
    let train = "dmlbench train --model llama2-7b:layers=2 --sequence 4096 --batch 8 --ranks 1 \
        --precision bf16 --optimizer adamw --steps 1 --transport simulated --launches 1";
    sandbox
        .run(&format!("{train} --cluster a100 --out r.h5"))
        .ok();
    // As if an H100 had taken an A100's time, which the preset is far from.
    let mut results = sandbox.results("r.h5");
    let record = &mut results.launches[0].records[0];
    record.evidence = Evidence::Measured;
    record.case.set("device", "cuda");
    results.write(sandbox.path("r.h5"), Overwrite::Yes).unwrap();
    let time = Summary::of(&results)
        .rows()
        .find(|row| row.metric == "time")
        .unwrap()
        .estimate
        .value;

    sandbox
        .run("dmlbench calibrate --from r.h5 --cluster h100 --to c.toml")
        .ok();
    let run = "2,4096,32,32,11008,1,32000,0,4096,8,8,H100,1,1,1,1,1,0,0,none,flash2+rms,bf16";
    sandbox.write("runs.csv", table("", [run.to_owned()]));
    let [preset, fitted] = ["runs.csv", "runs.csv --cluster c.toml"]
        .map(|arguments| predicted(&sandbox, arguments, "predicted_step_s")[0]);
    assert!(
        (fitted / time - 1.0).abs() < 0.1 && preset < 0.6 * time,
        "{time} {fitted} {preset}"
    );
}
