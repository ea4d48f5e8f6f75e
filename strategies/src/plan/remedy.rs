//! Looks for the nearest layout that fits, for the message that refuses one.

use std::iter::successors;

use super::grid::divisors;
use super::{Costs, Grid, Plan, Schedule};
use crate::options::MOST_MICROBATCHES;
use crate::spec::{Pipelines, TensorParallel, Zero};
use crate::{Recompute, Spec};

/// Tensor parallelism seldom pays beyond a node.
const WIDEST_CELL: usize = 8;
const MOST_SUGGESTED_RANKS: usize = 1 << 14;

/// The flags of that layout.
pub(super) fn nearest(spec: &Spec, grid: &Grid, memory: Option<usize>) -> Option<String> {
    let mut trial = spec.clone();
    trial.sync.servers = 0;
    let cells = grid.groups * grid.width;
    if spec.model.transformer().is_some() {
        let first = cells * spec.parallelism.tensor.ranks;
        let mut sizes = successors(Some(first), |ranks| {
            Some(2 * ranks).filter(|&n| n <= MOST_SUGGESTED_RANKS)
        });
        return sizes.find_map(|ranks| by_sharding(&trial, ranks, memory));
    }
    // The same ranks with more microbatches, then as deeper pipelines, then more ranks.
    let layers = spec.model.depth();
    let deeper = divisors(cells)
        .rev()
        .filter(|&groups| groups <= grid.groups && cells / groups <= layers);
    let wider = successors(Some(cells + 1), |ranks| Some(ranks + ranks.div_ceil(8)));
    let wider = wider
        .take_while(|&ranks| ranks <= layers)
        .map(|ranks| (ranks, 1));
    let mut grids = deeper.map(|groups| (cells, groups)).chain(wider);
    grids.find_map(|(ranks, groups)| with_microbatches(&mut trial, ranks, groups, memory))
}

/// Adds one saving after another, the cheapest first.
fn by_sharding(spec: &Spec, ranks: usize, memory: Option<usize>) -> Option<String> {
    let degrees = spec.model.transformer()?.degrees(Some(spec.data.sequence));
    let mut cells = degrees.filter(|&cell| cell <= WIDEST_CELL && ranks.is_multiple_of(cell));
    let (given, widest) = (spec.parallelism.tensor, cells.next_back()?);
    let widest = TensorParallel {
        ranks: widest,
        splits_sequence: widest > 1,
    };
    let savings = [
        (given, spec.sync.zero(), spec.parallelism.recompute),
        (
            given,
            spec.sync.zero().max(Some(Zero::State)),
            spec.parallelism.recompute,
        ),
        (given, Some(Zero::Weights), spec.parallelism.recompute),
        (given, Some(Zero::Weights), Recompute::Full),
        (widest, Some(Zero::Weights), Recompute::Full),
    ];
    savings.into_iter().find_map(|(tensor, zero, recompute)| {
        let (mut trial, cells) = (spec.clone(), ranks / tensor.ranks);
        let groups = divisors(cells).rfind(|&groups| groups <= spec.data.batch)?;
        let zero = zero.filter(|_| groups > 1);
        (trial.parallelism.tensor, trial.parallelism.recompute) = (tensor, recompute);
        trial.sync.shard(zero);
        let mut flags = with_microbatches(&mut trial, ranks, groups, memory)?;
        if tensor.ranks > 1 {
            flags += &format!(" --tensor-parallel {}", tensor.ranks);
        }
        if tensor.splits_sequence {
            flags += " --sequence-parallel";
        }
        if let Some(zero) = zero {
            flags += &format!(" --zero {}", zero as usize);
        }
        if recompute != Recompute::None {
            flags += &format!(" --recompute {recompute}");
        }
        Some(flags)
    })
}

/// The fewest microbatches with which so many groups fit, from those that `trial` has.
fn with_microbatches(
    trial: &mut Spec,
    ranks: usize,
    groups: usize,
    memory: Option<usize>,
) -> Option<String> {
    let asked = trial.parallelism.microbatches;
    let is_plain = trial.parallelism.chunks() == 1;
    trial.parallelism.pipelines = Some(Pipelines {
        groups: Some(groups),
        stages: None,
        cuts: None,
        replicas: None,
        schedule: if is_plain {
            trial.parallelism.schedule()
        } else {
            Schedule::OneForwardOneBackward
        },
        chunks: 1,
    });
    let rows = (trial.data.batch / groups).clamp(1, MOST_MICROBATCHES as usize);
    let fits = |microbatches: usize| {
        let mut trial = trial.clone();
        trial.parallelism.microbatches = Some(microbatches);
        Grid::new(&trial, ranks).is_ok_and(|grid| {
            Plan::within(&trial, &grid, &Costs::estimated(&trial, &grid), memory).is_some()
        })
    };
    // The most microbatches take the least memory, so they show whether to look further.
    if !fits(rows) {
        return None;
    }
    let doubling = successors(Some(asked.unwrap_or(1)), |count| Some(count * 2));
    let microbatches = doubling
        .take_while(|&count| count < rows)
        .find(|&count| fits(count));
    let layout = match groups {
        _ if groups * trial.parallelism.tensor.ranks == ranks => "--strategy vertical".to_owned(),
        1 => "--strategy horizontal".to_owned(),
        _ => format!("--strategy hove --groups {groups}"),
    };
    let schedule = if is_plain { "" } else { " --schedule 1f1b" };
    Some(format!(
        "{layout} --ranks {ranks} --microbatches {}{schedule}",
        microbatches.unwrap_or(rows)
    ))
}
