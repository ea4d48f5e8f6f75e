//! Reads the results of criterion, the OSU micro-benchmarks and nccl-tests.

mod criterion;
mod log;
mod nccl;
mod osu;

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use crate::{
    Case, Error, Evidence, Launch, Metric, Provenance, Record, Results, Warning, names, printable,
};

/// The largest file that is read. A log with NCCL's debugging output has some tens of megabytes.
const LARGEST_FILE: u64 = 256 << 20;

/// What the logs do not say.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The number of ranks, which OSU's collectives do not print.
    pub ranks: Option<u32>,
    /// The operation, for old nccl-tests logs whose columns fit several.
    pub collective: Option<String>,
    /// Keys to add to every case, which keep apart the logs of different set-ups.
    pub keys: Case,
}

/// One run of another tool, which becomes a launch.
#[derive(Default)]
struct Run {
    provenance: Provenance,
    records: IndexMap<Case, Record>,
}

impl Run {
    /// Adds one figure. A case that a run repeats gets one more iteration.
    fn add(&mut self, case: &Case, name: &str, unit: &str, value: f64) {
        let record = self.records.entry(case.clone());
        let record = record.or_insert_with(|| Record::new(case.clone(), Evidence::Imported));
        match record.metrics.iter_mut().find(|metric| metric.name == name) {
            Some(metric) => metric.samples[0].push(value),
            None => record.metrics.push(Metric::scalar(name, unit, value)),
        }
    }

    fn note(&mut self, key: &str, fact: &str) {
        self.provenance.insert(key.to_owned(), fact.to_owned());
    }
}

/// Imports logs and criterion folders. Each run in them becomes a launch, so several logs of one
/// case give an interval. A log of a failed or unfinished run is an error.
pub fn import(
    paths: &[PathBuf],
    options: &ImportOptions,
) -> Result<(Results, Vec<Warning>), Error> {
    let mut parts = Vec::new();
    let mut without_ranks = Vec::new();
    for path in paths {
        let mut part = Results::default();
        let runs = runs(path, options)?;
        for (index, run) in runs.into_iter().enumerate() {
            part.launches.push(launch(run, path, index, options));
        }
        let mut cases = part
            .launches
            .iter()
            .flat_map(|launch| &launch.records)
            .map(|record| &record.case);
        if cases
            .any(|case| case.get(names::OPERATION).is_some() && case.get(names::RANKS).is_none())
        {
            without_ranks.push(printable(&path.to_string_lossy()));
        }
        parts.push(part);
    }
    let warning = (!without_ranks.is_empty()).then(|| Warning {
        text: "These logs do not state their number of ranks, so logs of different numbers would \
               count as launches of one case. Pass --ranks."
            .to_owned(),
        cases: without_ranks,
    });
    Ok((Results::merge(parts)?, warning.into_iter().collect()))
}

fn runs(path: &Path, options: &ImportOptions) -> Result<Vec<Run>, Error> {
    if path.is_dir() {
        return Ok(vec![criterion::read(path)?]);
    }
    if criterion::is_part_of_a_result(path) {
        let folder = path.parent().filter(|folder| *folder != Path::new(""));
        return Ok(vec![criterion::read(folder.unwrap_or(Path::new(".")))?]);
    }
    log::parse(&read_text(path)?, options).map_err(|reason| refusal(path, reason))
}

fn launch(run: Run, path: &Path, index: usize, options: &ImportOptions) -> Launch {
    let mut records: Vec<Record> = run.records.into_values().collect();
    // The same figures from the same place are one launch, however often they are imported.
    let mut hasher = DefaultHasher::new();
    (path.canonicalize().ok(), index).hash(&mut hasher);
    for record in &mut records {
        for (key, value) in options.keys.iter() {
            record.case.set(key, value.clone());
        }
        record.case.hash(&mut hasher);
        let samples = record.metrics.iter().flat_map(|metric| &metric.samples[0]);
        samples.for_each(|sample| sample.to_bits().hash(&mut hasher));
    }
    let id = format!("import-{:016x}", hasher.finish());
    let mut launch = Launch::new(id.clone(), id, 0);
    launch.provenance = run.provenance;
    launch
        .provenance
        .insert("source".to_owned(), path.display().to_string());
    launch.records = records;
    launch
}

fn refusal(path: &Path, reason: impl Into<String>) -> Error {
    Error::Import {
        path: path.into(),
        reason: reason.into(),
    }
}

fn read_text(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let read =
        fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    read.map_err(|cause| Error::Read {
        path: path.into(),
        cause,
    })?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(refusal(
            path,
            format!("it is past the limit of {} MiB", LARGEST_FILE >> 20),
        ));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
