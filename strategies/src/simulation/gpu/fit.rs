//! Moves a cluster's constants to what a site has measured, as far as the evidence outweighs them.

use dmlbench_collectives::Operation;
use dmlbench_collectives::simulation::nccl::Spread;
use itertools::{Itertools, chain, iproduct, izip};
use strum::VariantArray;

use super::least_squares::{Loss, solve};
use super::{Constant, GpuCluster, Memory, Step};

/// More timed steps than this move the constants no further, and take longer.
pub const MOST_FITTED: usize = 400;
/// What no constant can explain of a time's logarithm, and of a memory's.
const STEP_NOISE: f64 = 0.025;
const CALL_NOISE: f64 = 0.05;
const MEMORY_NOISE: f64 = 0.02;
/// What a wrong answer to "does it fit" weighs, against a squared deviation from the preset.
const MISJUDGED: f64 = 4.0;
/// The share of measurements that an interval is to hold.
const COVERAGE: f64 = 0.9;

/// What a site has measured.
#[derive(Debug, Default)]
pub struct Evidence {
    /// Each step with its measured seconds.
    pub steps: Vec<(Step, f64)>,
    pub calls: Vec<TimedCall>,
    /// Includes runs that ran out of memory.
    pub memories: Vec<MeasuredMemory>,
}

/// One line of nccl-tests.
#[derive(Clone, Copy, Debug)]
pub struct TimedCall {
    /// One that [`dmlbench_collectives::simulation::nccl`] models.
    pub operation: Operation,
    /// Of at least two ranks.
    pub spread: Spread,
    /// As nccl-tests counts them.
    pub bytes: f64,
    pub seconds: f64,
}

/// What is known of a run's memory.
#[derive(Clone, Debug)]
pub struct MeasuredMemory {
    /// What is predicted.
    pub memory: Memory,
    /// The measured peak.
    pub bytes: Option<f64>,
    /// False if it ran out.
    pub has_fitted: bool,
}

/// A cluster with its new constants.
#[derive(Debug)]
pub struct Fitted {
    pub cluster: GpuCluster,
    /// Its errors and its distance from the prior, in squared deviations.
    pub loss: f64,
}

/// `prior`, with its constants fitted to `evidence`.
pub fn fit(prior: &GpuCluster, evidence: &Evidence) -> Fitted {
    let memory = fit_memory(prior, &evidence.memories);
    let times = fit_times(&memory.cluster, evidence);
    Fitted {
        loss: memory.loss + times.loss,
        ..times
    }
}

fn fit_times(prior: &GpuCluster, evidence: &Evidence) -> Fitted {
    let doubts = |cluster: &GpuCluster| {
        evidence
            .steps
            .iter()
            .map(|(step, _)| step.time(cluster).doubt())
            .collect_vec()
    };
    let weights = doubts(prior);
    let free = Constant::VARIANTS
        .iter()
        .filter(|&&constant| prior[constant] > 0.0);
    let free = free
        .filter_map(|&constant| Some((constant, constant.deviation()?)))
        .collect_vec();
    // Through the odds of its range a constant stays inside that, and moves by shares near its start.
    let moved = |unknowns: &[f64]| {
        let mut cluster = prior.clone();
        for (&(constant, deviation), &unknown) in free.iter().zip(unknowns).filter(|x| *x.1 != 0.0)
        {
            let most = constant.range().1;
            let share = (prior[constant] / most).min(0.999);
            let odds = share / (1.0 - share) * (unknown * deviation / (1.0 - share).max(0.2)).exp();
            cluster[constant] = (most / (1.0 + odds.recip())).max(constant.floor());
        }
        cluster
    };
    let residuals = |unknowns: &[f64]| {
        let cluster = moved(unknowns);
        let fabric = cluster.fabric(None);
        let step = |((step, seconds), doubt): (&(Step, f64), &f64)| {
            (step.time(&cluster).seconds / seconds).ln() / (STEP_NOISE * doubt)
        };
        let call = |call: &TimedCall| {
            let predicted = fabric.seconds(call.operation, call.spread, call.bytes);
            predicted.map_or(0.0, |seconds| (seconds / call.seconds).ln() / CALL_NOISE)
        };
        chain(
            evidence.steps.iter().zip(&weights).map(step),
            evidence.calls.iter().map(call),
        )
        .collect()
    };
    // A host that keeps ahead of its GPU has no slope, so one start is from a slow host.
    let slow_host =
        |&(constant, _): &(Constant, f64)| 1.5 * f64::from(constant == Constant::Launch);
    let starts = [vec![0.0; free.len()], free.iter().map(slow_host).collect()];
    let solution = solve(starts, residuals);
    let mut cluster = moved(&solution.unknowns);
    let (steps, calls) = solution.held_out.split_at(evidence.steps.len());
    // Intervals will be as wide as the fitted cluster's doubts, and not as the prior's.
    let steps = izip!(steps, weights, doubts(&cluster))
        .map(|(error, before, now)| error * before / now)
        .collect_vec();
    for (constant, residuals, noise) in [
        (Constant::StepError, &steps[..], STEP_NOISE),
        (Constant::CollectiveError, calls, CALL_NOISE),
    ] {
        let errors = residuals.iter().map(|residual| (residual * noise).abs());
        cluster[constant] = error(prior[constant], errors.collect()).min(constant.range().1);
    }
    Fitted {
        cluster,
        loss: solution.loss,
    }
}

/// The conformal quantile of held-out errors of logarithms. The preset's counts as one more.
fn error(prior: f64, mut errors: Vec<f64>) -> f64 {
    errors.sort_by(f64::total_cmp);
    let count = errors.len() as f64;
    let place = ((COVERAGE * (count + 1.0)).ceil() as usize - 1).min(errors.len().max(1) - 1);
    errors.get(place).map_or(prior, |quantile| {
        let squares = count * quantile.powi(2) + prior.ln_1p().powi(2);
        (squares / (count + 1.0)).sqrt().exp_m1()
    })
}

/// Whether a run fits has no slope, so this tries a grid.
fn fit_memory(prior: &GpuCluster, runs: &[MeasuredMemory]) -> Fitted {
    // So many deviations from the preset, each of so much in a constant's logarithm.
    let steps = |constant: Constant, deviation: f64, each: f64| {
        let count = (3.0 / each) as i32;
        (-count..=count).map(move |step| {
            let away = f64::from(step) * each;
            let value = prior[constant] * (away * deviation).exp();
            (constant, value.min(constant.range().1), away * away)
        })
    };
    let sizes = [2.0, 4.0].map(|size| {
        let is_other = size != prior[Constant::GradientBytes];
        (Constant::GradientBytes, size, 3.0 * f64::from(is_other))
    });
    let tried = iproduct!(
        sizes,
        steps(Constant::Activations, 0.2, 0.25),
        steps(Constant::LogitBytes, 0.6, 0.5),
        steps(Constant::Reserve, 0.5, 1.0)
    );
    let judged = tried.map(|(a, b, c, d)| {
        let (mut cluster, mut loss) = (prior.clone(), 0.0);
        for (constant, value, pull) in [a, b, c, d] {
            (cluster[constant], loss) = (value, loss + pull);
        }
        for run in runs {
            let predicted = run.memory.allocated(&cluster);
            loss += (run.bytes).map_or(0.0, |bytes| {
                Loss::Huber.of((predicted / bytes).ln() / MEMORY_NOISE)
            });
            loss += MISJUDGED * f64::from((predicted <= cluster.room()) != run.has_fitted);
        }
        Fitted { cluster, loss }
    });
    let best = judged.min_by(|a, b| a.loss.total_cmp(&b.loss));
    best.expect("the grid holds the prior")
}
