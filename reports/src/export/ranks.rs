//! The slowest rank of each case in each launch, and its host.

use itertools::Itertools;

use super::chosen;
use super::spreadsheet::{csv_text, inert};
use crate::summary::Observation;
use crate::{Error, Results, Summary, names};

const COLUMNS: [&str; 8] = [
    "case",
    "launch",
    "ranks",
    "slowest_rank",
    "host",
    "seconds",
    "typical_seconds",
    "share_of_iterations",
];

pub(super) fn csv(results: &Results, summary: &Summary) -> Result<String, Error> {
    let line = |(launch, record): Observation<'_>| {
        let time = record.metric(names::TIME).filter(|time| time.ranks() > 1)?;
        let slowest = time.slowest()?;
        Some(vec![
            inert(&record.case.to_string()),
            inert(&launch.id),
            time.ranks().to_string(),
            slowest.rank.to_string(),
            inert(results.host(launch, slowest.rank).unwrap_or_default()),
            // These have the digits of single precision.
            (slowest.seconds as f32).to_string(),
            (slowest.typical_seconds as f32).to_string(),
            slowest.share.to_string(),
        ])
    };
    let lines = chosen(results, summary)
        .flatten()
        .filter_map(line)
        .collect_vec();
    if lines.is_empty() {
        return Err(Error::Request(
            "no case has the times of several ranks".to_owned(),
        ));
    }
    Ok(csv_text(COLUMNS.map(str::to_owned).to_vec(), lines))
}
