//! Seeded simulations of how often the intervals hold the truth. `docs/method.md` quotes what
//! they print.

use dmlbench_reports::{Estimate, Evidence, Metric, Record, Summary};
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use rand_pcg::Pcg64;

use crate::support::{against, case, lognormal, run, times};

const TRIALS: usize = 4000;
const LAUNCHES: usize = 10;

fn covers(estimate: Estimate, truth: f64) -> bool {
    let (lower, upper) = estimate.interval.unwrap();
    (lower..=upper).contains(&truth)
}

fn percent(hits: usize) -> f64 {
    100.0 * hits as f64 / TRIALS as f64
}

/// How often the time and the speedup are covered, and two modes are reported, in percent. Each
/// launch of each case is slowed by `effect`, whose logarithm has the mean `mean_logarithm`.
fn coverage(name: &str, mean_logarithm: f64, effect: impl Fn(&mut Pcg64) -> f64) -> [f64; 3] {
    let random = &mut Pcg64::seed_from_u64(1);
    let (ring, mpi) = (case("ring"), case("mpi"));
    let mut hits = [0; 3];
    for _ in 0..TRIALS {
        let block = |_| {
            let drift = lognormal(random, 0.02);
            let records = [(&ring, 1.0), (&mpi, 1.5)].map(|(case, seconds)| {
                let launch = seconds * drift * effect(random);
                let iterations = (0..9).map(|_| launch * lognormal(random, 0.02)).collect();
                Record::new(case.clone(), Evidence::Measured).with(Metric::time(vec![iterations]))
            });
            records.to_vec()
        };
        let summary = Summary::of(&against(run("a", (0..LAUNCHES).map(block)), &ring, &mpi));
        let estimate = |metric| summary.row(&ring, metric).unwrap().estimate;
        let warned = summary
            .warnings()
            .iter()
            .any(|warning| warning.text.contains("two modes") && warning.cases[0].contains("ring"));
        hits[0] += usize::from(covers(estimate("time"), mean_logarithm.exp()));
        hits[1] += usize::from(covers(estimate("speedup"), 1.5));
        hits[2] += usize::from(warned);
    }
    let [time, speedup, warned] = hits.map(percent);
    println!("{name}: time {time:.1}%, speedup {speedup:.1}%, two-mode warning {warned:.1}%");
    [time, speedup, warned]
}

#[test]
fn intervals_cover_95_percent_under_a_lognormal_launch_effect() {
    let [time, speedup, warned] = coverage("lognormal", 0.0, |random| lognormal(random, 0.1));
    assert!((93.0..=97.0).contains(&time) && (93.0..=97.0).contains(&speedup));
    assert!(warned < 1.0);
}

#[test]
fn skewed_noise_lowers_the_coverage_of_times() {
    let effect = |random: &mut Pcg64| (0.1 * random.sample::<f64, _>(Exp1)).exp();
    let [time, speedup, _] = coverage("exponential", 0.1, effect);
    assert!((87.0..93.0).contains(&time) && speedup > 93.0);
}

#[test]
fn a_rare_slow_mode_lowers_coverage_and_is_reported_when_seen() {
    let effect = |random: &mut Pcg64| if random.random_bool(0.1) { 2.0 } else { 1.0 };
    let [time, speedup, warned] = coverage("slow mode", 0.1 * 2_f64.ln(), effect);
    assert!((60.0..75.0).contains(&time) && speedup > 93.0);
    // Ten launches show the slow mode at least once 65% of the time.
    assert!((62.0..68.0).contains(&warned));
}

#[test]
fn steins_rule_reaches_the_precision_from_a_pilot_of_three() {
    let random = &mut Pcg64::seed_from_u64(2);
    let mut reached = 0;
    for _ in 0..TRIALS {
        let mut seconds: Vec<f64> = (0..3).map(|_| lognormal(random, 0.1)).collect();
        let needed = Summary::of(&times("a", &case("ring"), &seconds)).launches_for(0.05);
        seconds.resize_with(needed, || lognormal(random, 0.1));
        let error = Estimate::of(&seconds).unwrap().value.ln().abs();
        reached += usize::from(error <= 1.05_f64.ln());
    }
    println!(
        "Stein's rule: within 5% in {:.1}% of trials",
        percent(reached)
    );
    assert!((93.0..=97.0).contains(&percent(reached)));
}
