//! What each rank does during one step.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::{Drawing, Panel};
use crate::plot::{Axis, BASELINE, Bar, Line, Look, Rows, Scale};
use crate::report::View;
use crate::report::contest::heading;
use crate::timeline::lanes;
use crate::{Evidence, Span, printable};

const MOST_LANES: usize = 32;
const MOST_BARS: usize = 400;
/// Activities whose colour is the same in every figure, and matches the split of a step.
const KNOWN: [&str; 7] = [
    "forward", "transfer", "input", "update", "sync", "backward", "delay",
];

/// Whether the bars' labels tell any apart, as those of a pipeline's microbatches do.
fn has_labels(spans: &[Span]) -> bool {
    !spans
        .iter()
        .map(|span| &span.label)
        .filter(|label| !label.is_empty())
        .all_equal()
}

/// Pipelines come first, and single ranks, which have nothing to wait for, last.
pub(super) fn panels<'a>(view: &'a View<'_>) -> impl Iterator<Item = Panel> + 'a {
    let timelines = view.summary.outcomes().filter_map(|outcome| {
        Some((
            &outcome.case,
            view.details.get(&outcome.case)?.timeline.as_ref()?,
        ))
    });
    timelines
        .sorted_by_key(|(_, (_, spans))| {
            (
                spans.iter().map(|span| span.rank).all_equal(),
                !has_labels(spans),
            )
        })
        .map(|(case, (evidence, spans))| Panel::new(heading(case), draw(*evidence, spans)))
}

fn draw(evidence: Evidence, spans: &[Span]) -> Option<Drawing> {
    let all = lanes(spans);
    let origin = all
        .iter()
        .map(|lane| lane.spans[0].start)
        .min_by(f64::total_cmp)?;
    let is_cut = all.len() > MOST_LANES || all.iter().any(|lane| lane.spans.len() > MOST_BARS);
    let is_idle = |activity: &str| activity == "wait";
    let busy = spans
        .iter()
        .map(|span| span.activity.as_str())
        .filter(|activity| !is_idle(activity));
    let activities: IndexSet<&str> = KNOWN.into_iter().chain(busy).collect();
    let is_labelled = has_labels(spans);
    let mut legend = IndexMap::new();
    let mut lines = Vec::new();
    for (index, lane) in all.iter().take(MOST_LANES).enumerate() {
        let bar = |span: &&Span| {
            let look = activities
                .get_index_of(span.activity.as_str())
                .map_or(BASELINE, Look);
            legend.insert(printable(&span.activity), look);
            Bar {
                from: span.start - origin,
                to: span.end - origin,
                look,
                text: printable(if is_labelled { &span.label } else { "" }),
            }
        };
        let continues = index > 0 && all[index - 1].rank == lane.rank;
        lines.push(Line {
            label: if continues {
                String::new()
            } else {
                format!("rank {}", lane.rank)
            },
            bars: lane.spans.iter().take(MOST_BARS).map(bar).collect(),
            ..Line::default()
        });
    }
    let rows = Rows {
        axis: Axis::new(
            format!("time within the step ({evidence})"),
            "s",
            Scale::Linear,
        ),
        lines,
        legend: legend
            .into_iter()
            .take(MOST_LANES)
            .map(|(activity, look)| (look, activity))
            .collect(),
        is_timeline: true,
    };
    let cut = if is_cut {
        " Only its beginning fits here; `export --format trace` has all of it."
    } else {
        ""
    };
    let remark = format!("One step of the median launch, so it has no interval.{cut}");
    Some(Drawing {
        is_wide: true,
        ..Drawing::new("Timeline", remark, rows.svg())
    })
}
