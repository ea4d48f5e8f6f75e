//! Curves and scattered points, each with its intervals and its evidence.

use std::collections::BTreeSet;

use itertools::Itertools;
use plotters::coord::ranged1d::Ranged;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::canvas::{
    self, Canvas, Chart, Drawn, FAINT, Frame, INK, LINE_HEIGHT, Legend, MARGIN, WIDTH, font,
    whisker,
};
use super::look::guide_line;
use super::{Axis, BASELINE, Look};
use crate::{Estimate, Evidence, Row};

/// The height of the axes in a report.
const HEIGHT: i32 = 480;
/// How many points get a marker, where they are too many for all to.
const MARKS_ON_A_LINE: usize = 5;
/// The share of a slot that its bars fill.
const BARS_SHARE: f64 = 0.8;

#[derive(Clone, Copy)]
pub(crate) struct Point {
    pub(crate) x: Estimate,
    pub(crate) y: Estimate,
    pub(crate) evidence: Evidence,
}

impl Point {
    /// A figure at an exact place on the horizontal axis.
    pub(crate) fn of(x: f64, row: &Row) -> Self {
        Self {
            x: Estimate::exact(x),
            y: row.estimate,
            evidence: row.evidence,
        }
    }
}

pub(crate) struct Curve {
    pub(crate) label: String,
    pub(crate) look: Look,
    pub(crate) points: Vec<Point>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Joining {
    /// A line through markers, in a band.
    Markers,
    /// A line through markers with whiskers.
    Whiskers,
    /// A line in a band, for points too many to mark.
    Line,
    /// Markers with whiskers.
    Scatter,
    /// Bars with whiskers, side by side in the slots of the horizontal axis.
    Bars,
}

/// A line to read the curves against.
pub(crate) enum Guide {
    /// y = factor · x^exponent, with a label.
    Power {
        factor: f64,
        exponent: i32,
        label: String,
    },
    /// A place on the horizontal axis.
    At(f64),
    /// Such a place with a name, in one of the rows above the curves.
    Mark { x: f64, label: String, row: i32 },
    /// A solid line between two points, over the curves.
    Fitted([(f64, f64); 2]),
}

impl Guide {
    /// A level line with no label.
    pub(crate) fn level(y: f64) -> Self {
        Self::Power {
            factor: y,
            exponent: 0,
            label: String::new(),
        }
    }
}

pub(crate) struct Plot {
    pub(crate) x: Axis,
    pub(crate) y: Axis,
    pub(crate) joining: Joining,
    pub(crate) curves: Vec<Curve>,
    pub(crate) guides: Vec<Guide>,
    /// Points that the axes must hold, though nothing is drawn there.
    pub(crate) holds: Vec<(f64, f64)>,
    /// Replaces the words on the evidence under the legend.
    pub(crate) note: Option<String>,
}

impl Plot {
    pub(crate) fn new(x: Axis, y: Axis, joining: Joining, curves: Vec<Curve>) -> Self {
        Self {
            x,
            y,
            joining,
            curves,
            guides: Vec::new(),
            holds: Vec::new(),
            note: None,
        }
    }

    /// The figure, unless it would be empty.
    pub(crate) fn svg(self) -> Option<String> {
        self.svg_within(WIDTH, &|_| HEIGHT)
    }

    /// `height` gives the height of the axes from that of all else.
    pub(super) fn svg_within(mut self, width: i32, height: &dyn Fn(i32) -> i32) -> Option<String> {
        for curve in &mut self.curves {
            curve
                .points
                .retain(|point| self.x.can_show(point.x.value) && self.y.can_show(point.y.value));
        }
        self.curves.retain(|curve| !curve.points.is_empty());
        if self.curves.is_empty() {
            return None;
        }
        let points = self
            .curves
            .iter()
            .flat_map(|curve| &curve.points)
            .map(|point| (point.x, point.y));
        let held = self
            .holds
            .iter()
            .map(|&(x, y)| (Estimate::exact(x), Estimate::exact(y)));
        let (xs, ys): (Vec<_>, Vec<_>) = points.chain(held).unzip();
        (self.x, self.y) = (self.x.fit(&xs), self.y.fit(&ys));
        let legend = self.legend();
        let rest = |frame: &Frame| MARGIN + frame.bottom + legend.height(width);
        let framed = |height| Frame::new(self.x.clone(), self.y.clone(), width, height);
        // The ticks take their number from the height, and the labels under them their room.
        let mut frame = framed(height(rest(&framed(HEIGHT))));
        let height = height(rest(&frame));
        let marks = self
            .guides
            .iter()
            .filter(|guide| matches!(guide, Guide::Mark { .. }));
        let headroom = f64::from(marks.count() as i32 * LINE_HEIGHT) / f64::from(height);
        frame.y.add_headroom(headroom);
        (self.x, self.y) = (frame.x.clone(), frame.y.clone());
        let draw = |canvas: &Canvas<'_>| self.draw(canvas, &frame.draw(canvas)?);
        let height = MARGIN + height + frame.bottom;
        Some(canvas::svg(width, height, &legend, &draw))
    }

    /// Where the points come from, such as `measured; hollow: oversubscribed; 95% intervals`.
    pub(super) fn evidence(&self) -> String {
        let points = || self.curves.iter().flat_map(|curve| &curve.points);
        let mut kinds = BTreeSet::from_iter(points().map(|point| point.evidence)).into_iter();
        let strongest = kinds.next().filter(|_| self.is_of_one_kind());
        let weaker = strongest.and(Some(kinds.join(", ")).filter(|kinds| !kinds.is_empty()));
        let mut intervals = points().flat_map(|point| [point.x.interval, point.y.interval]);
        let varies = intervals.any(|interval| interval.is_some_and(|(low, high)| low < high));
        let parts = [
            strongest.map(|kind| kind.to_string()),
            weaker.map(|kinds| format!("hollow: {kinds}")),
            varies.then(|| "95% intervals".to_owned()),
        ];
        parts.into_iter().flatten().join("; ")
    }

    /// Whether one note can speak for all curves. If not, each label has its own.
    fn is_of_one_kind(&self) -> bool {
        let curves = self.curves.iter();
        curves.map(|curve| curve.kinds().pop_first()).all_equal()
    }

    fn legend(&self) -> Legend {
        let entry = |curve: &Curve| match self.is_of_one_kind() {
            true => (curve.look, curve.label.clone()),
            false => (curve.look, curve.with_evidence()),
        };
        let entries = self.curves.iter().map(entry);
        Legend {
            entries: entries.filter(|(_, label)| !label.is_empty()).collect(),
            of_bars: self.joining == Joining::Bars,
            note: self.note.clone().unwrap_or_else(|| self.evidence()),
        }
    }

    fn draw(&self, canvas: &Canvas<'_>, chart: &Chart<'_, '_>) -> Drawn {
        if matches!(self.joining, Joining::Markers | Joining::Line) {
            let opacity = 0.25 / (self.curves.len() as f64).sqrt();
            for curve in &self.curves {
                curve.draw_band(canvas, chart, opacity)?;
            }
        }
        let guides = self.guides.iter();
        let (over, under): (Vec<_>, Vec<_>) =
            guides.partition(|guide| matches!(guide, Guide::Fitted(_)));
        let draw_guide = |guide| self.draw_guide(canvas, chart, guide);
        under.into_iter().try_for_each(draw_guide)?;
        let curves = self.curves.iter().enumerate();
        for (index, curve) in curves.sorted_by_key(|(_, curve)| curve.look != BASELINE) {
            match self.joining {
                Joining::Bars => self.draw_bars(canvas, chart, index)?,
                joining => curve.draw(canvas, chart, joining)?,
            }
        }
        over.into_iter().try_for_each(draw_guide)
    }

    /// The bars of one curve. Those that a slot has stand in its middle.
    fn draw_bars(&self, canvas: &Canvas<'_>, chart: &Chart<'_, '_>, index: usize) -> Drawn {
        let count = |curves: &[Curve], slot: f64| {
            let points = curves.iter().flat_map(|curve| &curve.points);
            points.filter(|point| point.x.value == slot).count() as f64
        };
        let slots = self.x.values.iter();
        let most = slots.fold(1.0, |most, slot| count(&self.curves, *slot).max(most));
        let (curve, breadth) = (&self.curves[index], BARS_SHARE / most);
        let at = |x, y| chart.backend_coord(&(x, y));
        for Point { x, y, evidence } in &curve.points {
            let place = count(&self.curves[..index], x.value) - count(&self.curves, x.value) / 2.0;
            let left = x.value + place * breadth;
            let [(from, a), (to, b)] = [at(left, y.value), at(left + breadth, 0.0)];
            let corners = [(from + 1, a.min(b)), (to - 1, a.max(b))];
            match curve.kinds().first() == Some(evidence) {
                true => curve.look.draw_bar(canvas, corners, true)?,
                false => canvas.draw(&Rectangle::new(corners, curve.look.line()))?,
            }
            if let Some((low, high)) = y.interval {
                let middle = left + breadth / 2.0;
                whisker(canvas, chart, INK, at(middle, low), at(middle, high))?;
            }
        }
        Ok(())
    }

    fn draw_guide(&self, canvas: &Canvas<'_>, chart: &Chart<'_, '_>, guide: &Guide) -> Drawn {
        let (xs, ys) = (self.x.range(), self.y.range());
        let (path, label) = match *guide {
            Guide::At(x) => (vec![(x, ys.start), (x, ys.end)], ""),
            Guide::Mark { x, ref label, row } => {
                let (at, top) = chart.backend_coord(&(x, ys.end));
                let is_left = x < xs.start.midpoint(xs.end);
                let (side, gap) = if is_left {
                    (HPos::Left, 8)
                } else {
                    (HPos::Right, -8)
                };
                let at = (at + gap, top + row * LINE_HEIGHT + LINE_HEIGHT / 2);
                canvas.draw_text(label, &font(&INK, side), at)?;
                (vec![(x, ys.start), (x, ys.end)], "")
            }
            Guide::Fitted(ends) => {
                let path = ends.map(|end| chart.backend_coord(&end));
                return canvas.draw(&PathElement::new(path, INK.stroke_width(4)));
            }
            Guide::Power {
                factor,
                exponent: 0,
                ref label,
            } if self.y.contains(factor) => {
                (vec![(xs.start, factor), (xs.end, factor)], label.as_str())
            }
            Guide::Power { exponent: 0, .. } => return Ok(()),
            Guide::Power {
                factor,
                exponent,
                ref label,
            } => {
                let crossing = |y: f64| (y / factor).powf(1.0 / f64::from(exponent));
                let (a, b) = (crossing(ys.start), crossing(ys.end));
                let (left, right) = (a.min(b).max(xs.start), a.max(b).min(xs.end));
                if left >= right {
                    return Ok(());
                }
                // It is straight only where both axes are of one kind.
                let is_straight = self.x.is_logarithmic() == self.y.is_logarithmic();
                let steps = if is_straight { 1 } else { 24 };
                let (from, to) = (self.x.share(left), self.x.share(right));
                let shares = (0..=steps).map(|step| f64::from(step) / f64::from(steps));
                let places = shares.map(|share| self.x.value_at(from + share * (to - from)));
                let path = places.map(|x| (x, factor * x.powi(exponent)));
                (path.collect(), label.as_str())
            }
        };
        let path = Vec::from_iter(path.iter().map(|place| chart.backend_coord(place)));
        let (from, to) = (path[0], path[path.len() - 1]);
        canvas.draw(&PathElement::new(path.clone(), guide_line()))?;
        if label.is_empty() {
            return Ok(());
        }
        let at = if to.1 == from.1 {
            (to.0 - 6, (to.1 - 18).max(12))
        } else {
            // To the left of a rising line and above it.
            let (near, far) = (path[path.len() * 2 / 3], path[path.len() * 2 / 3 - 1]);
            ((2 * near.0 + far.0) / 3 - 8, (2 * near.1 + far.1) / 3 - 16)
        };
        canvas.draw_text(label, &font(&FAINT, HPos::Right), at)
    }
}

impl Curve {
    fn kinds(&self) -> BTreeSet<Evidence> {
        self.points.iter().map(|point| point.evidence).collect()
    }

    /// The label and the evidence. Points with weaker evidence than the rest are drawn hollow.
    fn with_evidence(&self) -> String {
        let mut kinds = self.kinds().into_iter();
        let strongest = kinds.next().iter().join("");
        match (self.label.as_str(), kinds.join(", ").as_str()) {
            ("", "") => strongest,
            (label, "") => format!("{label} ({strongest})"),
            (label, weaker) => format!("{label} ({strongest}; hollow: {weaker})"),
        }
    }

    /// The intervals of y as one band, and those of x as another: the loss of a seeded run is
    /// exact, and only the time at which it is reached varies.
    fn draw_band(&self, canvas: &Canvas<'_>, chart: &Chart<'_, '_>, opacity: f64) -> Drawn {
        let ends = |estimate: Estimate| {
            estimate
                .interval
                .map_or([estimate.value; 2], <[f64; 2]>::from)
        };
        let upright = self
            .points
            .iter()
            .map(|point| ends(point.y).map(|y| (point.x.value, y)));
        let across = self
            .points
            .iter()
            .map(|point| ends(point.x).map(|x| (x, point.y.value)));
        for edges in [upright.collect_vec(), across.collect_vec()] {
            if edges.iter().any(|[near, far]| near != far) {
                let outline = edges
                    .iter()
                    .map(|[near, _]| near)
                    .chain(edges.iter().rev().map(|[_, far]| far));
                let outline = outline
                    .map(|corner| chart.backend_coord(corner))
                    .collect_vec();
                canvas.draw(&Polygon::new(outline, self.look.colour().mix(opacity)))?;
            }
        }
        Ok(())
    }

    fn draw(&self, canvas: &Canvas<'_>, chart: &Chart<'_, '_>, joining: Joining) -> Drawn {
        let colour = self.look.colour();
        let at = |x, y| chart.backend_coord(&(x, y));
        if joining != Joining::Scatter {
            let path = self
                .points
                .iter()
                .map(|point| at(point.x.value, point.y.value));
            canvas.draw(&PathElement::new(path.collect_vec(), self.look.line()))?;
        }
        let strongest = self.kinds().first().copied();
        let stride = match joining {
            Joining::Line => self.points.len().div_ceil(MARKS_ON_A_LINE),
            _ => 1,
        };
        // Curves that coincide have their markers in different places.
        let marked = self.points.iter().rev().skip(self.look.0 % stride);
        for Point { x, y, evidence } in marked.step_by(stride) {
            if matches!(joining, Joining::Scatter | Joining::Whiskers) || self.points.len() == 1 {
                let across = x
                    .interval
                    .map(|(left, right)| (at(left, y.value), at(right, y.value)));
                let upright = y
                    .interval
                    .map(|(low, high)| (at(x.value, low), at(x.value, high)));
                for (from, to) in across.into_iter().chain(upright) {
                    whisker(canvas, chart, colour, from, to)?;
                }
            }
            let is_weaker = Some(*evidence) != strongest;
            let place = at(x.value, y.value);
            self.look.draw_marker(canvas, place, is_weaker)?;
        }
        Ok(())
    }
}
