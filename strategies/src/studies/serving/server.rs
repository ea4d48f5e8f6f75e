//! A recommender that keeps learning while it answers.

use super::ridge::{self, Online};
use super::{Method, Serving};
use crate::keyed;
use crate::studies::support::algebra::{dot, largest_at, vectorized};

/// Ratings whose errors are averaged before the server looks for drift.
const DRIFT_WINDOW: usize = 1000;
/// Passes of alternating least squares for the first model.
const FIRST_PASSES: usize = 10;

#[derive(Clone, Copy)]
pub(super) struct Rating {
    pub(super) user: usize,
    pub(super) item: usize,
    pub(super) value: f32,
}

pub(super) struct Server<'a> {
    options: &'a Serving,
    /// A vector for each user, and for each item.
    users: Vec<f32>,
    items: Vec<f32>,
    /// By user: the fit to the frozen items, unless only retraining changes the model.
    online: Vec<Online>,
    /// By user: the best item, while it is known.
    cache: Vec<Option<usize>>,
    scores: Vec<f32>,
    log: Vec<Rating>,
    /// Retraining reads this many of the latest ratings.
    memory: usize,
    recent_errors: (f64, usize),
    /// The least mean squared error of any window so far.
    least_error: f64,
    pub(super) retrainings: usize,
    pub(super) cache_hits: usize,
}

impl<'a> Server<'a> {
    pub(super) fn new(
        options: &'a Serving,
        (users, items): (usize, usize),
        history: &[Rating],
        seed: u64,
    ) -> Self {
        let mut server = Self {
            options,
            users: vec![0.0; users * options.factors],
            items: (0..items * options.factors)
                .map(|at| keyed::signed_unit(seed, at as u64))
                .collect(),
            online: Vec::new(),
            cache: vec![None; users],
            scores: vec![0.0; items],
            log: history.to_vec(),
            memory: history.len(),
            recent_errors: (0.0, 0),
            least_error: f64::INFINITY,
            retrainings: 0,
            cache_hits: 0,
        };
        server.retrain(FIRST_PASSES);
        server.retrainings = 0;
        server
    }

    /// The item that a user would rate highest.
    pub(super) fn recommend(&mut self, user: usize) -> usize {
        if let Some(item) = self.cache[user] {
            self.cache_hits += 1;
            return item;
        }
        let item = self.best_item(user);
        self.cache[user] = (self.options.method != Method::Uncached).then_some(item);
        item
    }

    pub(super) fn best_item(&mut self, user: usize) -> usize {
        let user = vector(&self.users, user, self.options.factors);
        vectorized(
            #[inline(always)]
            || {
                for (score, item) in self
                    .scores
                    .iter_mut()
                    .zip(self.items.chunks_exact(user.len()))
                {
                    *score = dot(user, item);
                }
            },
        );
        largest_at(&self.scores)
    }

    /// Learns from a rating, and returns the squared error of predicting it beforehand.
    pub(super) fn observe(&mut self, rating: Rating) -> f64 {
        let Serving {
            factors,
            period,
            drift,
            passes,
            ..
        } = *self.options;
        let (user, item) = (
            &mut self.users[rating.user * factors..][..factors],
            vector(&self.items, rating.item, factors),
        );
        let error = f64::from(rating.value - dot(user, item)).powi(2);
        self.log.push(rating);
        if self.options.method == Method::Retrain {
            if (self.log.len() - self.memory).is_multiple_of(period) {
                self.retrain(passes);
            }
            return error;
        }
        self.online[rating.user].learn(item, rating.value, user);
        self.cache[rating.user] = None;
        self.recent_errors = (self.recent_errors.0 + error, self.recent_errors.1 + 1);
        if self.recent_errors.1 == DRIFT_WINDOW {
            let mean = std::mem::take(&mut self.recent_errors).0 / DRIFT_WINDOW as f64;
            self.least_error = self.least_error.min(mean);
            if mean > (1.0 + drift) * self.least_error {
                self.retrain(passes);
            }
        }
        error
    }

    /// Alternating least squares on the latest ratings, from the current items.
    fn retrain(&mut self, passes: usize) {
        let (factors, ratings) = (
            self.options.factors,
            &self.log[self.log.len() - self.memory..],
        );
        let (mut by_user, mut by_item) = (
            vec![Vec::new(); self.cache.len()],
            vec![Vec::new(); self.scores.len()],
        );
        for rating in ratings {
            by_user[rating.user].push((rating.item, rating.value));
            by_item[rating.item].push((rating.user, rating.value));
        }
        let refit = |vectors: &mut [f32], lists: &[Vec<(usize, f32)>], others: &[f32]| {
            let rated = vectors
                .chunks_mut(factors)
                .zip(lists)
                .filter(|(_, list)| !list.is_empty());
            rated.for_each(|(own, list)| ridge::fit(own, samples(list, others, factors)));
        };
        for _ in 0..passes {
            refit(&mut self.users, &by_user, &self.items);
            refit(&mut self.items, &by_item, &self.users);
        }
        if self.options.method != Method::Retrain {
            self.online = by_user
                .iter()
                .map(|list| Online::new(factors, samples(list, &self.items, factors)))
                .collect();
        }
        self.cache.fill(None);
        self.retrainings += 1;
    }
}

fn vector(vectors: &[f32], index: usize, factors: usize) -> &[f32] {
    &vectors[index * factors..][..factors]
}

fn samples<'a>(
    list: &'a [(usize, f32)],
    vectors: &'a [f32],
    factors: usize,
) -> impl Iterator<Item = (&'a [f32], f32)> {
    list.iter()
        .map(move |&(other, value)| (vector(vectors, other, factors), value))
}
