//! A claim's figures against a condition that it sweeps.

use itertools::Itertools;

use super::Drawing;
use crate::claim::{Scale as Written, Trial};
use crate::plot::{Axis, COLOURS, Curve, Guide, Joining, Look, Plot, Point, Scale};
use crate::table::group_by;
use crate::{Claim, Estimate, Sweep, printable};

/// One for each kind of figure among the sweep's checks. `trials` are by condition and check.
pub(in crate::report) fn drawings(
    claim: &Claim,
    sweep: &Sweep,
    trials: &[Vec<Trial>],
) -> Vec<Drawing> {
    let kind = |place: usize| {
        let tested = trials.iter().find_map(|row| row[place].as_ref().ok())?;
        Some((&tested.reading.scale, place))
    };
    let kinds = group_by((0..sweep.checks.len()).filter_map(kind), |(kind, _)| *kind);
    let mut drawings = Vec::new();
    for (kind, checks) in kinds {
        let places = checks.into_iter().map(|(_, place)| place).collect_vec();
        let portions = places.chunks(COLOURS);
        drawings.extend(portions.filter_map(|places| draw(claim, sweep, trials, kind, places)));
    }
    drawings
}

fn draw(
    claim: &Claim,
    sweep: &Sweep,
    trials: &[Vec<Trial>],
    kind: &Written,
    places: &[usize],
) -> Option<Drawing> {
    let positions: Vec<f64> = sweep
        .conditions
        .iter()
        .map(|one| one.position)
        .collect::<Option<_>>()?;
    let check = |place: &usize| &claim.checks[sweep.checks[*place]];
    let curve = |(look, place): (usize, &usize)| {
        let points = positions.iter().zip(trials).filter_map(|(position, row)| {
            let tested = row[*place].as_ref().ok()?;
            Some(Point {
                x: Estimate::exact(*position),
                y: tested.estimate,
                evidence: tested.reading.evidence,
            })
        });
        Curve {
            label: printable(&check(place).what),
            look: Look(look),
            points: points.collect(),
        }
    };
    let metrics = places.iter().map(|place| &check(place).figure.metric);
    let metrics = printable(&metrics.unique().join(", ").replace('_', " "));
    let (title, unit) = match kind {
        Written::Unit(unit) => (metrics, unit.as_str()),
        Written::Percent => (metrics, "%"),
        Written::Times => ("ratio".to_owned(), "×"),
    };
    let scale = |is_positive| match is_positive {
        true => Scale::Logarithmic,
        false => Scale::Linear,
    };
    let key = printable(&sweep.key);
    // Ticks carry only the units of metrics.
    let (across, x_unit) = match sweep.unit.as_str() {
        unit @ ("1" | "s" | "B") => (key.clone(), unit),
        unit => (format!("{key}, {}", printable(unit)), "1"),
    };
    let curves = places.iter().enumerate().map(curve).collect_vec();
    let mut values = curves.iter().flat_map(|curve| &curve.points);
    let is_positive = *kind != Written::Percent && values.all(|point| point.y.value > 0.0);
    let mut plot = Plot::new(
        Axis::new(across, x_unit, scale(positions[0] > 0.0)),
        Axis::new(title, unit, scale(is_positive)),
        Joining::Markers,
        curves,
    );
    let criteria = places.iter().filter_map(|place| check(place).criterion);
    let bounds = criteria.flat_map(|criterion| criterion.bounds());
    for bound in bounds.unique_by(|bound| bound.value.to_bits()) {
        plot.holds.push((positions[0], bound.value));
        plot.guides.push(Guide::level(bound.value));
    }
    let title = format!("{} against {key}", printable(&claim.name));
    let remark = "Dashed lines are the criteria's bounds.".to_owned();
    Some(Drawing::new(&title, remark, plot.svg()?))
}
