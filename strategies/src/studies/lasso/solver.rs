//! One rank's part in the rounds: schedule, push and pull.

use std::ops::Range;

use dmlbench_collectives::Communicator;
use rand_pcg::Pcg64Mcg;

use super::conflicts::Conflicts;
use super::priorities::Rule;
use super::problem::{Move, Problem, dot, squares, subtract};
use super::scheduler::Scheduler;
use super::{Lasso, Method};
use crate::Result;
use crate::studies::support::{Sparse, allreduce, own_part, total};

/// An objective this many times the first has diverged.
const DIVERGED: f64 = 1e6;

/// One rank's rows, and its copy of the coefficients.
pub(super) struct Solver<'a> {
    problem: &'a Problem,
    scheduler: Scheduler,
    conflicts: Option<Conflicts<'a>>,
    rows: Range<usize>,
    own_columns: Sparse,
    residual: Vec<f64>,
    coefficients: Vec<f64>,
    slopes: Vec<f64>,
    moves: Vec<Move>,
    /// Coordinates tried so far, whether or not they moved.
    pub(super) updates: usize,
    pub(super) rounds: usize,
}

impl<'a> Solver<'a> {
    pub(super) fn new(
        options: &Lasso,
        problem: &'a Problem,
        comm: &Communicator,
        random: Pcg64Mcg,
    ) -> Self {
        let rows = own_part(problem.response.len(), comm);
        let mut own_columns = Sparse::new(rows.len());
        for column in 0..problem.coordinates() {
            let entries = problem.columns.row(column).iter();
            let own = entries.filter(|entry| rows.contains(&(entry.0 as usize)));
            own_columns.push(own.map(|&(row, value)| (row - rows.start as u32, value)));
        }
        let rule = (options.method != Method::Random).then(|| Rule {
            least: options.least_priority() * problem.penalty.powi(2),
            memory: if options.method == Method::Fading {
                options.memory
            } else {
                0.0
            },
        });
        Self {
            problem,
            scheduler: Scheduler::new(problem.coordinates(), rule, random),
            conflicts: matches!(options.method, Method::Strads | Method::Fading)
                .then(|| Conflicts::new(&problem.columns, options.correlation as f32)),
            residual: problem.response[rows.clone()].to_vec(),
            coefficients: vec![0.0; problem.coordinates()],
            rows,
            own_columns,
            slopes: Vec::new(),
            moves: Vec::new(),
            updates: 0,
            rounds: 0,
        }
    }

    pub(super) fn round(&mut self, comm: &Communicator, width: usize) -> Result<()> {
        let picked = self.scheduler.schedule(width);
        (self.updates, self.rounds) = (self.updates + picked.len(), self.rounds + 1);
        self.own_columns.prefetch(picked);
        let push = |&column: &usize| dot(self.own_columns.row(column), &self.residual);
        self.slopes.clear();
        self.slopes.extend(picked.iter().map(push));
        allreduce(comm, &mut self.slopes)?;

        self.moves.clear();
        for (&coordinate, &slope) in picked.iter().zip(&self.slopes) {
            let change = self
                .problem
                .best_change(self.coefficients[coordinate], slope);
            if change != 0.0 {
                self.moves.push(Move { coordinate, change });
            }
        }
        self.scheduler.learn(&self.moves);
        if let Some(conflicts) = &mut self.conflicts {
            conflicts.drop_dependent(&mut self.moves);
        }
        for &Move { coordinate, change } in &self.moves {
            self.coefficients[coordinate] += change;
            subtract(&mut self.residual, change, self.own_columns.row(coordinate));
        }
        Ok(())
    }

    /// Infinite once the run has diverged.
    pub(super) fn objective(&self, comm: &Communicator) -> Result<f64> {
        let [squared_residual] = total(comm, [squares(&self.residual)])?;
        let objective = self.problem.objective(squared_residual, &self.coefficients);
        Ok(
            if objective <= DIVERGED * self.problem.objective_at_zero() {
                objective
            } else {
                f64::INFINITY
            },
        )
    }

    /// A run that diverged has no residual to check.
    pub(super) fn residual_is_true(&self) -> bool {
        let mut fresh = self.problem.response[self.rows.clone()].to_vec();
        for (column, &coefficient) in self.coefficients.iter().enumerate() {
            subtract(&mut fresh, coefficient, self.own_columns.row(column));
        }
        let size = squares(&self.coefficients).sqrt() + self.problem.objective_at_zero().sqrt();
        let mut pairs = fresh.iter().zip(&self.residual);
        !size.is_finite() || pairs.all(|(a, b)| (a - b).abs() <= 1e-8 * size)
    }
}

#[cfg(test)]
mod tests {
    use dmlbench_collectives::run_threads;

    use super::*;
    use crate::studies::{Study, Trial};

    /// The objective after each of 300 rounds.
    fn objectives(flags: &str, width: usize, ranks: usize) -> Vec<f64> {
        let options =
            Lasso::from_flags(&format!("--rows 60 --columns 400 --penalty 0.02 {flags}")).unwrap();
        let all = run_threads(ranks, |comm| {
            let trial = Trial::on_cpu(comm, 1, 3)?;
            let problem = options.problem(&trial)?;
            let mut solver = Solver::new(&options, &problem, comm, trial.random(1));
            let steps = (0..300).map(|_| {
                solver.round(comm, width)?;
                solver.objective(comm)
            });
            Ok(steps.collect::<Result<Vec<_>>>()?)
        });
        all.unwrap().remove(0)
    }

    fn rises(objectives: &[f64]) -> bool {
        objectives
            .windows(2)
            .any(|pair| pair[1] > pair[0] * (1.0 + 1e-6))
    }

    #[test]
    fn the_objective_cannot_rise_while_correlations_sum_to_less_than_one() {
        assert!(!rises(&objectives("--correlation 0.24", 5, 2)));
        assert!(!rises(&objectives("--correlation 0.005", 200, 2)));
        assert!(!rises(&objectives(
            "--correlation 0.005 --method fading",
            200,
            2
        )));
        assert!(rises(&objectives("--method priority", 200, 2)));
    }

    #[test]
    fn three_ranks_follow_one() {
        let [one, three] = [1, 3].map(|ranks| objectives("--method random", 4, ranks));
        let mut pairs = one.iter().zip(&three);
        assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-9 * a));
        assert!(one[299] < 0.5 * one[0]);
    }
}
