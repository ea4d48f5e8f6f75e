//! Timing a verified kernel by its device's clock.

use anyhow::Result;
use dmlbench_kernels::probe::{Probe, Problem};
use dmlbench_kernels::{DType, Device, Gemm, Mark, Replay};

use super::openblas::OpenBlas;

/// Calls are timed in runs about this long, so that the clock and a launch cost nothing beside them.
const SAMPLE_SECONDS: f64 = 2e-3;
const MOST_CALLS: usize = 1000;

pub(super) struct Timer {
    probe: Probe,
    peer: Option<(&'static OpenBlas, Gemm)>,
    calls: usize,
    replay: Replay,
    marks: [Mark; 2],
}

impl Timer {
    pub(super) fn new(device: &mut dyn Device, problem: Problem) -> Result<Self> {
        let probe = Probe::verified(device, problem)?;
        Self::warmed(device, probe, None)
    }

    pub(super) fn of_peer(
        device: &mut dyn Device,
        library: &'static OpenBlas,
        gemm: Gemm,
    ) -> Result<Self> {
        let problem = Problem::Gemm {
            gemm,
            input: DType::F32,
            output: DType::F32,
        };
        let probe = Probe::verified_with(device, problem, &mut |inputs, output| {
            library.multiply(&gemm, inputs, output)
        })?;
        Self::warmed(device, probe, Some((library, gemm)))
    }

    fn warmed(
        device: &mut dyn Device,
        probe: Probe,
        peer: Option<(&'static OpenBlas, Gemm)>,
    ) -> Result<Self> {
        let mut timer = Self {
            probe,
            peer,
            calls: 1,
            replay: Replay::default(),
            marks: Default::default(),
        };
        timer.calls = ((SAMPLE_SECONDS / timer.sample(device)?) as usize).clamp(1, MOST_CALLS);
        timer.replay = Replay::default();
        // A GPU tunes on the first replay and records on the second.
        timer.sample(device)?;
        timer.sample(device)?;
        Ok(timer)
    }

    /// The mean seconds of a call, over one run of calls.
    pub(super) fn sample(&mut self, device: &mut dyn Device) -> Result<f64> {
        let Self {
            probe,
            peer,
            calls,
            replay,
            marks: [start, end],
        } = self;
        device.mark(start)?;
        device.replay(replay, &mut |device| match peer {
            None => probe.run(device, *calls),
            Some((library, gemm)) => (0..*calls).try_for_each(|_| {
                probe.run_with(&mut |inputs, output| library.multiply(gemm, inputs, output))
            }),
        })?;
        device.mark(end)?;
        Ok(end.since(start)?.as_secs_f64() / *calls as f64)
    }
}
