//! The rows of a log's table. Each is printed in pieces, and other output can come between them.

use std::collections::HashSet;

use itertools::Itertools;

use super::Test;
use super::row::{self, Half, PLACEMENTS, Row};
use crate::import::log::{self, Line};
use crate::import::parse_date;
use crate::import::printed::Printed;

/// How the names of the element types begin.
const TYPES: [&str; 9] = [
    "int", "uint", "half", "float", "double", "bf", "fp", "f8", "char",
];
const OPERATORS: [&str; 7] = ["sum", "prod", "max", "min", "avg", "mulsum", "none"];
/// Columns after the figures.
const NOT_FIGURES: [&str; 4] = ["timestamp", "algo", "proto", "nchannels"];
const MISSING: &str = "N/A";
const DOES_NOT_FIT: &str = "the row does not fit the table's header";
/// The fewest figures that are printed together.
const PIECE: usize = 3;
const MOST_FIELDS: usize = 128;

pub(super) struct Table {
    /// The number of the header's line.
    pub(super) line: usize,
    /// The titles of the figures of all halves.
    titles: Vec<String>,
    /// Each half's placement, and the place of its time among the titles.
    halves: Vec<(&'static str, usize)>,
    /// A library's messages begin with one of these, and may be glued to a piece of a row.
    hosts: HashSet<String>,
    open: Option<OpenRow>,
}

/// A row whose figures have not all come yet.
struct OpenRow {
    row: Row,
    /// The root, if there is one, and the figures.
    numbers: Vec<String>,
}

fn is_figure(field: &str) -> bool {
    field == MISSING || field.parse::<f64>().is_ok()
}

fn is_count(field: &str) -> bool {
    field.parse::<u64>().is_ok()
}

impl Table {
    pub(super) fn new(
        line: Line<'_>,
        header: &[&str],
        placement: Option<&'static str>,
        test: &Test,
    ) -> Result<Self, String> {
        let is_time = |title: &str| ["time", "cputime"].contains(&title);
        let titles: Vec<String> = (header.iter().skip_while(|title| !is_time(title)))
            .take_while(|title| !NOT_FIGURES.contains(title))
            .map(|title| (*title).to_owned())
            .collect();
        let times = titles
            .iter()
            .positions(|title| is_time(title))
            .collect_vec();
        let has_bandwidths = |at: &usize| {
            titles[at + 1..]
                .iter()
                .take(2)
                .eq(["algbw", "busbw"].iter())
        };
        let halves = match (&times[..], placement) {
            _ if !times.iter().all(has_bandwidths) => None,
            ([_, _], _) => Some(PLACEMENTS.into_iter().zip(times).collect()),
            ([time], Some(placement)) => Some(vec![(placement, *time)]),
            _ => None,
        };
        let reason = "the header lacks `time algbw busbw` under out-of-place or in-place";
        Ok(Self {
            line: line.number,
            halves: halves.ok_or_else(|| line.fault(reason))?,
            titles,
            hosts: test.devices.hosts().map(str::to_owned).collect(),
            open: None,
        })
    }

    pub(super) fn check_no_open_row(&self) -> Result<(), String> {
        let open = self.open.as_ref();
        open.map_or(Ok(()), |open| Err(open.row.fault(DOES_NOT_FIT)))
    }

    pub(super) fn line(&mut self, line: Line<'_>, test: &mut Test) -> Result<(), String> {
        let fields: Vec<&str> = line.text.split_whitespace().take(MOST_FIELDS).collect();
        let rest = match self.row_start(&fields) {
            Some(start) => {
                self.check_no_open_row()?;
                self.begin(line, &fields[start..])
            }
            None => {
                let figures = fields.iter().take_while(|field| is_figure(field)).count();
                match (figures, &self.open) {
                    (PIECE.., Some(_)) => &fields[..],
                    (few, _) if few <= PIECE && !self.is_broken_row(&fields) => return Ok(()),
                    _ => return Err(line.fault(DOES_NOT_FIT)),
                }
            }
        };
        let Some(mut open) = self.open.take() else {
            return Ok(());
        };
        for (index, field) in rest.iter().enumerate() {
            if let Some(date) = parse_date(field).filter(|_| field.len() == 10) {
                let with_time = rest.get(index + 1).map(|clock| format!("{field} {clock}"));
                let date = with_time.as_deref().and_then(parse_date).unwrap_or(date);
                test.date.get_or_insert(date);
                break;
            }
            let own = self.unglued(field);
            if is_figure(own) {
                open.numbers.push(own.to_owned());
            }
            if !is_figure(field) {
                break;
            }
        }
        if open.numbers.len() < self.titles.len() {
            self.open = Some(open);
        } else {
            test.rows.push(self.finish(open)?);
        }
        Ok(())
    }

    /// Where a size, a count and a type stand together.
    fn row_start(&self, fields: &[&str]) -> Option<usize> {
        let is_start = |(start, window): &(usize, &[&str])| {
            let is_type = TYPES.iter().any(|name| window[2].starts_with(name));
            let is_new_type = *start == 0
                && window[2].starts_with(char::is_alphabetic)
                && fields.iter().filter(|field| is_figure(field)).count() > self.titles.len();
            is_count(window[0]) && is_count(window[1]) && (is_type || is_new_type)
        };
        let mut windows = fields.windows(3).enumerate();
        windows.find(is_start).map(|(start, _)| start)
    }

    /// Whether a line has as many figures as a row, and yet begins like none.
    fn is_broken_row(&self, fields: &[&str]) -> bool {
        let has_type = |field: &&str| TYPES.iter().any(|name| field.starts_with(name));
        let figures = fields.iter().filter(|field| is_figure(field)).count();
        figures >= self.titles.len() && fields.iter().any(has_type) && !fields.contains(&"NCCL")
    }

    /// Opens a row, and returns the fields after its words.
    fn begin<'a>(&mut self, line: Line<'_>, fields: &'a [&'a str]) -> &'a [&'a str] {
        let datatype = self.unglued(fields[2]);
        let (mut rest, mut operator) = (&fields[3..], "");
        if datatype != fields[2] {
            rest = &[];
        } else if let Some((word, after)) = rest.split_first().filter(|(word, _)| !is_figure(word))
        {
            let own = self.unglued(word);
            let is_operator = own.chars().all(char::is_alphabetic) && own == *word;
            if is_operator || OPERATORS.contains(&own) {
                (operator, rest) = (own, if own == *word { after } else { &[] });
            }
        }
        let quoted = log::excerpt(line.text);
        let row = Row {
            origin: (format!("line {}", line.number), quoted.to_owned()),
            bytes: fields[0].parse().unwrap_or_default(),
            datatype: datatype.to_owned(),
            reduction: row::reduction(operator),
            root: None,
            halves: Vec::new(),
        };
        let numbers = Vec::new();
        self.open = Some(OpenRow { row, numbers });
        rest
    }

    /// A field without the beginning of a message that is glued to it, as in `-1host:7:7`.
    fn unglued<'a>(&self, field: &'a str) -> &'a str {
        if is_figure(field) {
            return field;
        }
        if let Some((head, _)) = field.split_once(':').filter(|(head, _)| head.len() < 512) {
            let is_host =
                |start: &usize| head.get(*start..).is_some_and(|h| self.hosts.contains(h));
            if let Some(start) = (0..head.len()).find(is_host) {
                return &field[..start];
            }
        }
        let digits = field.find(|c: char| !c.is_ascii_digit() && !".-".contains(c));
        let words = [MISSING].into_iter().chain(OPERATORS);
        let word = words
            .map(|word| field.strip_prefix(word))
            .find_map(|rest| rest);
        let end = word.map_or(digits.unwrap_or(0), |rest| field.len() - rest.len());
        let is_message = |first: char| first.is_alphabetic() || first == '[';
        match end > 0 && field[end..].starts_with(is_message) {
            true => &field[..end],
            false => field,
        }
    }

    /// The root may be blank, so the figures are counted from the right.
    fn finish(&self, OpenRow { mut row, numbers }: OpenRow) -> Result<Row, String> {
        let (root, figures) = numbers.split_at(numbers.len() - self.titles.len());
        row.root = match root {
            [] => None,
            [root] if root.parse::<i32>().is_ok() => root.parse().ok(),
            _ => return Err(row.fault(DOES_NOT_FIT)),
        };
        for &(placement, at) in &self.halves {
            // dmlbench prints this for a placement that it was not asked for.
            if figures[at..at + 3].iter().all(|figure| figure == MISSING) {
                continue;
            }
            let check = self.titles.get(at + 3).zip(figures.get(at + 3));
            let check = check.filter(|(title, _)| ["#wrong", "error"].contains(&title.as_str()));
            let check = check.filter(|(_, figure)| *figure != MISSING);
            let figure = |at: usize| Printed::parse(&figures[at]);
            let seconds = figure(at).filter(|time| time.value > 0.0);
            let (Some(seconds), Some(algbw), Some(busbw)) =
                (seconds, figure(at + 1), figure(at + 2))
            else {
                return Err(row.fault(log::NOT_POSITIVE));
            };
            if check.is_some_and(|(title, count)| title == "#wrong" && count != "0") {
                return Err(row.fault(row::WRONG));
            }
            row.halves.push(Half {
                placement,
                seconds: seconds.over(1e6),
                is_on_device: self.titles[at] == "time",
                algbw: algbw.times(1e9),
                busbw: busbw.times(1e9),
                is_checked: check.is_some(),
            });
        }
        Ok(row)
    }
}
