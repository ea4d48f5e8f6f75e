//! Sparse communication graphs in which rank i sends to i + o for each offset o.

use std::f64::consts::TAU;

/// A family of circulant graphs, with one member for each number of ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Graph {
    /// The next rank only.
    Chain,
    /// The next c ranks (Adhikari's expander of out-degree c).
    Successors(usize),
    /// This many offsets in geometric progression: 1 and ⌊√P⌋ for a degree of two.
    Expander(usize),
    /// Every other rank.
    Complete,
    /// The first ⌊log₂P⌋ terms of the Halton sequence, and 1. Without the 1, the graph is
    /// disconnected at 12 ranks and at every multiple of 8.
    Halton,
    /// ⌊log₂P⌋ consecutive Halton terms, from the one whose offset is 1.
    HaltonWindow,
    /// The Halton terms P/2, P/4, …, 1.
    HaltonChord,
}

impl Graph {
    /// The distinct, nonzero offsets for this many ranks. A degree past `ranks - 1` is cut to it.
    pub fn offsets(self, ranks: usize) -> Vec<usize> {
        if ranks < 2 {
            return Vec::new();
        }
        let log = ranks.ilog2() as usize;
        let term = |k: usize| {
            let bits = k.ilog2() + 1;
            (ranks * (k.reverse_bits() >> (usize::BITS - bits))) >> bits
        };
        let mut offsets: Vec<usize> = match self {
            Self::Chain => vec![1],
            Self::Successors(degree) => (1..=degree.min(ranks - 1)).collect(),
            Self::Expander(degree) => geometric(ranks, degree.min(ranks - 1)),
            Self::Complete => (1..ranks).collect(),
            Self::Halton => (1..=log).map(term).chain([1]).collect(),
            Self::HaltonWindow => (1 << (log - 1)..).take(log).map(term).collect(),
            Self::HaltonChord => (1..=log).map(|shift| ranks >> shift).collect(),
        };
        let mut seen = vec![false; ranks];
        offsets.retain(|&offset| offset != 0 && !std::mem::replace(&mut seen[offset], true));
        offsets
    }

    /// The least share of the ranks' disagreement, in the 2-norm, that one step of averaging
    /// with the in-neighbours removes.
    pub fn spectral_gap(self, ranks: usize) -> f64 {
        let offsets = self.offsets(ranks);
        let magnitude = |mode: usize| {
            let angles = offsets
                .iter()
                .map(|o| TAU * (mode * o % ranks) as f64 / ranks as f64);
            let (re, im) = angles.fold((1.0, 0.0), |(re, im), a| (re + a.cos(), im + a.sin()));
            f64::hypot(re, im) / (offsets.len() + 1) as f64
        };
        1.0 - (1..ranks).map(magnitude).fold(0.0, f64::max)
    }
}

/// ⌊P^(k/degree)⌋ for k below `degree`, nudged apart where rounding would repeat an offset.
fn geometric(ranks: usize, degree: usize) -> Vec<usize> {
    let mut previous = 0;
    (0..degree)
        .map(|k| {
            // The epsilon keeps an exact root, such as 64^(1/3), from rounding down.
            let ideal = ((ranks as f64).powf(k as f64 / degree as f64) + 1e-9) as usize;
            previous = ideal.clamp(previous + 1, ranks - degree + k);
            previous
        })
        .collect()
}
