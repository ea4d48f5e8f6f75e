//! How figures have moved over several results files, and where their level changed.

use itertools::Itertools;

use super::{Drawing, Panel, curves_of};
use crate::history::{Event, Findings, Kind, Origin, Series};
use crate::label::{heading, option_label};
use crate::plot::{Axis, BASELINE, COLOURS, Curve, Guide, Joining, Plot, Point, Scale, shorten};
use crate::report::View;
use crate::table::{Keys, family, group_by};
use crate::{Better, Estimate, names, printable};

/// The longest name of a file on an axis, and at a step.
const LONGEST_TICK: usize = 16;
const LONGEST_MARK: usize = 20;
const SHORT_HASH: usize = 10;
/// More points than this get no markers, and more steps no names.
const MOST_MARKED: usize = 60;
const MOST_NAMED: usize = 3;

/// For each workload and metric, the cases that moved most.
pub(super) fn panels<'a>(view: &'a View<'_>) -> impl Iterator<Item = Panel> + 'a {
    let repeated = view
        .history
        .series
        .iter()
        .enumerate()
        .filter(|(_, series)| series.nights.len() > 1);
    let families = group_by(repeated, |&(_, series)| {
        (family(&series.subject.case), &series.subject.metric)
    });
    families
        .into_values()
        .map(|members| overview(view, members))
}

/// A figure for each case that has a finding, the gravest first.
pub(in crate::report) fn of_changed(history: &Findings) -> impl Iterator<Item = Drawing> {
    let events = history
        .events
        .iter()
        .filter(|event| event.kind != Kind::Outlier);
    let changed = events
        .flat_map(|event| &event.shifts)
        .map(|(index, _)| *index);
    changed.unique().filter_map(|index| course(history, index))
}

fn points(series: &Series, divisor: f64) -> Vec<Point> {
    let points = series.nights.iter().map(|night| Point {
        x: Estimate::exact(night.file as f64),
        y: night.estimate.map(|value| value / divisor),
        evidence: night.evidence,
    });
    points.collect()
}

fn course(history: &Findings, index: usize) -> Option<Drawing> {
    let series = &history.series[index];
    let metric = printable(&series.subject.metric.replace('_', " "));
    let curve = Curve {
        label: history.label(&series.subject),
        // The only curve, which stands for no option of the other figures.
        look: BASELINE,
        points: points(series, 1.0),
    };
    let y = Axis::new(&metric, &series.subject.unit, Scale::Logarithmic);
    let mut plot = over_files(history, y, vec![curve], &[index]);
    let place = |(night, value): (usize, f64)| (series.nights[night].file as f64, value);
    let levels = series.course.iter().flat_map(|course| &course.levels);
    plot.guides
        .extend(levels.map(|ends| Guide::Fitted(ends.map(place))));
    let remark = "The black line is the fitted level, and dashes mark the first run after a step.";
    let title = format!("Change of {metric}");
    let drawing = Drawing::new(&title, remark.to_owned(), plot.svg()?);
    Some(drawing.about(&heading(&series.subject.case)))
}

fn overview(view: &View<'_>, mut members: Vec<(usize, &Series)>) -> Panel {
    let history = &view.history;
    let first = |series: &Series| series.nights[0].estimate.value;
    let movement = |series: &Series| {
        let moves = series
            .nights
            .iter()
            .map(|night| (night.estimate.value / first(series)).ln().abs());
        moves.fold(0.0, f64::max)
    };
    let count = members.len();
    members.sort_by(|a, b| movement(b.1).total_cmp(&movement(a.1)));
    members.sort_by_key(|(_, series)| !series.shifts().iter().any(|shift| shift.now.is_some()));
    members.truncate(COLOURS);

    let keys = Keys::of(members.iter().map(|(_, series)| &series.subject.case));
    let curves = members.iter().map(|(_, series)| {
        let label = option_label(&keys, &series.subject.case);
        (label, points(series, first(series)))
    });
    let Series {
        subject, better, ..
    } = members[0].1;
    let metric = printable(&subject.metric.replace('_', " "));
    let y = Axis::new(
        format!("{metric}, relative to the first"),
        "×",
        Scale::Logarithmic,
    );
    let indices = members.iter().map(|(index, _)| *index).collect_vec();
    let mut plot = over_files(history, y, curves_of(view, curves), &indices);
    plot.guides.push(Guide::level(1.0));

    let mut remark = match better {
        Better::Lower => "Lower is better. ",
        Better::Higher => "Higher is better. ",
        Better::Neither => "",
    }
    .to_owned();
    remark += "The machine's drift between runs shows here as much as any change.";
    if count > COLOURS {
        remark += &format!(" These are the {COLOURS} of {count} cases that moved most.");
    }
    if !history
        .files
        .iter()
        .map(|file| file.fact(names::CPU))
        .all_equal()
    {
        remark += " The files come from different processors.";
    }
    let title = match subject.metric.as_str() {
        names::TIME => "Time over the files".to_owned(),
        _ => format!("The {metric} over the files"),
    };
    Panel::new(
        heading(&keys.shared),
        plot.svg().map(|svg| Drawing::new(&title, remark, svg)),
    )
}

/// Curves over the files, with a mark at each step of these series.
fn over_files(history: &Findings, y: Axis, curves: Vec<Curve>, series: &[usize]) -> Plot {
    let is_crowded = curves.iter().map(|curve| curve.points.len()).sum::<usize>() > MOST_MARKED;
    let joining = if is_crowded {
        Joining::Line
    } else {
        Joining::Markers
    };
    let mut plot = Plot::new(files_axis(&history.files), y, joining, curves);
    let is_shown = |event: &&Event| {
        event.kind == Kind::Step && event.shifts.iter().any(|(index, _)| series.contains(index))
    };
    let names = history.files.iter().map(Origin::brief).collect_vec();
    let names = shorten(&names, LONGEST_MARK);
    for (rank, event) in history.events.iter().filter(is_shown).enumerate() {
        let x = event.file as f64;
        plot.guides.push(match rank < MOST_NAMED {
            true => Guide::Mark {
                x,
                label: names[event.file].clone(),
                row: rank as i32,
            },
            false => Guide::At(x),
        });
    }
    plot
}

/// Names the files by the first of their commits, dates and names that tells them apart.
fn files_axis(files: &[Origin]) -> Axis {
    type Naming = fn(&Origin) -> Option<&str>;
    let namings: [(&str, Naming); 4] = [
        ("commit", Origin::commit),
        ("commit of dmlbench", |file| file.fact(names::COMMIT)),
        ("date", Origin::date),
        ("file", Origin::stem),
    ];
    let telling = namings
        .into_iter()
        .enumerate()
        .find_map(|(rank, (title, naming))| {
            let whole = |file| naming(file).map(printable);
            let names: Vec<String> = files.iter().map(whole).collect::<Option<_>>()?;
            // Hashes differ from their first letters on, and other names anywhere.
            let start = |name: &String| name.chars().take(SHORT_HASH).collect();
            let is_hash = |name: &String| {
                let mut letters = name.trim_end_matches("-dirty").chars();
                rank < 2 && letters.all(|letter| letter.is_ascii_hexdigit())
            };
            let names = match names.iter().all(is_hash) {
                true => names.iter().map(start).collect(),
                false => shorten(&names, LONGEST_TICK),
            };
            let fits = names
                .iter()
                .all(|name| name.chars().count() <= LONGEST_MARK);
            // The user's commit stays the same over a quiet weekend.
            let tells = names.iter().all_unique() || (rank == 0 && !names.iter().all_equal());
            (tells && fits).then_some((title, names))
        });
    let numbered = || {
        let numbers = (1..=files.len()).map(|number| number.to_string());
        (
            "file, as numbered under the report's Provenance",
            numbers.collect(),
        )
    };
    let (title, names) = telling.unwrap_or_else(numbered);
    Axis::new(title, "1", Scale::Named(names))
}
