//! How times have moved over several results files.

use itertools::Itertools;

use super::{Drawing, Panel, point};
use crate::plot::{Axis, COLOURS, Curve, Guide, Joining, Look, Plot, Point, Scale};
use crate::report::contest::{heading, option_label};
use crate::report::{Source, View};
use crate::table::{Keys, group_by};
use crate::{Case, Gate, Outcome, compare, names, printable};

/// The longest name of a file on an axis.
const LONGEST_TICK: usize = 10;

pub(super) fn panels<'a>(view: &'a View<'_>) -> impl Iterator<Item = Panel> + 'a {
    let families = if view.sources.len() > 1 {
        view.summary.families()
    } else {
        Vec::new()
    };
    let trends = families
        .into_iter()
        .map(|outcomes| panel(view.sources, &outcomes));
    latest_change(view.sources).into_iter().chain(trends)
}

/// The gate's verdicts on the last two files.
fn latest_change(sources: &[Source]) -> Option<Panel> {
    let [.., base, new] = sources else {
        return None;
    };
    let comparison = compare(&base.summary, &new.summary, &Gate::default()).ok()?;
    let is_related = comparison
        .changes
        .iter()
        .any(|change| change.base.is_some() && change.new.is_some());
    let heading = format!(
        "{} against {}. {}",
        new.name,
        base.name,
        comparison.conclusion()
    );
    is_related.then(|| Panel {
        tables: comparison.tables(),
        ..Panel::new(heading, None)
    })
}

/// A case's times, as multiples of its first.
fn history(sources: &[Source], case: &Case) -> Vec<Point> {
    let rows = sources.iter().enumerate().filter_map(|(index, source)| {
        Some(point(index as f64, source.summary.row(case, names::TIME)?))
    });
    let mut points = rows.collect_vec();
    let first = points.first().map_or(1.0, |point| point.y.value);
    points
        .iter_mut()
        .for_each(|point| point.y = point.y.map(|seconds| seconds / first));
    points
}

fn panel(sources: &[Source], outcomes: &[&Outcome]) -> Panel {
    let histories = outcomes
        .iter()
        .map(|outcome| (&outcome.case, history(sources, &outcome.case)));
    let mut histories = histories
        .filter(|(_, points)| points.len() > 1)
        .collect_vec();
    let count = histories.len();
    let movement = |points: &[Point]| {
        points
            .iter()
            .map(|point| point.y.value.ln().abs())
            .fold(0.0, f64::max)
    };
    histories.sort_by(|a, b| movement(&b.1).total_cmp(&movement(&a.1)));
    histories.truncate(COLOURS);

    let keys = Keys::of(histories.iter().map(|(case, _)| *case));
    let curve = |(index, (case, points))| Curve {
        label: option_label(&keys, case),
        look: Look(index),
        points,
    };
    let curves = histories.into_iter().enumerate().map(curve).collect();
    let y = Axis::new("time, relative to the first", "×", Scale::Logarithmic);
    let mut plot = Plot::new(files_axis(sources), y, Joining::Markers, curves);
    plot.guides.push(Guide::Power {
        factor: 1.0,
        exponent: 0,
        label: String::new(),
    });

    let mut remark =
        "Lower is faster. The machine's drift between runs shows here as much as any change."
            .to_owned();
    if count > COLOURS {
        remark += &format!(" These are the {COLOURS} of {count} cases that moved most.");
    }
    if group_by(sources, |source| source.fact(names::CPU)).len() > 1 {
        remark += " The files come from different processors.";
    }
    Panel::new(
        heading(&keys.shared),
        plot.svg()
            .map(|svg| Drawing::new("Time over the files", remark, svg)),
    )
}

/// Names the files by the first of their commits, dates and names that tells them apart.
fn files_axis(sources: &[Source]) -> Axis {
    type Naming = fn(&Source) -> Option<&str>;
    let namings: [(&str, Naming); 3] = [
        ("commit", |source| source.fact(names::COMMIT)),
        ("date", |source| source.started.as_ref()?.split('T').next()),
        ("file", |source| {
            std::path::Path::new(&source.name).file_stem()?.to_str()
        }),
    ];
    let telling = namings.into_iter().find_map(|(title, naming)| {
        let short = |source| {
            Some(
                printable(naming(source)?)
                    .chars()
                    .take(LONGEST_TICK)
                    .collect::<String>(),
            )
        };
        let names: Vec<String> = sources.iter().map(short).collect::<Option<_>>()?;
        names.iter().all_unique().then_some((title, names))
    });
    let numbered = || {
        (
            "file, as numbered under Provenance",
            (1..=sources.len())
                .map(|number| number.to_string())
                .collect(),
        )
    };
    let (title, names) = telling.unwrap_or_else(numbered);
    Axis::new(title, "1", Scale::Named(names))
}
