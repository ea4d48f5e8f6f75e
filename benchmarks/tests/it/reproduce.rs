//! `dmlbench reproduce`, with built-in claims and a user's own.

use crate::sandbox::Sandbox;

/// On one link, the tree's two levels each take what the ring takes in all, times 4/3.
const CLAIM: &str = r#"system = "Ring"
source = "A textbook"
statement = "On <b>four</b> ranks the ring beats the tree."

[clusters.gigabit]
network = { bandwidth = "1Gbit" }

[[experiment]]
workload = "collective"
transport = "simulated"
cluster = "gigabit"
ranks = 4
segment = 0
algo = ["ring", "tree"]

[[check]]
what = "tree over ring"
case = { algo = "tree" }
over = { algo = "ring" }
above = 2
"#;

#[test]
fn a_users_claim_is_judged_again_from_the_file() {
    let sandbox = Sandbox::new();
    sandbox.write("holds.toml", CLAIM);
    sandbox.write("fails.toml", CLAIM.replace("above = 2", "above = 3"));
    let shown = sandbox
        .run("dmlbench reproduce holds.toml fails.toml --launches 2 --out r.h5")
        .ok();
    for expected in ["holds: reproduced", "fails: not reproduced", "2.67×"] {
        assert!(shown.contains(expected), "{shown}");
    }
    assert_eq!(sandbox.run("dmlbench reproduce --from r.h5").ok(), shown);
    let documents = sandbox.results("r.h5").documents;
    assert!(documents.values().all(|text| !text.contains("reproduced")));

    sandbox.run("dmlbench report r.h5 --out r.html").ok();
    let page = std::fs::read_to_string(sandbox.path("r.html")).unwrap();
    assert!(page.contains("<h3>fails: not reproduced</h3>") && !page.contains("<b>four"));

    std::fs::remove_file(sandbox.path("holds.toml")).unwrap();
    sandbox.run("dmlbench rerun r.h5 --out again.h5").ok();
    assert_eq!(
        sandbox.run("dmlbench reproduce --from again.h5").ok(),
        shown
    );
}

#[test]
fn a_fault_in_a_claim_is_named_before_anything_runs() {
    let faults = [
        (
            "source =",
            "sorce =",
            "c.toml:2: unknown key `sorce`; did you mean `source`?",
        ),
        ("above = 2", "", "a claim needs a [[check]] with `above`"),
        (
            "above = 2",
            "above = 2\nbelow = 3",
            "a check has one criterion",
        ),
        (
            "above = 2",
            "above = \"much\"",
            "c.toml:20: `much` is not a number",
        ),
        (
            "{ algo = \"tree\" }",
            "{ algo = \"ps\" }",
            "c.toml:18: no case of the experiments has these keys",
        ),
        (
            "{ algo = \"tree\" }",
            "{ ranks = 4 }",
            "add one that tells them apart",
        ),
        (
            "{ algo = \"ring\" }",
            "{ algo = \"tree\" }",
            "divides a figure by itself",
        ),
    ];
    let sandbox = Sandbox::new();
    for (good, bad, message) in faults {
        sandbox.write("c.toml", CLAIM.replace(good, bad));
        sandbox.run("dmlbench reproduce c.toml").fails(2, message);
    }
    sandbox
        .run("dmlbench reproduce firecafe")
        .fails(2, "did you mean `firecaffe`?");
}

#[test]
fn every_built_in_claim_can_run_from_an_empty_folder() {
    let sandbox = Sandbox::new();
    let list = sandbox.run("dmlbench reproduce --list").ok();
    assert!(
        ["Hove", "FireCaffe", "ChainerMN"]
            .iter()
            .all(|system| list.contains(system))
    );
    if cfg!(feature = "mpi") {
        sandbox.run("dmlbench reproduce --dry-run").ok();
    }
    let shown = sandbox
        .run("dmlbench reproduce firecaffe hove-traffic --launches 2")
        .ok();
    assert!(shown.contains("1 reproduced, 2 not reproduced"), "{shown}");
}
