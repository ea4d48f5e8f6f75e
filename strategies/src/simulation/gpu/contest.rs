//! The strategies of a transformer on GPUs. Each may use tensor parallelism inside a node, ZeRO
//! and recomputation, so only its stages and replicas say which it is.

use std::ops::Range;

use itertools::Itertools;

use super::search::splits;
use super::{Choices, GpuCluster, Job, Placement, Priced, Split, Step, search};
use crate::simulation::{Absence, CONTENDERS, Entries, Entry};
use crate::{PerStage, Result, Spec, Strategy};

/// A grid that is this much behind is taken not to catch up by other cuts.
const MOST_GAIN: f64 = 1.3;

/// A layout, whose cuts may spare a slow node and the stage of the head.
#[derive(Clone, Debug)]
pub struct Recut {
    /// All but the cuts.
    pub split: Split,
    /// Only if they differ from the split's own.
    pub cuts: Option<PerStage>,
}

/// The entries on all GPUs of `job`, with the last node slowed by each of the `slowdowns`.
pub fn contest(job: &Job, cluster: &GpuCluster, slowdowns: &[f64]) -> Result<Vec<Entries<Recut>>> {
    Spec::new(&job.options)?;
    let possible = splits(job, &Choices::default());
    let grids = match possible.is_empty() {
        true => Vec::new(),
        false => search(job, cluster, &Choices::default(), usize::MAX)?.best,
    };
    let mut all = Vec::from_iter(slowdowns.iter().map(|_| {
        CONTENDERS.map(|strategy| {
            Err(match strategy {
                Strategy::Sfb => Absence::DoesNotApply,
                _ if possible.iter().any(|split| strategy_of(split) == strategy) => {
                    Absence::DoesNotFit
                }
                _ => Absence::NoLayout,
            })
        })
    }));
    for grid in &grids {
        let place = CONTENDERS
            .iter()
            .position(|&one| one == strategy_of(&grid.split));
        for (entries, &slowdown) in all.iter_mut().zip(slowdowns) {
            let entries: &mut Entries<Recut> = entries;
            let best = &mut entries[place.expect("every strategy contends")];
            let to_beat = best.as_ref().map_or(f64::INFINITY, |best| best.seconds);
            if grid.timing.seconds < MOST_GAIN * to_beat {
                let entry = slowed(job, cluster, grid, slowdown)?;
                if entry.seconds < to_beat {
                    *best = Ok(entry);
                }
            }
        }
    }
    Ok(all)
}

fn strategy_of(split: &Split) -> Strategy {
    match (split.stages, split.replicas) {
        (1, _) => Strategy::Vertical,
        (_, 1) => Strategy::Horizontal,
        _ => Strategy::Hove,
    }
}

/// All pipelines wait for the one on the slow node, so that one stands for all.
fn slowed(job: &Job, cluster: &GpuCluster, grid: &Priced, slowdown: f64) -> Result<Entry<Recut>> {
    let split = grid.split;
    let entry = |cuts, seconds| Entry {
        settings: Recut { split, cuts },
        seconds,
    };
    let apart = match job.software.placement {
        Placement::Replicas => split.tensor * split.replicas,
        Placement::Stages => split.tensor,
    };
    let slow = split.stages.saturating_sub(job.per_node.div_ceil(apart))..split.stages;
    let price = |cuts: Option<&PerStage>| -> Result<Option<f64>> {
        let mut options = split.options(&job.options)?;
        options.cuts = cuts.cloned().or(options.cuts);
        let step = Step::new(&Job { options, ..*job })?;
        let time = || step.time_slowed(cluster, slow.clone(), slowdown).seconds;
        Ok(step.memory.fits(cluster).then(time))
    };
    let even = match slowdown {
        1.0 => grid.timing.seconds,
        _ => price(None)?.unwrap_or(f64::INFINITY),
    };
    if split.stages == 1 {
        return Ok(entry(None, even));
    }
    let cuts = cuts_by_speed(job, &split, &slow, slowdown);
    Ok(match price(Some(&cuts))? {
        Some(seconds) if seconds < even => entry(Some(cuts), seconds),
        _ => entry(None, even),
    })
}

/// Deals the layers one by one, each to the stage that will then have finished soonest.
fn cuts_by_speed(job: &Job, split: &Split, slow: &Range<usize>, slowdown: f64) -> PerStage {
    let (model, stages) = (&job.options.model, split.stages);
    let (depth, runs) = (model.depth(), stages * split.chunks);
    // Every run has a layer, which for the first is the embedding and for the last the head.
    let mut layers = vec![1; runs];
    let mut loads = vec![split.chunks as f64; stages];
    let [decoder, head] =
        [1, depth - 1].map(|at| model.layer_flops(at, job.options.rows_per_sample()));
    loads[0] -= 1.0;
    loads[stages - 1] += head / decoder - 1.0;
    for _ in runs..depth {
        let end = |stage: usize| {
            (loads[stage] + 1.0) * if slow.contains(&stage) { slowdown } else { 1.0 }
        };
        // Later stages keep fewer microbatches, so they take a layer first.
        let stage = (0..stages)
            .rev()
            .min_by(|&a, &b| end(a).total_cmp(&end(b)))
            .unwrap_or(0);
        let run = (stage..runs).step_by(stages).min_by_key(|&run| layers[run]);
        loads[stage] += 1.0;
        layers[run.unwrap_or(stage)] += 1;
    }
    let ends = layers.iter().scan(0, |end, layers| {
        *end += layers;
        Some(*end)
    });
    PerStage(ends.take(runs - 1).collect_vec())
}
