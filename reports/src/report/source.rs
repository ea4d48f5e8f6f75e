//! What the report keeps of one results file.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};

use super::Detail;
use crate::summary::observations;
use crate::{Case, Contrast, Error, Finding, Results, Summary, names};

pub(super) struct Source {
    pub(super) name: String,
    /// When its first launch began.
    pub(super) started: Option<String>,
    pub(super) launches: usize,
    /// Each fact's distinct values over all launches.
    pub(super) facts: IndexMap<String, IndexSet<String>>,
    /// The suite and the other documents, by name.
    pub(super) texts: Vec<(String, String)>,
    pub(super) summary: Summary,
    /// What it says about its claims, or why they cannot be read.
    pub(super) findings: Result<Vec<Finding>, Error>,
    pub(super) contrasts: Vec<Contrast>,
    pub(super) details: HashMap<Case, Detail>,
}

impl Source {
    pub(super) fn new(name: String, results: &Results) -> Self {
        let mut facts: IndexMap<String, IndexSet<String>> = IndexMap::new();
        let of_launches = results
            .launches
            .iter()
            .flat_map(|launch| &launch.provenance);
        for (key, fact) in results.provenance.iter().chain(of_launches) {
            facts.entry(key.clone()).or_default().insert(fact.clone());
        }
        let suite = ("the resolved suite".to_owned(), results.suite.clone());
        let texts = [suite].into_iter().chain(results.documents.clone());
        let details = observations(results).into_iter();
        let summary = Summary::of(results);
        Self {
            name,
            started: facts
                .shift_remove(names::STARTED)
                .and_then(|times| times.into_iter().min()),
            launches: results.launches.len(),
            facts,
            texts: texts.filter(|(_, text)| !text.is_empty()).collect(),
            findings: Finding::all(results, &summary),
            summary,
            contrasts: results.contrasts.clone(),
            details: details
                .map(|(case, observed)| (case.clone(), Detail::of(&observed)))
                .collect(),
        }
    }

    /// A fact that all its launches share.
    pub(super) fn fact(&self, key: &str) -> Option<&str> {
        let values = self.facts.get(key).filter(|values| values.len() == 1)?;
        Some(&values[0])
    }
}
