//! Carries a GPU's tuned algorithms from a case's first launch to its later ones, so that they
//! compute the same bits and skip the tuning.

use std::collections::HashMap;

use dmlbench_kernels::{CHOICE_PREFIX, Choices};
use dmlbench_reports::{Case, Results};

/// Tuned choices by case.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tuned(HashMap<Case, Choices>);

impl Tuned {
    /// Adds the choices that `results` has stored. Of two for one problem, the earlier stays.
    pub(crate) fn with(mut self, results: &Results) -> Self {
        for record in results.launches.iter().flat_map(|launch| &launch.records) {
            let notes = record.notes.iter();
            for (problem, choice) in notes.filter(|(name, _)| name.starts_with(CHOICE_PREFIX)) {
                let choices = self.0.entry(record.case.clone()).or_default();
                choices
                    .entry(problem.clone())
                    .or_insert_with(|| choice.clone());
            }
        }
        self
    }

    pub(super) fn of(&self, case: &Case) -> Choices {
        self.0.get(case).cloned().unwrap_or_default()
    }
}

#[test]
fn the_first_choice_stays_and_other_notes_are_left() {
    use dmlbench_reports::{Evidence, Launch, Record};

    let problem = format!("{CHOICE_PREFIX}a GPU: gemm");
    let mut results = Results::default();
    for (block, choice) in [(0, "3"), (1, "5")] {
        let mut record = Record::new(Case::new(), Evidence::Measured);
        record.notes.extend([
            (problem.clone(), choice.into()),
            ("path".into(), "ring".into()),
        ]);
        let mut launch = Launch::new(format!("launch {block}"), "run", block);
        launch.records.push(record);
        results.launches.push(launch);
    }
    let tuned = Tuned::default().with(&results);
    assert_eq!(tuned.of(&Case::new()), [(problem, "3".into())].into());
}
