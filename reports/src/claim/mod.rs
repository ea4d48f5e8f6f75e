//! Claims from the literature, and what a results file says about them.
//!
//! A results file stores each [`Claim`] with its criteria, fixed before the run. It never stores
//! a verdict: a [`Finding`] is computed from the raw samples whenever one is shown.

mod criterion;
mod finding;
mod tables;

use serde::{Deserialize, Serialize};

pub use criterion::Criterion;
pub use finding::{ClaimVerdict, Finding};

use crate::{Case, Error, Results};

/// The beginning of the names of the documents that hold claims.
const DOCUMENTS: &str = "claims/";

/// What a source states, and the figures that would bear it out. Start from `Claim::default()`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claim {
    /// A short name, unique in a results file.
    pub name: String,
    /// The system or method that it is about.
    pub system: String,
    /// Who states it, and where.
    pub source: String,
    /// What is stated.
    pub statement: String,
    /// What a reader should know about the experiment, such as where it departs from the source.
    pub remark: String,
    /// Why its experiment was not run. Empty if it was.
    pub skipped: String,
    /// The figures to show and judge.
    pub checks: Vec<Check>,
}

/// One figure of a claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// What the figure is, in words.
    pub what: String,
    /// The figure, or the numerator of a ratio.
    pub figure: Figure,
    /// The denominator of a ratio.
    pub over: Option<Figure>,
    /// What the source says of it, in the source's own units.
    pub paper: String,
    /// What it must be for the claim to hold. Without one, the figure is only shown.
    pub criterion: Option<Criterion>,
}

/// One metric of one case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    /// The case, with all its keys.
    pub case: Case,
    /// A stored metric, or a derived one such as `speedup`.
    pub metric: String,
}

impl Claim {
    /// The name and the text under which [`Results::documents`] holds this claim.
    pub fn document(&self) -> (String, String) {
        let text = serde_json::to_string_pretty(self).expect("a claim has only text keys");
        (format!("{DOCUMENTS}{}.json", self.name), text)
    }

    fn all(results: &Results) -> Result<Vec<Self>, Error> {
        let documents = results.documents.iter();
        documents
            .filter(|(name, _)| name.starts_with(DOCUMENTS))
            .map(|(name, text)| {
                serde_json::from_str(text)
                    .map_err(|error| Error::Request(format!("{name:?} is not a claim: {error}")))
            })
            .collect()
    }
}
