//! A table of measurements, as scripts and spreadsheets save it. A row is a launch of one case.

mod column;
mod keys;
mod number;
mod unit;

use std::borrow::Cow;
use std::collections::HashMap;

use csv::{ReaderBuilder, StringRecord, Trim};
use indexmap::IndexMap;
use itertools::Itertools;

use self::column::{Column, Role};
use self::keys::KeyValues;
use self::number::Numbers;
use self::unit::Unit;
use super::run::name;
use super::{ImportOptions, MOST_LAUNCHES, Run, log, parse_date};
use crate::{Case, names, printable};

/// What may part the cells of a row.
pub const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The most rows of titles above the header.
const MOST_TITLES: usize = 100;
const MOST_COLUMNS: usize = 256;

/// The rows that are not blank, each with the number of its line.
pub fn rows(text: &str, separator: u8) -> impl Iterator<Item = (usize, Vec<String>)> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).trim(Trim::All);
    let reader = builder.has_headers(false).flexible(true);
    let row = |record: StringRecord| {
        // A record's position lies before the empty lines that precede it.
        let position = record.position()?;
        let rest = text.as_bytes().get(position.byte() as usize..)?.iter();
        let blank = rest.take_while(|byte| b"\r\n".contains(byte));
        let line = position.line() as usize + blank.filter(|byte| **byte == b'\n').count();
        // After a space, the CSV parser takes quotes for text.
        let bare = |cell: &str| {
            let inner = cell
                .strip_prefix('"')
                .and_then(|cell| cell.strip_suffix('"'));
            inner
                .filter(|inner| !inner.contains('"'))
                .unwrap_or(cell)
                .to_owned()
        };
        let mut cells = record.iter().take(MOST_COLUMNS + 1).map(bare).collect_vec();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        Some((line, cells))
    };
    let records = reader.from_reader(text.as_bytes()).into_records();
    records.flatten().filter_map(row)
}

struct Header {
    separator: u8,
    line: usize,
    titles: Vec<String>,
    columns: Vec<Column>,
}

impl Header {
    /// Of the rows that name a measurement, the first of the widest. The others are titles.
    fn find(text: &str, options: &ImportOptions) -> Option<Self> {
        let head = &text[..text.floor_char_boundary(1 << 20)];
        let with = |separator: u8| {
            let rows = rows(head, separator).take(MOST_TITLES);
            rows.filter_map(move |(line, titles)| {
                let columns = Column::all(&titles, &options.metrics)?;
                let is_data = titles.iter().any(|title| title.parse::<f64>().is_ok());
                (!is_data).then_some(Self {
                    separator,
                    line,
                    titles,
                    columns,
                })
            })
        };
        let headers = SEPARATORS.into_iter().flat_map(with);
        headers.min_by_key(|header| (usize::MAX - header.titles.len(), header.line))
    }
}

/// The runs in a table, or nothing if the text has no header that names a measurement.
pub(super) fn parse(text: &str, options: &ImportOptions) -> Option<Result<Vec<Run>, String>> {
    let text = &match text.contains('\n') {
        true => Cow::from(text),
        false => text.replace('\r', "\n").into(),
    };
    let header = Header::find(text, options)?;
    let mut sheet = Sheet {
        numbers: Numbers::new(header.separator),
        header,
        runs: IndexMap::new(),
        units: HashMap::new(),
        keys: KeyValues::default(),
    };
    Some(sheet.read(text, options).map(|()| sheet.finish()))
}

struct Sheet {
    header: Header,
    numbers: Numbers,
    /// By the cell of the column `launch`, or else by line.
    runs: IndexMap<Result<String, usize>, Run>,
    /// The unit of each metric.
    units: HashMap<String, String>,
    keys: KeyValues,
}

impl Sheet {
    fn read(&mut self, text: &str, options: &ImportOptions) -> Result<(), String> {
        let separator = char::from(self.header.separator).to_string();
        let fault = |line, cells: &[String], reason: String| {
            log::fault(line, &cells.join(&separator), &reason)
        };
        let Header { line, titles, .. } = &self.header;
        let first = *line;
        let checked = Column::check(&self.header.columns, titles, &options.metrics);
        checked.map_err(|reason| fault(first, titles, reason))?;
        let rows = rows(text, self.header.separator).skip_while(|(line, _)| *line <= first);
        for (count, (line, cells)) in rows.enumerate() {
            if count == MOST_LAUNCHES {
                return Err(format!("it is past the limit of {MOST_LAUNCHES} rows"));
            }
            let is_comment = cells.len() == 1 && cells[0].starts_with(['#', '`']);
            // Files that were joined repeat their header.
            if cells != self.header.titles && !is_comment {
                let added = self.add(line, &cells);
                added.map_err(|reason| fault(line, &cells, reason))?;
            }
        }
        match self.runs.is_empty() {
            true => Err(format!("it has no rows below the header at line {first}")),
            false => Ok(()),
        }
    }

    fn add(&mut self, line: usize, cells: &[String]) -> Result<(), String> {
        let columns = &self.header.columns;
        if cells.len() > columns.len() {
            return Err(format!(
                "the row has {} cells, and the header {}",
                cells.len(),
                columns.len()
            ));
        }
        if ["total", "grand total", "subtotal"].contains(&&*cells[0].to_lowercase()) {
            return Err("a total is no measurement; remove the row".to_owned());
        }
        let filled = || {
            columns
                .iter()
                .zip(cells)
                .filter(|(_, cell)| !cell.is_empty())
        };
        let cell = |role| filled().find(|(c, _)| c.role == role).map(|(_, cell)| cell);
        let is_timed = filled().any(|(column, _)| column.name == "command");
        let mut case = Case::new().with(names::WORKLOAD, if is_timed { "time" } else { "csv" });
        let mut figures = Vec::new();
        for (column, text) in filled() {
            match &column.role {
                Role::Key if column.name == "command" => case.set("command", text.as_str()),
                Role::Key => {
                    let value = self
                        .keys
                        .read(&column.name, &self.numbers.as_key(text), line);
                    case.set(&column.name, value);
                }
                Role::Measurement(unit) => {
                    let named = cell(Role::Metric).filter(|_| column.name == column::VALUE);
                    let metric = named.map_or(column.name.clone(), |metric| name(metric, "_"));
                    let unit = unit.clone().or(cell(Role::Unit).map(|unit| Unit::of(unit)));
                    figures.push(self.numbers.figure(metric, text, unit)?);
                }
                _ => {}
            }
        }
        if figures.is_empty() {
            return Err("the row has no measurement; fill it in or remove the row".to_owned());
        }
        let launch = cell(Role::Launch).cloned().ok_or(line);
        let run = self.runs.entry(launch).or_insert_with(|| Run::of("csv"));
        if let Some(date) = cell(Role::Date) {
            let reason = || format!("write the date `{}` like 2026-03-01 10:00", printable(date));
            run.date.get_or_insert(parse_date(date).ok_or_else(reason)?);
        }
        if let Some(host) = cell(Role::Host) {
            run.note(names::HOSTS, host);
        }
        for (metric, unit, value) in figures {
            let known = self.units.entry(metric.clone()).or_insert(unit.clone());
            if *known != unit {
                let (metric, known) = (printable(&metric), printable(known));
                return Err(format!("`{metric}` is in {known} in an earlier row"));
            }
            if self.units.len() > MOST_COLUMNS {
                return Err(format!("it is past the limit of {MOST_COLUMNS} metrics"));
            }
            run.add(&case, &metric, &unit, value);
        }
        Ok(())
    }

    fn finish(self) -> Vec<Run> {
        let mut runs = self.runs.into_values().collect_vec();
        // The gate and the report look for `time`.
        let times = self.units.iter().filter(|(_, unit)| *unit == "s");
        if let (Ok((only, _)), false) = (times.exactly_one(), self.units.contains_key(names::TIME))
        {
            let records = runs.iter_mut().flat_map(|run| run.records.values_mut());
            let metrics = records.flat_map(|record| &mut record.metrics);
            for metric in metrics.filter(|metric| metric.name == *only) {
                names::TIME.clone_into(&mut metric.name);
            }
        }
        runs[0].doubts = self.keys.doubts();
        runs
    }
}
