//! Bus bandwidth against the number of nodes, beside the line rate.

use itertools::Itertools;

use super::{Drawing, Panel, curves_of};
use crate::fabric::Quantity;
use crate::label::{heading, option_label};
use crate::plot::{Axis, COLOURS, Guide, Joining, Plot, Point, Scale};
use crate::report::contest::size;
use crate::report::{View, acceptance};
use crate::table::{Keys, group_by};
use crate::{Case, Row, names, units};

/// A case on some number of nodes, with its size and its bus bandwidth.
type Sample<'a> = (usize, f64, &'a Row);

/// For the collectives that ran on several numbers of nodes, each at its largest such size.
pub(super) fn panels(view: &View<'_>) -> impl Iterator<Item = Panel> {
    let samples = (view.summary.outcomes())
        .filter_map(|one| Some((one.nodes?, size(one)?, one.row("busbw")?)));
    let series = group_by(samples, |(nodes, _, row): &Sample<'_>| {
        let case = row
            .case
            .without(&[names::RANKS, names::NODES, names::BYTES]);
        match row.case.number(names::RANKS) {
            Some(ranks) => case.with("ranks-per-node", (ranks as usize).div_ceil((*nodes).max(1))),
            None => case,
        }
    });
    let largest = |(case, samples): (Case, Vec<Sample<'_>>)| {
        // A size is rounded to a whole block for each rank, so it differs a little with the nodes.
        let sizes = group_by(samples, |(_, bytes, _)| {
            (16.0 * bytes.log2()).round() as i64
        });
        let varied = sizes
            .into_iter()
            .filter(|(_, samples)| !samples.iter().map(|one| one.0).all_equal());
        let (_, mut samples) = varied.max_by_key(|(size, _)| *size)?;
        samples.sort_by_key(|(nodes, ..)| *nodes);
        let points = samples
            .iter()
            .map(|(nodes, _, row)| Point::of(*nodes as f64, row))
            .collect_vec();
        Some((case.with(names::BYTES, samples[0].1 as u64), points))
    };
    let curves = series.into_iter().filter_map(largest).collect_vec();
    let measured = acceptance::diagnoses(view).flat_map(|diagnosis| &diagnosis.healthy);
    let measured = measured
        .filter(|(quantity, _)| *quantity == Quantity::Bandwidth)
        .map(|(_, rate)| *rate);
    let yardstick = match view.contract.line_rate {
        Some(rate) => Some(("line rate", rate)),
        None => measured
            .exactly_one()
            .ok()
            .map(|rate| ("median pair", rate)),
    };
    let panel = |curves: &[(Case, Vec<_>)]| {
        let keys = Keys::of(curves.iter().map(|(case, _)| case));
        let curve = |(case, points): &(Case, Vec<_>)| {
            let label = match keys.varying.is_empty() {
                true => heading(&Case::from_iter(
                    case.get(names::OPERATION)
                        .map(|name| (names::OPERATION, name.clone())),
                )),
                false => option_label(&keys, case).replace("collective=", ""),
            };
            (label, points.clone())
        };
        let mut plot = Plot::new(
            Axis::swept("nodes", "1", Scale::Doubling),
            Axis::new("bus bandwidth", "B/s", Scale::Linear),
            Joining::Markers,
            curves_of(view, curves.iter().map(curve)),
        );
        if let Some((name, rate)) = yardstick {
            plot.holds.push((curves[0].1[0].x.value, 1.08 * rate));
            plot.guides.push(Guide::Power {
                factor: rate,
                exponent: 0,
                label: format!("{name}, {}", units::quantity(rate, "B/s")),
            });
        }
        let remark = match view.contract.line_rate {
            Some(_) => "On one node no byte crosses the network.",
            None => "--line-rate draws the rate of a node's links.",
        };
        let drawing = |svg| Drawing::new("Bus bandwidth against nodes", remark.to_owned(), svg);
        Panel::new(heading(&keys.shared), plot.svg().map(drawing))
    };
    curves.chunks(COLOURS).map(panel).collect_vec().into_iter()
}
