//! `dmlbench fabric`: on ranks, on logs and in a report.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox};

/// The link is so slow, and the threshold so high, that a busy machine makes no suspect.
const THREADS: &str = "dmlbench fabric --transport threads --ranks 4 --link 40Mbit --bytes 64K \
                       --duration 0 --kernel-size 16 --threshold 60% --launches 1";

#[track_caller]
fn suspects(ran: Ran) -> Value {
    assert_eq!(ran.code, Some(1), "{ran:?}");
    serde_json::from_str(&ran.stdout).unwrap()
}

/// The ranks in a list of `HOST:RANK`.
fn ranks(hosts: &Value) -> String {
    let hosts = hosts.as_array().unwrap().iter();
    hosts
        .map(|host| host.as_str().unwrap().rsplit(':').next().unwrap())
        .join(" ")
}

#[test]
fn a_survey_measures_every_way_and_every_node_and_names_the_slow_one() {
    let sandbox = Sandbox::new();
    let found = suspects(sandbox.run(&format!("{THREADS} --fault 2=10% --format json --out r.h5")));
    assert_eq!(ranks(&found["slow_nodes"]), "2");
    assert_eq!(
        [
            &found["slow_links"],
            &found["failed_links"],
            &found["exclude"]
        ],
        [&json!([]); 3]
    );
    assert!(
        found["surveys"][0]["suspects"][0]["ratio_alone"].is_f64(),
        "{found}"
    );

    let record = &sandbox.results("r.h5").launches[0].records[0];
    let survey: Value = serde_json::from_str(&record.notes["survey"]).unwrap();
    let readings = survey["readings"].as_array().unwrap().iter();
    assert_eq!(
        readings
            .map(|one| (one["from"].as_u64(), one["to"].as_u64()))
            .unique()
            .count(),
        16
    );
    let value = |name| record.metric(name).unwrap().value();
    assert!(value("bandwidth") <= 5e6 && value("slowest_node_bandwidth") <= 5e5);
    assert!(value("flops") > 0.0 && value("memory_bandwidth") > 0.0 && value("pair_latency") > 0.0);
    assert_eq!(
        suspects(sandbox.run("dmlbench fabric --from r.h5 --format json")),
        found
    );
    let text = sandbox.run("dmlbench fabric --from r.h5").stdout;
    assert!(text.contains("Results are in r.h5."), "{text}");
}

#[test]
fn a_pair_that_hangs_or_kills_its_ranks_does_not_end_the_survey() {
    for fault in ["0-3=hang", "0-3=crash"] {
        let sandbox = Sandbox::new();
        let line = format!("{THREADS} --patience 1s --fault {fault},1-2=10% --format json");
        let found = suspects(sandbox.run(&line).fails(1, "going on in fresh processes"));
        let links = |key: &str| {
            found[key]
                .as_array()
                .unwrap()
                .iter()
                .map(ranks)
                .collect_vec()
        };
        assert_eq!(
            [links("failed_links"), links("slow_links")],
            [["0 3"], ["1 2"]],
            "{found}"
        );
        assert_eq!(
            (&found["surveys"][0]["pairs"], sandbox.processes()),
            (&json!(6), 0)
        );
    }
}

#[cfg(feature = "mpi")]
#[test]
fn behind_a_launcher_a_survey_starts_around_a_hub_and_other_cases_as_usual() {
    let sandbox = Sandbox::with_suite(
        "launches = 2\ndefaults.ranks = 3\n\
         [[experiment]]\nworkload = 'collective'\nbytes = ['8', '16']\nalgo = 'shm'\niters = 2\n\
         [[experiment]]\nworkload = 'fabric'\nbytes = '1K'\nduration = 0\nkernel-size = 0",
    );
    let launcher = crate::sandbox::mpirun();
    let text = sandbox
        .run(&format!(
            "dmlbench run suite.toml --launcher {launcher} --out r.h5"
        ))
        .ok();
    assert!(
        text.contains("3 nodes, 3 of 3 pairs in 2 launches"),
        "{text}"
    );
    assert!(
        sandbox
            .results("r.h5")
            .launches
            .iter()
            .all(|launch| launch.records.len() == 3)
    );
}

#[test]
fn a_survey_that_times_out_clears_nobody() {
    let ran = Sandbox::new().run(&format!("{THREADS} --fault 0-3=hang --timeout 1s"));
    let ran = ran.fails(1, "not finished after 1s");
    assert!(
        ran.stdout.contains("no suspect can be ruled out.\n"),
        "{ran:?}"
    );
}

#[test]
fn what_cannot_be_surveyed_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("notes.txt", "hello");
    for (flags, message) in [
        ("--ranks 1", "two ranks or more"),
        ("--ranks 4 --fault 4=50%", "count from 0"),
        ("--fault 1=slow", "`hang`, `crash`"),
        ("--transport simulated --ranks 20000", "limit of 16384"),
        ("--from absent.log", "cannot read absent.log"),
        ("--from notes.txt", "no run on two known hosts"),
        ("--from notes.txt --ranks 4", "takes no --ranks"),
    ] {
        sandbox
            .run(&format!("dmlbench fabric {flags}"))
            .fails(2, message);
    }
}

/// A sendrecv of 1 GB on two hosts at so many GB/s, or its beginning and then `Err`'s text.
pub(crate) fn nccl_log(hosts: [&str; 2], outcome: Result<f64, &str>) -> String {
    let device = |(rank, host)| {
        format!("#  Rank  {rank} Group  0 Pid 7 on {host} device  0 [0000:1b:00] Some GPU\n")
    };
    let rest = outcome.map_or_else(str::to_owned, |rate| {
        let half = format!("{:.1} {rate:.2} {rate:.2} 0", 1e6 / rate);
        format!("1000000000 250000000 float sum -1 {half} {half}\n# Out of bounds values : 0 OK\n")
    });
    format!(
        "# Collective test starting: sendrecv_perf\n# nThread 1 nGpus 1\n# Using devices\n{}\
         # size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n{rest}",
        hosts.into_iter().enumerate().map(device).join("")
    )
}

/// Eight nodes with a slow one, a slow link, a run that failed and one that was cut off.
fn pairwise_logs(sandbox: &Sandbox, slow_host: &str) {
    std::fs::create_dir(sandbox.path("logs")).unwrap();
    let name = |node| {
        if node == 3 {
            slow_host.to_owned()
        } else {
            format!("n{node}.cluster")
        }
    };
    for (a, b) in (1..=8).flat_map(|a| (a + 1..=8).map(move |b| (a, b))) {
        let outcome = match (a, b) {
            (1, 2) => Ok(4.0),
            (4, 5) => Err("n5: Test NCCL failure common.cu:1 'remote process exited'\n"),
            (4, 8) => Err(""),
            (3, _) | (_, 3) => Ok(24.0),
            _ => Ok(40.0 + f64::from(a * b % 5) / 10.0),
        };
        sandbox.write(
            &format!("logs/{a}{b}.log"),
            nccl_log([&name(a), &name(b)], outcome),
        );
    }
}

#[test]
fn logs_give_the_same_suspects_directly_after_an_import_and_after_being_saved() {
    let sandbox = Sandbox::new();
    pairwise_logs(&sandbox, "n3.cluster");
    let logs = std::fs::read_dir(sandbox.path("logs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    Ran::of(
        sandbox
            .command("dmlbench import --skip-bad --out imported.h5")
            .args(logs.sorted()),
    )
    .ok();
    for from in ["logs --out saved.h5", "saved.h5", "imported.h5"] {
        let found = suspects(sandbox.run(&format!("dmlbench fabric --format json --from {from}")));
        assert_eq!(found["slow_nodes"], json!(["n3.cluster"]), "{from}");
        assert_eq!(found["slow_links"], json!([["n1.cluster", "n2.cluster"]]));
        assert_eq!(
            found["failed_links"],
            json!([["n4.cluster", "n5.cluster"], ["n4.cluster", "n8.cluster"]])
        );
        assert_eq!(found["exclude"], json!(["n2", "n3", "n4"]));
    }
    let tolerant =
        suspects(sandbox.run("dmlbench fabric --from logs --threshold 50% --format json"));
    assert_eq!(tolerant["slow_nodes"], json!([]));
    sandbox.run("dmlbench report imported.h5").ok();
    let page = std::fs::read_to_string(sandbox.path("report.html")).unwrap();
    assert!(
        page.contains("sbatch --exclude=n2,n3,n4") && page.contains("The bandwidth between pairs")
    );
}

#[test]
fn a_host_s_name_stays_text_in_the_command_and_on_the_page() {
    let (sandbox, host) = (Sandbox::new(), "$(reboot)<script>");
    pairwise_logs(&sandbox, host);
    let text = sandbox.run("dmlbench fabric --from logs --out r.h5").stdout;
    assert!(
        text.contains("sbatch --exclude='$(reboot)<script>',n2,n4\n"),
        "{text}"
    );
    sandbox.run("dmlbench report r.h5").ok();
    let page = std::fs::read_to_string(sandbox.path("report.html")).unwrap();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script>"));
}

#[test]
fn osu_logs_are_named_by_their_files_and_one_that_stops_short_has_failed() {
    let sandbox = Sandbox::new();
    for (a, b) in (1..=6).flat_map(|a| (a + 1..=6).map(move |b| (a, b))) {
        let rate = if a == 4 || b == 4 {
            5000
        } else {
            12000 + a * b
        };
        let head = "# OSU MPI Bandwidth Test v7.3\n# Size Bandwidth (MB/s)\n1024 2000.00\n";
        let log = match (a, b) {
            (1, 2) => head.to_owned(),
            (3, 5) => String::new(),
            _ => format!("{head}4194304 {rate}.00\n"),
        };
        sandbox.write(&format!("osu_bw_cn-0{a}_cn-0{b}.out"), log);
    }
    sandbox.write("README", "Pairs of the new rack.");
    let ran = sandbox.run("dmlbench fabric --from . --format json");
    let found = suspects(ran.fails(1, "warning: left out: cannot import ./README"));
    assert_eq!(
        (&found["slow_nodes"], &found["slow_links"]),
        (&json!(["cn-04"]), &json!([]))
    );
    assert_eq!(
        found["failed_links"],
        json!([["cn-01", "cn-02"], ["cn-03", "cn-05"]])
    );
}

#[test]
fn history_sees_the_night_on_which_one_node_slowed() {
    let sandbox = Sandbox::new();
    let files = (0..8).map(|night| {
        for (a, b) in (1..=5).flat_map(|a| (a + 1..=5).map(move |b| (a, b))) {
            let rate = if night >= 4 && b == 5 {
                20.0
            } else {
                40.0 + f64::from(night % 2) / 10.0
            };
            sandbox.write(
                &format!("logs/{a}{b}"),
                nccl_log([&format!("n{a}"), &format!("n{b}")], Ok(rate)),
            );
        }
        let ran = sandbox.run(&format!(
            "dmlbench fabric --from logs --out {night}.h5 --tag commit=night{night}"
        ));
        assert_eq!(ran.stdout.contains("no suspects"), night < 4, "{ran:?}");
        format!("{night}.h5")
    });
    std::fs::create_dir(sandbox.path("logs")).unwrap();
    let ran = sandbox.run(&format!("dmlbench history {}", files.format(" ")));
    assert!(
        ran.code == Some(1) && ran.stdout.contains("night4"),
        "{ran:?}"
    );
}

#[test]
fn the_heat_map_of_a_large_cluster_has_few_lanes_and_the_suspects_their_own() {
    let sandbox = Sandbox::new();
    let line = "dmlbench fabric --transport simulated --ranks 1000 --fault 17=60%,64..95=50% --launches 1 --out r.h5";
    let text = sandbox.run(line).stdout;
    assert!(
        text.contains("sbatch --exclude='node[017,064-095]'"),
        "{text}"
    );
    sandbox.run("dmlbench report r.h5 --figures .").ok();
    let svg =
        std::fs::read_to_string(sandbox.path("figure-01-the-bandwidth-between-pairs.svg")).unwrap();
    assert!(svg.contains("\nnode017\n") && svg.contains("node[064-079]"));
    assert!((1000..3000).contains(&svg.matches("<rect").count()));
}

#[test]
fn an_ordinary_run_names_its_straggler_and_that_rank_s_host() {
    let line = "dmlbench train --transport threads --model mlp:8-8-2 --batch 4 --steps 6 --launches 2 \
                --straggler-delay 30ms --straggler-rank 1";
    let host = nix::unistd::gethostname().unwrap();
    Sandbox::new()
        .run(line)
        .fails(0, &format!("rank 1 on {} computed", host.display()));
}
