//! What all figures share: size, text, the frame, the legend and a caption.

use itertools::Itertools;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::text::{self, EM, shorten, widest, wrap};
use super::{Axis, Look, Scale, look};

// Plotters rounds to whole units, so a figure is drawn at twice the size at which it is shown.
pub(super) const WIDTH: i32 = 850;
pub(super) const MARGIN: i32 = 16;
pub(super) const LINE_HEIGHT: i32 = 32;
/// The height of the tick labels and a line of title under a plot.
pub(super) const AXIS_HEIGHT: i32 = 80;
/// What plotters calls the size of text that is [`EM`] high.
pub(super) const FONT_SIZE: i32 = 31;
/// The size of a saved figure's text, in points, unless the user chooses another.
pub(crate) const TEXT_POINTS: f64 = 8.0;
/// Labels longer than this lose what they all share.
pub(super) const LONGEST_LABEL: usize = 100;
/// The width of a legend's sample, with its gap.
const SAMPLE_WIDTH: i32 = 82;
const BAR_SAMPLE_WIDTH: i32 = 48;

pub(super) const INK: RGBColor = RGBColor(0x1f, 0x26, 0x30);
pub(super) const FAINT: RGBColor = RGBColor(0x55, 0x5e, 0x6a);
const GRID: RGBColor = RGBColor(0xe6, 0xe9, 0xed);

pub(super) type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub(super) type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<Axis, Axis>>;
pub(super) type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

pub(super) fn font(colour: &RGBColor, horizontal: HPos) -> TextStyle<'static> {
    font_of(FONT_SIZE, colour, horizontal)
}

pub(super) fn font_of(size: i32, colour: &RGBColor, horizontal: HPos) -> TextStyle<'static> {
    let style = (text::FAMILIES, size).into_font().color(colour);
    style.pos(Pos::new(horizontal, VPos::Center))
}

pub(super) fn upright(style: TextStyle<'static>) -> TextStyle<'static> {
    style.transform(FontTransform::Rotate270)
}

pub(super) fn height_of(lines: &[String]) -> i32 {
    lines.len() as i32 * LINE_HEIGHT
}

/// Lines of text, downwards from `top`.
pub(super) fn write(
    canvas: &Canvas<'_>,
    lines: &[String],
    style: &TextStyle<'_>,
    (x, top): (i32, i32),
) -> Drawn {
    let mut rows = (0..).zip(lines);
    rows.try_for_each(|(row, line)| {
        canvas.draw_text(line, style, (x, top + row * LINE_HEIGHT + LINE_HEIGHT / 2))
    })
}

/// A paragraph as wide as a figure.
pub(super) fn paragraph(text: &str, width: i32) -> Vec<String> {
    wrap(text, width - 2 * MARGIN)
}

pub(super) fn title_height(lines: &[String]) -> i32 {
    height_of(lines) + if lines.is_empty() { 0 } else { MARGIN / 2 }
}

/// Draws a figure with a legend under it, and returns its SVG.
pub(super) fn svg(
    width: i32,
    height: i32,
    legend: &Legend,
    draw: &dyn Fn(&Canvas<'_>) -> Drawn,
) -> String {
    let mut text = String::new();
    let size = (width as u32, (height + legend.height(width)) as u32);
    let paint = |root: Canvas<'_>| -> Drawn {
        root.fill(&WHITE)?;
        let (above, below) = root.split_vertically(height);
        draw(&above)?;
        legend.draw(&below, width)?;
        root.present()
    };
    paint(SVGBackend::with_string(&mut text, size).into_drawing_area())
        .expect("drawing into a string cannot fail");
    look::add_textures(text::pin_widths(&text))
}

/// A figure of [`svg`] for saving: between a title and a remark, and of such a size on paper that
/// its text is `points` high.
pub(crate) fn captioned(figure: &str, title: &str, remark: &str, points: f64) -> String {
    let parts = || {
        let (head, body) = figure.split_once('>')?;
        let view = head.split_once("viewBox=\"0 0 ")?.1.split('"').next()?;
        let sides = view.split(' ').flat_map(str::parse::<i32>);
        Some((sides.collect_tuple()?, body.rsplit_once("</svg>")?.0))
    };
    let ((width, inner), body) = parts().expect("plotters wrote the figure");
    let [title, remark] = [title, remark].map(|text| paragraph(text, width));
    let top = title_height(&title);
    let height = top + inner + height_of(&remark);
    let sheet = svg(width, height, &Legend::default(), &|canvas| {
        write(
            canvas,
            &title,
            &font(&INK, HPos::Center),
            (width / 2, MARGIN / 4),
        )?;
        let at = (MARGIN, top + inner - 2);
        write(canvas, &remark, &font(&FAINT, HPos::Left), at)
    });
    let size = |unit: &str, scale: f64| {
        let [width, height] = [width, height].map(|side| (f64::from(side) * scale) as f32);
        format!("<svg width=\"{width}{unit}\" height=\"{height}{unit}\"")
    };
    let placed = format!("<g transform=\"translate(0 {top})\">{body}</g>\n</svg>");
    let sheet = sheet.replacen(&size("", 1.0), &size("pt", points / EM), 1);
    sheet.replacen("</svg>", &placed, 1)
}

/// Two axes with their ticks, and the room that their labels take.
pub(super) struct Frame {
    pub(super) x: Axis,
    pub(super) y: Axis,
    left: i32,
    right: i32,
    /// From the foot of the plot to the foot of its title.
    pub(super) bottom: i32,
    titles: [Vec<String>; 2],
    /// The names of slots, each in lines, unless they stand upright.
    slots: Vec<Vec<String>>,
    has_upright_slots: bool,
}

impl Frame {
    /// Around a plot that is `height` high, in a figure that is `width` wide.
    pub(super) fn new(x: Axis, mut y: Axis, width: i32, height: i32) -> Self {
        y.mark_upright(height);
        let title = wrap(&y.title, height + MARGIN);
        let ticks = widest(y.ticks.iter().map(|(_, label)| label));
        let left = height_of(&title) + ticks + MARGIN + 8;
        let mut frame = Self::level(x, width, left);
        (frame.y, frame.titles[1]) = (y, title);
        frame
    }

    /// With no upright axis, and `left` units free in its place.
    pub(super) fn level(mut x: Axis, width: i32, left: i32) -> Self {
        x.mark_level(width - left - 3 * MARGIN);
        let overhang = |(value, label): &(f64, String)| {
            let after = (1.0 - x.share(*value)) * f64::from(width - left) * 0.8;
            text::width(label) / 2 - after as i32 + 4
        };
        let right = x.ticks.iter().map(overhang).fold(MARGIN, i32::max);
        let length = width - left - right;
        let names = match &x.scale {
            Scale::Slots(names) => shorten(names, LONGEST_LABEL / 2),
            _ => Vec::new(),
        };
        let room = length / names.len().max(1) as i32 - 8;
        let mut words = names.iter().flat_map(|name| name.split(' '));
        let has_upright_slots = room < 150 && words.any(|word| text::width(word) > room);
        let lines = |name: &String| match has_upright_slots {
            true => wrap(
                name,
                (widest(&names) / (room / LINE_HEIGHT).max(1) + 60).max(240),
            ),
            false => wrap(name, room),
        };
        let slots = names.iter().map(lines).collect_vec();
        let depth = |lines: &Vec<String>| match has_upright_slots {
            true => widest(lines) + 8,
            false => height_of(lines),
        };
        let labels = slots.iter().map(depth).max().unwrap_or(LINE_HEIGHT);
        let title = wrap(&x.title, length);
        Self {
            bottom: AXIS_HEIGHT - 2 * LINE_HEIGHT + labels + height_of(&title),
            x,
            y: Axis::new("", "1", Scale::Linear),
            left,
            right,
            titles: [title, Vec::new()],
            slots,
            has_upright_slots,
        }
    }

    /// Draws the axes and the grid.
    pub(super) fn draw<'a, 'b>(&self, canvas: &'a Canvas<'b>) -> Drawn<Chart<'a, 'b>> {
        let mut chart = ChartBuilder::on(canvas)
            .margin_top(MARGIN)
            .margin_right(self.right)
            .x_label_area_size(self.bottom)
            .y_label_area_size(self.left)
            .build_cartesian_2d(self.x.clone(), self.y.clone())?;
        let mut mesh = chart.configure_mesh();
        mesh.bold_line_style(GRID.stroke_width(2))
            .axis_style(FAINT.stroke_width(2))
            .set_all_tick_mark_size(7)
            .label_style(font(&INK, HPos::Center));
        if self.y.values.is_empty() {
            mesh.disable_y_mesh().disable_y_axis();
        }
        mesh.draw()?;

        let (across, down) = chart.plotting_area().get_pixel_range();
        let centred = font(&INK, HPos::Center);
        let [level, standing] = &self.titles;
        let top = down.end + self.bottom - height_of(level) - 2;
        write(
            canvas,
            level,
            &centred,
            (across.start.midpoint(across.end), top),
        )?;
        let stand = |lines: &[String], side, (left, y): (i32, i32)| {
            (0..).zip(lines).try_for_each(|(row, line)| {
                let at = (left + row * LINE_HEIGHT + LINE_HEIGHT / 2, y);
                canvas.draw_text(line, &upright(font(&INK, side)), at)
            })
        };
        stand(standing, HPos::Center, (2, down.start.midpoint(down.end)))?;
        for (slot, lines) in (0..).zip(&self.slots) {
            let x = chart.backend_coord(&(f64::from(slot), 0.0)).0;
            match self.has_upright_slots {
                true => stand(
                    lines,
                    HPos::Right,
                    (x - height_of(lines) / 2, down.end + 10),
                )?,
                false => write(canvas, lines, &centred, (x, down.end + 6))?,
            }
        }
        Ok(chart)
    }
}

/// A line between two points that share one coordinate, with a cap at each end that the frame
/// has not cut off.
pub(super) fn whisker(
    canvas: &Canvas<'_>,
    chart: &Chart<'_, '_>,
    colour: RGBColor,
    from: (i32, i32),
    to: (i32, i32),
) -> Drawn {
    if from == to {
        return Ok(());
    }
    let (across, down) = chart.plotting_area().get_pixel_range();
    let cap = |(x, y): (i32, i32)| {
        let (dx, dy) = match from.0 == to.0 {
            true => (6 * i32::from(down.start < y && y < down.end - 1), 0),
            false => (0, 6 * i32::from(across.start < x && x < across.end - 1)),
        };
        [(x, y), (x - dx, y - dy), (x + dx, y + dy), (x, y)]
    };
    let path = [cap(from), cap(to)].concat();
    // Those in ink lie on bars, which grey print makes as dark as they are.
    if colour == INK {
        canvas.draw(&PathElement::new(path.clone(), WHITE.stroke_width(4)))?;
    }
    canvas.draw(&PathElement::new(path, colour.stroke_width(2)))
}

/// What each look stands for.
#[derive(Default)]
pub(super) struct Legend {
    pub(super) entries: Vec<(Look, String)>,
    /// Whether the looks are of bars, and not of curves.
    pub(super) of_bars: bool,
    /// What holds for all of them.
    pub(super) note: String,
}

/// A look, its lines of text, and their top left corner.
type Placed = (Look, Vec<String>, (i32, i32));

impl Legend {
    fn sample_width(&self) -> i32 {
        match self.of_bars {
            true => BAR_SAMPLE_WIDTH,
            false => SAMPLE_WIDTH,
        }
    }

    pub(super) fn height(&self, width: i32) -> i32 {
        let filled = self.lay_out(width).1 + height_of(&paragraph(&self.note, width));
        filled + if filled > 0 { MARGIN / 2 } else { 0 }
    }

    /// The entries in as many columns as fit, and their total height.
    fn lay_out(&self, width: i32) -> (Vec<Placed>, i32) {
        let room = width - 2 * MARGIN;
        let (looks, labels): (Vec<Look>, Vec<String>) = self.entries.iter().cloned().unzip();
        let labels = shorten(&labels, LONGEST_LABEL).into_iter();
        let labels = Vec::from_iter(labels.map(|label| wrap(&label, room - self.sample_width())));
        let columns = |count: usize| {
            let column = |first| labels.iter().skip(first).step_by(count).flatten();
            let widths = (0..count).map(|first| widest(column(first)) + self.sample_width());
            Vec::from_iter(widths.map(|width| width + 3 * MARGIN / 2))
        };
        let fits = |widths: &Vec<i32>| widths.iter().sum::<i32>() <= room + 3 * MARGIN / 2;
        let widths = (1..=labels.len()).rev().map(columns).find(fits);
        let widths = widths.unwrap_or_else(|| columns(1));
        let (mut placed, mut height) = (Vec::new(), 0);
        for row in &looks.into_iter().zip(labels).chunks(widths.len()) {
            let (mut left, top) = (MARGIN, height);
            for ((look, lines), width) in row.zip(&widths) {
                height = height.max(top + height_of(&lines).max(LINE_HEIGHT));
                placed.push((look, lines, (left, top)));
                left += width;
            }
        }
        (placed, height)
    }

    fn draw(&self, canvas: &Canvas<'_>, width: i32) -> Drawn {
        let (entries, height) = self.lay_out(width);
        for (look, lines, (x, top)) in entries {
            let (end, y) = (x + self.sample_width() - 12, top + 4 + LINE_HEIGHT / 2);
            if self.of_bars {
                look.draw_bar(canvas, [(x, y - 12), (end, y + 12)], true)?;
            } else {
                canvas.draw(&PathElement::new([(x, y), (end, y)], look.line()))?;
                look.draw_marker(canvas, (x.midpoint(end), y), false)?;
            }
            write(canvas, &lines, &font(&INK, HPos::Left), (end + 12, top + 4))?;
        }
        let note = paragraph(&self.note, width);
        write(
            canvas,
            &note,
            &font(&FAINT, HPos::Left),
            (MARGIN, height + 4),
        )
    }
}
