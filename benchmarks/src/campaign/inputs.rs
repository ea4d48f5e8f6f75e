//! Checksums of a run's input files, which keep measurements of different data apart.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail};
use dmlbench_reports::names::SHA256;
use dmlbench_reports::{Case, Provenance, Results, printable};
use itertools::Itertools;

use crate::launch::{Input, names_file};
use crate::suite::Files;
use crate::{output, provenance};

/// The files that a run's cases read, as they are now.
pub(crate) struct Inputs(pub(super) Vec<Input>);

fn fact_of(input: &Input) -> String {
    format!("{SHA256}{}", input.name)
}

impl Inputs {
    pub(crate) fn of(files: &Files) -> Result<Self> {
        let inputs = files.inputs().into_iter();
        let inputs = inputs.map(|(file, replaced)| Input::read(&file.name, &file.path, replaced));
        Ok(Self(inputs.flatten_ok().try_collect()?))
    }

    pub(crate) fn facts(&self) -> Provenance {
        let inputs = self.0.iter();
        inputs
            .map(|input| (fact_of(input), input.sha256.clone()))
            .collect()
    }

    /// The names of the files that were others for a launch of `results`.
    pub(crate) fn changed_since(&self, results: &Results) -> Vec<String> {
        let has_changed = |input: &&Input| {
            let (fact, launches) = (fact_of(input), results.launches.iter());
            let mut sums = launches.filter_map(|launch| results.fact(launch, &fact));
            sums.any(|sum| sum != input.sha256)
        };
        let changed = self.0.iter().filter(has_changed);
        changed.map(Input::shown).collect()
    }

    /// The checksums that `results` must take on to go on with these files. A file may differ from
    /// the stored one only while nothing has been measured with it, and no other job is measuring.
    pub(super) fn checksums_to_store(
        &self,
        results: &Results,
        is_shared: bool,
    ) -> Result<Provenance> {
        let mut checksums = Provenance::new();
        for input in &self.0 {
            let name = input.shown();
            let mut records = results.launches.iter().flat_map(|launch| &launch.records);
            let is_used = records
                .any(|record| !record.status.is_failure() && names_file(&record.case, &input.name));
            match results.provenance.get(&fact_of(input)) {
                Some(stored) if *stored == input.sha256 => {}
                Some(stored) if (is_used || is_shared) && !input.is_replaced => bail!(
                    "{name} has changed since the run began: its SHA-256 is {:.12}, not \
                     {stored:.12}. Restore it, or begin a new run with another --out",
                    input.sha256
                ),
                None if is_used => output::note(format_args!(
                    "warning: the run has no checksum of {name}, so a change to it would go unseen"
                )),
                _ if is_used => {}
                _ => drop(checksums.insert(fact_of(input), input.sha256.clone())),
            }
        }
        Ok(checksums)
    }
}

/// As [`provenance::hoist`], but the checksums stay: they are the file's, and no launch has them.
pub(super) fn hoist(results: &mut Results) {
    let mut sums = results.provenance.clone();
    sums.retain(|name, _| name.starts_with(SHA256));
    provenance::hoist(results);
    results.provenance.extend(sums);
}

/// The input files of which one case has been measured with different versions.
pub(crate) fn inputs_that_differ(all: &[Results]) -> Vec<String> {
    let mut versions = HashMap::<(&Case, &str), &str>::new();
    let mut differing = Vec::new();
    for results in all {
        for launch in &results.launches {
            let facts = results.provenance.iter().chain(&launch.provenance);
            let sums = facts.filter_map(|(fact, sum)| Some((fact.strip_prefix(SHA256)?, sum)));
            for (name, sum) in sums.collect::<BTreeMap<_, _>>() {
                let mut records = launch
                    .records
                    .iter()
                    .filter(|record| !record.status.is_failure() && names_file(&record.case, name));
                if records.any(|record| versions.entry((&record.case, name)).or_insert(sum) != sum)
                {
                    differing.push(printable(name));
                }
            }
        }
    }
    differing.into_iter().unique().collect()
}
