//! The rank that is the late one in launch after launch.

use itertools::Itertools;

use super::Observation;
use crate::{Case, Combine, Evidence, Record, Results, names, units};

/// It must be the last in this share of the iterations.
const LEAST_SHARE: f64 = 0.75;
/// And take this much longer than the others, both as a factor and in seconds.
const LEAST_FACTOR: f64 = 1.15;
const LEAST_SECONDS: f64 = 20e-6;
/// In fewer iterations, over all launches, chance makes one rank the last.
const LEAST_ITERATIONS: usize = 5;

/// The collectives and their algorithms in which some rank is the last by design.
const UNEVEN_OPERATIONS: [&str; 6] = [
    "broadcast",
    "reduce",
    "gather",
    "scatter",
    "latency",
    "bandwidth",
];
const UNEVEN_ALGORITHMS: [&str; 3] = ["tree", "double-tree", "ps"];
/// The strategies whose stages hold different layers.
const PIPELINES: [&str; 2] = ["horizontal", "hove"];
/// The protocols under which early workers compute more.
const UNEVEN_PROTOCOLS: [&str; 1] = ["agnostic"];
/// From so many samples for each replica, one more is far from making a rank late.
const LEAST_EVEN_SHARE: f64 = 20.0;

/// Whether all ranks have the same work, so that a late one says something of its node.
fn has_even_work(case: &Case) -> bool {
    let is_among = |key, list: &[&str]| {
        case.get(key)
            .is_some_and(|value| list.contains(&&*value.to_string()))
    };
    if case.get(names::OPERATION).is_some() {
        return !is_among(names::OPERATION, &UNEVEN_OPERATIONS)
            && !is_among("algo", &UNEVEN_ALGORITHMS);
    }
    // A study's ranks may have roles, such as a master's.
    let workload = case.get(names::WORKLOAD).map(ToString::to_string);
    !workload.is_some_and(|name| name.starts_with(names::STUDY_PREFIX))
        && !is_among("strategy", &PIPELINES)
        && !is_among("protocol", &UNEVEN_PROTOCOLS)
        && samples_per_replica(case)
            .is_none_or(|share| share.fract() == 0.0 || share >= LEAST_EVEN_SHARE)
}

fn samples_per_replica(case: &Case) -> Option<f64> {
    let workers = case.number(names::RANKS)? - case.number("servers").unwrap_or(0.0);
    Some(case.number("batch")? * case.number("tensor-parallel").unwrap_or(1.0) / workers)
}

struct Late<'a> {
    rank: usize,
    host: Option<&'a str>,
    factor: f64,
    iterations: usize,
}

/// Ranks that wait for a straggler all take as long as it does, so where a step is split into its
/// parts, only the computing tells.
fn late_in<'a>(results: &'a Results, (launch, record): Observation<'a>) -> Option<Late<'a>> {
    let time = record
        .metric(names::TIME_SPLIT[0])
        .or(record.metric(names::TIME));
    let time = time.filter(|time| time.ranks() > 1)?;
    let slowest = time.slowest()?;
    let others = match time.ranks() {
        2 => 2.0 * slowest.typical_seconds - slowest.seconds,
        _ => slowest.typical_seconds,
    };
    let is_late = slowest.share >= LEAST_SHARE
        && others > 0.0
        && slowest.seconds >= (LEAST_FACTOR * others).max(others + LEAST_SECONDS);
    is_late.then(|| Late {
        rank: slowest.rank,
        host: results.host(launch, slowest.rank),
        factor: slowest.seconds / others,
        iterations: time.samples.iter().map(Vec::len).max().unwrap_or(0),
    })
}

/// Names the rank, or the host, that is late in every launch, or in all but one or two of many.
pub(super) fn describe(results: &Results, observed: &[Observation<'_>]) -> Option<String> {
    let counts = |record: &Record| record.status.counts() && record.evidence < Evidence::Simulated;
    let sound = observed
        .iter()
        .filter(|(_, record)| counts(record))
        .collect_vec();
    if !has_even_work(&sound.first()?.1.case) {
        return None;
    }
    let (mut late, spare) = (Vec::new(), (sound.len() / 5).min(2));
    for (index, observation) in sound.iter().enumerate() {
        late.extend(late_in(results, **observation));
        if late.len() + spare <= index {
            return None;
        }
    }
    let is_enough = |late: &Vec<&Late<'_>>| {
        late.len() + spare >= sound.len()
            && late.iter().map(|one| one.iterations).sum::<usize>() >= LEAST_ITERATIONS
    };
    // Each job of a campaign may give a host other ranks.
    let by_host = || {
        let has_others = |(launch, _): &&Observation<'_>| {
            results
                .fact(launch, names::HOSTS)
                .is_some_and(|hosts| hosts.contains(','))
        };
        let hosts = late
            .iter()
            .filter(|one| one.host.is_some())
            .into_group_map_by(|one| one.host);
        hosts
            .into_values()
            .find(is_enough)
            .filter(|_| sound.iter().all(has_others))
    };
    let by_rank = late.iter().into_group_map_by(|one| one.rank);
    let late = by_rank.into_values().find(is_enough).or_else(by_host)?;
    let hosts = late
        .iter()
        .filter_map(|one| one.host)
        .unique()
        .take(4)
        .join(" or ");
    Some(format!(
        "rank {}{} {} {}× as long as the others, in {} of {}",
        late.iter()
            .map(|one| one.rank)
            .unique()
            .take(4)
            .join(" or "),
        if hosts.is_empty() {
            hosts
        } else {
            format!(" on {hosts}")
        },
        if sound[0].1.metric(names::TIME_SPLIT[0]).is_some() {
            "computed"
        } else {
            "took"
        },
        units::number(Combine::Median.apply(&mut late.iter().map(|one| one.factor).collect_vec())),
        late.len(),
        units::count(sound.len(), "launch")
    ))
}
