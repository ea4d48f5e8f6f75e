//! The summary as tables: a line for each case, and a table for each workload and operation.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::warning::marks;
use super::{Outcome, Row, Summary};
use crate::label::brief;
use crate::table::{Keys, family, group_by, printable, show_case, show_value};
use crate::{Case, ContrastKind, Evidence, Table, Value, names};

/// A column of figures: a metric, and for a ratio its kind and the name of its baseline.
type Column = (String, Option<(ContrastKind, String)>);

impl Summary {
    /// The cases of each workload and operation.
    pub(crate) fn families(&self) -> Vec<Vec<&Outcome>> {
        let families = group_by(self.outcomes(), |outcome| family(&outcome.case));
        families.into_values().collect()
    }

    /// Times, speedups and headline metrics with their 95% intervals, as a table for each
    /// workload and operation. Scaling studies, whose columns differ, get tables of their own.
    #[doc(hidden)]
    pub fn tables(&self) -> Vec<Table> {
        let mut kinds = HashMap::<&Case, IndexSet<ContrastKind>>::new();
        for row in self.rows() {
            if let Some((kind, baseline)) = &row.baseline {
                for case in [&row.case, baseline] {
                    kinds.entry(case).or_default().insert(*kind);
                }
            }
        }
        let plain = IndexSet::from([ContrastKind::Speedup]);
        let places = self.outcomes().flat_map(|outcome| {
            let kinds = kinds.get(&outcome.case).unwrap_or(&plain);
            kinds.iter().map(move |kind| (outcome, *kind))
        });
        let groups = group_by(places, |&(outcome, kind)| (family(&outcome.case), kind));
        let table = |((_, kind), places): (_, Vec<(&Outcome, _)>)| {
            table(&places.iter().map(|place| place.0).collect_vec(), kind)
        };
        groups.into_iter().map(table).collect()
    }
}

/// How a baseline differs from a case, the most telling way first: in keys that both state, in
/// those that it leaves at their defaults, and in those that it alone has.
type Differences = [Vec<String>; 3];

/// Names a baseline by the values in which it differs from the case, such as `mpi` or `ranks=1`.
pub(crate) fn baseline_name(kind: ContrastKind, case: &Case, baseline: &Case) -> String {
    name_of(differences(kind, case, baseline))
}

/// A baseline's name from stated keys alone, for services that know a series by its name.
pub(crate) fn lasting_baseline_name(kind: ContrastKind, case: &Case, baseline: &Case) -> String {
    let [replaced, _, added] = differences(kind, case, baseline);
    name_of([replaced, Vec::new(), added])
}

fn differences(kind: ContrastKind, case: &Case, baseline: &Case) -> Differences {
    let differs = |(key, value): &(&str, &Value)| {
        case.get(key) != Some(value) && (kind == ContrastKind::Speedup || *key == names::RANKS)
    };
    let stated = |entries: Vec<(&str, &Value)>| {
        let parts = entries.into_iter().map(|(key, value)| match value {
            Value::Text(_) => show_value(key, value),
            _ => format!("{}={}", printable(key), show_value(key, value)),
        });
        parts.collect()
    };
    let differing = baseline.iter().filter(differs);
    let (replaced, added) = differing.partition(|(key, _)| case.get(key).is_some());
    let omitted = case.iter().filter(|(key, _)| baseline.get(key).is_none());
    let defaults = omitted.filter_map(|(key, _)| Some((key, baseline.get_or_default(key)?)));
    let defaults = defaults.filter(differs).map(brief).collect();
    [stated(replaced), defaults, stated(added)]
}

fn name_of(differences: Differences) -> String {
    match differences.iter().find(|parts| !parts.is_empty()) {
        Some(parts) => parts.iter().unique().join(", "),
        None => "default".to_owned(),
    }
}

/// A name for each baseline that all its cases share, so that it gets one column.
type Names<'a> = IndexMap<&'a Case, String>;

/// Names the baselines of these pairs of a case and its baseline.
pub(crate) fn shared_names<'a>(
    kind: ContrastKind,
    pairs: impl IntoIterator<Item = (&'a Case, &'a Case)>,
) -> Names<'a> {
    let mut all = IndexMap::<&Case, Differences>::new();
    for (case, baseline) in pairs {
        let shared = all.entry(baseline).or_default();
        for (parts, own) in shared.iter_mut().zip(differences(kind, case, baseline)) {
            parts.extend(own);
        }
    }
    let named = all.into_iter();
    named
        .map(|(baseline, parts)| (baseline, name_of(parts)))
        .collect()
}

fn baselines(outcome: &Outcome, asked: ContrastKind) -> impl Iterator<Item = &Case> {
    let against = outcome.rows.iter().filter_map(|row| row.baseline.as_ref());
    against
        .filter_map(move |(kind, baseline)| (*kind == asked).then_some(baseline))
        .unique()
}

fn title((metric, against): &Column) -> String {
    let metric = printable(&metric.replace('_', " "));
    match against {
        None => metric,
        Some((ContrastKind::Speedup, name)) => format!("{metric} over {name}"),
        Some((ContrastKind::StrongScaling, name)) => format!("strong {metric} over {name}"),
        Some((ContrastKind::WeakScaling, name)) => format!("weak {metric} over {name}"),
    }
}

/// Whether a figure gets a column. A case with no time shows its first metric instead.
fn is_shown(outcome: &Outcome, row: &Row) -> bool {
    let lead = outcome.row(names::TIME).unwrap_or(&outcome.rows[0]);
    let is_compared = |ratio: &Row| {
        ratio.baseline.is_some()
            && ratio
                .metric
                .strip_suffix(names::SPEEDUP)
                .and_then(|rest| rest.strip_suffix('_'))
                == Some(&row.metric)
    };
    row.metric == lead.metric
        || row.baseline.is_some()
        || row.metric.starts_with(names::PREDICTED)
        || names::HEADLINES.contains(&row.metric.as_str())
        || names::HANDOVER.contains(&row.metric.as_str())
        || (row.metric == names::LOSS && outcome.row(names::TEST_ACCURACY).is_none())
        || outcome.rows.iter().any(is_compared)
}

/// A ratio whose baseline has weaker evidence than its line says so itself.
fn cell(row: &Row) -> String {
    if row.baseline.is_some() && row.evidence != row.own_evidence {
        format!("{} ({})", row.show(), row.evidence)
    } else {
        row.show()
    }
}

fn table(outcomes: &[&Outcome], kind: ContrastKind) -> Table {
    let keys = Keys::of(outcomes.iter().map(|outcome| &outcome.case));
    let pairs = outcomes
        .iter()
        .flat_map(|outcome| baselines(outcome, kind).map(|baseline| (&outcome.case, baseline)));
    let names = shared_names(kind, pairs);
    let lines: Vec<Line<'_>> = outcomes
        .iter()
        .flat_map(|outcome| lines(outcome, kind, &names))
        .collect();
    let mut columns: IndexSet<&Column> =
        lines.iter().flat_map(|line| line.figures.keys()).collect();
    columns.sort_by_key(|(metric, against)| (metric != names::TIME, against.is_none()));

    let mut header: Vec<String> = keys.varying.iter().map(|key| printable(key)).collect();
    header.extend(columns.iter().map(|column| title(column)));
    header.extend(["launches", "evidence", "warning", "trouble"].map(str::to_owned));
    let rows = lines.iter().map(|line| {
        let mut cells = keys.cells(&line.outcome.case);
        let figure = |column: &&Column| line.figures.get(*column).map(|row| cell(row));
        cells.extend(
            columns
                .iter()
                .map(|column| figure(column).unwrap_or_default()),
        );
        let first = line.figures.first().map(|(_, row)| row);
        let launches = first.map_or(0, |row| row.launches);
        let evidence = first.map(|row| row.own_evidence).or(line.outcome.evidence);
        cells.extend([
            launches.to_string(),
            evidence.iter().join(""),
            marks(line.outcome),
            line.outcome.trouble(),
        ]);
        cells
    });
    Table::new(show_case(&keys.shared), header, rows.collect())
}

/// The figures of one case under one kind of evidence.
struct Line<'a> {
    outcome: &'a Outcome,
    figures: IndexMap<Column, &'a Row>,
}

fn lines<'a>(outcome: &'a Outcome, asked: ContrastKind, names: &Names<'_>) -> Vec<Line<'a>> {
    // Two baselines of one case must not share a column.
    let are_apart = baselines(outcome, asked)
        .map(|baseline| &names[baseline])
        .all_unique();
    let column = |row: &Row| {
        let against = row.baseline.as_ref().map(|(_, baseline)| match are_apart {
            true => (asked, names[baseline].clone()),
            false => (asked, baseline_name(asked, &row.case, baseline)),
        });
        (row.metric.clone(), against)
    };
    let kinds = outcome.kinds();
    let line = |only: Option<Evidence>| Line {
        outcome,
        figures: outcome
            .rows
            .iter()
            .filter(|row| {
                is_shown(outcome, row) && only.is_none_or(|kind| row.own_evidence == kind)
            })
            .filter(|row| row.baseline.as_ref().is_none_or(|(kind, _)| *kind == asked))
            .map(|row| (column(row), row))
            .collect(),
    };
    if kinds.len() > 1 {
        kinds.into_iter().map(Some).map(line).collect()
    } else {
        vec![line(None)]
    }
}
