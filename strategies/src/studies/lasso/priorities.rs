//! Drawing coordinates in proportion to how much they have moved.

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use super::problem::Move;

const NEGLIGIBLE: f64 = 1e-12;
/// Keeps the sum of all priorities finite while a run diverges.
const MOST_PRIORITY: f64 = 1e200;

/// How a coordinate's priority follows from its changes.
#[derive(Clone, Copy)]
pub(super) struct Rule {
    /// What every coordinate has on top of its squared last change.
    pub(super) least: f64,
    /// The share of its old priority that a coordinate keeps when it is tried.
    pub(super) memory: f64,
}

/// Squared last changes, as the leaves of a binary tree of sums.
pub(super) struct Priorities {
    sums: Vec<f64>,
    /// The sum of what every coordinate has on top of its leaf.
    floor: f64,
    memory: f64,
    /// The coordinates of this round, with the priorities that they had.
    withdrawn: Vec<(usize, f64)>,
}

impl Priorities {
    pub(super) fn new(coordinates: usize, rule: Rule) -> Self {
        Self {
            sums: vec![0.0; 2 * coordinates],
            floor: rule.least * coordinates as f64,
            memory: rule.memory,
            withdrawn: Vec::new(),
        }
    }

    fn get(&self, coordinate: usize) -> f64 {
        self.sums[self.sums.len() / 2 + coordinate]
    }

    /// Keeps a coordinate from being drawn again in this round.
    pub(super) fn withdraw(&mut self, coordinate: usize) {
        let priority = self.get(coordinate);
        if priority > 0.0 {
            self.withdrawn.push((coordinate, priority));
            self.set(coordinate, 0.0);
        }
    }

    /// Ends a round.
    pub(super) fn learn(&mut self, moves: &[Move]) {
        while let Some((coordinate, old)) = self.withdrawn.pop() {
            // Far below the floor, a priority is not worth its place in the tree.
            if self.memory * old > NEGLIGIBLE * self.floor {
                self.set(coordinate, self.memory * old);
            }
        }
        for &Move { coordinate, change } in moves {
            let priority = self.get(coordinate) + change * change;
            self.set(coordinate, priority.min(MOST_PRIORITY));
        }
    }

    fn set(&mut self, coordinate: usize, priority: f64) {
        let mut node = self.sums.len() / 2 + coordinate;
        if self.sums[node] != priority {
            self.sums[node] = priority;
            while node > 1 {
                node /= 2;
                self.sums[node] = self.sums[2 * node] + self.sums[2 * node + 1];
            }
        }
    }

    /// A coordinate in proportion to its leaf, or none in proportion to the floor.
    pub(super) fn draw(&self, random: &mut Pcg64Mcg) -> Option<usize> {
        let (coordinates, mut node) = (self.sums.len() / 2, 1);
        let mut point = random.random::<f64>() * (self.sums[1] + self.floor);
        if point >= self.sums[1] {
            return None;
        }
        while node < coordinates {
            let right = point >= self.sums[2 * node];
            point -= if right { self.sums[2 * node] } else { 0.0 };
            node = 2 * node + usize::from(right);
        }
        Some(node - coordinates)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keyed;

    #[test]
    fn draws_follow_squared_changes_and_what_is_remembered() {
        let mut priorities = Priorities::new(
            5,
            Rule {
                least: 0.4,
                memory: 0.25,
            },
        );
        let moved = |coordinate, change| Move { coordinate, change };
        priorities.learn(&[moved(0, 2.0), moved(4, -2.0)]);
        priorities.withdraw(4);
        priorities.withdraw(2);
        priorities.learn(&[moved(2, 1.0)]);
        let (mut random, mut counts) = (keyed::stream(0, 0), [0f64; 6]);
        (0..80_000).for_each(|_| counts[priorities.draw(&mut random).unwrap_or(5)] += 1.0);
        let shares = counts.map(|count| (count / 1000.0).round());
        assert_eq!(shares, [40.0, 0.0, 10.0, 0.0, 10.0, 20.0]);
    }
}
