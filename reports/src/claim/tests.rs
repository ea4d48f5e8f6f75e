//! Seeded simulations of the error rates over a claim's checks.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64;

use super::Criterion;
use super::rule::{Ruling, Stopping, follow};

const LAUNCHES: usize = 500;
const TRIALS: usize = 500;

/// The percentages of claims that are reproduced and that are not, when each check asks for a
/// ratio above 1, and its true ratio varies by 10% between launches.
fn simulate(truths: &[f64]) -> [f64; 2] {
    let random = &mut Pcg64::seed_from_u64(21);
    let criterion = Criterion::Above(1.0);
    let mut claim = || {
        let check = |truth: &f64| {
            let launch = |_| truth * (0.1 * random.sample::<f64, _>(StandardNormal)).exp();
            let values: Vec<f64> = (0..LAUNCHES).map(launch).collect();
            let gain = criterion.gain_over(Stopping::default().threshold);
            follow(&values, criterion, gain, truths.len()).0
        };
        truths.iter().map(check).max().unwrap()
    };
    let rulings: Vec<Ruling> = (0..TRIALS).map(|_| claim()).collect();
    let share = |wanted: &[Ruling]| {
        let count = rulings.iter().filter(|one| wanted.contains(one)).count();
        100.0 * count as f64 / TRIALS as f64
    };
    [
        share(&[Ruling::Holds]),
        share(&[Ruling::NoGain, Ruling::Fails]),
    ]
}

#[test]
fn a_claim_with_one_false_check_is_rarely_reproduced_and_mostly_decided() {
    let [reproduced, refuted] = simulate(&[1.0, 2.0]);
    assert!(
        reproduced <= 5.0 && refuted >= 85.0,
        "{reproduced} {refuted}"
    );
}

#[test]
fn gains_just_past_the_threshold_are_rarely_refuted_however_many_the_checks() {
    for checks in [1, 8] {
        let [reproduced, refuted] = simulate(&vec![1.026; checks]);
        assert!(
            refuted <= 5.0 && reproduced >= 70.0,
            "{reproduced} {refuted}"
        );
    }
}

#[test]
fn a_slight_gain_ends_the_same_way_in_nearly_every_run() {
    let [reproduced, refuted] = simulate(&[1.03]);
    assert!(
        reproduced >= 95.0 && refuted <= 5.0,
        "{reproduced} {refuted}"
    );
}
