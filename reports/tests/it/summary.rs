//! Estimates, ratios and outcomes, against figures worked out separately.

use dmlbench_reports::{
    Case, Contrast, ContrastKind, Estimate, Evidence, Metric, Record, Results, Status, Summary,
    units,
};

use crate::support::{against, assert_close, case, everything, run, timed, times};

/// Student's t for 2 degrees of freedom at 97.5%, from tables.
const T_2: f64 = 4.302_653;

#[test]
fn a_launch_is_the_median_of_its_slowest_ranks() {
    let time = Metric::time(vec![vec![1.0, 9.0, 2.0, 100.0], vec![3.0, 1.0, 4.0]]);
    assert_eq!(time.series(), [3.0, 9.0, 4.0, 100.0]);
    assert_eq!(time.value(), 6.5);
}

#[test]
fn the_estimate_is_a_geometric_mean_with_a_t_interval() {
    let estimate = Estimate::of(&[1.0, 2.0, 4.0]).unwrap();
    let factor = 2_f64.powf(T_2 / 3_f64.sqrt());
    assert_close(estimate.value, 2.0);
    assert_close(estimate.interval.unwrap().0, 2.0 / factor);
    assert_close(estimate.interval.unwrap().1, 2.0 * factor);

    assert_eq!(Estimate::of(&[3.0]).unwrap().interval, None);
    assert_eq!(
        Estimate::of(&[862e6; 3]).unwrap().interval,
        Some((862e6, 862e6))
    );
    assert_eq!(Estimate::of(&[0.0, 1.0, 5.0]).unwrap().value, 2.0);
    assert_eq!(Estimate::of(&[1.0, f64::NAN]), None);
}

#[test]
fn neither_defaults_nor_the_order_of_keys_tell_cases_apart() {
    let mut other = Case::new()
        .with("ranks", 9)
        .with("extra", 1)
        .with("algo", "ring");
    other.set("ranks", 2);
    other.remove("extra");
    other.set_defaults(&Case::new().with("zero", 0));
    let results = run(
        "a",
        [vec![timed(&case("ring"), 1.0)], vec![timed(&other, 1.0)]],
    );
    assert_eq!(Summary::of(&results).outcomes().count(), 1);
}

#[test]
fn pairing_cancels_drift_but_only_within_a_run() {
    let (ring, mpi) = (case("ring"), case("mpi"));
    let speedup = |baseline_run: &str| {
        let mut slow = times(baseline_run, &mpi, &[2.0, 4.0, 8.0]);
        slow.launches
            .iter_mut()
            .for_each(|launch| launch.id += "-mpi");
        let merged = Results::merge([times("a", &ring, &[1.0, 2.0, 4.0]), slow]).unwrap();
        Summary::of(&against(merged, &ring, &mpi))
            .row(&ring, "speedup")
            .unwrap()
            .estimate
    };
    assert_close(speedup("a").interval.unwrap().0, 2.0);
    assert_close(speedup("b").value, 2.0);
    assert!(speedup("b").interval.unwrap().0 < 0.5);
}

#[test]
fn scaling_gives_speedup_and_efficiency_with_the_weaker_evidence() {
    let (two, eight) = (case("ring"), case("ring").with("ranks", 8));
    for (kind, seconds, speedup, efficiency) in [
        (ContrastKind::StrongScaling, 0.5, 2.0, 0.5),
        (ContrastKind::WeakScaling, 1.25, 3.2, 0.8),
    ] {
        let mut crowded = timed(&eight, seconds);
        crowded.evidence = Evidence::Oversubscribed;
        let mut results = run("a", vec![vec![timed(&two, 1.0), crowded]; 2]);
        results
            .contrasts
            .push(Contrast::new(kind, eight.clone(), two.clone()));
        let summary = Summary::of(&results);
        assert_close(
            summary.row(&eight, "speedup").unwrap().estimate.value,
            speedup,
        );
        let row = summary.row(&eight, "efficiency").unwrap();
        assert_close(row.estimate.interval.unwrap().1, efficiency);
        assert_eq!(row.evidence, Evidence::Oversubscribed);
    }
}

#[test]
fn kinds_of_evidence_are_never_pooled() {
    let ring = case("ring");
    let simulated =
        Record::new(ring.clone(), Evidence::Simulated).with(Metric::time(vec![vec![9.0]]));
    let summary = Summary::of(&run("a", [vec![simulated], vec![timed(&ring, 1.0)]]));
    let rows: Vec<_> = summary
        .rows()
        .map(|row| (row.evidence, row.estimate.value))
        .collect();
    assert_eq!(
        rows,
        [(Evidence::Measured, 1.0), (Evidence::Simulated, 9.0)]
    );
    assert_eq!(summary.tables()[0].rows.len(), 2);
}

#[test]
fn one_launch_short_of_the_target_leaves_no_time_to_target() {
    let ring = case("ring");
    let reached = || vec![timed(&ring, 1.0).with(Metric::scalar("time_to_target", "s", 5.0))];
    assert!(
        Summary::of(&run("a", [reached(), reached()]))
            .row(&ring, "time_to_target")
            .is_some()
    );
    for (status, timed_launches) in [(Status::MissedTarget, 3), (Status::Diverged, 2)] {
        let short = vec![timed(&ring, 1.0).ended(status, "loss 2.3")];
        let summary = Summary::of(&run("a", [reached(), short, reached()]));
        assert!(summary.row(&ring, "time_to_target").is_none());
        assert_eq!(summary.row(&ring, "time").unwrap().launches, timed_launches);
        assert!(summary.warnings()[0].cases[0].ends_with("in 1 of 3 launches: loss 2.3"));
        assert!(!summary.has_failures());
    }
}

#[test]
fn the_table_shows_figures_and_trouble_on_single_lines() {
    let summary = Summary::of(&everything());
    assert!(summary.has_failures());
    let table = &summary.tables()[0];
    let cell = |row: usize, title: &str| {
        let column = table.header.iter().position(|own| own == title);
        table.rows[row][column.expect(title)].as_str()
    };
    assert_eq!(
        (table.caption.as_str(), cell(0, "bytes")),
        ("ranks=2", "4 KiB")
    );
    assert_eq!(cell(0, "time"), "4.90 s [0.373, 64.4]");
    assert!(cell(1, "speedup over mpi").starts_with("2.19× ["));
    assert_eq!(
        (cell(1, "loss"), cell(1, "evidence")),
        ("0.500", "emulated")
    );
    assert_eq!(cell(2, "trouble"), "not run");
    assert_eq!(cell(3, "trouble"), "failed in 1 of 2 launches");
    assert!(!cell(3, "algo").contains('\n'));
}

#[test]
fn steins_rule_uses_students_t() {
    let pilot = Summary::of(&times("a", &case("ring"), &[1.0 / 1.1, 1.0, 1.1]));
    let needed = (T_2 * 1.1_f64.ln() / 1.05_f64.ln()).powi(2).ceil();
    assert_eq!(pilot.launches_for(0.05), needed as usize);
    assert_eq!(pilot.launches_for(5.0), 3);
}

#[test]
fn quantities_read_well() {
    for (value, unit, shown) in [
        (12.34e-6, "s", "12.3 µs"),
        (999.9e-6, "s", "1.00 ms"),
        (4321.5, "s", "4322 s"),
        (0.0, "s", "0 s"),
        (4_194_304.0, "B", "4 MiB"),
        (2.5e9, "B/s", "2.50 GB/s"),
        (9123.0, "samples/s", "9.12k samples/s"),
        (0.87654, "1", "0.877"),
    ] {
        assert_eq!(units::quantity(value, unit), shown);
    }
}

#[test]
fn a_weaker_baseline_labels_the_speedup_and_not_the_line() {
    let (ring, mpi) = (case("ring"), case("mpi"));
    let mut priced = timed(&mpi, 2.0);
    priced.evidence = Evidence::Simulated;
    let results = against(run("a", [vec![timed(&ring, 1.0), priced]]), &ring, &mpi);
    assert_eq!(
        Summary::of(&results).tables()[0].rows[0],
        ["ring", "1 s", "2.00× (simulated)", "1", "measured"]
    );
}

#[test]
fn a_contrast_of_a_misspelt_metric_is_warned_of() {
    let (ring, mpi) = (case("ring"), case("mpi"));
    let block = vec![timed(&ring, 1.0), timed(&mpi, 2.0)];
    let mut results = against(run("a", vec![block; 2]), &ring, &mpi);
    assert_eq!(Summary::of(&results).warnings(), []);
    results.contrasts[0].metric = "tiem".into();
    assert_eq!(
        Summary::of(&results).warnings()[0].cases,
        ["algo=ring: it has no `tiem`, but time"]
    );
}

#[test]
fn one_baseline_gets_one_column() {
    let (mpi, ring, segmented) = (case("mpi"), case("ring"), case("mpi").with("segment", 64));
    let records = [&mpi, &segmented, &ring].map(|case| timed(case, 1.0));
    let results = against(run("a", [records.to_vec()]), &segmented, &mpi);
    let table = &Summary::of(&against(results, &ring, &mpi)).tables()[0];
    let titles = table.header.iter().filter(|title| title.contains("over"));
    assert_eq!(Vec::from_iter(titles), ["speedup over mpi"]);
}
