//! A CSV file with named columns, as scripts and spreadsheets save it.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use dmlbench_reports::{SEPARATORS, printable, sheet_rows};
use dmlbench_strategies::simulation::gpu::GpuCluster;
use itertools::Itertools;

use crate::suite;

const MOST_ROWS: usize = 20_000;
/// Of titles above the header.
const MOST_TITLES: usize = 100;

pub(crate) struct Sheet {
    origin: String,
    pub(crate) titles: Vec<String>,
    /// The same, as they are compared.
    names: Vec<String>,
    /// Each with the number of its line.
    rows: Vec<(usize, Vec<String>)>,
    has_decimal_commas: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    sheet: &'a Sheet,
    pub(crate) line: usize,
    pub(crate) cells: &'a [String],
}

fn name(title: &str) -> String {
    title
        .to_lowercase()
        .replace(['-', '_'], " ")
        .split_whitespace()
        .join("_")
}

impl Sheet {
    /// Its header is the first row with the most of the columns of a table of runs or of calls.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let origin = path.display().to_string();
        let text = suite::read_text(path, "table")?
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        let is_known = |title: &&String| {
            let name = name(title);
            [&super::runs::COLUMNS[..], &super::calls::COLUMNS]
                .concat()
                .contains(&name.as_str())
        };
        let headers = SEPARATORS.into_iter().flat_map(|separator| {
            let rows = sheet_rows(&text, separator).take(MOST_TITLES);
            rows.map(move |(line, titles)| {
                (
                    titles.iter().filter(is_known).count(),
                    line,
                    separator,
                    titles,
                )
            })
        });
        let header = headers
            .filter(|header| header.0 > 1)
            .min_by_key(|header| Reverse(header.0));
        let (_, first, separator, titles) = header.with_context(|| {
            format!(
                "{origin} has no header with the columns {}",
                super::runs::COLUMNS.join(", ")
            )
        })?;
        let names = titles.iter().map(|title| name(title)).collect_vec();
        if let Some(twice) = names
            .iter()
            .filter(|name| !name.is_empty())
            .duplicates()
            .next()
        {
            bail!(
                "{origin}:{first}: there are two columns `{}`",
                printable(twice)
            );
        }
        // Files that were joined repeat their header.
        let is_data = |(line, cells): &(usize, Vec<String>)| {
            *line > first
                && *cells != titles
                && !(cells.len() == 1 && cells[0].starts_with(['#', '`']))
        };
        let rows = sheet_rows(&text, separator)
            .filter(is_data)
            .take(MOST_ROWS + 1)
            .collect_vec();
        ensure!(
            rows.len() <= MOST_ROWS,
            "{origin} is past the limit of {MOST_ROWS} rows"
        );
        ensure!(
            !rows.is_empty(),
            "{origin} has no rows below its header at line {first}"
        );
        Ok(Self {
            origin,
            titles,
            names,
            rows,
            has_decimal_commas: separator != b',',
        })
    }

    pub(crate) fn column(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|own| own == name)
    }

    pub(super) fn require(&self, columns: &[&str]) -> Result<()> {
        let missing = columns
            .iter()
            .filter(|name| self.column(name).is_none())
            .join(", ");
        ensure!(
            missing.is_empty(),
            "{} lacks these columns: {missing}",
            self.origin
        );
        Ok(())
    }

    pub(crate) fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        self.rows.iter().map(|(line, cells)| Row {
            sheet: self,
            line: *line,
            cells,
        })
    }
}

impl<'a> Row<'a> {
    /// `file:line`.
    pub(crate) fn place(&self) -> String {
        format!("{}:{}", self.sheet.origin, self.line)
    }

    pub(super) fn check_width(&self) -> Result<()> {
        let (cells, titles) = (self.cells.len(), self.sheet.titles.len());
        ensure!(
            cells <= titles,
            "the row has {cells} cells, and the header {titles}"
        );
        Ok(())
    }

    /// Unless it is empty, or holds what programs write in place of a value.
    pub(crate) fn text(&self, column: &str) -> Option<&'a str> {
        let cell = self.cells.get(self.sheet.column(column)?)?.trim();
        let markers = ["", "-", "na", "n/a", "#n/a", "nan", "null"];
        Some(cell).filter(|cell| {
            !markers
                .iter()
                .any(|marker| cell.eq_ignore_ascii_case(marker))
        })
    }

    /// The meaning of a cell, if it is filled.
    fn read<T>(
        &self,
        column: &str,
        wanted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let read = |cell: &str| {
            parse(cell).with_context(|| {
                format!(
                    "{column} is `{:.40}`, and must be {wanted}",
                    printable(cell)
                )
            })
        };
        self.text(column).map(read).transpose()
    }

    pub(super) fn required<T>(
        &self,
        column: &str,
        wanted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<T> {
        self.read(column, wanted, parse)?
            .with_context(|| format!("{column} is empty"))
    }

    pub(super) fn positive(&self, column: &str) -> Result<Option<f64>> {
        self.read(
            column,
            "a number above 0, such as 1.5, with no unit",
            |cell| {
                let pointed = cell.replacen(',', ".", usize::from(self.sheet.has_decimal_commas));
                pointed
                    .parse()
                    .ok()
                    .filter(|number| (1e-12..1e18).contains(number))
            },
        )
    }

    /// `8.0` is eight, but `32.000` may be thousands.
    pub(super) fn whole(&self, column: &str, least: usize, most: usize) -> Result<usize> {
        let wanted = format!("a whole number from {least} to {most}, with no separators");
        self.required(column, &wanted, |cell| {
            let digits = match cell.split_once(['.', ',']) {
                Some((digits, "0" | "00")) => digits,
                _ => cell,
            };
            digits
                .parse()
                .ok()
                .filter(|number| (least..=most).contains(number))
        })
    }

    pub(super) fn switch(&self, column: &str) -> Result<bool> {
        self.required(column, "0 or 1", |cell| {
            match cell.to_lowercase().as_str() {
                "1" | "1.0" | "true" | "yes" => Some(true),
                "0" | "0.0" | "false" | "no" => Some(false),
                _ => None,
            }
        })
    }

    pub(super) fn choice<T: clap::ValueEnum>(&self, column: &str) -> Result<T> {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let known = values.map(|value| value.get_name().to_owned()).join(", ");
        self.required(column, &format!("one of {known}"), |cell| {
            T::from_str(cell, true).ok()
        })
    }

    /// `given`, or else the preset of the row's GPU.
    pub(crate) fn cluster(&self, given: Option<&GpuCluster>) -> Result<GpuCluster> {
        if let Some(given) = given {
            return Ok(given.clone());
        }
        let name = self
            .text("gpu")
            .context("it names no gpu; add one, or give --cluster")?;
        Ok(GpuCluster::new(super::gpus::preset(&printable(name))?))
    }
}
