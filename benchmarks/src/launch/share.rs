//! Making one record of what each rank measured.

use dmlbench_kernels::DeviceInfo;
use dmlbench_reports::{Evidence, Metric, Provenance, Record, names};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// One rank's part of a case's record.
#[derive(Serialize, Deserialize)]
pub(super) struct Share {
    record: Record,
    /// The UUID of the rank's GPU.
    gpu: Option<String>,
    /// The rank's device and its libraries.
    facts: Provenance,
}

/// One record of each rank's, for a simulation that has them all in one process.
pub(crate) fn join_records(records: impl Iterator<Item = Record>) -> Option<Record> {
    let shares = records.map(|record| Share::new(record, None));
    Share::join(shares.collect(), false).map(|(record, _)| record)
}

impl Share {
    pub(super) fn new(mut record: Record, device: Option<&DeviceInfo>) -> Self {
        let mut facts = Provenance::new();
        if let Some(device) = device {
            let kind = if device.uuid.is_some() {
                names::GPU
            } else {
                "instruction_set"
            };
            facts.insert(kind.to_owned(), device.name.clone());
            if names::is_emulated_gpu(&device.name) {
                record.evidence = record.evidence.max(Evidence::Emulated);
            }
            let versions = device.versions.iter();
            facts.extend(versions.map(|(name, version)| ((*name).to_owned(), version.clone())));
        }
        Self {
            record,
            gpu: device.and_then(|device| device.uuid.clone()),
            facts,
        }
    }

    /// The record of all ranks and the facts of their devices, or nothing for no shares.
    pub(super) fn join(shares: Vec<Self>, too_few_cores: bool) -> Option<(Record, Provenance)> {
        let facts = Self::facts(&shares);
        let shared_gpu = !shares
            .iter()
            .filter_map(|share| share.gpu.as_ref())
            .all_unique();
        let first = &shares.first()?.record;
        let mut all = Record::new(first.case.clone(), first.evidence);
        let mut metrics = IndexMap::<String, Metric>::new();
        for (rank, Self { record, .. }) in shares.into_iter().enumerate() {
            if record.status > all.status {
                all = all.ended(record.status, record.message);
            }
            all.evidence = all.evidence.max(record.evidence);
            all.oversubscribed |= record.oversubscribed;
            all.timeline.extend(record.timeline);
            for (name, note) in record.notes {
                all.notes.entry(name).or_insert(note);
            }
            for mut metric in record.metrics {
                let rows = std::mem::take(&mut metric.samples);
                let joined = metrics.entry(metric.name.clone()).or_insert(metric);
                // Ranks that lack the metric keep their place, with an empty row. A rate has no
                // rows on any rank, and a digest of empty ones would hide its value.
                if !rows.is_empty() && joined.samples.len() < rank {
                    joined.samples.resize(rank, Vec::new());
                }
                joined.samples.extend(rows);
            }
        }
        all.metrics = metrics.into_values().collect();
        all.settle();
        if (too_few_cores || shared_gpu) && all.evidence != Evidence::Simulated {
            all.oversubscribed = true;
            all.evidence = all.evidence.max(Evidence::Oversubscribed);
        }
        Some((all, facts))
    }

    fn facts(shares: &[Self]) -> Provenance {
        let names = shares.iter().flat_map(|share| share.facts.keys()).unique();
        let values = |name: &String| {
            let values = shares.iter().filter_map(|share| share.facts.get(name));
            values.sorted().dedup().join(" + ")
        };
        let mut facts: Provenance = names.map(|name| (name.clone(), values(name))).collect();
        let gpus = shares
            .iter()
            .filter_map(|share| share.gpu.as_ref())
            .join(" ");
        facts.extend((!gpus.is_empty()).then(|| ("gpu_map".to_owned(), gpus)));
        facts
    }
}

#[test]
fn ranks_on_one_gpu_are_oversubscribed_and_keep_their_rows() {
    use dmlbench_reports::{Case, Status};
    let share = |gpu: &str, record| Share {
        record,
        gpu: Some(gpu.to_owned()),
        facts: Provenance::new(),
    };
    let blank = || Record::new(Case::new(), Evidence::Measured);
    let last = || {
        blank()
            .with(Metric::scalar("loss", "1", 2.0))
            .ended(Status::Diverged, "nan")
    };
    let join = |gpu| {
        Share::join(vec![share("a", blank()), share(gpu, last())], false)
            .unwrap()
            .0
    };
    assert_eq!(join("b").evidence, Evidence::Measured);
    let record = join("a");
    assert_eq!(
        (record.evidence, record.status),
        (Evidence::Oversubscribed, Status::Diverged)
    );
    assert_eq!(record.metrics[0].samples, [vec![], vec![2.0]]);
}
