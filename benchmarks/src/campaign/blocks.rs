//! How many blocks a run has, and which of them are still to do.

use dmlbench_reports::{Results, Summary};
use itertools::{Itertools, iproduct};

use super::Store;
use crate::suite::{Expansion, Suite};

/// How many blocks the suite asks for. Only the pilot has a say, so a resumed run agrees.
pub(super) fn wanted_blocks(suite: &Suite, results: &Results) -> u32 {
    let pilot = suite.settings.launches();
    let Some(precision) = suite.settings.relative_precision else {
        return pilot;
    };
    let mut first = Results::default();
    let launches = results.launches.iter();
    first.launches = launches
        .filter(|launch| launch.block < pilot)
        .cloned()
        .collect();
    let wanted = Summary::of(&first).launches_for(precision.0);
    u32::try_from(wanted).unwrap_or(u32::MAX).max(pilot)
}

/// How many blocks the run has, as far as is known yet.
pub(crate) fn block_count(suite: &Suite, store: &Store) -> u32 {
    wanted_blocks(suite, &store.results).min(suite.settings.most_launches())
}

/// The blocks that lack a launch, or have a case to try again.
pub(crate) fn unfinished_blocks(suite: &Suite, expansion: &Expansion, store: &Store) -> Vec<u32> {
    let launches = iproduct!(0..block_count(suite, store), &expansion.shapes);
    let missing = launches.filter(|(block, (shape, indices))| {
        let mut cases = indices
            .iter()
            .map(|index| &expansion.cases[*index])
            .collect();
        store.lacks(*block, shape, &mut cases)
    });
    missing.map(|(block, _)| block).dedup().collect()
}

/// How many cases failed or timed out in a block.
pub(crate) fn failures(results: &Results, block: u32) -> usize {
    let launches = results
        .launches
        .iter()
        .filter(|launch| launch.block == block);
    let records = launches.flat_map(|launch| &launch.records);
    records.filter(|record| record.status.is_failure()).count()
}
