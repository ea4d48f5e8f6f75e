//! Which coordinates a round tries.

use rand::seq::SliceRandom;
use rand_pcg::Pcg64Mcg;

use super::priorities::{Priorities, Rule};
use super::problem::Move;

pub(super) struct Scheduler {
    random: Pcg64Mcg,
    /// Every coordinate in a random order, and how far the current pass has come.
    order: Vec<usize>,
    passed: usize,
    priorities: Option<Priorities>,
    /// Priorities take over after one pass, when each coordinate has a last change.
    first_pass: bool,
    picked: Vec<usize>,
    is_picked: Vec<bool>,
}

impl Scheduler {
    /// Without a rule, it only makes shuffled passes.
    pub(super) fn new(coordinates: usize, rule: Option<Rule>, mut random: Pcg64Mcg) -> Self {
        let mut order: Vec<usize> = (0..coordinates).collect();
        order.shuffle(&mut random);
        Self {
            random,
            order,
            passed: 0,
            priorities: rule.map(|rule| Priorities::new(coordinates, rule)),
            first_pass: true,
            picked: Vec::new(),
            is_picked: vec![false; coordinates],
        }
    }

    /// Up to `width` distinct coordinates.
    pub(super) fn schedule(&mut self, width: usize) -> &[usize] {
        self.picked.clear();
        while self.picked.len() < width.min(self.order.len()) {
            if self.passed == self.order.len() {
                self.order.shuffle(&mut self.random);
                (self.passed, self.first_pass) = (0, false);
            }
            let Some(priorities) = self.priorities.as_mut().filter(|_| !self.first_pass) else {
                let start = self.passed;
                self.passed = self.order.len().min(start + width);
                return &self.order[start..self.passed];
            };
            // The least priority's draws follow the shuffled pass. Independent draws would leave
            // some coordinates unseen for many passes.
            let coordinate = priorities.draw(&mut self.random).unwrap_or_else(|| {
                self.passed += 1;
                self.order[self.passed - 1]
            });
            if !std::mem::replace(&mut self.is_picked[coordinate], true) {
                priorities.withdraw(coordinate);
                self.picked.push(coordinate);
            }
        }
        for &coordinate in &self.picked {
            self.is_picked[coordinate] = false;
        }
        &self.picked
    }

    /// Takes note of the moves that a round found. One that the check then drops keeps its priority,
    /// and so is tried again.
    pub(super) fn learn(&mut self, moves: &[Move]) {
        if let Some(priorities) = &mut self.priorities {
            priorities.learn(moves);
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::keyed;

    #[test]
    fn what_moved_is_tried_next_and_nothing_starves() {
        let rule = Rule {
            least: 1e-12,
            memory: 0.0,
        };
        let mut scheduler = Scheduler::new(100, Some(rule), keyed::stream(0, 0));
        let moves = [3, 97].map(|coordinate| Move {
            coordinate,
            change: -0.5,
        });
        let first_pass = (0..10).flat_map(|_| scheduler.schedule(10).to_vec());
        assert!(first_pass.sorted().eq(0..100));
        let mut seen = Vec::new();
        for _ in 0..13 {
            scheduler.learn(&moves);
            let round = scheduler.schedule(10);
            assert!(round.len() == 10 && round.iter().all_unique());
            assert!(round.contains(&3) && round.contains(&97));
            seen.extend_from_slice(round);
        }
        assert_eq!(seen.into_iter().unique().count(), 100);
    }
}
