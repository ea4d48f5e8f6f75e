//! The names of cases in sentences and legends. No program reads them.

use itertools::Itertools;

use crate::table::{Keys, family, show_case, show_value};
use crate::{Case, Value, names, printable};

/// The keys whose values are names that explain themselves, such as `ring`.
const NAMING_KEYS: [&str; 8] = [
    "algo",
    "strategy",
    "protocol",
    "segment",
    "placement",
    "function",
    "command",
    "method",
];

type Entry<'a> = (&'a str, &'a Value);

fn names_itself((key, value): &Entry<'_>) -> bool {
    NAMING_KEYS.contains(key) && matches!(value, Value::Text(_))
}

fn keyed((key, value): Entry<'_>) -> String {
    format!("{}={}", printable(key), show_value(key, value))
}

/// A value, with its key unless it explains itself.
pub(crate) fn brief(entry: Entry<'_>) -> String {
    match names_itself(&entry) {
        true => show_value(entry.0, entry.1),
        false => keyed(entry),
    }
}

/// Spaces leave the commas to the sentence around, unless a part has spaces of its own.
fn join(parts: impl Iterator<Item = String>) -> String {
    let parts = parts.collect_vec();
    let has_spaces = parts.iter().any(|part| part.contains(' '));
    parts.join(if has_spaces { ", " } else { " " })
}

/// What sets a case apart. Keys at their defaults are left out, unless it has no others.
fn telling<'a>(keys: &'a Keys, case: &'a Case) -> impl Iterator<Item = Entry<'a>> {
    let states_any = keys.varying.iter().any(|key| case.get(key).is_some());
    let varying = keys.varying.iter();
    let entries = varying.filter_map(|key| Some((key.as_str(), case.get_or_default(key)?)));
    entries.filter(move |entry| !states_any || case.get(entry.0).is_some() || names_itself(entry))
}

/// All keys of a case: `link=1Gbit,50us ranks=2`.
pub(crate) fn whole_label(case: &Case) -> String {
    join(case.iter().map(keyed))
}

/// A case among others: `strategy=hove groups=2`. A case alone is named by all its keys.
pub(crate) fn case_label(keys: &Keys, case: &Case) -> String {
    match join(telling(keys, case).map(keyed)) {
        label if label.is_empty() => show_case(case),
        label => label,
    }
}

/// An option among its rivals: `ring`, or `hove groups=2`.
pub(crate) fn option_label(keys: &Keys, option: &Case) -> String {
    let label = match keys.varying.is_empty() {
        true => join(option.iter().find(names_itself).map(brief).into_iter()),
        false => join(telling(keys, option).map(brief)),
    };
    match label.is_empty() {
        true => "default".to_owned(),
        false => label,
    }
}

/// A case for a heading: its operation or workload, then its other keys.
pub(crate) fn heading(case: &Case) -> String {
    let name = family(case)
        .into_iter()
        .flatten()
        .last()
        .map(|name| printable(&name.to_string()));
    let rest = show_case(&case.without(&[names::WORKLOAD, names::OPERATION]));
    name.into_iter()
        .chain((!rest.is_empty()).then_some(rest))
        .join(" · ")
}
