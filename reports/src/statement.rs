//! An answer in words, which the terminal and the page both show.

use crate::{Decision, printable};

/// One thing that results say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    /// Whether it is bad news, good news, or not settled.
    pub decision: Decision,
    /// The answer, in a sentence.
    pub headline: String,
    /// By how much and why, a sentence each.
    pub details: Vec<String>,
}

impl Statement {
    /// A statement with no details.
    pub fn new(decision: Decision, headline: impl Into<String>) -> Self {
        Self {
            decision,
            headline: headline.into(),
            details: Vec::new(),
        }
    }

    /// This statement with more details.
    #[must_use]
    pub fn with(mut self, details: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(details);
        self
    }
}

/// `a, b and c`, or the first few and a count.
pub(crate) fn listed(names: impl IntoIterator<Item = String>) -> String {
    const MOST_NAMED: usize = 4;
    let mut names = Vec::from_iter(names);
    if names.len() > MOST_NAMED + 1 {
        let others = names.split_off(MOST_NAMED).len();
        names.push(format!("{others} more"));
    }
    listed_in_full(names)
}

/// `a, b and c`, with semicolons if the items have commas.
pub(crate) fn listed_in_full(items: impl IntoIterator<Item = String>) -> String {
    let items = Vec::from_iter(items);
    match items.split_last() {
        Some((last, rest @ [_, _, ..])) if items.iter().any(|item| item.contains(',')) => {
            format!("{}; and {last}", rest.join("; "))
        }
        Some((last, rest @ [_, ..])) => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// The beginning of a text that may be of any length, such as a failure's message.
pub(crate) fn abridged(text: &str) -> String {
    const LONGEST: usize = 200;
    let mut shown = printable(&text[..text.floor_char_boundary(LONGEST)]);
    shown.extend((text.len() > LONGEST).then_some('…'));
    shown
}
