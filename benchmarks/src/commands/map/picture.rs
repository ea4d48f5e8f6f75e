//! A map as a picture.

use dmlbench_reports::{Mark, Tile, TileMap};
use dmlbench_strategies::simulation::Absence;

use super::point::{Map, NAMES, Point};

/// A winner by this factor has the deepest colour.
const CRUSHING: f64 = 4.0;

pub(super) fn figure(map: &Map) -> TileMap {
    let gigabits = |rate: &f64| ((rate * 8e-9) as f32).to_string();
    let panel = |(title, points): (String, &[Point])| {
        let rows = points.chunks(map.rates.len()).rev();
        (
            title,
            rows.flatten().map(|point| tile(map, point)).collect(),
        )
    };
    let bars = format!(
        "Bars: the speed of {}, from left to right. ×: does not fit in memory. A ring: has no \
         layout, or does not apply.",
        NAMES.join(", ")
    );
    TileMap {
        title: map.title.clone(),
        columns: (
            "Gbit/s of a node".into(),
            map.rates.iter().map(gigabits).collect(),
        ),
        rows: (
            "nodes".into(),
            map.nodes.iter().rev().map(u32::to_string).collect(),
        ),
        panels: map.panels().map(panel).collect(),
        notes: vec![map.key(), bars],
    }
}

fn tile(map: &Map, point: &Point) -> Tile {
    let standing = map.standing(point);
    let depth = standing
        .margin
        .map_or(1.0, |margin| margin.log(CRUSHING).min(1.0));
    let marks = point.entries.iter().map(|entry| match entry {
        Ok(priced) => Mark::Bar(standing.best / priced.seconds),
        Err(Absence::DoesNotFit) => Mark::Cross,
        Err(_) => Mark::Dot,
    });
    Tile {
        lines: map.words(point),
        tint: standing.winner().map(|winner| (winner, depth)),
        marks: marks.collect(),
    }
}
