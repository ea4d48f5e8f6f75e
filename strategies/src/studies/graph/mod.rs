//! Consistency models and schedulers for updates on a graph (GraphLab; Low et al., 2010).
//!
//! The work is the paper's: loopy belief propagation that denoises an image. An update reads the
//! messages into a pixel and rewrites those out of it, so it needs edge consistency.

mod engine;

use rand::RngExt;
use rand_distr::StandardNormal;

use super::support::algebra::{Shared, add_scaled, largest_at, vectorized};
use super::support::{count, positive, require_one_rank};
use super::{Study, Trial};
use crate::Result;
use engine::{Consistency, Engine, Update};

/// Grey levels.
const STATES: usize = 16;
const NOISE: f32 = 2.0;
/// Keeps the product of five weights clear of subnormal numbers.
const LEAST_WEIGHT: f32 = 1e-4;
const MOST_NEIGHBOURS: usize = 4;
const MOST_SWEEPS: usize = 500;
/// A run has converged when a further sweep would change no message by this many tolerances.
const RESIDUAL_ALLOWED: f64 = 8.0;

type Belief = [f32; STATES];
type Messages = Vec<[Shared; STATES]>;

/// Belief propagation on the threads of one rank, under GraphLab's schedulers.
#[derive(clap::Args)]
pub struct Graph {
    /// The scheduler
    #[arg(long, default_value = "priority")]
    method: Method,
    /// What an update has to itself, by locks or by colouring
    #[arg(long, default_value = "edge")]
    consistency: Consistency,
    /// The image's side in pixels
    #[arg(long, value_name = "N", default_value = "80", value_parser = count(2048))]
    side: usize,
    /// The log of how much less likely two neighbours are for each level between them
    #[arg(long, default_value = "0.8", value_parser = positive)]
    smoothness: f64,
    /// A message that changes by less, in the 1-norm, has converged
    #[arg(long, default_value = "1e-4", value_parser = positive)]
    tolerance: f64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Method {
    /// Next comes the vertex whose inputs changed most
    Priority,
    /// Full sweeps, each of which reads only the one before
    Synchronous,
    /// Full sweeps in place, one colour at a time
    Sweep,
}

impl Study for Graph {
    const NAME: &str = "graph";
    const ABOUT: &str = "GraphLab: belief propagation by priority under locks, against full sweeps";
    const BASELINE: &str = "sweep";
    const METRIC: &str = "time_to_target";
    const RANKS: usize = 1;
    const THREADS: usize = 2;

    fn check(&self, ranks: usize) -> Result<()> {
        require_one_rank(Self::NAME, ranks)
    }

    fn run(&self, trial: &mut Trial) -> Result<()> {
        let field = Field::noisy(self.side, self.smoothness as f32, trial);
        // Synchronous sweeps write another copy than they read, so they cannot conflict.
        let copies = if self.method == Method::Synchronous {
            2
        } else {
            1
        };
        let messages: Vec<Messages> = (0..copies).map(|_| field.uniform_messages()).collect();
        let engine = Engine {
            neighbours: &field.neighbours,
            consistency: if copies == 2 {
                Consistency::Vertex
            } else {
                self.consistency
            },
            threads: trial.threads,
            tolerance: self.tolerance as f32,
            most_sweeps: MOST_SWEEPS,
        };
        let (first, last, colours) = (&messages[0], &messages[copies - 1], engine.colours());
        let there: Update = &|vertex, signal| field.update(vertex, first, last, signal);
        let back: Update = &|vertex, signal| field.update(vertex, last, first, signal);
        let converge = |updates: &mut usize| {
            *updates = match self.method {
                Method::Priority => engine.by_priority(there),
                _ => engine.sweep(&colours, &[there, back]) * field.truth.len(),
            };
            Ok(())
        };
        let mut updates = 0;
        trial.pursue(
            &mut updates,
            (RESIDUAL_ALLOWED * self.tolerance, 1),
            converge,
            |_| Ok(field.residual(last)),
        )?;
        trial.report("updates", "1", updates as f64);
        trial.report("pixel_error", "1", field.mean_error(last));
        Ok(())
    }
}

/// The neighbours of each pixel of a square.
fn grid(side: usize) -> Vec<Vec<usize>> {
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
struct Field {
    neighbours: Vec<Vec<usize>>,
    /// Where each vertex's message to each neighbour lies.
    outgoing: Vec<[usize; MOST_NEIGHBOURS]>,
    truth: Vec<usize>,
    evidence: Vec<Belief>,
    affinity: [Belief; STATES],
}

impl Field {
    /// Concentric rings under Gaussian noise.
    fn noisy(side: usize, smoothness: f32, trial: &Trial) -> Self {
        let (neighbours, mut random) = (grid(side), trial.random(0));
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

    fn uniform_messages(&self) -> Messages {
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

    fn update(
        &self,
        vertex: usize,
        old: &Messages,
        new: &Messages,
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
                    let message = message.map(|value| value * scale);
                    new[slot]
                        .iter()
                        .zip(message)
                        .for_each(|(shared, value)| shared.set(value));
                    signal(
                        neighbour,
                        sum(std::array::from_fn(|state| {
                            (message[state] - before[state]).abs()
                        })),
                    );
                }
            },
        );
    }

    /// The most that one more synchronous sweep would change a message.
    fn residual(&self, messages: &Messages) -> f64 {
        let (scratch, mut largest) = (self.uniform_messages(), 0f32);
        for vertex in 0..self.truth.len() {
            self.update(vertex, messages, &scratch, &mut |_, change| {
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
    fn mean_error(&self, messages: &Messages) -> f64 {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::studies::support::conduct;

    #[test]
    fn every_scheduler_finds_the_serial_image() {
        let error = |flags: &str, threads| {
            let findings = conduct::<Graph>(
                &format!("--side 30 --smoothness 0.5 --method {flags}"),
                1,
                threads,
            );
            assert_eq!(findings.missed_target, None, "{flags}");
            findings.figure("pixel_error").unwrap()
        };
        let serial = error("sweep", 1);
        assert!(
            serial < 0.5 * f64::from(NOISE),
            "the image is still noisy: {serial}"
        );
        for flags in [
            "sweep",
            "synchronous",
            "priority",
            "priority --consistency full",
            "priority --consistency vertex",
        ] {
            assert!((error(flags, 3) - serial).abs() < 0.01, "{flags}");
        }
    }
}
