//! `dmlbench check`, and the acceptance suite.

use dmlbench::reports::{Case, Evidence, Launch, Metric, Overwrite, Record, Results, Status};
use serde_json::Value;

use crate::fabric::nccl_log;
use crate::sandbox::Sandbox;

/// An allreduce on 1, 2 and 4 nodes at 450, 380 and 300 GB/s, times each launch's factor.
fn results(factors: &[f64]) -> Results {
    let mut results = Results::default();
    for (block, factor) in (0..).zip(factors) {
        let run = format!("{factors:?}");
        let mut launch = Launch::new(format!("{run}-{block}"), run, block);
        for (nodes, rate) in [(1, 450e9), (2, 380e9), (4, 300e9)] {
            let case = Case::new()
                .with("workload", "collective")
                .with("collective", "allreduce");
            let case = case
                .with("bytes", 1 << 30)
                .with("ranks", 8 * nodes)
                .with("ranks-per-node", 8);
            let record = Record::new(case, Evidence::Measured)
                .with(Metric::time(vec![vec![1e9 / (factor * rate)]]))
                .with(Metric::scalar("busbw", "B/s", factor * rate));
            launch.records.push(record);
        }
        results.launches.push(launch);
    }
    results
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let mut broken = results(&[1.0, 1.01, 0.99]);
    broken.launches[1].records[1].status = Status::Failed;
    for (name, results) in [
        ("r.h5", results(&[0.99, 1.0, 1.01])),
        ("one.h5", results(&[1.0])),
        ("faster.h5", results(&[1.19, 1.2, 1.21])),
        ("broken.h5", broken),
    ] {
        results.write(sandbox.path(name), Overwrite::No).unwrap();
    }
    sandbox
}

#[test]
fn a_requirement_is_judged_by_the_interval() {
    let sandbox = sandbox();
    for (flags, code, words) in [
        (
            "r.h5 --require 'busbw >= 370GB/s' --only ranks=16",
            0,
            "Passed: 1 of 1",
        ),
        (
            "r.h5 --require 'busbw >= 370GB/s'",
            1,
            "18.9% under the limit",
        ),
        (
            "r.h5 --require 'busbw >= 378GB/s where nodes = 2'",
            3,
            "run more launches",
        ),
        (
            "r.h5 --require 'busbw >= 382GB/s where nodes <= 2'",
            3,
            "Undecided",
        ),
        (
            "one.h5 --require 'busbw >= 378GB/s where nodes = 2'",
            0,
            "single launch judged by value",
        ),
        (
            "one.h5 --require 'busbw > 380GB/s where nodes = 2'",
            1,
            "single launch",
        ),
        (
            "r.h5 --require 'time < 4ms where bytes >= 512M and algo = auto'",
            0,
            "on 3 cases",
        ),
        (
            "r.h5 --require 'busbw >= 70% of line rate' --line-rate 8x400Gbit",
            0,
            "280 GB/s",
        ),
        (
            "r.h5 --require 'busbw >= 80% of line rate' --line-rate 8x400Gbit",
            1,
            "FAILED",
        ),
        (
            "r.h5 --require 'busbw >= 95% of baseline' --baseline faster.h5",
            1,
            "83.3%",
        ),
        (
            "r.h5 --require 'time <= 125% of baseline' --baseline faster.h5",
            0,
            "120%",
        ),
        (
            "r.h5 --require 'time <= baseline' --baseline one.h5",
            3,
            "Undecided",
        ),
        (
            "r.h5 --require 'busbw >= 1GB/s' --only ranks=64",
            1,
            "matches no case",
        ),
        (
            "r.h5 --require 'bsbw >= 1GB/s'",
            1,
            "there are: time, busbw",
        ),
        ("r.h5 --require 'suspects = 0'", 1, "matches no case"),
        (
            "broken.h5 --require 'busbw >= 1GB/s'",
            1,
            "failed in 1 of 3 launches",
        ),
    ] {
        let ran = sandbox.run(&format!("dmlbench check {flags}"));
        assert!(
            ran.code == Some(code) && ran.stdout.contains(words),
            "{flags}: {ran:?}"
        );
    }
}

#[test]
fn a_requirement_that_makes_no_sense_is_refused_with_its_place() {
    let sandbox = sandbox();
    sandbox.write("key.toml", "[[requirement]]\nrequires = 'time < 1s'");
    sandbox.write("limit.toml", "\n[[requirement]]\nrequire = 'time < 1,5s'");
    for (flags, message) in [
        ("", "nothing is required"),
        (
            "--require 'busbw >= 370'",
            "busbw is in B/s, but the limit is a plain number",
        ),
        ("--require 'busbw >= 370GB'", "but the limit is in B"),
        ("--require 'busbw >= 90% of baseline'", "needs a --baseline"),
        ("--require 'busbw >= 90% of line rate'", "needs --line-rate"),
        (
            "--requirements key.toml",
            "key.toml:2: unknown key `requires`",
        ),
        (
            "--requirements limit.toml",
            "limit.toml:3: `time < 1,5s`: write the number",
        ),
    ] {
        sandbox
            .run(&format!("dmlbench check r.h5 {flags}"))
            .fails(2, message);
    }
}

#[test]
fn a_site_s_file_gives_the_same_verdicts_in_every_format_and_in_the_report() {
    let sandbox = sandbox();
    std::fs::create_dir(sandbox.path("site")).unwrap();
    let file = r#"
        line-rate = "8x400Gbit"
        baseline = "../faster.h5"
        [[requirement]]
        name = "Clause <4> & |5|"
        require = ["busbw >= 95% of line rate", "time <= 130% of baseline"]
        only = { collective = "allreduce", nodes = [2, 4], bytes = ">= 1G" }
    "#;
    sandbox.write("site/contract.toml", file);
    let check = |format: &str| {
        let ran = sandbox.run(&format!(
            "dmlbench check r.h5 --requirements site/contract.toml --format {format}"
        ));
        ran.fails(1, "").stdout
    };
    let json: Value = serde_json::from_str(&check("json")).unwrap();
    let verdicts = json["checks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| &one["verdict"]);
    assert_eq!(
        Vec::from_iter(verdicts),
        ["undecided", "failed", "passed", "passed"]
    );
    let junit = check("junit");
    let counts = ["<testcase ", "<failure ", "<skipped "].map(|tag| junit.matches(tag).count());
    assert!(
        counts == [4, 1, 1] && junit.contains("Clause &lt;4&gt; &amp;"),
        "{junit}"
    );
    assert!(
        check("markdown")
            .starts_with(r"### Failed: 1 of 2 requirements not met (Clause \<4\> \& \|5\|")
    );

    sandbox
        .run("dmlbench report r.h5 --requirements site/contract.toml")
        .ok();
    let page = std::fs::read_to_string(sandbox.path("report.html")).unwrap();
    for words in [
        "Failed: 1 of 2 requirements",
        "Bus bandwidth against nodes",
        "line rate, 400 GB/s",
    ] {
        assert!(page.contains(words), "{words}");
    }
}

#[test]
fn imported_logs_and_surveys_are_checked_too() {
    let sandbox = Sandbox::new();
    sandbox.write("a.log", nccl_log(["a", "b"], Ok(40.0)));
    sandbox.run("dmlbench import a.log --out a.h5").ok();
    sandbox
        .run("dmlbench check a.h5 --require 'busbw >= 300Gbit where nodes = 2'")
        .ok();
    for (flags, code) in [
        ("--ranks 8", 0),
        ("--ranks 8 --fault 1=50%", 1),
        ("--ranks 2", 3),
    ] {
        sandbox.run(&format!(
            "dmlbench fabric --transport simulated {flags} --out f.h5 --force"
        ));
        sandbox
            .run("dmlbench check f.h5 --require suspects=0")
            .fails(code, "are simulated");
    }
}

#[cfg(feature = "mpi")]
#[test]
fn the_acceptance_suite_fits_the_cluster_that_it_is_given() {
    let sandbox = Sandbox::new();
    let size = "--nodes 6 --gpus-per-node 4";
    let script = sandbox
        .run(&format!("dmlbench submit acceptance {size} --dry-run"))
        .ok();
    for option in [
        "nodes=6",
        "ntasks-per-node=4",
        "gpus-per-node=4",
        "exclusive",
        "array=0-4%1",
    ] {
        assert!(
            script.contains(&format!("#SBATCH --{option}\n")),
            "{script}"
        );
    }
    sandbox
        .run("dmlbench submit acceptance")
        .fails(2, "needs --nodes");
    sandbox
        .run("dmlbench run --nodes 2")
        .fails(2, "acceptance suite");

    sandbox
        .run("dmlbench init ours.toml --acceptance --nodes 6")
        .ok();
    let cases = sandbox
        .run("dmlbench run acceptance --nodes 6 --dry-run")
        .ok();
    assert_eq!(sandbox.run("dmlbench run ours.toml --dry-run").ok(), cases);
    let counts = ["fabric", "collective", "train"]
        .map(|name| cases.matches(&format!("workload={name} ")).count());
    assert_eq!(counts, [1, 3 * 5, 4], "{cases}");
    assert!(
        sandbox
            .run("dmlbench run acceptance --dry-run")
            .ok()
            .contains("Cases: 7.")
    );
}

#[test]
fn a_cluster_of_one_rank_is_refused_with_the_reason() {
    let sandbox = Sandbox::new();
    for command in ["run acceptance --dry-run", "init --acceptance"] {
        sandbox
            .run(&format!("dmlbench {command} --nodes 1 --gpus-per-node 1"))
            .fails(2, "needs two ranks or more");
    }
}
