//! Horizontal bars: rankings, the split of a step, and timelines.

use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::canvas::{
    self, AXIS_HEIGHT, CHARACTER, Canvas, Drawn, FAINT, INK, LINE_HEIGHT, Legend, MARGIN, WIDTH,
    bar_style, font, whisker, wrap,
};
use super::{Axis, BASELINE, Look, Scale};
use crate::Estimate;

const BAR_HEIGHT: i32 = 26;
const GAP: i32 = 12;
/// Room for the names of a timeline's lanes.
const LANE_NAME_WIDTH: i32 = 130;

pub(crate) struct Bar {
    pub(crate) from: f64,
    pub(crate) to: f64,
    pub(crate) look: Look,
    /// Written on the bar, if it fits.
    pub(crate) text: String,
}

#[derive(Default)]
pub(crate) struct Line {
    pub(crate) label: String,
    /// Written at the right, opposite the label.
    pub(crate) figure: String,
    pub(crate) bars: Vec<Bar>,
    /// Drawn as a whisker over the bars.
    pub(crate) total: Option<Estimate>,
}

pub(crate) struct Rows {
    pub(crate) axis: Axis,
    pub(crate) lines: Vec<Line>,
    pub(crate) legend: Vec<(Look, String)>,
    /// A timeline is twice as wide, with labels beside its bars. Other figures have them above.
    pub(crate) is_timeline: bool,
}

impl Rows {
    pub(crate) fn svg(mut self) -> String {
        let ends = self
            .lines
            .iter()
            .flat_map(|line| &line.bars)
            .map(|bar| Estimate::exact(bar.to));
        let totals = self.lines.iter().filter_map(|line| line.total);
        self.axis = self.axis.fit(&ends.chain(totals).collect::<Vec<_>>());
        let legend = Legend {
            entries: std::mem::take(&mut self.legend),
            of_bars: true,
        };
        let lines: i32 = self
            .lines
            .iter()
            .map(|line| self.heading(line).len() as i32 * LINE_HEIGHT + self.bar_height() + GAP)
            .sum();
        let width = if self.is_timeline { 2 * WIDTH } else { WIDTH };
        canvas::svg(width, MARGIN + lines + AXIS_HEIGHT, &legend, &|canvas| {
            self.draw(canvas)
        })
    }

    fn bar_height(&self) -> i32 {
        if self.is_timeline {
            2 * BAR_HEIGHT - GAP
        } else {
            BAR_HEIGHT
        }
    }

    /// The lines of text above a line's bars.
    fn heading(&self, line: &Line) -> Vec<String> {
        if self.is_timeline {
            return Vec::new();
        }
        wrap(
            &line.label,
            WIDTH - 6 * MARGIN - line.figure.chars().count() as i32 * CHARACTER,
        )
    }

    fn draw(&self, canvas: &Canvas<'_>) -> Drawn {
        let left = if self.is_timeline {
            LANE_NAME_WIDTH
        } else {
            MARGIN / 2
        };
        let chart = canvas::frame(canvas, &self.axis, &Axis::new("", "1", Scale::Linear), left)?;
        let x = |value: f64| chart.backend_coord(&(value, 0.0)).0;
        let mut top = MARGIN;
        for line in &self.lines {
            let figure_at = (x(f64::INFINITY), top + LINE_HEIGHT / 2);
            canvas.draw_text(&line.figure, &font(&FAINT, HPos::Right), figure_at)?;
            for text in self.heading(line) {
                canvas.draw_text(
                    &text,
                    &font(&INK, HPos::Left),
                    (x(0.0), top + LINE_HEIGHT / 2),
                )?;
                top += LINE_HEIGHT;
            }
            let bottom = top + self.bar_height();
            let middle = top.midpoint(bottom);
            if self.is_timeline {
                canvas.draw_text(&line.label, &font(&INK, HPos::Left), (MARGIN / 2, middle))?;
            }
            for bar in &line.bars {
                let (from, to) = (x(bar.from), x(bar.to));
                // The last unit is left white, to part neighbours of one colour.
                let corners = [(from, top), ((to - 1).max(from + 1), bottom)];
                canvas.draw(&Rectangle::new(corners, bar_style(bar.look)))?;
                if !bar.text.is_empty()
                    && (bar.text.chars().count() as i32 + 1) * CHARACTER < to - from
                {
                    let colour = if bar.look == BASELINE { INK } else { WHITE };
                    canvas.draw_text(
                        &bar.text,
                        &font(&colour, HPos::Center),
                        (from.midpoint(to), middle),
                    )?;
                }
            }
            if let Some((lower, upper)) = line.total.and_then(|total| total.interval) {
                whisker(canvas, INK, (x(lower), middle), (x(upper), middle))?;
            }
            top = bottom + GAP;
        }
        Ok(())
    }
}
