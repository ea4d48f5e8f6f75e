//! The regression gate: its verdicts, and seeded simulations of its error rates.
//! `docs/performance/gate.md` quotes what they print.

use dmlbench_reports::{
    Comparison, Decision, Evidence, Gate, Metric, Results, Status, Summary, Verdict, compare,
};
use rand::SeedableRng;
use rand_pcg::Pcg64;

use crate::support::{against, assert_close, case, lognormal, run, timed, times};

fn gate_on(metric: &str, base: &Results, new: &Results) -> Comparison {
    let mut gate = Gate::default();
    gate.metric = metric.to_owned();
    compare(&Summary::of(base), &Summary::of(new), &gate).unwrap()
}

fn verdict(base: &Results, new: &Results) -> (Verdict, Decision) {
    let comparison = gate_on("time", base, new);
    (comparison.changes[0].verdict, comparison.decision())
}

/// Launches of `ring` that alternate around a time.
fn around(seconds: f64, noise: f64, launches: usize) -> Results {
    let factors = [1.0 + noise, 1.0 / (1.0 + noise)]
        .into_iter()
        .cycle()
        .take(launches);
    times(
        "a",
        &case("ring"),
        &factors.map(|factor| seconds * factor).collect::<Vec<_>>(),
    )
}

fn on(cpu: &str, mut results: Results) -> Results {
    results.provenance.insert("cpu".into(), cpu.into());
    results
}

#[test]
fn verdicts_follow_the_change_and_the_noise() {
    for (seconds, noise, launches, expected) in [
        (1.2, 0.01, 10, (Verdict::Regressed, Decision::Fail)),
        (1.03, 0.001, 10, (Verdict::NoRegression, Decision::Pass)),
        (0.8, 0.01, 10, (Verdict::Improved, Decision::Pass)),
        (1.0, 0.2, 10, (Verdict::Inconclusive, Decision::Undecided)),
        (3.0, 0.0, 1, (Verdict::Inconclusive, Decision::Undecided)),
        (1.06, 0.0, 2, (Verdict::Regressed, Decision::Fail)),
    ] {
        let found = verdict(
            &around(1.0, noise, launches),
            &around(seconds, noise, launches),
        );
        assert_eq!(found, expected, "{seconds} ± {noise}");
    }
}

#[test]
fn the_interval_is_welchs() {
    let logs = |logs: &[f64]| {
        times(
            "a",
            &case("ring"),
            &logs.iter().map(|x| x.exp()).collect::<Vec<_>>(),
        )
    };
    // A constant base leaves the new run's two degrees of freedom, whose t at 95% is 2.919986.
    let comparison = gate_on("time", &logs(&[0.0; 6]), &logs(&[0.1, 0.2, 0.3]));
    let (_, upper) = comparison.changes[0].ratio.unwrap().interval.unwrap();
    assert_close(upper.ln(), 0.2 + 2.919_986 * 0.1 / 3_f64.sqrt());
}

#[test]
fn the_launches_that_an_inconclusive_verdict_asks_for_settle_it() {
    for (seconds, settled) in [(1.0, Verdict::NoRegression), (1.1, Verdict::Regressed)] {
        let pair = |launches| [1.0, seconds].map(|seconds| around(seconds, 0.15, launches));
        let [base, new] = pair(10);
        let needed = gate_on("time", &base, &new).changes[0]
            .launches_needed
            .unwrap();
        let [base, new] = pair(needed.next_multiple_of(2));
        assert_eq!(verdict(&base, &new).0, settled);
        let [base, new] = pair((needed * 2 / 3).next_multiple_of(2));
        assert_eq!(verdict(&base, &new).0, Verdict::Inconclusive);
    }
}

#[test]
fn a_case_that_vanished_or_failed_never_passes() {
    let (ring, tree) = (case("ring"), case("tree"));
    let both = run("a", vec![vec![timed(&tree, 1.0), timed(&ring, 1.0)]; 3]);
    let one = around(1.0, 0.0, 3);
    assert_eq!(verdict(&both, &one), (Verdict::Vanished, Decision::Fail));
    assert_eq!(gate_on("time", &one, &both).decision(), Decision::Pass);
    assert_eq!(
        verdict(&times("a", &tree, &[1.0]), &one).1,
        Decision::Undecided
    );
    for status in [
        Status::Failed,
        Status::TimedOut,
        Status::Diverged,
        Status::MissedTarget,
    ] {
        let mut broken = both.clone();
        broken.launches[1].records[0].status = status;
        assert_eq!(verdict(&both, &broken), (Verdict::Failed, Decision::Fail));
    }
}

#[test]
fn times_need_the_same_hardware_and_evidence() {
    let steady = || around(1.0, 0.001, 4);
    let expected = (Verdict::NotComparable, Decision::Undecided);
    assert_eq!(verdict(&on("A", steady()), &on("B", steady())), expected);
    let mut emulated = steady();
    emulated
        .launches
        .iter_mut()
        .for_each(|launch| launch.records[0].evidence = Evidence::Emulated);
    assert_eq!(verdict(&steady(), &emulated), expected);

    assert!(
        gate_on("time", &on("A", steady()), &on("A", steady()))
            .warnings
            .is_empty()
    );
    let unknown = gate_on("time", &on("A", steady()), &steady());
    assert_eq!(
        (unknown.decision(), unknown.warnings.len()),
        (Decision::Pass, 1)
    );
}

#[test]
fn speedups_compare_across_hardware_and_regress_by_falling() {
    let (ring, mpi) = (case("ring"), case("mpi"));
    let machine = |cpu, seconds: f64, speedup: f64| {
        let blocks = vec![vec![timed(&ring, seconds), timed(&mpi, seconds * speedup)]; 3];
        on(cpu, against(run(cpu, blocks), &ring, &mpi))
    };
    let decide = |speedup| {
        gate_on(
            "speedup",
            &machine("A", 1.0, 2.0),
            &machine("B", 7.0, speedup),
        )
    };
    assert_eq!(decide(1.95).decision(), Decision::Pass);
    assert_eq!(decide(2.5).changes[0].verdict, Verdict::Improved);
    assert!(
        decide(1.8)
            .markdown()
            .contains("| mpi | 2.00× | 1.80× | -10.0%")
    );
    assert!(decide(1.8).json().contains(r#""verdict":"regressed""#));
}

#[test]
fn an_unknown_or_directionless_metric_is_refused() {
    let record = timed(&case("ring"), 1.0).with(Metric::scalar("moves", "1", 1.0));
    let summary = Summary::of(&run("a", [vec![record]]));
    for (metric, reason) in [
        ("tiem", "there are: time, moves"),
        ("moves", "cannot regress"),
    ] {
        let mut gate = Gate::default();
        gate.metric = metric.to_owned();
        let error = compare(&summary, &summary, &gate).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}

/// The percentages of comparisons, each of 10 cases in 10 launches, that pass, that fail, and
/// that call the first case regressed, when that case is slower by the factor `slowdown`.
fn simulate(noise: f64, slowdown: f64) -> [f64; 3] {
    const TRIALS: usize = 2000;
    let random = &mut Pcg64::seed_from_u64(3);
    let cases: Vec<_> = (0..10)
        .map(|index| case("ring").with("bytes", index))
        .collect();
    let mut measure = |slowdown: f64| {
        let block = |_| {
            let factors = [slowdown].into_iter().chain([1.0; 9]);
            let record = |(case, factor)| timed(case, factor * lognormal(random, noise));
            cases.iter().zip(factors).map(record).collect()
        };
        run("a", (0..10).map(block))
    };
    let mut counts = [0; 3];
    for _ in 0..TRIALS {
        let comparison = gate_on("time", &measure(1.0), &measure(slowdown));
        counts[0] += usize::from(comparison.decision() == Decision::Pass);
        counts[1] += usize::from(comparison.decision() == Decision::Fail);
        counts[2] += usize::from(comparison.changes[0].verdict == Verdict::Regressed);
    }
    let [passed, failed, caught] = counts.map(|count| 100.0 * count as f64 / TRIALS as f64);
    println!(
        "noise {noise}, slowdown {slowdown}: {passed:.1}% pass, {failed:.1}% fail, {caught:.1}% caught"
    );
    [passed, failed, caught]
}

#[test]
fn simulated_quiet_runs_pass_and_a_slowdown_is_caught() {
    let [passed, failed, _] = simulate(0.03, 1.0);
    assert!(passed > 50.0 && failed <= 5.0);
    assert!(simulate(0.03, 1.15)[2] >= 90.0);
}

#[test]
fn simulated_noisy_runs_raise_few_false_alarms() {
    assert!(simulate(0.1, 1.0)[1] <= 6.0);
    assert!(simulate(0.1, 1.15)[0] <= 1.0);
}
