//! One run of a study on one rank, and what it finds.

use std::time::Instant;

use dmlbench_collectives::Communicator;
use dmlbench_kernels::{Device, DeviceOptions, ReduceOp};
use rand_pcg::Pcg64Mcg;

use super::Study;
use crate::{Error, Result, keyed};

/// What a study is given on one rank.
pub struct Trial<'a> {
    /// Reaches the other ranks.
    pub comm: &'a Communicator,
    /// A CPU device.
    pub device: Box<dyn Device>,
    /// The threads that this rank may use.
    pub threads: usize,
    /// The same on all ranks, and for all methods that are compared.
    pub seed: u64,
    findings: Findings,
}

/// What one rank found.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Findings {
    /// The seconds of each timed piece of work.
    pub times: Vec<f64>,
    /// The payload that this rank sent during each, or nothing if some could not be counted.
    pub bytes_sent: Vec<f64>,
    /// Other results.
    pub figures: Vec<Figure>,
    /// Why the target was not reached, if it was not.
    pub missed_target: Option<String>,
    /// Whether the study injected delays or throttled a link itself.
    pub emulated: bool,
}

/// A named result. Where ranks differ, the largest value counts.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Figure {
    /// In snake case.
    pub name: &'static str,
    /// Unprefixed: `s`, `B`, or `1` for a pure number.
    pub unit: &'static str,
    /// The value.
    pub value: f64,
}

impl Findings {
    /// The value of the figure of this name.
    pub fn figure(&self, name: &str) -> Option<f64> {
        self.figures
            .iter()
            .find(|figure| figure.name == name)
            .map(|figure| figure.value)
    }
}

impl<'a> Trial<'a> {
    /// A trial with a CPU device of its own.
    pub fn on_cpu(comm: &'a Communicator, threads: usize, seed: u64) -> Result<Self> {
        let device = dmlbench_kernels::open(&DeviceOptions {
            threads,
            ..DeviceOptions::default()
        })?;
        Ok(Self {
            comm,
            device,
            threads,
            seed,
            findings: Findings::default(),
        })
    }

    /// Runs `study`. All ranks call this.
    pub fn conduct(mut self, study: &impl Study) -> Result<Findings> {
        study.run(&mut self)?;
        if self.findings.bytes_sent.len() < self.findings.times.len() {
            self.findings.bytes_sent.clear();
        }
        Ok(self.findings)
    }

    /// Starts `work` on all ranks together, and takes one sample of its time and traffic.
    pub fn time<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.comm.barrier()?;
        let (traffic, start) = (self.comm.traffic(), Instant::now());
        let result = work(self)?;
        self.findings.times.push(start.elapsed().as_secs_f64());
        let sent = self.comm.traffic().bytes_since(&traffic);
        self.findings
            .bytes_sent
            .extend(sent.map(|bytes| bytes as f64));
        Ok(result)
    }

    /// Times calls of `advance` until `loss`, which is not timed and must be the same on all ranks,
    /// is at most `target`. Reports `time_to_target` and `steps_to_target`, or a missed target.
    pub fn pursue<S>(
        &mut self,
        state: &mut S,
        (target, most_steps): (f64, usize),
        mut advance: impl FnMut(&mut S) -> Result<()>,
        mut loss: impl FnMut(&mut S) -> Result<f64>,
    ) -> Result<()> {
        let (first, mut reached, mut steps) = (self.findings.times.len(), f64::MAX, 0);
        while steps < most_steps && reached > target && reached.is_finite() {
            self.time(|_| advance(state))?;
            (reached, steps) = (loss(state)?, steps + 1);
        }
        if reached <= target {
            // A step ends with its slowest rank, which need not always be the same one.
            let mut times = self.findings.times[first..].to_vec();
            self.comm.combine(&mut times, ReduceOp::Max)?;
            self.report("time_to_target", "s", times.iter().sum());
            self.report("steps_to_target", "1", steps as f64);
        } else {
            self.findings.missed_target = Some(format!(
                "after {steps} steps the loss is {reached:.6e}, and the target {target:.6e}"
            ));
        }
        if reached.is_finite() {
            self.report("final_loss", "1", reached);
        }
        Ok(())
    }

    /// Adds a result.
    pub fn report(&mut self, name: &'static str, unit: &'static str, value: f64) {
        self.findings.figures.push(Figure { name, unit, value });
    }

    /// Fails the case, with `problem` as the reason, unless a check of the result `holds`.
    pub fn verify(&self, holds: bool, problem: &str) -> Result<()> {
        if holds {
            Ok(())
        } else {
            Err(Error::Wrong(problem.to_owned()))
        }
    }

    /// Labels the figures as emulated.
    pub fn mark_emulated(&mut self) {
        self.findings.emulated = true;
    }

    /// Random numbers that are the same on all ranks. Each `stream` is independent.
    pub(super) fn random(&self, stream: u64) -> Pcg64Mcg {
        keyed::stream(self.seed, stream)
    }
}
