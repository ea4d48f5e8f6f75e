//! The simulator's predictions against what was then measured.

use itertools::Itertools;

use super::{Drawing, Panel, curves_of};
use crate::label::{heading, option_label};
use crate::plot::{Axis, COLOURS, Guide, Joining, Plot, Point, Scale};
use crate::report::View;
use crate::table::{Keys, family, group_by};
use crate::{Combine, Row, Table, names, printable};

/// A measured figure and its prediction.
type Pair<'a> = (&'a Row, &'a Row);

pub(super) fn panels<'a>(view: &'a View<'_>) -> impl Iterator<Item = Panel> + 'a {
    let pairs = view.summary.rows().filter_map(|predicted| {
        let metric = predicted.metric.strip_prefix(names::PREDICTED)?;
        Some((view.summary.row(&predicted.case, metric)?, predicted))
    });
    let groups = group_by(pairs, |(measured, _)| {
        (family(&measured.case), &measured.metric)
    });
    groups.into_values().map(|pairs| panel(view, &pairs))
}

fn error((measured, predicted): &Pair<'_>) -> f64 {
    predicted.estimate.value / measured.estimate.value - 1.0
}

fn panel(view: &View<'_>, pairs: &[Pair<'_>]) -> Panel {
    let keys = Keys::of(pairs.iter().map(|(measured, _)| &measured.case));
    let rows = pairs.iter().map(|pair @ (measured, predicted)| {
        let error = format!("{:+.1}%", 100.0 * error(pair));
        vec![
            option_label(&keys, &measured.case),
            predicted.show(),
            measured.show(),
            error,
            measured.evidence.to_string(),
        ]
    });
    let header = ["case", "predicted", "found", "error", "evidence"].map(str::to_owned);
    Panel {
        tables: vec![Table::new(String::new(), header.into(), rows.collect())],
        ..Panel::new(heading(&keys.shared), draw(view, pairs, &keys))
    }
}

fn draw(view: &View<'_>, pairs: &[Pair<'_>], keys: &Keys) -> Option<Drawing> {
    let point = |(measured, predicted): &Pair<'_>| Point {
        x: measured.estimate,
        y: predicted.estimate,
        evidence: measured.evidence,
    };
    let curves: Vec<_> = if pairs.len() <= COLOURS {
        let curve = |pair: &Pair<'_>| (option_label(keys, &pair.0.case), vec![point(pair)]);
        pairs.iter().map(curve).collect()
    } else {
        vec![("all cases".to_owned(), pairs.iter().map(point).collect())]
    };
    let curves = curves_of(view, curves.into_iter());
    let (first, _) = pairs[0];
    let metric = printable(&first.metric.replace('_', " "));
    let axis = |title| Axis::new(title, &first.unit, Scale::Logarithmic);
    let (x, y) = (
        axis(format!("{metric} found")),
        axis(format!("{metric} predicted (simulated)")),
    );
    let mut plot = Plot::new(x, y, Joining::Scatter, curves);
    let values = pairs
        .iter()
        .flat_map(|(measured, predicted)| [measured, predicted])
        .map(|row| row.estimate.value);
    plot.holds = values.map(|value| (value, value)).collect();
    plot.guides.push(Guide::Power {
        factor: 1.0,
        exponent: 1,
        label: "exact".to_owned(),
    });
    let mut errors = pairs
        .iter()
        .map(|pair| 100.0 * error(pair).abs())
        .collect_vec();
    let [median, worst] = [Combine::Median, Combine::Max].map(|rule| rule.apply(&mut errors));
    let remark = format!("The median error is {median:.1}%, and the worst is {worst:.1}%.");
    Some(Drawing::new(
        "Predicted against measured",
        remark,
        plot.svg()?,
    ))
}
