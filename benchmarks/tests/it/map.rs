//! `dmlbench map`.

use std::collections::HashMap;

use crate::closing::paste;
use crate::planning::assert_simulated_as_predicted;
use crate::sandbox::Sandbox;

const CLUSTER: &str = "[compute]\nflops = '10 GFLOP/s'\n[network]\nbandwidth = '2Gbit'\n";
const MAP: &str = "dmlbench map --model mlp:64-256-256-256-10 --cluster c.toml --force";

type Row = HashMap<String, String>;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("c.toml", CLUSTER);
    sandbox
}

fn rows(sandbox: &Sandbox, line: &str) -> Vec<Row> {
    let text = sandbox.run(&format!("{line} --format csv")).ok();
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

fn step(row: &Row) -> f64 {
    row["step_s"].parse().unwrap()
}

#[test]
fn it_ends_with_its_answer_and_fits_a_hundred_columns() {
    let sandbox = sandbox();
    let rates = "1Mbit,10Mbit,100Mbit,1Gbit,10Gbit,100Gbit,400Gbit";
    let line = format!("{MAP} --nodes 2,4 --straggler 1 --bandwidth {rates}");
    let text = sandbox.run_narrow(&line).ok();
    let (tables, _) = text.split_once("\nOf 14").unwrap();
    assert!(
        tables.lines().all(|line| line.chars().count() <= 100),
        "{text}"
    );
    let plan = "plan --model mlp:64-256-256-256-10 --cluster c.toml --nodes 4 --link 400Gbit --batch 128\n";
    assert!(text.ends_with(plan), "{text}");
    paste(&sandbox, &text).ok();
    let text = text.replace('\n', " ");
    for part in [
        "Of 14 simulated points",
        "tie H=Hove",
        "×*",
        "The map is in map.svg.",
        "Left out on 2 nodes: Hove has no layout",
    ] {
        assert!(text.contains(part), "{text} lacks {part}");
    }
    let svg = std::fs::read_to_string(sandbox.path("map.svg")).unwrap();
    assert!(svg.contains("Simulated: mlp") && svg.contains("H=Hove"));
    sandbox
        .run(&line.replace(" --force", ""))
        .fails(2, "map.svg exists");
}

#[test]
fn every_price_is_the_simulators_own_for_the_same_flags() {
    let sandbox = sandbox();
    let line = format!("{MAP} --nodes 4 --bandwidth 50Mbit,10Gbit --straggler 1,3 --suite s.toml");
    let rows = rows(&sandbox, &line);
    assert_eq!(rows.len(), 16);
    assert!(
        rows.iter()
            .any(|row| row["command"].contains("--tune-every"))
    );

    // The map leaves out the tuner's meetings, which a longer window keeps out of the median.
    assert_simulated_as_predicted(&sandbox, 16, |suite| {
        let longer = |line| match line {
            "tune-every = 4" => "tune-every = 8",
            _ if line.starts_with("steps =") => "steps = 200",
            _ => line,
        };
        suite.lines().map(longer).collect::<Vec<_>>().join("\n")
    });
    let held = sandbox
        .run("dmlbench map --measured r.h5")
        .ok()
        .replace('\n', " ");
    assert!(
        held.contains("at 4 of 4 points") && held.contains("runs are simulated"),
        "{held}"
    );
}

#[test]
fn with_a_suite_the_next_command_holds_the_map_against_its_runs() {
    let line = format!("{MAP} --nodes 2 --bandwidth 1Gbit --straggler 1 --tie=0.1 --suite s.toml");
    let text = sandbox().run(&line).ok();
    for part in [
        "The suite is in s.toml.",
        " run s.toml --out s.h5 && ",
        " map '--tie=0.1' --measured s.h5\n",
    ] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn a_wrong_winner_is_counted() {
    let sandbox = sandbox();
    // On this link the factors are far faster than the gradient, and the predictions say otherwise.
    sandbox.write(
        "s.toml",
        "[[experiment]]\nworkload = 'train'\ntransport = 'simulated'\ncluster = 'c.toml'\n\
         link = '1Mbit'\nranks = 2\nbatch = 8\n\
         variants = [{ strategy = 'vertical', predicted = 1.0 }, { strategy = 'sfb', predicted = 2.0 }]",
    );
    sandbox
        .run("dmlbench run s.toml --launches 1 --out r.h5")
        .ok();
    let held = sandbox
        .run("dmlbench map --measured r.h5")
        .ok()
        .replace('\n', " ");
    assert!(
        held.contains("vertical 2.00×  SFB") && held.contains("at 0 of 1 point"),
        "{held}"
    );
}

#[test]
fn what_does_not_fit_says_so() {
    let sandbox = sandbox();
    sandbox.write("c.toml", format!("{CLUSTER}[node]\nmemory = '1.5 MiB'"));
    let rows = rows(
        &sandbox,
        &format!("{MAP} --nodes 2 --bandwidth 1Gbit --straggler 1"),
    );
    let verdicts = Vec::from_iter(rows.iter().map(|row| &row["verdict"]));
    assert_eq!(
        verdicts[..3],
        ["does not fit in memory", "wins", "has no layout"]
    );
    assert_eq!(rows[1]["one_node_step_s"], "");
}

#[test]
fn a_transformers_pipeline_gives_a_slow_node_fewer_layers() {
    let model = "llama:layers=16,hidden=4096,heads=32,ffn=11008,vocab=256,context=2048";
    let line = format!(
        "dmlbench map --model {model} --cluster h100 --gpus-per-node 1 --nodes 4 \
         --bandwidth 400Gbit --straggler 1,3 --batch 32"
    );
    let rows = rows(&Sandbox::new(), &line);
    let (even, uneven) = rows.split_at(4);
    assert_eq!(even[3]["verdict"], "does not apply to this model");
    let [vertical, horizontal] = [0, 1].map(|index| step(&uneven[index]) / step(&even[index]));
    assert!((2.3..=3.0).contains(&vertical), "{vertical}");
    // Its four nodes do the work of three and a third.
    assert!((1.15..1.7).contains(&horizontal), "{horizontal}");
}

#[test]
fn bad_flags_are_refused_before_any_work() {
    let sandbox = sandbox();
    for (flags, cause) in [
        ("--bandwidth 100", "is no rate"),
        ("--nodes 1", "--nodes"),
        ("--nodes 5000", "past a map's limit of 2048"),
        (
            "--nodes 2,3,4,5,6,7,8,9,10,11,12,13,14",
            "past the limit of 12",
        ),
        ("--straggler 0.5", "from 1 to 1000"),
        ("--sequence 8", "needs a transformer"),
        ("--out map.txt", "map.txt"),
        ("--suite c.toml", "c.toml"),
        ("--suite s.toml --ranks-per-node 2", "--ranks-per-node 1"),
    ] {
        sandbox.run(&format!("{MAP} {flags}")).fails(2, cause);
    }
    assert!(!sandbox.path("map.svg").exists());
}
