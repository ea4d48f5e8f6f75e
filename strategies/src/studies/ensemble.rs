//! Distributed ensembles (Peteiro-Barral and Guijarro-Berdiñas, 2013).
//!
//! Each rank is a site that trains a perceptron on its own rows. Only the models travel, and their
//! predictions are combined by a fixed rule or by stacking: a linear classifier, trained on the
//! models' predictions for rows that each site held back.

use dmlbench_collectives::Communicator;
use rand::RngExt;
use rand::seq::SliceRandom;

use super::support::algebra::{largest_at, softmax};
use super::support::{
    Input, Network, Sizes, Table, count, from_message, momentum_rule, positive, require_room,
    share, to_message,
};
use super::{Study, Trial};
use crate::Result;

const SIZES: Sizes = Sizes {
    rows: 4096,
    columns: 784,
};
const BATCH: usize = 32;
/// Under stacking, a site holds back one row in this many.
const HELD_BACK: usize = 8;
const STACKING_EPOCHS: usize = 10;
const MODEL_TAG: u16 = 0;
const ROWS_TAG: u16 = 1;

/// Sites that train alone, and combine their predictions.
#[derive(clap::Args)]
pub struct Ensemble {
    /// How the sites' knowledge is combined
    #[arg(long, default_value = "sum")]
    method: Method,
    #[command(flatten)]
    input: Input,
    /// Hidden units of each perceptron
    #[arg(long, value_name = "N", default_value = "64", value_parser = count(1 << 16))]
    hidden: usize,
    /// Passes over a site's rows, or over all rows in one place
    #[arg(long, value_name = "N", default_value = "3", value_parser = count(1 << 16))]
    epochs: usize,
    /// The first step size, which falls linearly to zero [default: the method's best]
    #[arg(long, value_parser = positive)]
    lr: Option<f64>,
    /// The share of rows that lie at their class's own site; the others lie anywhere
    #[arg(long, default_value = "0", value_parser = share)]
    skew: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Method {
    /// The class with most votes; the sum rule breaks ties
    Vote,
    /// The largest sum of probabilities
    Sum,
    /// The largest product of probabilities
    Product,
    /// The largest probability of any model
    Max,
    /// A classifier of the models' probabilities
    Stacking,
    /// The first site's model alone
    OneSite,
    /// One model, after all rows are shipped to the first site
    Central,
}

/// What the first site ends with.
struct Committee {
    members: Vec<Network>,
    stacker: Option<Network>,
}

impl Study for Ensemble {
    const NAME: &str = "ensemble";
    const ABOUT: &str = "Distributed ensembles: voting rules and stacking, against one site and all data in one place";
    const BASELINE: &str = "central";

    fn check(&self, _: usize) -> Result<()> {
        let Sizes { rows, columns } = self.input.check_labelled(SIZES)?;
        require_room("the samples", &[rows.max(self.hidden), columns])
    }

    fn run(&self, trial: &mut Trial) -> Result<()> {
        let (comm, [all, test]) = (trial.comm, self.input.tables(SIZES, trial.seed)?);
        let mut random = trial.random(0);
        let mut site = |label: i32| {
            if random.random_bool(self.skew) {
                label as usize % comm.ranks()
            } else {
                random.random_range(0..comm.ranks())
            }
        };
        let mut own =
            all.select((0..all.rows()).filter(|&row| site(all.labels[row]) == comm.rank()));
        let packed = (self.method == Method::Central && comm.rank() > 0).then(|| own.pack());
        let mut committee = trial.time(|trial| match self.method {
            Method::Central | Method::OneSite => self.train_at_first_site(trial, &mut own, packed),
            _ => self.train_everywhere(trial, &own),
        })?;
        if comm.rank() == 0 {
            let votes = committee.votes(trial, &test)?;
            trial.verify(
                votes.features.iter().all(|value| value.is_finite()),
                "a model diverged: lower the step size",
            )?;
            let scores = match &mut committee.stacker {
                Some(stacker) => stacker.logits(trial.device.as_mut(), &votes)?,
                None => votes
                    .features
                    .chunks(votes.columns)
                    .flat_map(|votes| combine(self.method, votes, test.classes))
                    .collect(),
            };
            trial.report(
                "test_accuracy",
                "1",
                test.correct(&scores, 1)[0] / test.rows() as f64,
            );
        }
        Ok(())
    }
}

impl Ensemble {
    fn lr(&self) -> f64 {
        self.lr.unwrap_or(match self.method {
            Method::Vote | Method::Sum | Method::Product | Method::Max => 0.07,
            Method::Stacking | Method::OneSite => 0.05,
            Method::Central => 0.03,
        })
    }

    fn network(&self, trial: &Trial, table: &Table) -> Result<Network> {
        Network::new(
            &[table.columns, self.hidden, table.classes],
            trial.seed.wrapping_add(trial.comm.rank() as u64),
        )
    }

    /// Rows from several sites are shuffled again, since each site may have its own classes.
    fn fit(
        &self,
        trial: &mut Trial,
        mut network: Network,
        table: &Table,
        epochs: usize,
    ) -> Result<Network> {
        let mut order: Vec<usize> = (0..table.rows()).collect();
        let (mut random, steps, mut step) =
            (trial.random(1), epochs * order.len().div_ceil(BATCH), 0);
        for _ in 0..epochs {
            order.shuffle(&mut random);
            for rows in order.chunks(BATCH) {
                let (batch, device) = (table.select(rows.iter().copied()), trial.device.as_mut());
                network.differentiate(device, &batch, 1.0 / BATCH as f32)?;
                let rate = self.lr() * (1.0 - step as f64 / steps as f64);
                network.descend(device, momentum_rule(rate), 0..network.weights.len())?;
                step += 1;
            }
        }
        Ok(network)
    }

    fn train_at_first_site(
        &self,
        trial: &mut Trial,
        own: &mut Table,
        packed: Option<Vec<u8>>,
    ) -> Result<Committee> {
        let (comm, mut members) = (trial.comm, Vec::new());
        if self.method == Method::Central {
            gather_rows(comm, own, packed)?;
        }
        if comm.rank() == 0 {
            members.push(self.fit(trial, self.network(trial, own)?, own, self.epochs)?);
        }
        Ok(Committee {
            members,
            stacker: None,
        })
    }

    fn train_everywhere(&self, trial: &mut Trial, own: &Table) -> Result<Committee> {
        let (comm, stacks) = (trial.comm, self.method == Method::Stacking);
        let held_back = if stacks { own.rows() / HELD_BACK } else { 0 };
        let network = self.fit(
            trial,
            self.network(trial, own)?,
            &own.select(held_back..own.rows()),
            self.epochs,
        )?;
        // To stack, every site needs every model, for the rows that it held back.
        let wants_models = |rank: &usize| stacks || *rank == 0;
        for rank in (0..comm.ranks())
            .filter(wants_models)
            .filter(|&rank| rank != comm.rank())
        {
            comm.post(rank, MODEL_TAG, to_message(&network.weights))?;
        }
        let mut committee = Committee {
            members: Vec::new(),
            stacker: None,
        };
        for rank in (0..comm.ranks()).filter(|_| wants_models(&comm.rank())) {
            let mut member = self.network(trial, own)?;
            member.weights = if rank == comm.rank() {
                network.weights.clone()
            } else {
                from_message(&comm.fetch(Some(rank), MODEL_TAG)?.1)
            };
            committee.members.push(member);
        }
        if stacks {
            let mut votes = committee.votes(trial, &own.select(0..held_back))?;
            let packed = (comm.rank() > 0).then(|| votes.pack());
            gather_rows(comm, &mut votes, packed)?;
            if comm.rank() == 0 {
                committee.stacker =
                    Some(self.fit(trial, sum_rule(&votes)?, &votes, STACKING_EPOCHS)?);
            }
        }
        Ok(committee)
    }
}

/// Adds every other rank's `packed` rows to rank 0's table.
fn gather_rows(comm: &Communicator, table: &mut Table, packed: Option<Vec<u8>>) -> Result<()> {
    match packed {
        Some(packed) => Ok(comm.post(0, ROWS_TAG, packed)?),
        None => (1..comm.ranks())
            .try_for_each(|rank| table.unpack(&comm.fetch(Some(rank), ROWS_TAG)?.1)),
    }
}

/// A linear classifier of votes that starts as the sum rule.
fn sum_rule(votes: &Table) -> Result<Network> {
    let mut stacker = Network::new(&[votes.columns, votes.classes], 0)?;
    let confidence = 4.0 * votes.classes as f32 / votes.columns as f32;
    for (at, weight) in stacker.weights.iter_mut().enumerate() {
        *weight = if at / votes.columns == at % votes.classes {
            confidence
        } else {
            0.0
        };
    }
    Ok(stacker)
}

impl Committee {
    /// The rows with every member's probabilities as their features.
    fn votes(&mut self, trial: &mut Trial, table: &Table) -> Result<Table> {
        let (classes, columns) = (table.classes, self.members.len() * table.classes);
        let mut features = vec![0.0; table.rows() * columns];
        for (index, member) in self.members.iter_mut().enumerate() {
            let mut logits = member.logits(trial.device.as_mut(), table)?;
            for (row, logits) in features.chunks_mut(columns).zip(logits.chunks_mut(classes)) {
                softmax(logits);
                row[index * classes..][..classes].copy_from_slice(logits);
            }
        }
        Ok(Table {
            features,
            labels: table.labels.clone(),
            columns,
            classes,
        })
    }
}

/// Each class's score, from all members' probabilities for one row.
fn combine(method: Method, votes: &[f32], classes: usize) -> impl Iterator<Item = f32> {
    (0..classes).map(move |class| {
        let (members, shares) = (
            votes.chunks(classes),
            votes[class..].iter().step_by(classes).copied(),
        );
        match method {
            Method::Vote => {
                let tie_break = shares.sum::<f32>() / (members.len() + 1) as f32;
                members.filter(|member| largest_at(member) == class).count() as f32 + tie_break
            }
            Method::Product => shares.map(|share| share.max(f32::MIN_POSITIVE).ln()).sum(),
            Method::Max => shares.fold(0.0, f32::max),
            _ => shares.sum(),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::studies::support::conduct;

    fn accuracy(flags: &str, ranks: usize) -> f64 {
        let flags = format!("--rows 1200 --columns 24 --hidden 16 --lr 0.05 --method {flags}");
        conduct::<Ensemble>(&flags, ranks, 1)
            .figure("test_accuracy")
            .unwrap()
    }

    #[test]
    fn each_rule_picks_its_own_winner() {
        let votes = [
            0.40, 0.35, 0.24, 0.01, 0.40, 0.35, 0.24, 0.01, 0.0, 0.02, 0.30, 0.68,
        ];
        for (method, winner) in [
            (Method::Vote, 0),
            (Method::Sum, 0),
            (Method::Product, 2),
            (Method::Max, 3),
        ] {
            assert_eq!(
                largest_at(&Vec::from_iter(combine(method, &votes, 4))),
                winner,
                "{method:?}"
            );
        }
        let outvoted = [0.51, 0.49, 0.51, 0.49, 0.0, 1.0];
        let winner = |method| largest_at(&Vec::from_iter(combine(method, &outvoted, 2)));
        assert_eq!((winner(Method::Vote), winner(Method::Sum)), (0, 1));
    }

    #[test]
    fn on_one_site_every_rule_is_the_serial_model() {
        let serial = accuracy("central", 1);
        assert!(serial > 0.9);
        for method in ["vote", "sum", "product", "max", "one-site"] {
            assert_eq!(accuracy(method, 1), serial, "{method}");
        }
    }

    #[test]
    fn sites_that_lack_classes_gain_by_stacking_or_by_shipping() {
        let [alone, stacked, central] = ["one-site", "stacking", "central"]
            .map(|method| accuracy(&format!("{method} --skew 1"), 3));
        assert!(
            stacked > alone + 0.25 && central > 0.9,
            "{alone} {stacked} {central}"
        );
    }
}
