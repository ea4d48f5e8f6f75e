//! `dmlbench study`.

use dmlbench::reports::{Evidence, Status};

use crate::sandbox::Sandbox;

const QUICK: &str = "--transport threads --launches 1 --quiet";

#[test]
fn every_study_with_a_reader_takes_the_users_file() {
    let sandbox = Sandbox::new();
    let row = |at: usize| {
        format!(
            "{},{},{},{}\n",
            at % 2 + 1,
            at % 3,
            at % 5,
            ["cat", "dog"][at % 2]
        )
    };
    sandbox.write(
        "pets.csv",
        format!("a,b,c,label\n{}", String::from_iter((0..40).map(row))),
    );
    let studies = [
        "lasso",
        "topics --topics 2",
        "factorization",
        "next-user",
        "coded-product --ranks 3 --rounds 2 --work 0",
        "coded-shuffle --ranks 3",
        "geo --rounds 2",
        "compression",
        "search --grid 2",
        "serving",
        "ensemble",
        "lock-free",
    ];
    for study in studies {
        sandbox
            .run(&format!("dmlbench study {study} --data pets.csv {QUICK}"))
            .ok();
    }
}

/// Small problems are ill-conditioned, and need far more passes than large ones.
#[test]
fn a_tiny_lasso_gives_each_method_a_time_to_target_and_a_speedup() {
    let sandbox = Sandbox::new();
    let line = format!("dmlbench study lasso --rows 40 --columns 200 {QUICK} --out lasso.h5");
    let table = sandbox.run(&line).ok();
    assert!(table.contains("over random"), "{table}");
    let records = &sandbox.results("lasso.h5").launches[0].records;
    assert_eq!(records.len(), 4);
    for record in records {
        assert!(record.metric("time_to_target").is_some(), "{table}");
    }
}

#[test]
fn injected_delay_is_labelled_and_a_missed_target_has_no_time() {
    let sandbox = Sandbox::new();
    sandbox
        .run(&format!(
            "dmlbench study geo --rows 20 --columns 4 --rounds 1 {QUICK} --out geo.h5"
        ))
        .ok();
    assert_eq!(
        sandbox.results("geo.h5").launches[0].records[0].evidence,
        Evidence::Emulated
    );
    sandbox.run(&format!("dmlbench study lasso --rows 5 --columns 200 --method random --coordinates 200 {QUICK} --out lasso.h5")).ok();
    let results = sandbox.results("lasso.h5");
    let record = &results.launches[0].records[0];
    assert!(record.status == Status::MissedTarget && record.metric("time_to_target").is_none());
}

#[test]
fn impossible_cases_are_refused_before_any_launch() {
    let refusals = [
        ("geo --ranks 3", "3 ranks cannot form 2 sites"),
        ("graph --ranks 2", "runs on one rank"),
        ("coded-product --ranks 2", "a master and 2 to 64 workers"),
        ("compression --rows 100000000", "past the limit"),
        ("search --data absent.csv", "absent.csv"),
        ("ensemble --skew 2", "from 0 to 1"),
        ("lasso --gap 1", "the start meets the target"),
        ("graph --damping 1", "no message ever changes"),
        ("lock-free --rows 0", "rows"),
        ("lasso --device cuda", "CPU only"),
    ];
    for (flags, message) in refusals {
        Sandbox::new()
            .run(&format!("dmlbench study {flags}"))
            .fails(2, message);
    }
}
