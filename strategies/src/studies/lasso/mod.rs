//! Lasso by schedule, push and pull (STRADS; Lee et al., 2014).
//!
//! Each round *schedules* some coordinates, the ranks *push* their rows' share of each one's dot
//! product with the residual, and all *pull* the sums and update those coordinates at once. Every
//! rank runs the same seeded scheduler, so a round costs one small allreduce.

mod scheduler;

use dmlbench_collectives::Communicator;
use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use super::support::{
    Input, Sizes, Sparse, allreduce, count, own_part, positive, require_room, share, total,
};
use super::{Study, Trial};
use crate::Result;
use crate::error::require;
use scheduler::Scheduler;

const SIZES: Sizes = Sizes {
    rows: 2000,
    columns: 20_000,
};
const ENTRIES_PER_COLUMN: usize = 25;
/// The objective is evaluated about this many times for each pass over the coordinates.
const CHECKS_PER_PASS: usize = 16;
const MOST_PASSES: usize = 150;
const ACTIVE_PASSES: usize = 20;

/// Lasso with a scheduler that picks coordinates that still move and do not interfere.
#[derive(clap::Args)]
pub struct Lasso {
    /// How a round's coordinates are picked
    #[arg(long, default_value = "strads")]
    method: Method,
    #[command(flatten)]
    input: Input,
    /// Coordinates tried in a round [default: the best found for the method]
    #[arg(long, value_name = "N", value_parser = count(1 << 20))]
    coordinates: Option<usize>,
    /// The correlation from which two columns may not share a round
    #[arg(long, default_value = "0.1", value_parser = share)]
    correlation: f64,
    /// The priority of a coordinate that did not move, in units of the squared penalty
    #[arg(long, default_value = "1e-5", value_parser = positive)]
    least_priority: f64,
    /// The L1 penalty, as a share of the least that makes every coefficient zero
    #[arg(long, default_value = "0.1", value_parser = positive)]
    penalty: f64,
    /// The target: this share of the initial distance to the optimal objective is left
    #[arg(long, default_value = "1e-3", value_parser = positive)]
    gap: f64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Method {
    /// By priority, dropping candidates that correlate with one already picked
    Strads,
    /// By priority alone
    Priority,
    /// In a random order, each once per pass
    Random,
}

impl Study for Lasso {
    const NAME: &str = "lasso";
    const ABOUT: &str =
        "STRADS: Lasso with priorities and dependency checks, against random scheduling";
    const BASELINE: &str = "random";
    const METRIC: &str = "time_to_target";

    fn check(&self, _: usize) -> Result<()> {
        require!(
            self.penalty < 1.0,
            "with a penalty of 1 or more, every coefficient stays zero"
        );
        require_room(
            "the matrix",
            &[self.input.check(SIZES)?.columns, ENTRIES_PER_COLUMN],
        )
    }

    fn run(&self, trial: &mut Trial) -> Result<()> {
        let (comm, problem) = (trial.comm, self.problem(trial)?);
        let (start, optimum) = (problem.objective_at_zero(), problem.optimum());
        let target = optimum + self.gap * (start - optimum);
        let mut solver = Solver::new(self, &problem, comm, trial.random(1));
        let rounds = (problem.columns.rows() / CHECKS_PER_PASS)
            .div_ceil(solver.scheduler.block)
            .max(1);
        let advance = |solver: &mut Solver| (0..rounds).try_for_each(|_| solver.round(comm));
        trial.pursue(
            &mut solver,
            (target, MOST_PASSES * CHECKS_PER_PASS),
            advance,
            |solver| solver.objective(comm),
        )?;
        trial.report("updates", "1", solver.updates as f64);
        trial.verify(
            solver.residual_is_true(),
            "the residual is not that of the coefficients",
        )
    }
}

/// Minimise ½‖response − Xβ‖² + penalty·‖β‖₁.
struct Problem {
    /// The columns of X, each of norm 1 or empty.
    columns: Sparse,
    response: Vec<f64>,
    penalty: f64,
}

impl Lasso {
    /// A file's response is 1 for its first class and −1 for the others.
    fn problem(&self, trial: &Trial) -> Result<Problem> {
        let (raw, response) = match self.input.matrix()? {
            Some((rows, labels)) => (
                rows.transposed(),
                labels
                    .iter()
                    .map(|&label| if label == 0 { 1.0 } else { -1.0 })
                    .collect(),
            ),
            None => generate(self.input.sizes(SIZES), &mut trial.random(0)),
        };
        let mut columns = Sparse::new(raw.columns);
        for column in (0..raw.rows()).map(|column| raw.row(column)) {
            let norm = column
                .iter()
                .map(|entry| f64::from(entry.1).powi(2))
                .sum::<f64>()
                .sqrt();
            columns.push(
                column
                    .iter()
                    .map(|&(row, value)| (row, (f64::from(value) / norm) as f32)),
            );
        }
        let slopes = (0..columns.rows()).map(|column| dot(columns.row(column), &response).abs());
        let penalty = self.penalty * slopes.fold(0.0, f64::max);
        Ok(Problem {
            columns,
            response,
            penalty,
        })
    }
}

/// As in the paper, one column in ten nearly repeats the one before it. One in 200 matters.
fn generate(sizes: Sizes, random: &mut Pcg64Mcg) -> (Sparse, Vec<f64>) {
    let mut response: Vec<f64> = (0..sizes.rows)
        .map(|_| random.random_range(-0.1..0.1))
        .collect();
    let (mut columns, mut entries) = (Sparse::new(sizes.rows), [(0, 0.0); ENTRIES_PER_COLUMN]);
    for column in 0..sizes.columns {
        let repeats = column > 0 && random.random_ratio(1, 10);
        for (row, value) in &mut entries {
            let fresh = random.random_range(0.01..1.0f32);
            *value = if repeats {
                0.8 * *value + 0.2 * fresh
            } else {
                fresh
            };
            *row = if repeats {
                *row
            } else {
                random.random_range(0..sizes.rows as u32)
            };
        }
        columns.push(entries);
        if column % 200 == 0 {
            subtract(
                &mut response,
                random.random_range(-2.0..2.0),
                columns.row(column),
            );
        }
    }
    (columns, response)
}

fn dot(column: &[(u32, f32)], residual: &[f64]) -> f64 {
    column
        .iter()
        .map(|&(row, value)| f64::from(value) * residual[row as usize])
        .sum()
}

fn subtract(residual: &mut [f64], change: f64, column: &[(u32, f32)]) {
    if change != 0.0 {
        column
            .iter()
            .for_each(|&(row, value)| residual[row as usize] -= change * f64::from(value));
    }
}

fn squares(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum()
}

impl Problem {
    fn objective_at_zero(&self) -> f64 {
        squares(&self.response) / 2.0
    }

    fn objective(&self, squared_residual: f64, coefficients: &[f64]) -> f64 {
        squared_residual / 2.0
            + self.penalty * coefficients.iter().map(|value| value.abs()).sum::<f64>()
    }

    /// Moves a coefficient to its best value, given its column's dot product with the residual.
    fn minimise(&self, coefficient: &mut f64, slope: f64) -> f64 {
        let free = *coefficient + slope;
        let change = free - free.clamp(-self.penalty, self.penalty) - *coefficient;
        *coefficient += change;
        change
    }

    /// The objective at which one coordinate after another stops improving it. Between full passes,
    /// only the coefficients that are not zero are visited.
    fn optimum(&self) -> f64 {
        let (mut residual, mut coefficients) =
            (self.response.clone(), vec![0.0; self.columns.rows()]);
        let (mut best, mut visited) = (self.objective_at_zero(), Vec::new());
        for _ in 0..MOST_PASSES {
            visited.clear();
            visited.extend(0..coefficients.len());
            for _ in 0..ACTIVE_PASSES {
                visited.retain(|&index| {
                    let column = self.columns.row(index);
                    let change = self.minimise(&mut coefficients[index], dot(column, &residual));
                    subtract(&mut residual, change, column);
                    coefficients[index] != 0.0
                });
            }
            let before =
                std::mem::replace(&mut best, self.objective(squares(&residual), &coefficients));
            if before - best <= 1e-7 * best {
                break;
            }
        }
        best
    }
}

/// One rank's rows, and its copy of the coefficients.
struct Solver<'a> {
    problem: &'a Problem,
    scheduler: Scheduler<'a>,
    rows: std::ops::Range<usize>,
    own_columns: Sparse,
    residual: Vec<f64>,
    coefficients: Vec<f64>,
    slopes: Vec<f64>,
    updates: usize,
}

impl<'a> Solver<'a> {
    fn new(options: &Lasso, problem: &'a Problem, comm: &Communicator, random: Pcg64Mcg) -> Self {
        let rows = own_part(problem.response.len(), comm);
        let mut own_columns = Sparse::new(rows.len());
        for column in 0..problem.columns.rows() {
            let own = problem
                .columns
                .row(column)
                .iter()
                .filter(|entry| rows.contains(&(entry.0 as usize)));
            own_columns.push(own.map(|&(row, value)| (row - rows.start as u32, value)));
        }
        Self {
            problem,
            scheduler: Scheduler::new(options, &problem.columns, problem.penalty, random),
            residual: problem.response[rows.clone()].to_vec(),
            coefficients: vec![0.0; own_columns.rows()],
            rows,
            own_columns,
            slopes: Vec::new(),
            updates: 0,
        }
    }

    fn round(&mut self, comm: &Communicator) -> Result<()> {
        let picked = self.scheduler.schedule();
        self.slopes.clear();
        self.slopes.extend(
            picked
                .iter()
                .map(|&column| dot(self.own_columns.row(column), &self.residual)),
        );
        allreduce(comm, &mut self.slopes)?;
        for (&column, slope) in picked.iter().zip(&mut self.slopes) {
            *slope = self
                .problem
                .minimise(&mut self.coefficients[column], *slope);
            subtract(&mut self.residual, *slope, self.own_columns.row(column));
        }
        self.updates += picked.len();
        self.scheduler.learn(&self.slopes);
        Ok(())
    }

    fn objective(&self, comm: &Communicator) -> Result<f64> {
        let [squared_residual] = total(comm, [squares(&self.residual)])?;
        let objective = self.problem.objective(squared_residual, &self.coefficients);
        Ok(if objective > 1e6 * self.problem.objective_at_zero() {
            f64::INFINITY
        } else {
            objective
        })
    }

    /// A run that diverged has no residual to check.
    fn residual_is_true(&self) -> bool {
        let mut fresh = self.problem.response[self.rows.clone()].to_vec();
        for (column, &coefficient) in self.coefficients.iter().enumerate() {
            subtract(&mut fresh, coefficient, self.own_columns.row(column));
        }
        let size = squares(&self.coefficients).sqrt() + self.problem.objective_at_zero().sqrt();
        !size.is_finite()
            || fresh
                .iter()
                .zip(&self.residual)
                .all(|(a, b)| (a - b).abs() <= 1e-8 * size)
    }
}

#[cfg(test)]
mod tests {
    use dmlbench_collectives::run_threads;

    use super::*;

    /// The objective after each of 300 rounds.
    fn objectives(flags: &str, ranks: usize) -> Vec<f64> {
        let options =
            Lasso::from_flags(&format!("--rows 60 --columns 400 --penalty 0.02 {flags}")).unwrap();
        let all = run_threads(ranks, |comm| {
            let trial = Trial::on_cpu(comm, 1, 3)?;
            let problem = options.problem(&trial)?;
            let mut solver = Solver::new(&options, &problem, comm, trial.random(1));
            let steps = (0..300).map(|_| solver.round(comm).and_then(|()| solver.objective(comm)));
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
        assert!(!rises(&objectives("--coordinates 5 --correlation 0.24", 2)));
        assert!(!rises(&objectives(
            "--coordinates 200 --correlation 0.005",
            2
        )));
        assert!(rises(&objectives("--coordinates 200 --method priority", 2)));
    }

    #[test]
    fn three_ranks_follow_one() {
        let (one, three) = (
            objectives("--coordinates 8 --method random", 1),
            objectives("--coordinates 8 --method random", 3),
        );
        assert!(
            one.iter()
                .zip(&three)
                .all(|(a, b)| (a - b).abs() < 1e-9 * a)
        );
        assert!(one[299] < 0.5 * one[0]);
    }
}
