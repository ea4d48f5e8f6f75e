//! Goes through a step's lists in virtual time.
//!
//! Each stage has a host that launches, a stream of kernels, and a stream for each team.

use std::ops::Range;

use dmlbench_collectives::Operation;
use dmlbench_collectives::simulation::nccl::{Fabric, Spread};

use super::kernels::{Device, Price};
use super::step::{Call, Line, Stage};
use super::{Constant, GpuCluster, Part, Parts, Step, Timing};

/// A microbatch that neither starts the gradient nor completes it, wherever any are skipped.
const TYPICAL: Option<isize> = Some(1);

#[derive(Clone)]
struct Prices {
    kernels: Vec<Price>,
    /// Each with the seconds for which it stalls kernels.
    calls: Vec<(Price, f64)>,
    launch: f64,
    lead: f64,
}

/// One stage, on its way.
struct Walker<'a> {
    stage: &'a Stage,
    prices: &'a Prices,
    next_run: usize,
    /// The stream of kernels, and the host.
    now: f64,
    host: f64,
    /// When each team's stream is free.
    streams: Vec<f64>,
    /// When each request ends.
    ends: Vec<(f64, Part)>,
    /// By closed body.
    known: Vec<Option<(f64, Parts)>>,
    /// Of the run at hand, of all, and of a typical microbatch.
    spent: Parts,
    total: Parts,
    typical: Parts,
}

/// When each mailbox gets each microbatch's message.
struct Arrivals {
    times: Vec<Option<f64>>,
    microbatches: usize,
}

impl Arrivals {
    fn at(&mut self, mailbox: u32, microbatch: usize) -> &mut Option<f64> {
        &mut self.times[mailbox as usize * self.microbatches + microbatch]
    }
}

impl Step {
    /// Its time on `cluster`.
    pub fn time(&self, cluster: &GpuCluster) -> Timing {
        self.time_slowed(cluster, 0..0, 1.0)
    }

    /// The same, where the kernels of some stages take `factor` times as long.
    pub(super) fn time_slowed(
        &self,
        cluster: &GpuCluster,
        slow: Range<usize>,
        factor: f64,
    ) -> Timing {
        let prices = self.prices(cluster);
        let mut slowed = prices.clone();
        (slowed.kernels.iter_mut()).for_each(|price| price.seconds *= factor);
        let of = |index| {
            if slow.contains(&index) {
                &slowed
            } else {
                &prices
            }
        };
        let stages = self.stages.iter().enumerate();
        let mut walkers =
            Vec::from_iter(stages.map(|(index, stage)| Walker::new(stage, of(index))));
        let mut arrivals = Arrivals {
            times: vec![None; self.mailboxes.values.len() * self.microbatches],
            microbatches: self.microbatches,
        };
        let mut moved = true;
        while std::mem::take(&mut moved) {
            (walkers.iter_mut()).for_each(|walker| moved |= walker.advance(&mut arrivals));
            walkers.reverse();
        }
        let has_ended = |walker: &Walker| walker.next_run == walker.stage.runs.len();
        assert!(walkers.iter().all(has_ended), "lists cannot deadlock");

        let most = |of: fn(&Walker) -> f64| walkers.iter().map(of).fold(0.0, f64::max);
        let (period, skipped) = (most(|walker| walker.typical.busy()), self.skipped as f64);
        let seconds =
            most(|walker| walker.now) + skipped * period + cluster[Constant::StepOverhead];
        (walkers.iter_mut()).for_each(|walker| walker.total.add(&walker.typical, skipped));
        let totals = walkers.iter().map(|walker| walker.total);
        let mut parts = (totals.max_by(|a, b| a.busy().total_cmp(&b.busy()))).unwrap_or_default();
        parts[Part::Host] += cluster[Constant::StepOverhead];
        parts[Part::Bubble] = (seconds - parts.busy()).max(0.0);
        parts[Part::Stragglers] = seconds * cluster.straggling(self.gpus);
        Timing {
            seconds: seconds + parts[Part::Stragglers],
            parts,
            period,
        }
    }

    fn prices(&self, cluster: &GpuCluster) -> Prices {
        let device = Device {
            cluster,
            software: self.software,
            has_dropout: self.has_dropout,
        };
        let fabric = cluster.fabric(self.rail);
        let call = |call: &Call| {
            let gradient = || self.software.arithmetic.gradient_bytes(cluster);
            let bytes = call.len as f64 * call.size.map_or_else(gradient, |size| size as f64);
            let price = Price {
                seconds: call.seconds(&fabric, bytes),
                launches: 1.0,
                part: call.part,
            };
            let exposed = match call.is_once_a_step {
                true => Constant::GradientsExposed,
                false => Constant::LayersExposed,
            };
            (price, price.seconds * cluster[exposed])
        };
        Prices {
            kernels: Vec::from_iter(
                self.kernels
                    .values
                    .iter()
                    .map(|&launch| device.price(launch)),
            ),
            calls: self.calls.values.iter().map(call).collect(),
            launch: cluster[Constant::Launch],
            lead: cluster[Constant::Lead],
        }
    }
}

impl Call {
    fn seconds(&self, fabric: &Fabric, bytes: f64) -> f64 {
        let of = |operation, spread| {
            (fabric.seconds(operation, spread, bytes)).expect("lists have no other collectives")
        };
        let Spread { ranks, nodes } = self.spread;
        match self.operation {
            // As in Megatron, ranks that hold the same values each send a part, and gather them.
            Operation::Sendrecv if nodes > 1 => {
                fabric.send(true, bytes / ranks as f64)
                    + of(Operation::Allgather, Spread { ranks, nodes: 1 })
            }
            Operation::Sendrecv => fabric.send(false, bytes),
            operation => of(operation, self.spread),
        }
    }
}

impl<'a> Walker<'a> {
    fn new(stage: &'a Stage, prices: &'a Prices) -> Self {
        Self {
            stage,
            prices,
            next_run: 0,
            now: 0.0,
            host: 0.0,
            streams: vec![0.0; stage.teams],
            ends: vec![(0.0, Part::Bubble); stage.requests],
            known: vec![None; stage.bodies.len()],
            spent: Parts::default(),
            total: Parts::default(),
            typical: Parts::default(),
        }
    }

    /// Goes on until it needs a message that is not sent yet. Says whether it moved.
    fn advance(&mut self, arrivals: &mut Arrivals) -> bool {
        let (first, stage) = (self.next_run, self.stage);
        while let Some(run) = stage.runs.get(self.next_run) {
            let (body, start) = (&stage.bodies[run.body], self.now);
            let microbatch = run.microbatch.unwrap_or(0) as usize;
            if let Some((seconds, parts)) = self.known[run.body] {
                (self.now, self.spent) = (start + seconds, parts);
            } else {
                // Only a body of nothing but waits has any.
                for line in &body.lines {
                    match *line {
                        Line::Await(mailbox) if arrivals.at(mailbox, microbatch).is_none() => {
                            return self.next_run > first;
                        }
                        Line::Await(_) => {}
                        _ => break,
                    }
                }
                (self.host, self.spent) = (start, Parts::default());
                (body.lines.iter()).for_each(|&line| self.run(line, microbatch, arrivals));
                self.known[run.body] = body.is_closed.then_some((self.now - start, self.spent));
            }
            self.total.add(&self.spent, 1.0);
            if run.microbatch == TYPICAL {
                self.typical.add(&self.spent, 1.0);
            }
            self.next_run += 1;
        }
        self.next_run > first
    }

    fn run(&mut self, line: Line, microbatch: usize, arrivals: &mut Arrivals) {
        match line {
            Line::Kernel(kernel) => self.occupy(self.prices.kernels[kernel as usize]),
            Line::Start {
                call,
                team,
                request,
            } => {
                let (price, stall) = self.prices.calls[call as usize];
                self.launch(price.launches);
                let stream = &mut self.streams[team as usize];
                *stream = stream.max(self.now) + price.seconds;
                self.ends[request as usize] = (*stream, price.part);
                self.until(self.now + stall, price.part);
            }
            Line::Wait(request) => {
                let (end, part) = self.ends[request as usize];
                self.until(end, part);
            }
            Line::Send { call, mailbox } => {
                self.occupy(self.prices.calls[call as usize].0);
                *arrivals.at(mailbox, microbatch) = Some(self.now);
            }
            Line::Await(mailbox) => {
                self.until(
                    arrivals.at(mailbox, microbatch).unwrap_or(0.0),
                    Part::Bubble,
                );
            }
        }
    }

    fn occupy(&mut self, price: Price) {
        self.launch(price.launches);
        self.until(self.now + price.seconds, price.part);
    }

    fn launch(&mut self, launches: f64) {
        self.host = self.host.max(self.now - self.prices.lead) + launches * self.prices.launch;
        self.until(self.host, Part::Host);
    }

    fn until(&mut self, time: f64, part: Part) {
        if time > self.now {
            self.spent[part] += time - self.now;
            self.now = time;
        }
    }
}
