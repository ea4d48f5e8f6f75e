//! Emulated stragglers and slow input. A rank that is held up keeps its messages moving.

use std::time::{Duration, Instant};

use dmlbench_collectives::Communicator;

use crate::plan::Stragglers;
use crate::{Result, Spec};

/// How long a held-up rank sleeps between looks at its messages.
const NAP: Duration = Duration::from_micros(50);
/// Waits below this keep the core awake. The kernel after a sleep runs slower, and a straggler
/// would multiply that too.
const SHORT: Duration = Duration::from_millis(2);

pub(super) struct Conditions {
    stragglers: Stragglers,
    rank: usize,
    struck: bool,
    /// Seconds of delay not yet served. Sleeping too long leaves a credit.
    owed: f64,
    input_rate: Option<f64>,
    /// When the emulated reader has read everything asked of it so far.
    read_by: Instant,
}

impl Conditions {
    pub(super) fn new(spec: &Spec, rank: usize, workers: usize) -> Self {
        Self {
            stragglers: Stragglers::new(spec, workers),
            rank,
            struck: false,
            owed: 0.0,
            input_rate: spec.conditions.input_rate,
            read_by: Instant::now(),
        }
    }

    /// Serves the step's fixed delay, and says whether there was one.
    pub(super) fn begin_step(&mut self, comm: &Communicator, step: usize) -> Result<bool> {
        self.struck = self.stragglers.strikes(self.rank, step);
        let delayed = self.struck && self.stragglers.delay > 0.0;
        if delayed {
            self.serve(comm, self.stragglers.delay)?;
        }
        Ok(delayed)
    }

    pub(super) fn slows_kernels(&self) -> bool {
        self.struck && self.stragglers.slowdown > 1.0
    }

    /// Slows down kernels that have just taken `seconds`.
    pub(super) fn slow_down(&mut self, comm: &Communicator, seconds: f64) -> Result<()> {
        self.serve(comm, seconds * (self.stragglers.slowdown - 1.0))
    }

    /// Waits for `rows` samples from a reader that runs at most `ahead` samples ahead, and says
    /// whether input is limited at all.
    pub(super) fn read(&mut self, comm: &Communicator, rows: usize, ahead: usize) -> Result<bool> {
        let Some(rate) = self.input_rate else {
            return Ok(false);
        };
        let time_for = |rows: usize| Duration::from_secs_f64(rows as f64 / rate);
        let earliest = Instant::now().checked_sub(time_for(ahead));
        self.read_by =
            earliest.map_or(self.read_by, |earliest| earliest.max(self.read_by)) + time_for(rows);
        idle_until(comm, self.read_by)?;
        Ok(true)
    }

    fn serve(&mut self, comm: &Communicator, seconds: f64) -> Result<()> {
        self.owed += seconds;
        let start = Instant::now();
        idle_until(comm, start + Duration::from_secs_f64(self.owed.max(0.0)))?;
        self.owed -= start.elapsed().as_secs_f64();
        Ok(())
    }
}

fn idle_until(comm: &Communicator, deadline: Instant) -> Result<()> {
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        comm.progress()?;
        if left > SHORT {
            std::thread::sleep(NAP);
        } else {
            std::thread::yield_now();
        }
    }
    Ok(())
}
