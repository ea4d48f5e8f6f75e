//! Verdicts follow from the samples and the criteria.

use dmlbench_reports::{
    Check, Claim, ClaimVerdict, Criterion, Figure, Finding, Results, Size, Status, Stopping,
    Summary,
};

use crate::support::{case, run, timed};

fn time_of(algo: &str) -> Figure {
    Figure {
        case: case(algo),
        metric: "time".into(),
    }
}

/// The ring takes about half as long as the tree, while both drift.
fn ring_and_tree() -> Results {
    let block = |(ring, tree)| vec![timed(&case("ring"), ring), timed(&case("tree"), tree)];
    run("run", [(1.0, 2.02), (2.0, 3.96), (4.0, 8.0)].map(block))
}

fn check(criterion: Criterion) -> Check {
    Check {
        what: "tree over ring".into(),
        figure: time_of("tree"),
        over: Some(time_of("ring")),
        paper: "2×".into(),
        criterion: Some(criterion),
        size: Size::Implied,
    }
}

fn judged(mut results: Results, checks: Vec<Check>) -> Finding {
    let mut claim = Claim::default();
    (claim.name, claim.checks) = ("c".into(), checks);
    results.documents.extend([claim.document()]);
    Finding::all(&results, &Summary::of(&results))
        .unwrap()
        .remove(0)
}

fn finding(results: Results, criteria: &[Criterion]) -> Finding {
    judged(results, criteria.iter().copied().map(check).collect())
}

/// A run that went on until its claims were decided, with these ratios in turn.
fn sequential(ratios: &[f64], launches: usize) -> Results {
    let block = |tree: &f64| vec![timed(&case("ring"), 1.0), timed(&case("tree"), *tree)];
    let mut results = run("run", ratios.iter().cycle().take(launches).map(block));
    Stopping { threshold: 0.05 }.store("run", &mut results);
    results
}

#[test]
fn the_whole_interval_decides() {
    use ClaimVerdict::{Inconclusive, NotReproduced, Reproduced};
    use Criterion::{Above, Below, Near};
    let cases: [(&[Criterion], ClaimVerdict); 7] = [
        (&[Above(1.9)], Reproduced),
        (
            &[Near {
                value: 2.0,
                within: 0.05,
            }],
            Reproduced,
        ),
        (
            &[Near {
                value: 2.0,
                within: 0.001,
            }],
            Inconclusive,
        ),
        (
            &[Near {
                value: 3.0,
                within: 0.05,
            }],
            NotReproduced,
        ),
        (&[Below(2.01)], Inconclusive),
        (&[Above(1.0), Below(2.01)], Inconclusive),
        (&[Above(1.0), Below(2.01), Below(1.0)], NotReproduced),
    ];
    for (criteria, verdict) in cases {
        assert_eq!(
            finding(ring_and_tree(), criteria).verdict,
            verdict,
            "{criteria:?}"
        );
    }
    let row = finding(ring_and_tree(), &[Above(1.9)])
        .table()
        .rows
        .remove(0);
    assert_eq!(
        row[1..],
        ["2×", "2.00× [1.95, 2.05]", "above 1.90×", "yes", "measured"]
    );
}

#[test]
fn one_launch_or_a_failed_one_settles_nothing() {
    let mut one = ring_and_tree();
    one.launches.truncate(1);
    let mut failed = ring_and_tree();
    failed.launches[0].records[0].status = Status::Failed;
    for results in [one, failed] {
        assert_eq!(
            finding(results, &[Criterion::Above(1.0)]).verdict,
            ClaimVerdict::Inconclusive
        );
    }
}

#[test]
fn a_sequential_run_is_undecided_until_the_signs_tell_and_stays_decided() {
    let after = |launches| finding(sequential(&[2.0, 2.1], launches), &[Criterion::Above(1.0)]);
    assert_eq!(after(6).verdict, ClaimVerdict::Inconclusive);
    assert!(after(6).is_unfinished() && !after(7).is_unfinished());
    assert_eq!(after(7).verdict, ClaimVerdict::Reproduced);
    assert_eq!(after(7).table(), after(50).table());
}

#[test]
fn more_checks_take_more_launches_to_refute_and_no_more_to_hold() {
    let verdict = |bound, checks| {
        finding(
            sequential(&[2.0, 2.1], 7),
            &vec![Criterion::Above(bound); checks],
        )
        .verdict
    };
    assert_eq!(verdict(3.0, 1), ClaimVerdict::NotReproduced);
    assert_eq!(verdict(3.0, 4), ClaimVerdict::Inconclusive);
    assert_eq!(verdict(1.5, 4), ClaimVerdict::Reproduced);
}

#[test]
fn the_answer_tells_size_from_direction_and_a_slight_gain_from_none() {
    use Criterion::Above;
    let answers = [
        (
            &[2.0, 2.1],
            Size::Given(Above(1.8)),
            "reproduced (the source's size;",
        ),
        (
            &[2.0, 2.1],
            Size::Given(Above(3.0)),
            "reproduced (direction, size missed;",
        ),
        (&[2.0, 2.1], Size::Implied, "reproduced (direction only;"),
        (
            &[1.01, 1.02],
            Size::Implied,
            "reproduced (direction, by under 5%;",
        ),
        (
            &[0.98, 1.02],
            Size::Implied,
            "not reproduced (no gain over 5%;",
        ),
        (&[0.5, 0.6], Size::Implied, "not reproduced (contradicted;"),
        (
            &[0.8, 1.25],
            Size::Implied,
            "inconclusive (by running code, measured)",
        ),
    ];
    for (ratios, size, expected) in answers {
        let checks = vec![Check {
            size,
            ..check(Above(1.0))
        }];
        let answer = Finding::answer(&[judged(sequential(ratios, 40), checks)]);
        assert!(answer.starts_with(&format!("c is {expected}")), "{answer}");
    }
}

#[test]
fn a_missed_target_counts_as_the_slowest_launch() {
    let mut results = sequential(&[2.0], 20);
    let records = results.launches.iter_mut().flat_map(|one| &mut one.records);
    for record in records {
        record.metrics[0].name = "time_to_target".into();
    }
    results.launches[0].records[0].status = Status::MissedTarget;
    let mut check = check(Criterion::Above(1.0));
    for figure in [&mut check.figure].into_iter().chain(&mut check.over) {
        figure.metric = "time_to_target".into();
    }
    let finding = judged(results, vec![check]);
    assert_eq!(finding.table().rows[0][4..6], ["yes", "10/11"]);
    assert!(
        finding
            .markdown()
            .contains("missed target in 1 of 20 launches")
    );
}
