//! Holm's step-down correction for testing many cases at once.

use itertools::Itertools;

/// Which hypotheses to reject so that the chance of any false rejection is at most `level`.
pub(crate) fn holm(p_values: &[f64], level: f64) -> Vec<bool> {
    let count = p_values.len();
    let ascending = (0..count).sorted_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let mut rejected = vec![false; count];
    for (passed, index) in ascending.enumerate() {
        if p_values[index] > level / (count - passed) as f64 {
            break;
        }
        rejected[index] = true;
    }
    rejected
}

#[test]
fn each_rejection_eases_the_next_and_the_first_miss_ends_them() {
    assert_eq!(holm(&[0.04, 0.01, 0.02], 0.05), [true, true, true]);
    assert_eq!(holm(&[0.04, 0.01, 0.03], 0.05), [false, true, false]);
}
