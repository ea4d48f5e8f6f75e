//! Verdicts follow from the samples and the criteria.

use dmlbench_reports::{
    Check, Claim, ClaimVerdict, Criterion, Figure, Finding, Results, Status, Summary,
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

fn finding(mut results: Results, criteria: &[Criterion]) -> Finding {
    let mut claim = Claim::default();
    let check = |criterion: &Criterion| Check {
        what: "tree over ring".into(),
        figure: time_of("tree"),
        over: Some(time_of("ring")),
        paper: "2×".into(),
        criterion: Some(*criterion),
    };
    claim.checks = criteria.iter().map(check).collect();
    results.documents.extend([claim.document()]);
    Finding::all(&results, &Summary::of(&results))
        .unwrap()
        .remove(0)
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
