//! Speedup and efficiency against the number of ranks, beside the ideal.

use itertools::Itertools;

use super::{Drawing, Panel, curves_of};
use crate::label::{heading, option_label};
use crate::plot::{Axis, COLOURS, Guide, Joining, Plot, Point, Scale};
use crate::report::View;
use crate::table::{Keys, family, group_by};
use crate::{Case, ContrastKind, Estimate, Evidence, Row, names, units};

/// The scaling curves of one kind and workload that start from the same number of ranks.
pub(in crate::report) struct Study<'a> {
    kind: ContrastKind,
    pub(in crate::report) heading: String,
    pub(in crate::report) base_ranks: f64,
    pub(in crate::report) curves: Vec<Series<'a>>,
}

pub(in crate::report) struct Series<'a> {
    pub(in crate::report) label: String,
    base_evidence: Evidence,
    /// By ascending ranks, without the baseline.
    pub(in crate::report) points: Vec<Scaled<'a>>,
}

pub(in crate::report) struct Scaled<'a> {
    pub(in crate::report) ranks: f64,
    pub(in crate::report) speedup: &'a Row,
    pub(in crate::report) efficiency: &'a Row,
}

impl<'a> Study<'a> {
    pub(in crate::report) fn all(view: &'a View<'_>) -> Vec<Self> {
        let ratios = view
            .summary
            .rows()
            .filter_map(|row| Some((row.baseline.as_ref()?, row)));
        // The summary gives a scaling study's speedup and efficiency one after the other.
        let points = ratios
            .filter(|((kind, _), _)| *kind != ContrastKind::Speedup)
            .tuples();
        let points = points.filter_map(|((baseline, speedup), (_, efficiency))| {
            let ranks = speedup.case.number(names::RANKS)?;
            Some((
                baseline,
                Scaled {
                    ranks,
                    speedup,
                    efficiency,
                },
            ))
        });
        let curves = group_by(points, |(baseline, _)| *baseline);
        let studies = group_by(curves, |((kind, base), _)| {
            (*kind, family(base), base.get(names::RANKS))
        });
        let mut all = Vec::new();
        for ((kind, ..), curves) in studies {
            for portion in &curves.into_iter().chunks(COLOURS) {
                let curves = portion.map(|((_, base), points)| {
                    (base, points.into_iter().map(|(_, point)| point).collect())
                });
                all.push(Self::new(view, kind, curves.collect()));
            }
        }
        all
    }

    fn new(view: &View<'_>, kind: ContrastKind, curves: Vec<(&Case, Vec<Scaled<'a>>)>) -> Self {
        let keys = Keys::of(curves.iter().map(|(base, _)| *base));
        let series = |(base, mut points): (&Case, Vec<Scaled<'a>>)| {
            points.sort_by(|a, b| a.ranks.total_cmp(&b.ranks));
            let evidence = view
                .summary
                .outcome(base)
                .and_then(|outcome| outcome.evidence);
            Series {
                label: option_label(&keys, base),
                base_evidence: evidence.unwrap_or(points[0].speedup.evidence),
                points,
            }
        };
        Self {
            kind,
            heading: heading(&keys.shared.without(&[names::RANKS])),
            base_ranks: keys.shared.number(names::RANKS).unwrap_or(1.0),
            curves: curves.into_iter().map(series).collect(),
        }
    }

    pub(in crate::report) fn name(&self) -> String {
        self.kind.to_string().replace('-', " ")
    }

    fn plot(
        &self,
        view: &View<'_>,
        y: Axis,
        figure: fn(&Scaled<'a>) -> &'a Row,
        exponent: i32,
    ) -> Option<String> {
        let curve = |series: &Series<'a>| {
            let start = Point {
                x: Estimate::exact(self.base_ranks),
                y: Estimate::exact(1.0),
                evidence: series.base_evidence,
            };
            let points = series
                .points
                .iter()
                .map(|scaled| Point::of(scaled.ranks, figure(scaled)));
            let points = [start].into_iter().chain(points);
            (series.label.clone(), points.collect())
        };
        let curves = curves_of(view, self.curves.iter().map(curve));
        let mut plot = Plot::new(
            Axis::swept("ranks", "1", Scale::Doubling),
            y,
            Joining::Markers,
            curves,
        );
        let factor = self.base_ranks.powi(-exponent);
        let ranks = self
            .curves
            .iter()
            .flat_map(|series| &series.points)
            .map(|scaled| scaled.ranks);
        plot.holds = ranks
            .map(|ranks| (ranks, factor * ranks.powi(exponent)))
            .collect();
        plot.guides.push(Guide::Power {
            factor,
            exponent,
            label: "ideal".to_owned(),
        });
        plot.svg()
    }
}

pub(super) fn panel(view: &View<'_>, study: &Study<'_>) -> Panel {
    let base = units::count(study.base_ranks as usize, "rank");
    let speedup = study.plot(
        view,
        Axis::new(format!("speedup over {base}"), "×", Scale::Doubling),
        |scaled| scaled.speedup,
        1,
    );
    let efficiency = study.plot(
        view,
        Axis::new(format!("efficiency relative to {base}"), "%", Scale::Linear),
        |scaled| scaled.efficiency,
        0,
    );
    let remark = match study.kind {
        ContrastKind::WeakScaling => {
            "The work grows with the ranks; the speedup is in work per second."
        }
        _ => "The work stays the same.",
    };
    let drawings = [
        speedup.map(|svg| Drawing::new("Speedup against ranks", remark.to_owned(), svg)),
        efficiency.map(|svg| Drawing::new("Efficiency against ranks", String::new(), svg)),
    ];
    Panel::new(
        format!("{} · {}", study.name(), study.heading),
        drawings.into_iter().flatten(),
    )
}
