//! `dmlbench collective` and `dmlbench tune`.

use dmlbench::reports::{Evidence, ImportOptions, Summary, import};

use crate::sandbox::Sandbox;

const QUICK: &str = "--transport threads --launches 1 -n 2 -w 0 --quiet";

fn collective(sandbox: &Sandbox, flags: &str) -> String {
    sandbox
        .run(&format!("dmlbench collective {flags} {QUICK}"))
        .ok()
}

#[test]
fn a_sweep_stores_times_and_the_bytes_of_the_closed_form() {
    let sandbox = Sandbox::new();
    collective(
        &sandbox,
        "allreduce -b 12 -e 12K -f 32 --algo ring,halton,ps,shm --ranks 3 --out r.h5",
    );
    let summary = Summary::of(&sandbox.results("r.h5"));
    assert_eq!(summary.outcomes().count(), 3 * 4);
    for outcome in summary.outcomes() {
        assert!(outcome.row("time").unwrap().estimate.value > 0.0);
        let sent = outcome
            .row("bytes_sent")
            .map(|row| row.estimate.value.round());
        let countable = outcome.case.get("algo") != Some(&"shm".into());
        assert_eq!(
            sent,
            outcome
                .case
                .number("bytes")
                .filter(|_| countable)
                .map(|m| 4.0 * m)
        );
    }
}

#[test]
fn a_sweep_ends_with_its_mean_speedup() {
    let sandbox = Sandbox::new();
    let text = collective(
        &sandbox,
        "--bytes 8,64 --algo ring --baseline algo=tree --out r.h5",
    );
    let summary = Summary::of(&sandbox.results("r.h5"));
    let speedups = summary.rows().filter(|row| row.metric == "speedup");
    let mean = speedups
        .map(|row| row.estimate.value)
        .product::<f64>()
        .sqrt();
    let line = text
        .lines()
        .find(|line| line.starts_with("algo=ring"))
        .unwrap();
    let shown: f64 = line
        .split_whitespace()
        .find_map(|word| word.strip_suffix('×'))
        .unwrap()
        .parse()
        .unwrap();
    assert!(
        (shown / mean - 1.0).abs() < 0.01 && line.contains("algo=tree"),
        "{text}"
    );
}

#[test]
fn every_operation_type_and_operator_passes_verification() {
    let sandbox = Sandbox::new();
    let operations =
        "all_reduce_perf,bcast,reduce,all_gather,reduce_scatter,alltoall,sendrecv,latency,bw";
    let types = "-d all -o all";
    collective(
        &sandbox,
        &format!("{operations} {types} --bytes 9000 --ranks 3 -r 1"),
    );
    collective(
        &sandbox,
        &format!("{operations} --bytes 0,9000 --placement out-of-place"),
    );
    collective(
        &sandbox,
        "-d bf16 -o sum,prod,avg --bytes 3000 --ranks 40 --algo tree",
    );
    collective(&sandbox, "--bytes 64K --memory window --out w.h5");
    assert_eq!(
        sandbox.results("w.h5").launches[0].records[0].notes["path"],
        "in the shared window"
    );
    collective(&sandbox, "--bytes 64K --link 10Gbit,5us --out l.h5");
    assert_eq!(
        sandbox.results("l.h5").launches[0].records[0].evidence,
        Evidence::Emulated
    );
}

#[test]
fn parsers_of_nccl_tests_and_osu_read_the_tables() {
    let sandbox = Sandbox::new();
    for (format, cases) in [("nccl", 6), ("osu", 3)] {
        let flags = format!("reduce_scatter -b 1K -e 4k -f 2 -g 1 -c 1 -a 3 --format {format}");
        sandbox.write(format, collective(&sandbox, &flags));
        let (results, _) = import(&[sandbox.path(format)], &ImportOptions::default()).unwrap();
        let records = &results.launches[0].records;
        assert_eq!(records.len(), cases);
        assert_eq!(
            records[0].case.get("collective"),
            Some(&"reduce-scatter".into())
        );
        assert_eq!(records[0].case.number("bytes"), Some(1024.0));
        assert_eq!(records[0].case.number("ranks"), Some(2.0));
    }
}

#[test]
fn all_types_and_operators_share_one_nccl_table() {
    let sandbox = Sandbox::new();
    let text = collective(&sandbox, "--bytes 64 -d all -o ALL --format nccl");
    assert_eq!(text.matches("# Avg bus bandwidth").count(), 1, "{text}");
    sandbox.write("log", text);
    let (results, _) = import(&[sandbox.path("log")], &ImportOptions::default()).unwrap();
    assert_eq!(results.launches[0].records.len(), 6 * 5 * 2);
}

#[test]
fn impossible_cases_are_refused_before_any_launch() {
    let sandbox = Sandbox::new();
    for (flags, message) in [
        (
            "alltoall --algo tree",
            "choose from auto, direct, pairwise, shm, mpi",
        ),
        ("--algo rnig", "ring"),
        ("--algo mpi", "needs --transport mpi"),
        ("--algo shm --link 1Gbit", "shares no memory"),
        ("broadcast -r 2", "0 to 1"),
        ("-b 2M -e 1M", "above the largest"),
        ("-b 8 -e 1G -i 8", "past the limit"),
        ("--bytes 1T", "past the limit"),
        ("-g 8", "--transport threads"),
        ("latency --ranks 1", "two ranks"),
    ] {
        sandbox
            .run(&format!("dmlbench collective {flags} {QUICK}"))
            .fails(2, message);
    }
}

#[test]
fn auto_stages_only_small_pieces_through_shared_memory() {
    let sandbox = Sandbox::new();
    collective(
        &sandbox,
        "broadcast,reduce,allgather,reduce-scatter,alltoall --bytes 16K,64K --out r.h5",
    );
    let results = sandbox.results("r.h5");
    let records = &results.launches[0].records;
    assert_eq!(records.len(), 10);
    for record in records {
        let staged = record.case.number("bytes") == Some(16384.0)
            || record.case.get("collective") == Some(&"alltoall".into());
        assert_eq!(
            record.notes["algorithm"] == "shm",
            staged,
            "{:?}",
            record.case
        );
    }
}

#[test]
fn auto_follows_a_table_and_tune_writes_one() {
    let sandbox = Sandbox::new();
    let rule = "\u{feff}[[rule]]\r\noperation = 'All_Reduce'\r\nranks = 2\r\nnodes = 1\r\nfrom-bytes = '0.1K'\r\nalgo = 'Tree'\r\n";
    sandbox.write("t.toml", rule);
    collective(&sandbox, "--bytes 8,128 --tuning t.toml --out r.h5");
    for record in &sandbox.results("r.h5").launches[0].records {
        let expected = if record.case.number("bytes") == Some(8.0) {
            "shm"
        } else {
            "tree"
        };
        assert_eq!(record.notes["algorithm"], expected);
    }
    sandbox.write("bad.toml", rule.replace("Tree", "pairwise"));
    sandbox
        .run("dmlbench collective --tuning bad.toml")
        .fails(2, "rule 1: `pairwise` has no allreduce");

    let tune =
        "dmlbench tune allreduce,alltoall --bytes 64,64K --transport threads --launches 2 -n 2";
    assert!(sandbox.run(tune).ok().contains("alltoall"));
    collective(
        &sandbox,
        "allreduce,alltoall --bytes 4K --tuning tuning.toml",
    );
    sandbox.run(tune).fails(2, "tuning.toml exists");
    sandbox
        .run("dmlbench tune --device cpu,cuda --table both.toml")
        .fails(2, "holds one --device");
}

#[cfg(feature = "mpi")]
#[test]
fn it_runs_under_the_users_own_mpirun_beside_the_library() {
    let (sandbox, mpirun) = (Sandbox::new(), crate::sandbox::mpirun());
    let line =
        format!("{mpirun} -n 2 dmlbench collective -b 8 -e 8K -f 32 --algo auto,mpi --format nccl");
    let text = sandbox.run(&line).ok();
    assert_eq!(
        text.matches("# Out of bounds values : 0 OK").count(),
        2,
        "{text}"
    );
    assert_eq!(text.matches("#  Rank").count(), 4, "{text}");
}

#[test]
fn bandwidths_are_kept_where_only_a_digest_of_the_ranks_is() {
    let sandbox = Sandbox::new();
    sandbox
        .run(
            "dmlbench collective --transport threads,simulated --link 40Gbit,2us --algo tree \
             --bytes 4K --ranks 20 --launches 1 -n 1 -w 0 --out r.h5",
        )
        .ok();
    let summary = Summary::of(&sandbox.results("r.h5"));
    assert_eq!(summary.outcomes().count(), 2);
    for outcome in summary.outcomes() {
        let figure = |metric| outcome.row(metric).unwrap().estimate.value;
        for (metric, bytes) in [("algbw", 4096.0), ("busbw", 4096.0 * 2.0 * 19.0 / 20.0)] {
            assert!((figure(metric) * figure("time") / bytes - 1.0).abs() < 1e-9);
        }
    }
}
