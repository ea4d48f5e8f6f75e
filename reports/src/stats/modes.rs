//! Detects launches that fall into a fast and a slow group, which a t interval describes badly.

use statrs::statistics::Statistics;

use super::logarithms;

/// With fewer launches, any spread looks like two groups.
const FEWEST_LAUNCHES: usize = 5;
/// Groups closer than this ratio change no conclusion.
const SMALLEST_RATIO: f64 = 1.2;

/// Two well-separated groups of launches.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Modes {
    /// The geometric mean and the size of the lower group.
    pub(crate) low: (f64, usize),
    /// The same of the higher group.
    pub(crate) high: (f64, usize),
}

impl Modes {
    /// Splits the sorted logarithms where that explains most of their variance, and accepts the
    /// split if the groups are further apart than one normal distribution would put them.
    pub(crate) fn find(values: &[f64]) -> Option<Self> {
        let mut logs = logarithms(values).filter(|logs| logs.len() >= FEWEST_LAUNCHES)?;
        logs.sort_unstable_by(f64::total_cmp);
        let (low, high) = logs.split_at(best_split(&logs));
        let distance = high.mean() - low.mean();
        let squares = |group: &[f64]| group.population_variance() * group.len() as f64;
        let count = logs.len() as f64;
        let spread = ((squares(low) + squares(high)) / (count - 2.0)).sqrt();
        // Splitting a normal sample gives 2.7 spreads in the limit, and by chance more when small.
        let by_chance = 3.5 + 25.0 / (count - 3.0);
        (distance >= SMALLEST_RATIO.ln() && distance > by_chance * spread).then(|| Self {
            low: (low.mean().exp(), low.len()),
            high: (high.mean().exp(), high.len()),
        })
    }
}

/// The size of the lower group that maximises the variance between groups.
fn best_split(sorted: &[f64]) -> usize {
    let mean = sorted.mean();
    let mut deficit = 0.0;
    let mut best = (1, 0.0);
    for size in 1..sorted.len() {
        deficit += mean - sorted[size - 1];
        let between = deficit * deficit / (size * (sorted.len() - size)) as f64;
        if between > best.1 {
            best = (size, between);
        }
    }
    best.0
}
