//! The rank that is always the late one: when it is named, and when its node is blamed.

use dmlbench_reports::{Case, Evidence, Metric, Record, Report, Results, Summary};

use crate::support::{case, run};

/// For each launch: the late rank, how late it is, and the hosts of the ranks.
fn straggling(case: &Case, ranks: usize, launches: &[(usize, f64, &str)]) -> Results {
    let records = launches.iter().map(|&(late, factor, _)| {
        let own = |rank| vec![if rank == late { factor } else { 1.0 }; 4];
        let time = Metric::time((0..ranks).map(own).collect());
        let mut record = Record::new(case.clone(), Evidence::Measured).with(time);
        record.settle();
        vec![record]
    });
    let mut results = run("a", records);
    for (launch, (.., hosts)) in results.launches.iter_mut().zip(launches) {
        let processes = hosts.replace(',', ":1 ") + ":1";
        launch.provenance.insert("processes".into(), processes);
        launch.provenance.insert("hosts".into(), (*hosts).into());
    }
    results
}

/// What the warning says of the case.
fn named(case: &Case, ranks: usize, launches: &[(usize, f64, &str)]) -> String {
    let warnings = Summary::of(&straggling(case, ranks, launches)).warnings();
    let late = warnings
        .into_iter()
        .filter(|one| one.text.contains("late one"));
    late.flat_map(|warning| warning.cases).collect()
}

#[test]
fn a_rank_or_a_host_that_is_always_late_is_named() {
    let ring = case("ring");
    for ranks in [2, 40] {
        let text = named(&ring, ranks, &[(1, 1.5, "a,b"); 3]);
        assert!(
            text.ends_with("rank 1 on b took 1.50× as long as the others, in 3 of 3 launches"),
            "{text}"
        );
    }
    assert!(named(&ring, 3, &[(1, 1.5, "a,b,c"), (0, 1.5, "b,c,d")]).contains("rank 1 or 0 on b "));
    assert_eq!(named(&ring, 3, &[(1, 1.5, "a,b,c"), (0, 1.5, "a,b,c")]), "");
    assert_eq!(named(&ring, 3, &[(1, 1.05, "a,b,c"); 3]), "");
}

#[test]
fn a_rank_is_held_only_against_ranks_with_the_same_work() {
    let is_named = |case: Case| !named(&case, 2, &[(1, 1.5, "a,b"); 3]).is_empty();
    let training =
        |strategy: &str, batch: u32| case("ring").with("strategy", strategy).with("batch", batch);
    assert!(is_named(training("vertical", 4)));
    assert!(is_named(training("vertical", 101)));
    assert!(is_named(training("vertical", 3).with("tensor-parallel", 2)));
    assert!(!is_named(training("vertical", 3)));
    assert!(!is_named(training("horizontal", 4)));
    assert!(!is_named(training("hove", 4)));
    assert!(!is_named(
        training("vertical", 4).with("protocol", "agnostic")
    ));
    assert!(!is_named(case("ring").with("collective", "broadcast")));
    assert!(!is_named(case("ring").with("workload", "study-geo")));
}

#[test]
fn a_report_opens_with_a_slow_node_but_not_with_a_late_rank_on_one_node() {
    let page = |case: &Case, hosts| {
        let mut report = Report::new("");
        report.add("a.h5", &straggling(case, 2, &[(1, 1.5, hosts); 3]));
        report.finish()
    };
    let headline = "A node may be slow: 1 of 1 case always waited for the same rank.";
    let slow = page(&case("ring"), "a,b");
    let first = &slow.conclusion.statements[0];
    assert_eq!(first.headline, headline);
    assert!(
        first.details[0].contains("rank 1 on b took 1.50×"),
        "{first:?}"
    );
    assert!(
        slow.html
            .split("<section")
            .nth(1)
            .unwrap()
            .contains(headline)
    );

    let alone = page(&case("ring"), "a").html;
    assert!(alone.contains("always the late one") && !alone.contains(headline));
    let pipeline = case("ring").with("strategy", "horizontal");
    assert!(!page(&pipeline, "a,b").html.contains(headline));
}
