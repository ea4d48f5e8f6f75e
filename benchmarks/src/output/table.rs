//! Fits a table into a width by leaving things out. No word is ever broken.

use comfy_table::{CellAlignment, presets};
use dmlbench_reports::{Table, printable};
use itertools::Itertools;
use textwrap::core::display_width;

use super::wrap;

const GAP: usize = 2;
/// Text is wrapped to no less than the first before figures give way, and to the second after.
const NARROWEST_TEXT: [usize; 2] = [36, 16];

struct Column {
    title: String,
    cells: Vec<String>,
}

impl Column {
    fn width_of<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
        let lines = texts.into_iter().flat_map(|text| text.lines());
        lines.map(display_width).max().unwrap_or(0)
    }

    fn width(&self) -> usize {
        Self::width_of(self.cells.iter().chain([&self.title]))
    }

    /// Whether it holds estimates, such as `1.14 ms`, and not keys, such as `4 KiB` or `0.05`.
    fn has_figures(&self) -> bool {
        self.cells.iter().any(|cell| {
            let is_numeral = |letter: char| letter.is_ascii_digit() || "+-.".contains(letter);
            let (number, unit) = cell.split_at(cell.find(|one| !is_numeral(one)).unwrap_or(0));
            number.parse::<f64>().is_ok()
                && (unit.contains(" [") || number.contains('.') && !unit.contains(','))
        })
    }

    /// Whether it is what the table is read for.
    fn is_verdict(&self) -> bool {
        ["verdict", "holds", "met", "ratio"].contains(&self.title.as_str())
            || self.title.contains("change")
    }

    /// Whether it holds a speedup or an efficiency, as `speedup over mpi` does.
    fn is_ratio(&self) -> bool {
        self.title.split_whitespace().contains(&"over")
    }

    /// Whether it holds keys or remarks.
    fn is_text(&self) -> bool {
        !self.has_figures() && !self.is_verdict() && !self.is_ratio()
    }

    fn filled_cells(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn name(&self) -> String {
        self.title.replace('\n', " ")
    }
}

struct Layout {
    room: usize,
    caption: Vec<String>,
    columns: Vec<Column>,
    /// Columns that have become lines under their rows.
    beneath: Vec<Column>,
    left_out: Vec<String>,
    /// The names of columns that have lost their intervals.
    bare: Vec<String>,
}

impl Layout {
    fn excess(&self) -> usize {
        let width: usize = self.columns.iter().map(|one| one.width() + GAP).sum();
        width.saturating_sub(GAP).saturating_sub(self.room)
    }

    /// Takes out the last column that `can_go` allows, if the table is too wide.
    fn take(&mut self, can_go: impl Fn(usize, &Column) -> bool) -> Option<Column> {
        let is_tight = self.excess() > 0 && self.columns.len() > 1;
        let mut places = (0..self.columns.len()).rev().filter(|_| is_tight);
        let place = places.find(|place| can_go(*place, &self.columns[*place]))?;
        Some(self.columns.remove(place))
    }

    fn leave_out_named(&mut self, titles: &[&str]) {
        for title in titles {
            let column = self.take(|_, one| one.title == *title);
            self.left_out.extend(column.as_ref().map(Column::name));
        }
    }

    fn move_beneath(&mut self, can_go: impl Fn(usize, &Column) -> bool) {
        while let Some(column) = self.take(&can_go) {
            self.beneath.insert(0, column);
        }
    }

    fn move_constants_to_caption(&mut self) {
        let is_constant = |_, one: &Column| one.cells.iter().all_equal() && one.is_text();
        let place = self.caption.len();
        while let Some(Column { title, cells }) = self.take(is_constant) {
            let value = cells.first().filter(|value| !value.is_empty());
            let entry = value.filter(|_| !title.is_empty());
            let entry = entry.map(|value| format!("{title}={value}"));
            self.caption.splice(place..place, entry);
        }
    }

    fn wrap_titles(&mut self) {
        for place in (0..self.columns.len()).rev() {
            if self.excess() > 0 {
                let column = &mut self.columns[place];
                let width = Column::width_of(&column.cells).max(1);
                column.title = wrap(&column.name(), width, "", "");
            }
        }
    }

    fn wrap_text(&mut self, narrowest: usize) {
        let places = (0..self.columns.len()).filter(|one| !self.columns[*one].has_figures());
        let places = places.sorted_by_cached_key(|place| self.columns[*place].width());
        for place in places.rev() {
            let excess = self.excess();
            let column = &mut self.columns[place];
            let width = column.width().saturating_sub(excess).max(narrowest);
            if width < column.width() {
                for text in column.cells.iter_mut().chain([&mut column.title]) {
                    *text = wrap(&text.replace('\n', " "), width, "", "");
                }
            }
        }
    }

    fn first_figures(&self) -> Option<usize> {
        self.columns.iter().position(Column::has_figures)
    }

    /// From the last column back. The first figures always keep theirs.
    fn drop_intervals(&mut self, can_go: impl Fn(&Column) -> bool) {
        let Some(first) = self.first_figures() else {
            return;
        };
        for place in (first + 1..self.columns.len()).rev() {
            let column = &self.columns[place];
            let has_intervals = column.cells.iter().any(|cell| cell.contains(" ["));
            if self.excess() > 0 && has_intervals && can_go(column) {
                self.bare.insert(0, column.name());
                self.columns[place].cells.iter_mut().for_each(drop_interval);
                self.wrap_titles();
            }
        }
    }

    /// The figures after the first, but for ratios, lose their intervals and then their columns.
    fn leave_out_figures(&mut self) {
        let is_spare = |one: &Column| {
            let is_fraction = |cell: &String| cell.contains('.') && cell.parse::<f64>().is_ok();
            (one.has_figures() || one.cells.iter().any(is_fraction))
                && !one.is_verdict()
                && !one.is_ratio()
        };
        self.drop_intervals(is_spare);
        let (first, end) = (self.first_figures(), self.left_out.len());
        let is_later = |place| first.is_some_and(|first| place > first);
        while let Some(column) = self.take(|place, one| is_later(place) && is_spare(one)) {
            self.bare.retain(|name| *name != column.name());
            self.left_out.insert(end, column.name());
        }
    }

    /// Of the texts that `can_go` allows, those go first that save the most for each line they add.
    fn move_texts_beneath(&mut self, can_go: impl Fn(&Column) -> bool) {
        let saving = |one: &Column| one.width() as f64 / one.filled_cells().max(1) as f64;
        loop {
            let texts = self.columns.iter().enumerate();
            let texts = texts.filter(|(_, one)| one.is_text() && can_go(one));
            let best = texts.max_by(|a, b| saving(a.1).total_cmp(&saving(b.1)));
            let best = best.map(|(place, _)| place);
            match self.take(|place, _| Some(place) == best) {
                Some(column) => self.beneath.insert(0, column),
                None => return,
            }
        }
    }

    fn text(&self) -> String {
        let rows = 0..self.columns.first().map_or(0, |column| column.cells.len());
        let cells = |row: usize| self.columns.iter().map(move |column| &column.cells[row]);
        let titles = || self.columns.iter().map(|column| &column.title);
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(titles());
        rows.clone().for_each(|row| _ = table.add_row(cells(row)));
        for (drawn, column) in table.column_iter_mut().zip(&self.columns) {
            drawn.set_padding((0, GAP as u16));
            let is_number = |cell: &String| !cell.starts_with(char::is_alphabetic);
            if column.cells.iter().all(is_number) {
                drawn.set_cell_alignment(CellAlignment::Right);
            }
        }
        let mut drawn = table.lines().map(|line| line.trim_end().to_owned());
        let height = |texts: &mut dyn Iterator<Item = &String>| {
            texts
                .map(|text| text.split('\n').count())
                .max()
                .unwrap_or(0)
        };
        let caption = Some(self.caption.join(", ")).filter(|caption| !caption.is_empty());
        let mut lines = Vec::from_iter(caption.map(|text| wrap(&text, self.room, "", "")));
        lines.extend(drawn.by_ref().take(height(&mut titles())));
        for row in rows {
            lines.extend(drawn.by_ref().take(height(&mut cells(row))));
            let filled = self.beneath.iter().filter(|one| !one.cells[row].is_empty());
            let mut entries = filled.map(|one| format!("{}: {}", one.title, one.cells[row]));
            let text = entries.join("; ").replace('\n', " ");
            lines.extend((!text.is_empty()).then(|| wrap(&text, self.room, "  ", "    ")));
        }
        let bare =
            (!self.bare.is_empty()).then(|| format!("the intervals of {}", self.bare.join(", ")));
        let lost = self.left_out.iter().chain(&bare).join("; ");
        if !lost.is_empty() {
            lines.push(wrap(
                &format!("Left out to fit: {lost}."),
                self.room,
                "",
                "",
            ));
        }
        lines.join("\n") + "\n"
    }
}

fn drop_interval(cell: &mut String) {
    if let Some((start, end)) = cell.find(" [").zip(cell.find(']'))
        && start < end
    {
        cell.replace_range(start..=end, "");
    }
}

/// The `dispensable` columns go first, in their order. Each step is taken only as far as it is
/// needed, and none loses a key, the first figures, a ratio or a verdict.
pub(super) fn fit(
    caption: &str,
    header: &[impl AsRef<str>],
    rows: &[Vec<String>],
    dispensable: &[&str],
    room: usize,
) -> String {
    let column = |(place, title): (usize, &str)| {
        let cells = rows
            .iter()
            .map(|row| row.get(place).map_or("", |cell| cell));
        Column {
            title: printable(title),
            cells: cells.map(printable).collect(),
        }
    };
    let titles = header.iter().map(AsRef::as_ref);
    let mut layout = Layout {
        room,
        caption: Vec::from_iter((!caption.is_empty()).then(|| printable(caption))),
        columns: titles.enumerate().map(column).collect(),
        beneath: Vec::new(),
        left_out: Vec::new(),
        bare: Vec::new(),
    };
    layout.leave_out_named(dispensable);
    layout.move_beneath(|_, one| Table::NOTES.contains(&one.title.as_str()));
    layout.move_constants_to_caption();
    layout.wrap_titles();
    layout.wrap_text(NARROWEST_TEXT[0]);
    layout.leave_out_figures();
    layout.move_texts_beneath(|one| 2 * one.filled_cells() <= one.cells.len());
    layout.drop_intervals(Column::is_ratio);
    layout.wrap_text(NARROWEST_TEXT[1]);
    let first_ratio = layout.columns.iter().position(Column::is_ratio);
    layout.move_beneath(|place, one| one.is_ratio() && Some(place) != first_ratio);
    layout.move_texts_beneath(|_| true);
    layout.move_beneath(|_, one| one.is_ratio());
    layout.text()
}

#[test]
fn a_table_fits_any_width_and_breaks_no_word() {
    let header = [
        "algo",
        "command",
        "time",
        "speedup over mpi",
        "busbw",
        "launches",
        "verdict",
        "note",
    ];
    let command = "python train.py --batch 32 --model some-long-name --data here";
    let row = |algo: &'static str, time, note| {
        let figures = [time, "2.31× [2.10, 2.55]", "9.10 GB/s [8.00, 9.90]"];
        [
            &[algo, &command[algo.len() % 2..]][..],
            &figures,
            &["5", "passed", note],
        ]
        .concat()
    };
    let rows = [
        row("ring", "1.14 ms [0.989, 1.32]", ""),
        row(
            "halving-doubling1",
            "2.00 ms [1.90, 2.10]",
            "one launch was very slow indeed",
        ),
    ];
    let rows = rows.map(|row| row.into_iter().map(str::to_owned).collect_vec());
    let words = |text: &str| {
        let words = text
            .split([' ', '\n', '=', ':', ';', ','])
            .filter(|word| !word.is_empty());
        words
            .map(|word| word.trim_end_matches('.').to_owned())
            .collect_vec()
    };
    let whole = fit("ranks=2", &header, &rows, &[], usize::MAX);
    assert_eq!(whole.lines().count(), 4);
    let known = words(&format!("{whole} Left out to fit the intervals of"));
    for room in 30..whole.len() / 2 {
        let text = fit("ranks=2", &header, &rows, &[], room);
        assert!(
            text.lines().all(|line| display_width(line) <= room),
            "{room}\n{text}"
        );
        assert!(
            words(&text).iter().all(|word| known.contains(word)),
            "{text}"
        );
        for kept in [
            "halving-doubling1",
            "1.14 ms [0.989, 1.32]",
            "2.31×",
            "passed",
            "indeed",
            "here",
        ] {
            assert!(text.contains(kept), "{text}");
        }
        assert_eq!(text.contains("9.90]"), !text.contains("Left out"), "{text}");
    }
}

#[test]
fn dispensable_columns_go_in_their_order_and_sparse_keys_before_a_speedup_s_interval() {
    let header = [
        "strategy",
        "nodes",
        "memory",
        "sequence-parallel",
        "time",
        "speedup over data",
    ];
    let time = "47.6 ms [44.6, 50.7]";
    let rows = [
        ["data", "1", "2 GiB", "", time, ""],
        ["tensor", "2", "1 GiB", "true", time, "1.08× [0.973, 1.20]"],
    ];
    let rows = rows.map(|row| row.map(str::to_owned).to_vec());
    let fitted = |room| fit("", &header, &rows, &["nodes", "memory"], room);
    assert!(!fitted(85).contains("Left out"), "{}", fitted(85));
    assert!(fitted(84).ends_with("Left out to fit: nodes.\n"));
    let end = "1.08× [0.973, 1.20]\n  sequence-parallel: true\nLeft out to fit: nodes; memory.\n";
    assert!(fitted(60).ends_with(end), "{}", fitted(60));
}
