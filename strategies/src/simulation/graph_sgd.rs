//! Adhikari's simulator of SGD over a communication graph, by the procedure of its published code.
//!
//! The model is logistic regression on 400 points in the plane, one sample a step on each node.
//! Training is real and only time is simulated: a step takes the slowest of one draw per node from
//! the measured processing times, and the caller adds what communication costs.

use std::sync::LazyLock;

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64;

/// The points in a data set.
pub const SAMPLES: usize = 400;
/// The values in a gradient: two weights and a bias.
pub const GRADIENT_LEN: usize = 3;
/// The shortest processing time of one sample, in seconds.
pub const FASTEST: f64 = 9.5e-6;
/// The shares of processing times of 9.5, 10.5, … 17.5 µs.
const PROCESSING: [f64; 9] = [
    0.8587, 0.0622, 0.0114, 0.0135, 0.0362, 0.0124, 0.0032, 0.0014, 0.0009,
];
const LEARNING_RATE: f64 = 0.01;
const TOLERANCE: f64 = 1e-5;
const MOST_STEPS: usize = 40_000;

type Vector = [f64; GRADIENT_LEN];

#[derive(Clone, Copy)]
struct Sample {
    features: Vector,
    label: f64,
}

/// The output of scikit-learn's `make_blobs(400, centers=2, cluster_std=2.5, random_state=95)`.
static BLOBS: LazyLock<Vec<Sample>> = LazyLock::new(|| {
    let mut reader = csv::Reader::from_reader(include_bytes!("blobs.csv").as_slice());
    let rows = reader
        .deserialize()
        .map(|row| row.expect("blobs.csv is well formed"));
    let sample = |(x, y, label)| Sample {
        features: [x, y, 1.0],
        label,
    };
    rows.map(sample).collect()
});

/// Who hears whose gradients, and what they do with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheme {
    /// From 1 to [`SAMPLES`].
    pub nodes: usize,
    /// Each node sends to this many next ones. `None` is a parameter server, which hears all.
    pub degree: Option<usize>,
    /// Whether a node averages what it hears with its own gradient, and the loss is the whole
    /// epoch's. The published code sums the others' alone, and takes the epoch's last losses.
    pub averaged: bool,
    /// Whether each run draws new blobs. The published code makes the same ones every time.
    pub fresh_data: bool,
}

/// One run to convergence.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Convergence {
    /// Steps until the epoch loss changed by less than 10⁻⁵, or 40,000.
    pub steps: usize,
    /// Simulated seconds of processing.
    pub processing: f64,
    /// The last epoch's mean squared error.
    pub loss: f64,
}

impl Scheme {
    /// Trains once. Equal seeds give every scheme the same data and initial weights.
    pub fn run(&self, seed: u64) -> Convergence {
        let mut random = Pcg64::seed_from_u64(seed);
        let fresh = self.fresh_data.then(|| blobs(&mut random));
        let data = fresh.as_deref().unwrap_or(&BLOBS);
        let epoch = SAMPLES / self.nodes;
        let shard = |node: usize| match node + 1 == self.nodes {
            true => &data[node * epoch..],
            false => &data[node * epoch..][..epoch],
        };
        let mut weights = vec![random.random::<Vector>(); self.nodes];
        let mut gradients = vec![Vector::default(); self.nodes];
        let mut losses = Vec::with_capacity(SAMPLES);
        let mut run = Convergence {
            steps: 0,
            processing: 0.0,
            loss: f64::INFINITY,
        };
        while run.steps < MOST_STEPS {
            for (node, gradient) in gradients.iter_mut().enumerate() {
                let Sample { features, label } = shard(node)[run.steps % shard(node).len()];
                let score: f64 = weights[node].iter().zip(features).map(|(w, x)| w * x).sum();
                let error = 1.0 / (1.0 + (-score).exp()) - label;
                *gradient = features.map(|feature| error * feature);
                losses.push(error * error);
            }
            self.apply(&gradients, &mut weights);
            run.processing += slowest_of(self.nodes, &mut random);
            run.steps += 1;
            if run.steps.is_multiple_of(epoch) {
                let counted = &losses[if self.averaged {
                    0
                } else {
                    losses.len() - epoch
                }..];
                let loss = counted.iter().sum::<f64>() / counted.len() as f64;
                if (std::mem::replace(&mut run.loss, loss) - loss).abs() < TOLERANCE {
                    break;
                }
                losses.clear();
            }
        }
        run
    }

    fn apply(&self, gradients: &[Vector], weights: &mut [Vector]) {
        let hears_itself = self.averaged || self.degree.is_none() || self.nodes == 1;
        let distances = usize::from(!hears_itself)..self.degree.unwrap_or(self.nodes - 1) + 1;
        let rate = LEARNING_RATE
            / if self.averaged {
                distances.len() as f64
            } else {
                1.0
            };
        for (node, own) in weights.iter_mut().enumerate() {
            for distance in distances.clone() {
                let heard = gradients[(node + self.nodes - distance) % self.nodes];
                own.iter_mut().zip(heard).for_each(|(w, g)| *w -= rate * g);
            }
        }
    }
}

/// The greatest of `count` processing times, from one draw.
fn slowest_of(count: usize, random: &mut Pcg64) -> f64 {
    let mut quantile = random.random::<f64>().powf(1.0 / count as f64);
    let bin = PROCESSING.iter().position(|share| {
        quantile -= share;
        quantile < 0.0
    });
    FASTEST + 1e-6 * bin.unwrap_or(PROCESSING.len() - 1) as f64
}

/// Two shuffled blobs of deviation 2.5 around centres in [−10, 10)², as scikit-learn draws them.
fn blobs(random: &mut Pcg64) -> Vec<Sample> {
    let centres = [(); 2].map(|()| [(); 2].map(|()| random.random_range(-10.0..10.0)));
    let mut sample = |index: usize| {
        let mut near = |centre: f64| centre + 2.5 * random.sample::<f64, _>(StandardNormal);
        let [x, y] = centres[index % 2];
        Sample {
            features: [near(x), near(y), 1.0],
            label: (index % 2) as f64,
        }
    };
    let mut samples: Vec<Sample> = (0..SAMPLES).map(&mut sample).collect();
    samples.shuffle(random);
    samples
}
