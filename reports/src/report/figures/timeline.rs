//! What each rank does during one step.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::training::PARTS;
use super::{Drawing, MOST_PANELS, Panel};
use crate::label::heading;
use crate::plot::{Axis, Bar, Line, Look, Rows, Scale};
use crate::report::View;
use crate::timeline::lanes;
use crate::{Case, Evidence, Span, printable};

const MOST_LANES: usize = 32;
const MOST_BARS: usize = 400;
/// The looks of the parts of computing. The other activities have the words and the looks of the
/// split of a step.
const COMPUTING: [(&str, Look); 4] = [
    ("forward", Look(0)),
    ("backward", Look(5)),
    ("update", Look(3)),
    ("delay", Look(6)),
];
/// For the activities of a user's own workload.
const SPARE_LOOKS: [Look; 5] = [Look(4), Look(7), Look(3), Look(6), Look(2)];

fn word_for(activity: &str) -> &str {
    match activity {
        "transfer" | "sync" | "tuning" => "communication",
        "wait" => "waiting",
        other => other,
    }
}

/// From the first span's start to the last one's end.
fn length(spans: &[Span]) -> f64 {
    let moments = spans.iter().flat_map(|span| [span.start, span.end]);
    let extremes = moments.filter(|moment| moment.is_finite()).minmax();
    extremes
        .into_option()
        .map_or(0.0, |(start, end)| end - start)
}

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
    let timelines = timelines
        .sorted_by_key(|(_, (_, spans))| {
            (
                spans.iter().map(|span| span.rank).all_equal(),
                !has_labels(spans),
            )
        })
        .collect_vec();
    // The steps of one model share a scale, so that the eye can compare them.
    let model = |case: &'a Case| case.get_or_default("model");
    let drawn = timelines.iter().take(MOST_PANELS);
    let lengths = drawn.map(|(case, (_, spans))| (model(case), length(spans)));
    let longest = lengths.into_grouping_map().max_by(|_, a, b| a.total_cmp(b));
    timelines.into_iter().map(move |(case, (evidence, spans))| {
        let longest = longest.get(&model(case)).copied().unwrap_or(0.0);
        Panel::new(heading(case), draw(*evidence, spans, longest))
    })
}

fn draw(evidence: Evidence, spans: &[Span], longest: f64) -> Option<Drawing> {
    let all = lanes(spans);
    let origin = all
        .iter()
        .map(|lane| lane.spans[0].start)
        .min_by(f64::total_cmp)?;
    let is_cut = all.len() > MOST_LANES || all.iter().any(|lane| lane.spans.len() > MOST_BARS);
    let mut unknown = IndexSet::new();
    let is_labelled = has_labels(spans);
    let mut legend = IndexMap::new();
    let mut lines = Vec::new();
    for (index, lane) in all.iter().take(MOST_LANES).enumerate() {
        let bar = |span: &&Span| {
            let word = word_for(&span.activity);
            let mut known = COMPUTING.into_iter().chain(PARTS);
            let look = known.find(|(name, _)| *name == word).map(|(_, look)| look);
            let look = look.unwrap_or_else(|| {
                SPARE_LOOKS[unknown.insert_full(word.to_owned()).0 % SPARE_LOOKS.len()]
            });
            legend.insert(printable(word), look);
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
    legend.sort_by_key(|_, look| look.0);
    let rows = Rows {
        axis: Axis::new(
            format!("time within the step ({evidence})"),
            "s",
            Scale::Linear,
        )
        .reaching(longest),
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
    let remark = format!(
        "One step of the median launch, so it has no interval. All timelines of a model have one scale.{cut}"
    );
    Some(Drawing {
        is_wide: true,
        ..Drawing::new("Timeline", remark, rows.svg())
    })
}
