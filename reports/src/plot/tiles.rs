//! Panels of tiles that say who wins where. Words and bars carry it all, and colour only repeats.

use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::Look;
use super::canvas::{
    self, Canvas, Drawn, FAINT, FONT_SIZE, INK, LINE_HEIGHT, Legend, MARGIN, WIDTH, font, font_of,
    height_of, paragraph, upright, write,
};

const TILE: (i32, i32) = (128, 116);
/// Room for the rows' title and labels.
const LEFT: i32 = 112;
const GAP: i32 = 36;
/// Of a panel: its title above, and the columns' labels and title below.
const ABOVE: i32 = LINE_HEIGHT + MARGIN;
const BELOW: i32 = 2 * LINE_HEIGHT + MARGIN;
const MOST_TILES_ACROSS: usize = 16;
const BAR: (i32, i32) = (16, 32);
const BAR_STEP: i32 = 26;

/// One contender in a tile.
#[derive(Clone, Copy, Debug)]
pub enum Mark {
    /// A bar of this share of the full height.
    Bar(f64),
    /// Ruled out.
    Cross,
    /// Absent.
    Dot,
}

/// One point of a map.
#[derive(Clone, Debug)]
pub struct Tile {
    /// A word, and a figure under it.
    pub lines: [String; 2],
    /// The winner's number and how deep its colour is, from 0 to 1.
    pub tint: Option<(usize, f64)>,
    /// From left to right.
    pub marks: Vec<Mark>,
}

/// A figure of panels that share their axes.
#[derive(Clone, Debug)]
pub struct TileMap {
    /// What it is of.
    pub title: String,
    /// A title, and labels from left to right.
    pub columns: (String, Vec<String>),
    /// A title, and labels from the top down.
    pub rows: (String, Vec<String>),
    /// Each one's title, and its tiles row after row.
    pub panels: Vec<(String, Vec<Tile>)>,
    /// How to read it.
    pub notes: Vec<String>,
}

impl Tile {
    fn draw(&self, canvas: &Canvas<'_>, (x, y): (i32, i32)) -> Drawn {
        let corners = [(x + 2, y + 2), (x + TILE.0 - 2, y + TILE.1 - 2)];
        let style = match self.tint {
            Some((winner, depth)) => Look(winner).colour().mix(0.2 + 0.4 * depth).filled(),
            None => FAINT.mix(0.5).stroke_width(2),
        };
        canvas.draw(&Rectangle::new(corners, style))?;
        let middle = x + TILE.0 / 2;
        for (row, line) in (0..).zip(&self.lines) {
            // Lines of more than nine small letters shrink, and capitals are wider.
            let widths = line.chars().map(|c| if c.is_lowercase() { 10 } else { 13 });
            let size = FONT_SIZE * 90 / widths.sum::<i32>().max(90);
            let at = (middle, y + 22 + row * 29);
            canvas.draw_text(line, &font_of(size, &INK, HPos::Center), at)?;
        }
        let first = middle - (self.marks.len() as i32 - 1) * BAR_STEP / 2;
        for (index, mark) in (0..).zip(&self.marks) {
            let (x, floor, half) = (first + index * BAR_STEP, y + TILE.1 - 12, BAR.0 / 2);
            match *mark {
                Mark::Bar(share) => {
                    let top = floor - ((share * f64::from(BAR.1)).round() as i32).max(2);
                    let corners = [(x - half, top), (x + half, floor)];
                    canvas.draw(&Rectangle::new(corners, INK.mix(0.75).filled()))?;
                }
                Mark::Cross => {
                    for side in [-half, half] {
                        let ends = [(x - side, floor), (x + side, floor - BAR.0)];
                        canvas.draw(&PathElement::new(ends, INK.stroke_width(3)))?;
                    }
                }
                Mark::Dot => canvas.draw(&Circle::new((x, floor - 4), 4, INK.stroke_width(1)))?,
            }
        }
        Ok(())
    }
}

impl TileMap {
    /// The figure.
    pub fn svg(&self) -> String {
        let (columns, rows) = (self.columns.1.len().max(1), self.rows.1.len());
        let across = (MOST_TILES_ACROSS / columns).clamp(1, self.panels.len().max(1));
        // A panel is at least as wide as its titles.
        let step = (
            columns.max(3) as i32 * TILE.0 + GAP,
            ABOVE + rows as i32 * TILE.1 + BELOW,
        );
        let width = (LEFT + across as i32 * step.0 - GAP + MARGIN).max(WIDTH);
        let title = paragraph(&self.title, width);
        let notes = Vec::from_iter(self.notes.iter().flat_map(|note| paragraph(note, width)));
        let top = MARGIN + height_of(&title);
        let bottom = top + self.panels.len().div_ceil(across) as i32 * step.1;
        let draw = |canvas: &Canvas<'_>| {
            write(canvas, &title, &font(&INK, HPos::Left), (MARGIN, MARGIN))?;
            write(canvas, &notes, &font(&FAINT, HPos::Left), (MARGIN, bottom))?;
            for (row, panels) in (0..).zip(self.panels.chunks(across)) {
                let y = top + row * step.1 + ABOVE;
                self.draw_rows(canvas, y)?;
                for (column, panel) in (0..).zip(panels) {
                    self.draw_panel(canvas, panel, (LEFT + column * step.0, y))?;
                }
            }
            Ok(())
        };
        let height = bottom + height_of(&notes);
        canvas::svg(width, height, &Legend::default(), &draw)
    }

    fn draw_rows(&self, canvas: &Canvas<'_>, top: i32) -> Drawn {
        let (title, labels) = &self.rows;
        for (row, label) in (0..).zip(labels) {
            let at = (LEFT - MARGIN / 2, top + row * TILE.1 + TILE.1 / 2);
            canvas.draw_text(label, &font(&INK, HPos::Right), at)?;
        }
        let style = upright(font(&INK, HPos::Center));
        let middle = top + labels.len() as i32 * TILE.1 / 2;
        canvas.draw_text(title, &style, (MARGIN + 8, middle))
    }

    fn draw_panel(
        &self,
        canvas: &Canvas<'_>,
        (title, tiles): &(String, Vec<Tile>),
        (x, y): (i32, i32),
    ) -> Drawn {
        let (labels, centred) = (&self.columns.1, font(&INK, HPos::Center));
        let (count, floor) = (labels.len() as i32, y + self.rows.1.len() as i32 * TILE.1);
        canvas.draw_text(title, &font(&INK, HPos::Left), (x + 2, y - LINE_HEIGHT / 2))?;
        for (index, tile) in (0..).zip(tiles) {
            tile.draw(
                canvas,
                (x + index % count * TILE.0, y + index / count * TILE.1),
            )?;
        }
        for (column, label) in (0..).zip(labels) {
            let at = (
                x + column * TILE.0 + TILE.0 / 2,
                floor + LINE_HEIGHT / 2 + 2,
            );
            canvas.draw_text(label, &centred, at)?;
        }
        let at = (x + count * TILE.0 / 2, floor + 3 * LINE_HEIGHT / 2);
        canvas.draw_text(&self.columns.0, &centred, at)
    }
}
