//! Loopy belief propagation over a noisy image.

use rand::RngExt;
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

use crate::studies::support::algebra::{Shared, add_scaled, largest_at, vectorized};

/// Grey levels.
const STATES: usize = 16;
pub(super) const NOISE: f32 = 2.0;
/// Keeps the product of five weights clear of subnormal numbers.
const LEAST_WEIGHT: f32 = 1e-4;
const MOST_NEIGHBOURS: usize = 4;

type Belief = [f32; STATES];
pub(super) type Messages = Vec<[Shared; STATES]>;

/// The neighbours of each pixel of a square.
pub(super) fn grid(side: usize) -> Vec<Vec<usize>> {
    let near = |at: usize| {
        let (y, x) = (at / side, at % side);
        let candidates = [
            (y > 0, at.wrapping_sub(side)),
            (x > 0, at.wrapping_sub(1)),
            (x + 1 < side, at + 1),
            (y + 1 < side, at + side),
        ];
        candidates
            .into_iter()
            .filter_map(|(exists, other)| exists.then_some(other))
            .collect()
    };
    (0..side * side).map(near).collect()
}

/// A Markov random field over an image. A vertex's incoming messages lie side by side.
pub(super) struct Field {
    pub(super) neighbours: Vec<Vec<usize>>,
    /// Where each vertex's message to each neighbour lies.
    outgoing: Vec<[usize; MOST_NEIGHBOURS]>,
    truth: Vec<usize>,
    evidence: Vec<Belief>,
    affinity: [Belief; STATES],
}

impl Field {
    /// Concentric rings under Gaussian noise.
    pub(super) fn noisy(side: usize, smoothness: f32, random: &mut Pcg64Mcg) -> Self {
        let neighbours = grid(side);
        let ring = |at: usize| {
            ((at / side).abs_diff(side / 2).pow(2) + (at % side).abs_diff(side / 2).pow(2)).isqrt()
        };
        let truth: Vec<usize> = (0..side * side)
            .map(|at| ring(at) / 12 * 5 % STATES)
            .collect();
        let evidence = truth.iter().map(|&level| {
            let seen = level as f32 + NOISE * random.sample::<f32, _>(StandardNormal);
            std::array::from_fn(|state| {
                (-0.5 * ((state as f32 - seen) / NOISE).powi(2))
                    .exp()
                    .max(LEAST_WEIGHT)
            })
        });
        let slot = |from: usize, to: usize| {
            to * MOST_NEIGHBOURS + neighbours[to].partition_point(|&other| other < from)
        };
        let outgoing = (0..side * side).map(|from| {
            std::array::from_fn(|index| neighbours[from].get(index).map_or(0, |&to| slot(from, to)))
        });
        let affinity = std::array::from_fn(|a| {
            std::array::from_fn(|b| (-smoothness * a.abs_diff(b) as f32).exp().max(LEAST_WEIGHT))
        });
        Self {
            outgoing: outgoing.collect(),
            evidence: evidence.collect(),
            neighbours,
            truth,
            affinity,
        }
    }

    pub(super) fn uniform_messages(&self) -> Messages {
        (0..self.truth.len() * MOST_NEIGHBOURS)
            .map(|_| std::array::from_fn(|_| Shared::new(1.0 / STATES as f32)))
            .collect()
    }

    /// A vertex's belief, and the messages that went into it. Missing neighbours' are uniform.
    #[inline(always)]
    fn believe(&self, vertex: usize, messages: &Messages) -> (Belief, [Belief; MOST_NEIGHBOURS]) {
        let (mut belief, mut incoming) = (self.evidence[vertex], [[0.0; STATES]; MOST_NEIGHBOURS]);
        for (incoming, message) in incoming
            .iter_mut()
            .zip(&messages[vertex * MOST_NEIGHBOURS..])
        {
            *incoming = read(message);
        }
        for incoming in &incoming {
            belief
                .iter_mut()
                .zip(incoming)
                .for_each(|(belief, value)| *belief *= value);
        }
        (belief, incoming)
    }

    /// Rewrites the messages out of a vertex. With damping, the vertex itself has more to do.
    pub(super) fn update(
        &self,
        vertex: usize,
        old: &Messages,
        new: &Messages,
        damping: f32,
        signal: &mut dyn FnMut(usize, f32),
    ) {
        vectorized(
            #[inline(always)]
            || {
                let (belief, incoming) = self.believe(vertex, old);
                for ((&neighbour, &slot), incoming) in self.neighbours[vertex]
                    .iter()
                    .zip(&self.outgoing[vertex])
                    .zip(&incoming)
                {
                    let without: Belief =
                        std::array::from_fn(|state| belief[state] / incoming[state]);
                    let mut message = [0.0; STATES];
                    for (&weight, affinity) in without.iter().zip(&self.affinity) {
                        add_scaled(&mut message, weight, affinity);
                    }
                    let (scale, before) = (sum(message).recip(), read(&old[slot]));
                    let changes: Belief =
                        std::array::from_fn(|state| message[state] * scale - before[state]);
                    let message: Belief = std::array::from_fn(|state| {
                        (1.0 - damping) * scale * message[state] + damping * before[state]
                    });
                    for (shared, value) in new[slot].iter().zip(message) {
                        shared.set(value);
                    }
                    let change = sum(changes.map(f32::abs));
                    signal(neighbour, change);
                    if damping > 0.0 {
                        signal(vertex, damping * change);
                    }
                }
            },
        );
    }

    /// The most that one more synchronous sweep would change a message.
    pub(super) fn residual(&self, messages: &Messages) -> f64 {
        let (scratch, mut largest) = (self.uniform_messages(), 0f32);
        for vertex in 0..self.truth.len() {
            self.update(vertex, messages, &scratch, 0.0, &mut |_, change| {
                largest = if change.is_nan() {
                    f32::INFINITY
                } else {
                    largest.max(change)
                }
            });
        }
        largest.into()
    }

    /// The mean distance, in grey levels, between the likeliest image and the true one.
    pub(super) fn mean_error(&self, messages: &Messages) -> f64 {
        let errors =
            self.truth.iter().enumerate().map(|(vertex, level)| {
                level.abs_diff(largest_at(&self.believe(vertex, messages).0))
            });
        errors.sum::<usize>() as f64 / self.truth.len() as f64
    }
}

#[inline(always)]
fn read(message: &[Shared; STATES]) -> Belief {
    std::array::from_fn(|state| message[state].get())
}

/// In four chains, which a processor overlaps.
#[inline(always)]
fn sum(values: Belief) -> f32 {
    (0..4)
        .map(|lane| (values[lane] + values[lane + 4]) + (values[lane + 8] + values[lane + 12]))
        .sum()
}
