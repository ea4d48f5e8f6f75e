//! A map as tables, as CSV, and in a sentence.

use anyhow::Result;
use dmlbench_reports::units;
use dmlbench_strategies::simulation::{Absence, CONTENDERS};
use itertools::{Itertools, chain, iproduct};

use super::point::{Map, NAMES, Point, rate, times};
use crate::closing::Line;
use crate::output;

/// So many of the longest cells fit a hundred columns.
const RATES_IN_A_TABLE: usize = 5;

pub(super) fn filled(text: &str) -> String {
    output::wrap(text, output::width(), "", "")
}

pub(super) fn tables(map: &Map) -> String {
    let mut text = format!("{}\n\n", filled(&map.title));
    let starts = (0..map.rates.len()).step_by(RATES_IN_A_TABLE);
    for (title, points) in map.panels() {
        for start in starts.clone() {
            let shown = start..map.rates.len().min(start + RATES_IN_A_TABLE);
            let rates = map.rates[shown.clone()].iter().map(|&one| rate(one));
            let header = chain(["nodes".to_owned()], rates).collect_vec();
            let row = |points: &[Point]| {
                let cells = points[shown.clone()]
                    .iter()
                    .map(|one| map.words(one).join(" "));
                chain([points[0].nodes.to_string()], cells).collect()
            };
            let rows = points.chunks(map.rates.len()).map(row).collect_vec();
            text += &format!("{title}\n{}\n", output::table(&header, &rows));
        }
    }
    let notes = chain([map.key()], absences(map));
    text + &notes.map(|note| filled(&note) + "\n").join("")
}

/// Which strategy is missing on which numbers of nodes, and why.
fn absences(map: &Map) -> impl Iterator<Item = String> {
    let causes = [
        Absence::DoesNotFit,
        Absence::NoLayout,
        Absence::DoesNotApply,
    ];
    iproduct!(0..NAMES.len(), causes).filter_map(|(strategy, cause)| {
        let is_struck = |point: &&Point| point.entries[strategy].as_ref().err() == Some(&cause);
        let nodes = map.points.iter().filter(is_struck).map(|point| point.nodes);
        let nodes = nodes.sorted().dedup().collect_vec();
        let place = match nodes.len() {
            0 => return None,
            count if count == map.nodes.len() => String::new(),
            _ => format!(" on {} nodes", nodes.iter().join(", ")),
        };
        Some(format!("Left out{place}: {} {cause}.", NAMES[strategy]))
    })
}

pub(super) fn answer(map: &Map) -> String {
    let standings = map
        .points
        .iter()
        .map(|point| map.standing(point))
        .collect_vec();
    let wins = |strategy| {
        standings
            .iter()
            .filter(move |one| one.winner() == Some(strategy))
    };
    let order =
        (0..NAMES.len()).sorted_by_key(|&strategy| std::cmp::Reverse(wins(strategy).count()));
    let record = |(place, strategy): (usize, usize)| {
        let widest = wins(strategy).filter_map(|one| one.margin).reduce(f64::max);
        let widest = widest.map(|margin| format!(" (by up to {})", times(margin)));
        let count = match wins(strategy).count() {
            0 => "none".to_owned(),
            count => count.to_string(),
        };
        let verb = if place == 0 { " wins" } else { "" };
        format!(
            "{}{verb} {count}{}",
            NAMES[strategy],
            widest.unwrap_or_default()
        )
    };
    let ties = match standings.iter().filter(|one| one.leaders.len() > 1).count() {
        0 => None,
        1 => Some("1 is a tie".to_owned()),
        count => Some(format!("{count} are ties")),
    };
    let empty = standings
        .iter()
        .filter(|one| one.leaders.is_empty())
        .count();
    let empty = (empty > 0).then(|| format!("at {empty} nothing can run"));
    format!(
        "Of {}, {}.",
        units::count(standings.len(), "simulated point"),
        chain!([order.enumerate().map(record).join(", ")], ties, empty).join("; ")
    )
}

/// A row for each strategy at each point.
pub(super) fn csv(map: &Map) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record([
        "nodes",
        "bandwidth_gbit",
        "straggler",
        "strategy",
        "verdict",
        "step_s",
        "over_best",
        "one_node_step_s",
        "evidence",
        "every_message",
        "command",
    ])?;
    let number = |value: f64| (value as f32).to_string();
    for (point, strategy) in iproduct!(&map.points, 0..NAMES.len()) {
        let (standing, entry) = (map.standing(point), point.entries[strategy].as_ref());
        let verdict = match entry {
            Err(absence) => absence.to_string(),
            Ok(_) if standing.winner() == Some(strategy) => "wins".to_owned(),
            Ok(_) if standing.leaders.contains(&strategy) => "ties".to_owned(),
            Ok(_) => "loses".to_owned(),
        };
        let priced = entry.ok();
        let command = priced.map(|priced| Line::new("train").keys(&priced.keys).portable());
        let cells = [
            Some(point.nodes.to_string()),
            Some(number(point.link.bandwidth * 8e-9)),
            Some(number(point.slowdown)),
            Some(CONTENDERS[strategy].to_string()),
            Some(verdict),
            priced.map(|priced| number(priced.seconds)),
            priced.map(|priced| number(priced.seconds / standing.best)),
            point.one_node.map(number),
            Some("simulated".to_owned()),
            priced.map(|priced| priced.in_full.to_string()),
            command.transpose()?,
        ];
        writer.write_record(cells.map(Option::unwrap_or_default))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
