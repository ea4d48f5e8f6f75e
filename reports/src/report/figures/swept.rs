//! Figures against each number that was swept, where no other section has it as an axis.

use std::collections::HashSet;

use itertools::Itertools;

use super::{Drawing, Panel, curves_of};
use crate::fabric::is_fabric;
use crate::label::{heading, option_label};
use crate::plot::series::{self, Placed};
use crate::plot::{COLOURS, Joining, Plot, Point, words};
use crate::report::View;
use crate::report::contest::size;
use crate::table::{Keys, family, group_by};
use crate::{Case, ContrastKind, Outcome, names};

/// Beside the time, a panel draws the first of these rates, the first measure of quality, and
/// the memory.
const ALSO_DRAWN: [&[&str]; 3] = [
    &["tokens_per_second", "samples_per_second", "busbw", "flops"],
    &[names::TIME_TO_TARGET, names::TEST_ACCURACY, names::LOSS],
    &["peak_memory"],
];
/// A figure that moves by less than this ratio, as the loss of exact strategies, is not drawn.
const LEAST_MOVEMENT: f64 = 1.001;

type Series<'a> = (Case, Vec<Placed<&'a Outcome>>);

pub(super) fn panels<'a>(view: &'a View<'_>) -> impl Iterator<Item = Panel> + 'a {
    let outcomes = view.summary.outcomes();
    let outcomes = outcomes.filter(|one| !is_fabric(&one.case) && !one.rows.is_empty());
    let families = group_by(outcomes, |one| family(&one.case)).into_values();
    families.flat_map(move |mut outcomes| {
        keep_largest_size(&mut outcomes);
        let keys = series::stated_keys(outcomes.iter().map(|one| &one.case));
        let is_swept = |key: &&String| {
            let values = outcomes.iter().map(|one| one.case.get_or_default(key));
            *key != names::BYTES && !values.filter_map(|value| value?.as_f64()).all_equal()
        };
        let swept = keys.iter().filter(is_swept).cloned();
        swept.collect_vec().into_iter().flat_map(move |x| {
            let curves = along(view, &outcomes, &keys, &x).into_iter();
            let portions = curves.chunks(COLOURS);
            let portions = portions.into_iter().map(Vec::from_iter).collect_vec();
            let drawn = portions.into_iter();
            drawn.map(move |curves| panel(view, &x, &curves))
        })
    })
}

/// Where sizes are swept too, one stands for all. It may be rounded for the ranks.
fn keep_largest_size(outcomes: &mut Vec<&Outcome>) {
    let largest = outcomes
        .iter()
        .filter_map(|one| size(one))
        .fold(0.0, f64::max);
    outcomes.retain(|one| size(one).is_none_or(|size| size > 0.99 * largest));
}

/// The curves along a key that have several points. A scaling study has figures of its own.
fn along<'a>(
    view: &View<'_>,
    outcomes: &[&'a Outcome],
    keys: &[String],
    x: &str,
) -> Vec<Series<'a>> {
    let studies = view.contrasts.iter();
    let studies = studies.filter(|contrast| contrast.kind != ContrastKind::Speedup);
    let scaled: HashSet<&Case> = studies.flat_map(|one| [&one.case, &one.baseline]).collect();
    let place = |&item: &&'a Outcome| {
        let mut keys = series::project(&item.case, keys);
        let is_drawn = x != names::RANKS || !scaled.contains(&item.case);
        let x = keys
            .remove(x)
            .filter(|x| x.as_f64().is_some() && is_drawn)?;
        Some(Placed { x, keys, item })
    };
    let mut all = outcomes.iter().filter_map(place).collect_vec();
    series::unround_sizes(&mut all);
    // Nobody asked for this figure, so only cases that differ in nothing else are joined.
    let others = series::stated_keys(all.iter().map(|placed| &placed.keys));
    let mut curves = series::curves(all, &others);
    curves.retain(|(_, points)| points.len() > 1);
    curves
}

fn panel(view: &View<'_>, x: &str, curves: &[Series<'_>]) -> Panel {
    // The keys as the cases state them, so that an option has the name that it has elsewhere.
    let stated = |(keys, points): &Series<'_>| {
        let own = |(key, _): &(&str, _)| points[0].item.case.get(key).is_some();
        Case::from_iter(
            keys.iter()
                .filter(own)
                .map(|(key, value)| (key, value.clone())),
        )
    };
    let options = curves.iter().map(stated).collect_vec();
    let keys = Keys::of(&options);
    let outcomes = || {
        curves
            .iter()
            .flat_map(|(_, points)| points)
            .map(|at| at.item)
    };
    let first = curves[0].1[0].item;
    let lead = first.row(names::TIME).unwrap_or(&first.rows[0]);
    let values = |metric: &str| {
        let rows = outcomes().filter_map(|outcome| outcome.row(metric));
        rows.map(|row| row.estimate.value).collect_vec()
    };
    let moves = |metric: &&&str| {
        let extremes = values(metric).into_iter().minmax().into_option();
        extremes.is_some_and(|(least, most)| most > LEAST_MOVEMENT * least)
    };
    let others = ALSO_DRAWN.iter().filter_map(|kind| kind.iter().find(moves));
    let draw = |metric: &str| {
        let curve = |(option, (_, points)): (&Case, &Series<'_>)| {
            let point =
                |at: &Placed<&Outcome>| Some(Point::of(at.x.as_f64()?, at.item.row(metric)?));
            let label = option_label(&keys, option);
            (label, points.iter().filter_map(point).collect())
        };
        let drawn = curves_of(view, options.iter().zip(curves).map(curve));
        let points = drawn.iter().flat_map(|curve| &curve.points);
        let level = words::key_axis(x, points.map(|point| point.x.value));
        let name = words::metric_name(metric);
        let row = outcomes().find_map(|outcome| outcome.row(metric))?;
        let upright = words::metric_axis(&name, row, values(metric).into_iter());
        let svg = Plot::new(level, upright, Joining::Whiskers, drawn).svg()?;
        let mut title = format!("{name} against {}", words::key_name(x));
        if let Some(initial) = title.get_mut(..1) {
            initial.make_ascii_uppercase();
        }
        Some(Drawing::new(&title, String::new(), svg))
    };
    let metrics = [lead.metric.as_str()].into_iter().chain(others.copied());
    Panel::new(heading(&keys.shared), metrics.unique().filter_map(draw))
}
