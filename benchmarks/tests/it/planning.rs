//! The simulated transport, cluster files, `calibrate` and `plan`.

use dmlbench_reports::{Evidence, Summary};

use crate::closing::paste;
use crate::sandbox::Sandbox;

const CLUSTER: &str = "[node]\nranks = 2\n[compute]\nflops = \"10 GFLOP/s\"\n\
    [inside]\nbandwidth = \"10GB/s\"\n[network]\nbandwidth = \"1Gbit\"\nlatency = \"50us\"\n";

fn figure(sandbox: &Sandbox, metric: &str) -> f64 {
    let summary = Summary::of(&sandbox.results("r.h5"));
    let row = summary.rows().find(|row| row.metric == metric).unwrap();
    assert_eq!(row.evidence, Evidence::Simulated);
    row.estimate.value
}

#[test]
fn a_link_alone_is_latency_plus_bandwidth() {
    let sandbox = Sandbox::new();
    let flags = "--transport simulated --link 1Gbit,50us --algo ring --segment 0 --launches 1 --out r.h5 --force";
    sandbox
        .run(&format!(
            "dmlbench collective allreduce --bytes 1M --ranks 64 {flags}"
        ))
        .ok();
    let form = 126.0 * (50e-6 + 16384.0 / 125e6);
    assert!((figure(&sandbox, "time") / form - 1.0).abs() < 1e-6);
    sandbox
        .run(&format!("dmlbench train --model vgg19 --ranks 4 {flags}"))
        .ok();
    assert_eq!(figure(&sandbox, "bytes_sent"), 4.0 * 862_003_440.0);
    assert_eq!(figure(&sandbox, "compute_time"), 0.0);
}

#[test]
fn a_fault_in_a_cluster_file_is_named_with_its_line() {
    let faults = [
        (
            "latency",
            "latncy",
            "c.toml:9: unknown key `latncy`; did you mean `latency`?",
        ),
        (
            "bandwidth = \"1Gbit\"",
            "bandwith = \"1Gbit\"",
            "did you mean `bandwidth`?",
        ),
        ("\"50us\"", "50", "c.toml:9: latency: `50` has no unit"),
        (
            "\"1Gbit\"",
            "1000",
            "c.toml:8: bandwidth: \"1000\" is no rate",
        ),
        (
            "ranks = 2",
            "ranks = 0",
            "c.toml:2: ranks: `0` is not a number from 1",
        ),
        ("[network]", "[[uplink]]\nnodes = 2", "has no [network]"),
    ];
    let sandbox = Sandbox::new();
    for (good, bad, message) in faults {
        sandbox.write("c.toml", CLUSTER.replace(good, bad));
        sandbox
            .run("dmlbench plan --model cnn --cluster c.toml --nodes 2")
            .fails(2, message);
    }
    sandbox
        .run("dmlbench train --transport simulated")
        .fails(2, "a simulation needs a network");
}

#[test]
fn a_plans_suite_measures_its_options_beside_their_predictions() {
    let sandbox = Sandbox::new();
    sandbox.write("c.toml", CLUSTER);
    let plan = "dmlbench plan --model mlp:64-256-256-10 --batch 32 --cluster c.toml --nodes 2";
    let ranking = sandbox.run(&format!("{plan} --link 1Mbit")).ok();
    for part in [
        "\nUse ",
        "One node is best",
        "Nothing was saved. Next, to run the best:",
    ] {
        assert!(ranking.contains(part), "{ranking}");
    }
    paste(&sandbox, &format!("{} --dry-run", ranking.trim_end())).ok();
    let ranking = sandbox
        .run(&format!("{plan} --suite s.toml --measure 3"))
        .ok();
    assert!(ranking.contains("The suite is in s.toml."), "{ranking}");
    paste(&sandbox, &format!("{} --dry-run", ranking.trim_end())).ok();
    sandbox
        .run(&format!("{plan} --suite c.toml --force"))
        .fails(2, "--cluster");
    sandbox
        .run(&format!("{plan} --suite s.toml"))
        .fails(2, "s.toml exists");

    // The same cases, simulated, must come out as the planner said.
    assert_simulated_as_predicted(&sandbox, 3, |suite| suite);
}

/// Runs `s.toml` on the simulator of `c.toml`, into `r.h5`.
pub(crate) fn assert_simulated_as_predicted(
    sandbox: &Sandbox,
    cases: usize,
    edit: fn(String) -> String,
) {
    let suite = std::fs::read_to_string(sandbox.path("s.toml")).unwrap();
    let simulated = "workload = \"train\"\ntransport = \"simulated\"\ncluster = \"c.toml\"";
    sandbox.write(
        "s.toml",
        edit(suite).replace("workload = \"train\"", simulated),
    );
    sandbox
        .run("dmlbench run s.toml --launches 1 --out r.h5")
        .ok();
    let summary = Summary::of(&sandbox.results("r.h5"));
    assert_eq!(summary.outcomes().count(), cases);
    for outcome in summary.outcomes() {
        let value = |metric| outcome.row(metric).unwrap().estimate.value;
        assert!(
            (value("predicted_time") / value("time") - 1.0).abs() < 0.02,
            "{}",
            outcome.case
        );
    }
}

#[test]
fn calibration_finds_an_emulated_link() {
    let sandbox = Sandbox::new();
    let line = "dmlbench calibrate --transport threads --link 2Gbit --launches 1 --quiet";
    let text = sandbox.run(&format!("{line} --to c.toml")).ok();
    assert!(
        text.starts_with("A rank computes") && text.contains("The cluster is in c.toml."),
        "{text}"
    );
    assert!(paste(&sandbox, &text).ok().contains("\nUse "));
    let ring = "dmlbench collective allreduce --algo ring --bytes 100M --transport simulated";
    sandbox
        .run(&format!("{ring} --cluster c.toml --launches 1 --out r.h5"))
        .ok();
    // A busy machine can only make the link look slower.
    assert!(figure(&sandbox, "time") > 0.99 * f64::from(100 << 20) / 250e6);
}
