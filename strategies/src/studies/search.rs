//! Model search with batching and a bandit (TuPAQ; Sparks et al., 2015).
//!
//! The candidates are linear classifiers on a grid of step sizes and penalties, trained by full-batch
//! descent with the rows shared among the ranks. Batching stacks their weights, so that one scan of
//! the data is one wide product for all. The bandit stops those that lag behind the best.

use std::ops::Range;

use dmlbench_kernels::Sgd;

use super::support::algebra::agree;
use super::support::{
    Input, Network, Sizes, Table, allreduce, count, momentum_rule, own_part, positive, require_room,
};
use super::{Study, Trial};
use crate::Result;
use crate::options::effect::{Idle, idle};

const SIZES: Sizes = Sizes {
    rows: 4096,
    columns: 256,
};
/// Of the generated features.
const LARGEST_SCALE: f32 = 4.0;

/// A grid search that trains many configurations in each scan of the data.
#[derive(clap::Args)]
pub struct Search {
    /// How the grid is searched
    #[arg(long, default_value = "tupaq")]
    method: Method,
    #[command(flatten)]
    input: Input,
    /// The grid's side: it has this many step sizes, and as many penalties
    #[arg(long, value_name = "N", default_value = "5", value_parser = count(64))]
    grid: usize,
    /// Scans of the data for each configuration that is not dropped
    #[arg(long, value_name = "N", default_value = "60", value_parser = count(1 << 20))]
    scans: usize,
    /// Scans between the bandit's decisions
    #[arg(long, value_name = "N", default_value = "2", value_parser = count(1 << 20))]
    period: usize,
    /// The bandit drops a configuration whose error exceeds the best by this share
    #[arg(long, default_value = "0.5", value_parser = positive)]
    slack: f64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Method {
    /// Batching and the bandit
    Tupaq,
    /// All configurations in each scan
    Batched,
    /// One configuration in each scan, and the bandit
    Bandit,
    /// One configuration after another
    Sequential,
}

/// A configuration, and how far it has come.
#[derive(Debug, PartialEq)]
struct Candidate {
    rule: Sgd,
    /// Weights, then biases.
    parameters: Vec<f32>,
    velocity: Vec<f32>,
    error: f64,
}

/// This rank's share of the training and validation rows, and how many all ranks have.
struct Shares {
    train: (Table, usize),
    validation: (Table, usize),
}

impl Study for Search {
    const NAME: &str = "search";
    const ABOUT: &str =
        "TuPAQ: many configurations per data scan with bandit elimination, against grid search";
    const BASELINE: &str = "sequential";

    fn check(&self, _: usize) -> Result<()> {
        let Sizes { rows, columns } = self.input.check_labelled(SIZES)?;
        require_room("the samples", &[rows, columns.max(self.grid * self.grid)])
    }

    fn idle_flags(&self) -> Vec<Idle> {
        let drops = matches!(self.method, Method::Tupaq | Method::Bandit);
        idle(&[(&["period", "slack"], drops, "--method tupaq or bandit")])
    }

    fn run(&self, trial: &mut Trial) -> Result<()> {
        let shares = self.shares(trial)?;
        let (survivors, scans) = trial.time(|trial| self.search(trial, &shares))?;
        let best = least_error(&survivors);
        trial.report("test_accuracy", "1", 1.0 - best);
        trial.report("model_scans", "1", scans as f64);

        let winner = survivors
            .iter()
            .find(|candidate| candidate.error == best)
            .expect("the best is never dropped");
        let mut alone = [Candidate::new(winner.rule, &shares.train.0)];
        train(trial, &shares, &mut alone, self.scans)?;
        trial.verify(
            agree(&winner.parameters, &alone[0].parameters, 1e-2),
            "the winner is not what training it alone gives",
        )
    }
}

impl Search {
    fn shares(&self, trial: &Trial) -> Result<Shares> {
        let mut tables = self.input.tables(SIZES, trial.seed)?;
        if self.input.is_generated() {
            tables.iter_mut().for_each(spread_scales);
        }
        let [train, validation] =
            tables.map(|all| (all.select(own_part(all.rows(), trial.comm)), all.rows()));
        Ok(Shares { train, validation })
    }

    /// The candidates that were trained to the end, and the scans that all candidates took.
    fn search(&self, trial: &mut Trial, shares: &Shares) -> Result<(Vec<Candidate>, usize)> {
        let spaced = |from: f64, to: f64| {
            (0..self.grid)
                .map(move |at| from * (to / from).powf((at as f64 + 0.5) / self.grid as f64))
        };
        let rules = itertools::iproduct!(spaced(1e-3, 1e1), spaced(1e-4, 1e2));
        let rules = rules.map(|(rate, penalty)| Sgd {
            weight_decay: penalty as f32,
            ..momentum_rule(rate)
        });
        let mut live: Vec<_> = rules
            .map(|rule| Candidate::new(rule, &shares.train.0))
            .collect();
        let batch = if matches!(self.method, Method::Tupaq | Method::Batched) {
            live.len()
        } else {
            1
        };
        let period = if matches!(self.method, Method::Tupaq | Method::Bandit) {
            self.period
        } else {
            self.scans
        };
        let mut model_scans = 0;
        for done in (0..self.scans).step_by(period) {
            if done > 0 {
                let allowed = (1.0 + self.slack) * least_error(&live);
                live.retain(|candidate| candidate.error <= allowed);
            }
            let scans = period.min(self.scans - done);
            live.chunks_mut(batch)
                .try_for_each(|together| train(trial, shares, together, scans))?;
            model_scans += scans * live.len();
        }
        Ok((live, model_scans))
    }
}

/// Gives the features variances that fall as 1/rank, as the principal components of images do.
/// With equal scales, the first step of any size is nearly the best model, and nothing is left to
/// search for.
fn spread_scales(table: &mut Table) {
    let scales =
        Vec::from_iter((1..=table.columns).map(|rank| LARGEST_SCALE / (rank as f32).sqrt()));
    for row in table.features.chunks_mut(table.columns) {
        row.iter_mut()
            .zip(&scales)
            .for_each(|(value, scale)| *value *= scale);
    }
}

impl Candidate {
    fn new(rule: Sgd, table: &Table) -> Self {
        let zeros = vec![0.0; (table.columns + 1) * table.classes];
        Self {
            rule,
            parameters: zeros.clone(),
            velocity: zeros,
            error: 1.0,
        }
    }
}

fn least_error(candidates: &[Candidate]) -> f64 {
    candidates
        .iter()
        .map(|candidate| candidate.error)
        .fold(1.0, f64::min)
}

/// Trains candidates as one wide layer, and measures their errors.
fn train(
    trial: &mut Trial,
    shares: &Shares,
    candidates: &mut [Candidate],
    scans: usize,
) -> Result<()> {
    let (
        Shares {
            train: (table, rows),
            validation,
        },
        device,
    ) = (shares, trial.device.as_mut());
    let (count, classes, weights) = (
        candidates.len(),
        table.classes,
        table.columns * table.classes,
    );
    let places = |index: usize| -> [Range<usize>; 2] {
        let bias = count * weights + index * classes;
        [index * weights..(index + 1) * weights, bias..bias + classes]
    };
    let mut stack = Network::new(&[table.columns, count * classes], 0)?;
    for (index, candidate) in candidates.iter().enumerate() {
        for (own, stacked) in places(index).into_iter().flatten().enumerate() {
            (stack.weights[stacked], stack.velocity[stacked]) =
                (candidate.parameters[own], candidate.velocity[own]);
        }
    }
    for _ in 0..scans {
        stack.differentiate(device, table, 1.0 / *rows as f32)?;
        allreduce(trial.comm, &mut stack.gradient)?;
        for (index, candidate) in candidates.iter().enumerate() {
            places(index)
                .into_iter()
                .try_for_each(|place| stack.descend(device, candidate.rule, place))?;
        }
    }
    let mut correct = validation
        .0
        .correct(&stack.logits(device, &validation.0)?, count);
    allreduce(trial.comm, &mut correct)?;
    for (index, candidate) in candidates.iter_mut().enumerate() {
        for (own, stacked) in places(index).into_iter().flatten().enumerate() {
            (candidate.parameters[own], candidate.velocity[own]) =
                (stack.weights[stacked], stack.velocity[stacked]);
        }
        candidate.error = 1.0 - correct[index] / validation.1 as f64;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use dmlbench_collectives::run_threads;

    use super::*;

    fn search(method: &str) -> (Vec<Candidate>, usize) {
        let options = Search::from_flags(&format!(
            "--rows 900 --columns 13 --grid 3 --scans 11 --method {method}"
        ))
        .unwrap();
        let all = run_threads(2, |comm| {
            let mut trial = Trial::on_cpu(comm, 1, 0)?;
            let shares = options.shares(&trial)?;
            Ok(options.search(&mut trial, &shares)?)
        });
        all.unwrap().remove(0)
    }

    #[test]
    fn batched_training_equals_separate_training_bit_for_bit() {
        let (grid, tupaq) = (search("sequential"), search("tupaq"));
        assert_eq!(search("batched"), grid);
        assert_eq!(search("bandit"), tupaq);
        assert!(tupaq.0.iter().all(|survivor| grid.0.contains(survivor)));
        assert!(grid.1 == 9 * 11 && tupaq.1 < grid.1 && least_error(&grid.0) < 0.2);
    }
}
