//! All that is known of one case.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use itertools::Itertools;

use super::{Observation, Row, late_rank};
use crate::{Case, Evidence, Provenance, Results, Status, names, units};

/// All that is known of one case.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// What was asked for.
    pub case: Case,
    /// The worst ending of any launch.
    pub status: Status,
    /// The message of the first launch with that ending.
    pub message: String,
    /// How many launches ended each way. Empty if the case never ran.
    pub endings: BTreeMap<Status, usize>,
    /// The weakest evidence of any launch, if there was one.
    pub evidence: Option<Evidence>,
    /// Whether any launch had more ranks than cores or GPUs.
    pub oversubscribed: bool,
    /// Its figures. There is none for reaching a target unless every launch reached it.
    pub rows: Vec<Row>,
    /// What the first launch that fell back says of it.
    pub(crate) fallback: Option<String>,
    /// The metrics that have no figure, because a launch's value is not finite.
    pub(crate) not_finite: Vec<String>,
    /// A metric that a contrast asks for, and that no launch recorded.
    pub(crate) uncompared: Option<String>,
    /// The models of CPU and of GPU that it ran on, where they are known.
    pub(crate) hardware: [BTreeSet<String>; 2],
    /// The user's tags of its launches.
    pub(crate) tags: Provenance,
    /// The rank that was always the late one, in words.
    pub(crate) late_rank: Option<String>,
    /// How many nodes its first launch that ended well was on, if that is known.
    pub(crate) nodes: Option<usize>,
}

fn nodes(results: &Results, case: &Case, observed: &[Observation<'_>]) -> Option<usize> {
    let count = |key| case.number(key).map(|count| count as usize);
    let seen = || {
        let (launch, record) = observed
            .iter()
            .find(|(_, record)| !record.status.is_failure())?;
        let noted = record
            .notes
            .get(names::NODES)
            .and_then(|note| note.parse().ok());
        let hosts = results
            .fact(launch, names::HOSTS)
            .filter(|_| record.evidence != Evidence::Simulated);
        noted.or(hosts.map(|hosts| hosts.split(',').count()))
    };
    let planned = || Some(count(names::RANKS)?.div_ceil(count("ranks-per-node")?.max(1)));
    count(names::NODES).or_else(seen).or_else(planned)
}

impl Outcome {
    pub(super) fn new(results: &Results, case: &Case, observed: &[Observation<'_>]) -> Self {
        let records = || observed.iter().map(|(_, record)| *record);
        let worst = records().rev().max_by_key(|record| record.status);
        let models = |key| {
            let facts = observed
                .iter()
                .filter_map(|(launch, _)| results.fact(launch, key));
            let known = facts.filter(|model| !["", "unknown"].contains(model));
            known.dedup().map(str::to_owned).collect()
        };
        let mut outcome = Self {
            case: case.clone(),
            status: worst.map_or(Status::Ok, |record| record.status),
            message: worst
                .map(|record| record.message.clone())
                .unwrap_or_default(),
            endings: records()
                .map(|record| record.status)
                .counts()
                .into_iter()
                .collect(),
            evidence: records().map(|record| record.evidence).max(),
            oversubscribed: records().any(|record| record.oversubscribed),
            rows: Vec::new(),
            fallback: records().find_map(|record| record.notes.get(names::FALLBACK).cloned()),
            not_finite: Vec::new(),
            uncompared: None,
            hardware: [names::CPU, names::GPU].map(models),
            tags: results.tags_of(&mut observed.iter().map(|(launch, _)| *launch)),
            late_rank: late_rank::describe(results, observed),
            nodes: nodes(results, case, observed),
        };
        outcome.estimate_metrics(observed);
        outcome
    }

    fn estimate_metrics(&mut self, observed: &[Observation<'_>]) {
        // The launches that reached a target are the lucky ones, so their mean would flatter.
        let censored = [Status::MissedTarget, Status::Diverged]
            .iter()
            .any(|status| self.endings.contains_key(status));
        let mut by_metric: IndexMap<_, Vec<_>> = IndexMap::new();
        for &(launch, record) in observed {
            for metric in &record.metrics {
                let counts = record.status.counts()
                    && !(censored && metric.name.ends_with(names::TO_TARGET))
                    && metric.samples.iter().any(|rank| !rank.is_empty());
                if counts {
                    let key = (record.evidence, &metric.name, &metric.unit);
                    by_metric
                        .entry(key)
                        .or_default()
                        .push(((launch, record), metric));
                }
            }
        }
        by_metric.sort_by_key(|(evidence, ..), _| *evidence);
        self.rows.reserve_exact(by_metric.len());
        for ((_, name, _), launches) in by_metric {
            match Row::measured(&launches) {
                Some(row) => self.rows.push(row),
                None => self.not_finite.push(name.clone()),
            }
        }
    }

    /// The first figure of this name, which is the one with the strongest evidence.
    pub fn row(&self, metric: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.metric == metric)
    }

    /// The kinds of evidence that it has figures of, the strongest first.
    pub(super) fn kinds(&self) -> Vec<Evidence> {
        let kinds = self.rows.iter().map(|row| row.own_evidence);
        kinds.sorted().dedup().collect()
    }

    /// Whether it ran well, and yet has no such metric.
    pub(super) fn lacks(&self, metric: &str) -> bool {
        self.status == Status::Ok
            && !self.rows.is_empty()
            && self.row(metric).is_none()
            && !self.not_finite.iter().any(|name| name == metric)
    }

    pub(crate) fn ran_on_emulated_gpu(&self) -> bool {
        let mut models = self.hardware.iter().flatten();
        models.any(|model| names::is_emulated_gpu(model))
    }

    /// In how many launches the case ran, however it ended.
    pub fn launches(&self) -> usize {
        self.endings.values().sum()
    }

    /// What went wrong, such as `diverged in 2 of 10 launches`. Empty if nothing did.
    pub(crate) fn trouble(&self) -> String {
        if self.endings.is_empty() {
            return "not run".to_owned();
        }
        let launches = units::count(self.launches(), "launch");
        let bad = self
            .endings
            .iter()
            .rev()
            .filter(|(status, _)| **status != Status::Ok);
        bad.map(|(status, count)| {
            format!(
                "{} in {count} of {launches}",
                status.to_string().replace('-', " ")
            )
        })
        .join(", ")
    }

    /// What went wrong, and the reason that a launch gave, on one line.
    pub(crate) fn explanation(&self) -> String {
        match self.message.lines().map(str::trim).join(" | ").as_str() {
            "" => self.trouble(),
            message => format!("{}: {message}", self.trouble()),
        }
    }
}
