//! Latency, bandwidth and speedup against the size of a message.

use itertools::Itertools;

use super::{Drawing, Panel, Portion, curve_of};
use crate::plot::{Axis, Guide, Joining, Plot, Point, Scale, words};
use crate::report::contest::size;
use crate::{Outcome, names};

/// More sizes than this get no markers, and more crossovers no dashes.
const MOST_MARKED: usize = 40;
const MOST_CROSSOVERS: usize = 6;

pub(super) fn panel(portion: Portion<'_>) -> Panel {
    let drawings = [latency(&portion), bandwidth(&portion), speedup(&portion)];
    Panel::new(portion.contest.heading(), drawings.into_iter().flatten())
}

fn plot(portion: &Portion<'_>, y: Axis, at: &dyn Fn(f64, &Outcome) -> Option<Point>) -> Plot {
    let curves = portion.entrants.iter().map(|entrant| {
        let outcomes = entrant.0.outcomes.iter();
        let points = outcomes.filter_map(|outcome| at(size(outcome)?, outcome));
        curve_of(entrant, points.collect())
    });
    let joining = if portion.contest.sizes.len() > MOST_MARKED {
        Joining::Line
    } else {
        Joining::Markers
    };
    Plot::new(
        Axis::swept("message size", "B", Scale::Doubling),
        y,
        joining,
        curves.collect(),
    )
}

fn latency(portion: &Portion<'_>) -> Option<Drawing> {
    let axis = Axis::new("time", "s", Scale::Logarithmic);
    let mut plot = plot(portion, axis, &|size, outcome| {
        Some(Point::of(size, outcome.row(names::TIME)?))
    });
    let mut crossovers = portion.contest.crossovers();
    crossovers.truncate(MOST_CROSSOVERS);
    let middles = crossovers
        .iter()
        .map(|crossover| (crossover.between.0 * crossover.between.1).sqrt());
    plot.guides = middles.map(Guide::At).collect();
    let mut passes = crossovers
        .iter()
        .map(|crossover| format!("from {} to {}", crossover.from, crossover.to));
    let remark = match crossovers.len() {
        0 => String::new(),
        _ => format!("At the dashes, the lead passes {}.", passes.join(", then ")),
    };
    Some(Drawing::new("Latency against size", remark, plot.svg()?))
}

fn bandwidth(portion: &Portion<'_>) -> Option<Drawing> {
    let outcomes = || {
        portion
            .entrants
            .iter()
            .flat_map(|(entrant, _)| &entrant.outcomes)
    };
    let stored = words::BANDWIDTHS.iter().find(|metric| {
        outcomes().any(|outcome| {
            outcome
                .row(metric)
                .is_some_and(|row| row.estimate.value > 0.0)
        })
    });
    let axis = Axis::new(
        stored.map_or("size over time".to_owned(), |one| words::metric_name(one)),
        "B/s",
        Scale::Linear,
    );
    let plot = plot(portion, axis, &|size, outcome| match stored {
        Some(metric) => Some(Point::of(size, outcome.row(metric)?)),
        None => {
            let time = Point::of(size, outcome.row(names::TIME)?);
            Some(Point {
                y: time.y.map(|seconds| size / seconds),
                ..time
            })
        }
    });
    Some(Drawing::new(
        "Bandwidth against size",
        String::new(),
        plot.svg()?,
    ))
}

fn speedup(portion: &Portion<'_>) -> Option<Drawing> {
    let (baseline, _) = portion
        .entrants
        .iter()
        .find(|(entrant, _)| entrant.is_baseline)?;
    let metric = portion.contest.metric;
    let title = format!("speedup over {}", words::in_field_terms(&baseline.label));
    let axis = Axis::new(title, "×", Scale::Logarithmic);
    let mut plot = plot(portion, axis, &|size, outcome| {
        let (own, base) = (outcome.row(metric)?, baseline.at(size, metric)?);
        let y = own.speedup_over(base).filter(|_| own.case != base.case)?;
        Some(Point {
            y,
            evidence: own.evidence.max(base.evidence),
            ..Point::of(size, own)
        })
    });
    plot.guides.push(Guide::level(1.0));
    plot.holds.push((portion.contest.sizes[0], 1.0));
    let remark = format!(
        "Above the dashes is faster than the baseline, {}.",
        baseline.label
    );
    Some(Drawing::new("Speedup against size", remark, plot.svg()?))
}
