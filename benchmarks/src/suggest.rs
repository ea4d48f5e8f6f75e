//! Errors for unknown names, with the name that was probably meant.

use anyhow::{Error, anyhow};
use itertools::Itertools;

/// A name as it is compared: `No_Shuffle` is `no-shuffle`.
pub(crate) fn canonical(name: &str) -> String {
    name.trim().to_lowercase().replace('_', "-")
}

/// Says that `name` is no known `what`, and offers the nearest, or else all of them.
pub(crate) fn unknown<'a>(
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Error {
    const ALIKE: f64 = 0.8;
    const LONGEST_SHOWN: usize = 80;
    let name: String = name.chars().take(LONGEST_SHOWN).collect();
    let known = known.into_iter().collect_vec();
    let likeness = |other: &str| strsim::jaro_winkler(&canonical(&name), other);
    let nearest = known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        Some(nearest) if likeness(nearest) >= ALIKE => {
            anyhow!("unknown {what} `{name}`; did you mean `{nearest}`?")
        }
        _ => anyhow!("unknown {what} `{name}`; there are: {}", known.join(", ")),
    }
}
