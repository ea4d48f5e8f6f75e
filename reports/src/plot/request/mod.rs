//! The figure that a user asks for: any metric against any key.

mod data;
mod naming;
mod ratios;

use std::collections::HashSet;

use itertools::Itertools;

use self::data::{Data, Figure};
use self::naming::Name;
use super::canvas::{paragraph, title_height};
use super::series::{self, Placed};
use super::text::EM;
use super::{Axis, Curve, Guide, Joining, Look, Palette, Plot, Point, Scale, captioned, words};
use crate::table::{Keys, show_case};
use crate::{Case, Error, Estimate, Results, names, printable, units};

const MOST_CURVES: usize = 16;
/// More points on a curve than this get no whiskers, but a band.
const MOST_WHISKERS: usize = 32;
/// The least width of a figure, of a slot and of a bar, and the least height of the axes, in
/// lines of text.
const LEAST_WIDTH: f64 = 13.0;
const LEAST_SLOT: f64 = 1.5;
const LEAST_BAR: f64 = 0.5;
const LEAST_HEIGHT: f64 = 5.0;

/// One file's results, and the cases to draw.
pub struct Source {
    /// Its value of the key `file`.
    pub name: String,
    /// All its cases, since baselines and looks do not depend on the choice.
    pub results: Results,
    /// The cases to draw.
    pub chosen: HashSet<Case>,
}

/// The user's wishes for one axis.
#[derive(Default)]
pub struct AxisChoice {
    /// Its title.
    pub label: Option<String>,
    /// Logarithmic or linear.
    pub is_logarithmic: Option<bool>,
    /// Its two ends.
    pub range: Option<(f64, f64)>,
}

/// What to draw. Whatever is left out is chosen to suit the results.
#[derive(Default)]
pub struct Request {
    /// A key, or `step` or `seconds` for a metric that is a curve.
    pub x: Option<String>,
    /// Metrics of one unit.
    pub y: Vec<String>,
    /// The keys whose values get a curve each.
    pub by: Vec<String>,
    /// The keys of the baselines, in place of the stored ones.
    pub baseline: Option<Case>,
    /// Curves or slots that come first.
    pub order: Vec<String>,
    /// `NAME=TEXT` for each curve or slot to rename.
    pub labels: Vec<String>,
    /// Bars, though `x` is a number.
    pub wants_bars: bool,
    /// The horizontal axis and the upright one.
    pub axes: [AxisChoice; 2],
    /// Above the figure.
    pub title: String,
    /// Under the legend.
    pub note: Option<String>,
    /// In points.
    pub width: f64,
    /// In points, with the legend and all text.
    pub height: Option<f64>,
    /// In points.
    pub font_size: f64,
}

/// A finished figure.
pub struct Picture {
    /// With its size on paper.
    pub svg: String,
    /// Such as `speedup over mpi against message size, 3 curves`.
    pub description: String,
    /// What it leaves out, or shows otherwise than asked.
    pub warnings: Vec<String>,
}

fn refuse<T>(message: String) -> Result<T, Error> {
    Err(Error::Request(message))
}

impl Request {
    /// Draws the figure.
    pub fn draw(&self, sources: Vec<Source>) -> Result<Picture, Error> {
        let mut data = Data::gather(self, sources)?;
        let figures = std::mem::take(&mut data.figures);
        let is_numeric = figures.iter().all(|placed| placed.x.as_f64().is_some());
        let has_bars = !data.is_course && (self.wants_bars || !is_numeric);
        let telling = series::telling_keys(&figures, &data.by, !has_bars);
        let mut shared = Keys::of(figures.iter().map(|placed| &placed.keys)).shared;
        if shared.get(names::OPERATION).is_some() {
            shared.remove(names::WORKLOAD);
        }
        let mut curves = series::curves(figures, &telling);
        self.check_curves(&mut data, &telling, &curves)?;

        let points = curves.iter().flat_map(|(_, points)| points);
        let slots = points.map(|placed| placed.x.clone()).filter(|_| has_bars);
        let mut slots = slots.unique().collect_vec();
        let number = |value: &crate::Value| value.as_f64().unwrap_or(f64::INFINITY);
        slots.sort_by(|a, b| number(a).total_cmp(&number(b)));
        let mut slots = Vec::from_iter(slots.into_iter().map(|x| (Name::of_slot(&data.x, &x), x)));
        let named = curves.drain(..);
        let mut curves = Vec::from_iter(named.map(|curve| (Name::of_curve(&curve.0), curve)));
        naming::arrange(self, &mut curves, &mut slots)?;
        let names = curves.iter().map(|(name, _)| name);
        let names = names.chain(slots.iter().map(|(name, _)| name));
        if let Some(title) = naming::follow(&data.y_name, names) {
            data.y_name = title;
        }

        let looks = looks(&data, &telling, &curves);
        let curve = |((name, (_, points)), look): (&Named, Look)| {
            let slot = |placed: &Placed<Figure>| slots.iter().position(|(_, x)| *x == placed.x);
            let at_place = |placed: &Placed<Figure>| {
                let x = slot(placed).map(|slot| Estimate::exact(slot as f64));
                let moved = |point: &Point| Point {
                    x: x.unwrap_or(point.x),
                    ..*point
                };
                placed.item.points.iter().map(moved).collect_vec()
            };
            Curve {
                label: name.label(),
                look,
                points: points.iter().flat_map(at_place).collect(),
            }
        };
        let drawn = curves.iter().zip(looks).map(curve).collect_vec();
        let slots = has_bars.then(|| slots.iter().map(|(name, _)| name.label()).collect());
        let rows = curves.iter().flat_map(|(_, (_, points))| points);
        let rows = rows.map(|placed| &placed.item).collect_vec();
        let mut plot = self.plot(&data, &rows, drawn, slots)?;
        let facts = [
            words::keys_in_field_terms(&show_case(&shared)),
            plot.evidence(),
            launches(&rows),
        ];
        let facts = facts.iter().filter(|fact| !fact.is_empty()).join("; ");
        plot.note = Some(self.note.as_deref().map_or(facts, printable));
        let count = match has_bars {
            true => units::count(rows.len(), "bar"),
            false => units::count(curves.len(), "curve"),
        };
        Ok(Picture {
            description: format!("{} against {}, {count}", data.y_name, data.x),
            svg: self.sheet(plot)?,
            warnings: data.warnings,
        })
    }

    fn check_curves(
        &self,
        data: &mut Data,
        telling: &[String],
        curves: &[(Case, Vec<Placed<Figure>>)],
    ) -> Result<(), Error> {
        let list = |keys: &[String]| printable(&keys.join(", "));
        if curves.len() > MOST_CURVES {
            return refuse(format!(
                "that makes {} curves, which differ in {}, and a figure holds {MOST_CURVES}; \
                 choose among them with --only KEY=VALUE",
                curves.len(),
                list(telling)
            ));
        }
        if !self.by.is_empty() && telling.len() > data.by.len() {
            data.warnings.push(format!(
                "the cases also differ in {}, so those get curves of their own; \
                 --only KEY=VALUE chooses one",
                list(&telling[data.by.len()..])
            ));
        }
        Ok(())
    }

    fn plot(
        &self,
        data: &Data,
        figures: &[&Figure],
        curves: Vec<Curve>,
        slots: Option<Vec<String>>,
    ) -> Result<Plot, Error> {
        let points = || curves.iter().flat_map(|curve| &curve.points);
        let (xs, ys): (Vec<f64>, Vec<f64>) = points().map(|at| (at.x.value, at.y.value)).unzip();
        let first = &figures[0].row;
        let mut x = words::key_axis(&data.x, xs.iter().copied());
        let mut y = words::metric_axis(&data.y_name, first, ys.iter().copied());
        let is_crowded = curves.iter().any(|one| one.points.len() > MOST_WHISKERS);
        let mut joining = match is_crowded || data.is_course {
            true => Joining::Line,
            false => Joining::Whiskers,
        };
        if data.is_course {
            (x.is_swept, x.scale) = (false, Scale::Linear);
        }
        if let Some(slots) = slots {
            self.check_room(slots.len(), curves.len())?;
            (x.scale, y.scale, joining) = (Scale::Slots(slots), Scale::Linear, Joining::Bars);
        }
        let ideal = ratios::ideal(figures, &data.x).filter(|_| joining != Joining::Bars);
        if x.is_logarithmic() && ideal.is_some_and(|(_, exponent)| exponent == 1) {
            y.scale = Scale::Doubling;
        }
        let x = self.axes[0].apply(x, "x", &xs)?;
        let y = self.axes[1].apply(y, "y", &ys)?;
        let mut plot = Plot::new(x, y, joining, curves);
        let guide = ideal.or(first.baseline.as_ref().map(|_| (1.0, 0)));
        if let Some((factor, exponent)) = guide {
            plot.holds = Vec::from_iter(xs.iter().map(|x| (*x, factor * x.powi(exponent))));
            plot.guides.push(Guide::Power {
                factor,
                exponent,
                label: ideal.map_or("", |_| "ideal").to_owned(),
            });
        }
        Ok(plot)
    }

    fn check_room(&self, slots: usize, colours: usize) -> Result<(), Error> {
        let slot = LEAST_SLOT.max(colours as f64 * LEAST_BAR);
        let needed = (slots as f64 * slot + LEAST_WIDTH / 2.0) * self.font_size;
        if needed <= self.width {
            return Ok(());
        }
        refuse(format!(
            "{} of {} need a --width of {:.1}in; or choose fewer with --only KEY=VALUE",
            units::count(slots, "group"),
            units::count(colours, "bar"),
            needed / 72.0 + 0.05
        ))
    }

    /// The figure at its size on paper.
    fn sheet(&self, plot: Plot) -> Result<String, Error> {
        let units = |points: f64| (points * EM / self.font_size) as i32;
        let too_small = |flag: &str, least: i32| {
            let inches = f64::from(least) * self.font_size / EM / 72.0 + 0.05;
            refuse(format!(
                "the figure needs a {flag} of {inches:.1}in at least, or a smaller --font-size"
            ))
        };
        let [least_width, least_height] = [LEAST_WIDTH, LEAST_HEIGHT].map(|em| (em * EM) as i32);
        let (width, title) = (units(self.width), printable(&self.title));
        if width < least_width {
            return too_small("--width", least_width);
        }
        let above = title_height(&paragraph(&title, width));
        let needed = std::cell::Cell::new(0);
        let axes_height = |rest: i32| {
            needed.set(above + rest + least_height);
            let left = self.height.map(|height| units(height) - above - rest);
            left.unwrap_or((width / 2).min(400)).max(least_height)
        };
        let Some(svg) = plot.svg_within(width, &axes_height) else {
            return refuse("no figure is of a size that can be drawn".to_owned());
        };
        if self
            .height
            .is_some_and(|height| units(height) < needed.get())
        {
            return too_small("--height", needed.get());
        }
        Ok(captioned(&svg, &title, "", self.font_size))
    }
}

impl AxisChoice {
    /// Refuses a choice that would hide a point.
    fn apply(&self, mut axis: Axis, name: &str, values: &[f64]) -> Result<Axis, Error> {
        let (low, high) = values
            .iter()
            .copied()
            .minmax()
            .into_option()
            .unwrap_or_default();
        let span = format!("the values go from {low:.3e} to {high:.3e}");
        let is_scaled = self.is_logarithmic.is_some() || self.range.is_some();
        if is_scaled && matches!(axis.scale, Scale::Slots(_)) {
            return refuse(format!("bars have no --{name}-scale and no --{name}-range"));
        }
        let floor = self.range.map_or(low, |(floor, _)| floor);
        match self.is_logarithmic {
            Some(true) if floor <= 0.0 => {
                return refuse(format!(
                    "--{name}-scale log cannot show {floor}, which is not above zero"
                ));
            }
            Some(true) if !axis.is_logarithmic() => axis.scale = Scale::Logarithmic,
            Some(true) => {}
            None if floor > 0.0 || !axis.is_logarithmic() => {}
            Some(false) | None => axis.scale = Scale::Linear,
        }
        if self.range.is_some_and(|(from, to)| low < from || to < high) {
            return refuse(format!("--{name}-range would hide points: {span}"));
        }
        axis.limits = self.range;
        axis.title = self.label.as_deref().map_or(axis.title, printable);
        Ok(axis)
    }
}

type Named = (Name, (Case, Vec<Placed<Figure>>));

/// Looks go to all curves that the files could give, so that neither `--only` nor `--order`
/// changes them, unless two of those drawn would then share a colour.
fn looks(data: &Data, telling: &[String], curves: &[Named]) -> Vec<Look> {
    let mut baselines = indexmap::IndexMap::<String, bool>::new();
    for (keys, is_baseline) in &data.all_cases {
        let curve = series::project(keys, telling).to_string();
        *baselines.entry(curve).or_insert(true) &= *is_baseline;
    }
    let drawn = Vec::from_iter(curves.iter().map(|(_, (keys, _))| keys.to_string()));
    let is_baseline = |name: &String| baselines.get(name) == Some(&true);
    let drawn = Vec::from_iter(drawn.iter().map(|name| (name.as_str(), is_baseline(name))));
    let all = baselines.iter().filter(|(name, _)| !name.is_empty());
    let all = all.take(4 * MOST_CURVES);
    let palette = Palette::default();
    palette.looks(&Vec::from_iter(all.map(|(name, is)| (name.as_str(), *is))));
    let looks = palette.looks(&drawn);
    match looks.iter().map(|look| look.colour()).all_unique() {
        true => looks,
        false => Palette::default().looks(&drawn),
    }
}

/// How many launches are behind a point, where that means anything.
fn launches(figures: &[&Figure]) -> String {
    let rows = figures.iter().map(|figure| &figure.row);
    let counted = rows.filter(|row| row.evidence != crate::Evidence::Simulated);
    units::counts(counted.map(|row| row.launches), "launch").unwrap_or_default()
}
