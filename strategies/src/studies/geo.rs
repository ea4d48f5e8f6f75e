//! Learning across sites without moving the data (Cano et al., 2017).
//!
//! Each round reduces the gradient within every site, then among the G sites' leaders: 2(G − 1)
//! models cross the wide area. The baseline ships the data to the first site once, compressed, and
//! trains there. Both run the same full-batch descent on a linear classifier.

use std::time::Duration;

use dmlbench_collectives::{Algorithm, Collective, Communicator, Link};

use super::support::algebra::agree;
use super::support::{
    Input, Network, Sizes, Table, allreduce, count, momentum_rule, own_part, part, positive,
    require_room, total,
};
use super::{Study, Trial};
use crate::Result;
use crate::error::require;

const SIZES: Sizes = Sizes {
    rows: 16_384,
    columns: 256,
};
const ROWS_TAG: u16 = 0;

/// Training on data that lies at several sites, with a slow link between them.
#[derive(clap::Args)]
pub struct Geo {
    /// What crosses the wide area
    #[arg(long, default_value = "distributed")]
    method: Method,
    #[command(flatten)]
    input: Input,
    /// Sites, which share the ranks equally
    #[arg(long, value_name = "N", default_value = "2", value_parser = count(1 << 16))]
    sites: usize,
    /// Each site's rate to the others
    #[arg(long, value_name = "RATE", default_value = "100Mbit", value_parser = rate)]
    wan_rate: String,
    /// The one-way latency between sites
    #[arg(long, value_name = "TIME", default_value = "0.005")]
    wan_latency: f64,
    /// Steps of descent
    #[arg(long, value_name = "N", default_value = "20", value_parser = count(1 << 24))]
    rounds: usize,
    /// The step size
    #[arg(long, default_value = "0.1", value_parser = positive)]
    lr: f64,
}

fn rate(text: &str) -> dmlbench_collectives::Result<String> {
    Link::parse_rate(text).map(|_| text.to_owned())
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Method {
    /// One gradient from each site in every round
    Distributed,
    /// The data, once
    Centralized,
}

impl Study for Geo {
    const NAME: &str = "geo";
    const ABOUT: &str = "Geo-distributed learning: reduce within sites, then across them, against shipping the data";
    const BASELINE: &str = "centralized";

    fn check(&self, ranks: usize) -> Result<()> {
        let sites = self.sites;
        require!(
            sites > 1 && ranks.is_multiple_of(sites),
            "{ranks} ranks cannot form {sites} sites: there must be two or more, of equal size"
        );
        self.link()?;
        let Sizes { rows, columns } = self.input.check_labelled(SIZES)?;
        require_room("the samples", &[rows, columns])
    }

    fn run(&self, trial: &mut Trial) -> Result<()> {
        let (comm, [all, _]) = (trial.comm, self.input.tables(SIZES, trial.seed)?);
        let mut sites = Sites::connect(comm, self.sites, self.link()?)?;
        let mut own = all.select(own_part(all.rows(), comm));
        let packed = own.pack();
        let [movable] = total(
            comm,
            [if sites.is_first {
                0.0
            } else {
                packed.len() as f64
            }],
        )?;
        let mut network = Network::new(&[all.columns, all.classes], trial.seed)?;
        trial.mark_emulated();
        trial.time(|trial| match self.method {
            Method::Distributed => {
                self.descend(trial, &mut network, &own, all.rows(), &mut |gradient| {
                    sites.reduce(gradient)
                })
            }
            Method::Centralized => {
                sites.ship(packed, &mut own)?;
                match sites.is_first {
                    true => self.descend(trial, &mut network, &own, all.rows(), &mut |gradient| {
                        allreduce(&sites.local, gradient)
                    }),
                    false => Ok(()),
                }
            }
        })?;
        let [wide_area_bytes] = total(comm, [sites.wide_area_bytes as f64])?;
        trial.report("wide_area_bytes", "B", wide_area_bytes);
        let round_bytes = 2 * (self.sites - 1) * size_of_val(&network.weights[..]);
        trial.report("break_even_rounds", "1", movable / round_bytes as f64);
        if comm.rank() == 0 {
            let mut serial = Network::new(&[all.columns, all.classes], trial.seed)?;
            self.descend(trial, &mut serial, &all, all.rows(), &mut |_| Ok(()))?;
            trial.verify(
                agree(&network.weights, &serial.weights, 1e-3),
                "the weights are not those of serial training: is the step size stable?",
            )?;
        }
        Ok(())
    }
}

impl Geo {
    fn link(&self) -> Result<Link> {
        require!(
            (0.0..=60.0).contains(&self.wan_latency),
            "the latency must be from 0 to 60 s"
        );
        Ok(Link {
            bandwidth: Link::parse_rate(&self.wan_rate)?,
            latency: Duration::from_secs_f64(self.wan_latency),
        })
    }

    fn descend(
        &self,
        trial: &mut Trial,
        network: &mut Network,
        own: &Table,
        all_rows: usize,
        reduce: &mut dyn FnMut(&mut [f32]) -> Result<()>,
    ) -> Result<()> {
        for _ in 0..self.rounds {
            network.differentiate(trial.device.as_mut(), own, 1.0 / all_rows as f32)?;
            reduce(&mut network.gradient)?;
            network.descend(
                trial.device.as_mut(),
                momentum_rule(self.lr),
                0..network.weights.len(),
            )?;
        }
        Ok(())
    }
}

/// One rank's view of the sites.
struct Sites {
    local: Communicator,
    /// Among the leaders, which are each site's first rank.
    wide: Option<Communicator>,
    count: usize,
    is_first: bool,
    wide_area_bytes: u64,
}

impl Sites {
    fn connect(comm: &Communicator, count: usize, link: Link) -> Result<Self> {
        let size = comm.ranks() / count;
        let local = comm.subgroup(&Vec::from_iter(part(
            comm.ranks(),
            comm.rank() / size,
            count,
        )))?;
        let leaders = Vec::from_iter((0..comm.ranks()).step_by(size));
        let wide = (local.rank() == 0)
            .then(|| comm.subgroup(&leaders)?.with_link(link))
            .transpose()?;
        Ok(Self {
            local,
            wide,
            count,
            is_first: comm.rank() < size,
            wide_area_bytes: 0,
        })
    }

    fn reduce(&mut self, gradient: &mut [f32]) -> Result<()> {
        self.local.run(
            &Collective::reduce(Algorithm::AUTO, 0),
            (&mut *gradient).into(),
        )?;
        if let Some(wide) = &self.wide {
            // Both send 2(G − 1) models in the fewest rounds: one for two sites, and two for more.
            let algorithm = if self.count == 2 { "mesh" } else { "ps" }.parse()?;
            let before = wide.traffic().bytes;
            wide.run(
                &Collective::allreduce(algorithm).segment(None),
                (&mut *gradient).into(),
            )?;
            self.wide_area_bytes += wide.traffic().bytes - before;
        }
        Ok(self
            .local
            .run(&Collective::broadcast(Algorithm::AUTO, 0), gradient.into())?)
    }

    /// Each rank's rows go, through both leaders, to the rank in its position at the first site.
    fn ship(&mut self, packed: Vec<u8>, own: &mut Table) -> Result<()> {
        let local = &self.local;
        match (&self.wide, self.is_first) {
            (None, false) => local.post(0, ROWS_TAG, packed)?,
            (None, true) => {
                (1..self.count).try_for_each(|_| own.unpack(&local.fetch(Some(0), ROWS_TAG)?.1))?
            }
            (Some(wide), false) => {
                let others =
                    (1..local.ranks()).map(|rank| Ok(local.fetch(Some(rank), ROWS_TAG)?.1));
                for message in std::iter::once(Ok::<_, crate::Error>(packed)).chain(others) {
                    let message = message?;
                    self.wide_area_bytes += message.len() as u64;
                    wide.post(0, ROWS_TAG, message)?;
                }
            }
            (Some(wide), true) => {
                for (rank, site) in itertools::iproduct!(0..local.ranks(), 1..self.count) {
                    let (_, message) = wide.fetch(Some(site), ROWS_TAG)?;
                    if rank == 0 {
                        own.unpack(&message)?
                    } else {
                        local.post(rank, ROWS_TAG, message)?
                    }
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::studies::support::conduct;

    /// Every run checks its weights against serial training.
    #[test]
    fn both_methods_equal_serial_training_and_the_wide_area_carries_the_formula() {
        for (sites, ranks) in [(2, 2), (3, 6)] {
            let [distributed, centralized] = ["distributed", "centralized"].map(|method| {
                let flags = format!("--rows 401 --columns 7 --rounds 5 --wan-latency 0 --sites {sites} --method {method}");
                conduct::<Geo>(&flags, ranks, 1)
            });
            let round = (2 * (sites - 1) * (7 + 1) * 10 * 4) as f64;
            assert_eq!(distributed.figure("wide_area_bytes"), Some(5.0 * round));
            let break_even = centralized.figure("wide_area_bytes").unwrap() / round;
            assert_eq!(distributed.figure("break_even_rounds"), Some(break_even));
        }
    }
}
