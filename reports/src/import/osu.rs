//! The output of the OSU micro-benchmarks: a title, a header, and a row for each size.

use super::log::{self, Line};
use super::{ImportOptions, Run};
use crate::{Case, names};

pub(super) struct Parser<'a> {
    options: &'a ImportOptions,
    runs: Vec<Run>,
    test: Option<Test<'a>>,
}

/// One benchmark's output, as far as it has been read.
struct Test<'a> {
    title: Line<'a>,
    case: Case,
    table: Option<Table>,
    run: Run,
}

struct Table {
    has_sizes: bool,
    is_bandwidth: bool,
    /// The first row's count of fields, and whether its figure had two decimals as OSU prints it.
    first_row: Option<(usize, bool)>,
}

impl<'a> Parser<'a> {
    pub(super) fn new(options: &'a ImportOptions) -> Self {
        Self {
            options,
            runs: Vec::new(),
            test: None,
        }
    }

    pub(super) fn line(&mut self, line: Line<'a>) -> Result<(), String> {
        let words = || line.comment().unwrap_or_default().split_whitespace();
        if words().next() == Some("OSU") && words().any(|word| word == "Test") {
            self.end_test()?;
            self.test = Some(Test::new(line, self.options));
        } else if let Some(test) = &mut self.test {
            match line.comment() {
                Some(comment) => test.comment(line, comment)?,
                None => test.row(line)?,
            }
        }
        Ok(())
    }

    pub(super) fn end_test(&mut self) -> Result<(), String> {
        match self.test.take() {
            Some(test) if test.run.records.is_empty() => {
                Err(test.title.fault("the test has no results"))
            }
            test => {
                self.runs.extend(test.map(|test| test.run));
                Ok(())
            }
        }
    }

    pub(super) fn finish(mut self) -> Result<Vec<Run>, String> {
        self.end_test()?;
        Ok(self.runs)
    }
}

/// The operation in a title such as `OSU MPI-CUDA Reduce_scatter Latency Test v7.3`.
fn operation(title: &str) -> String {
    let title = title
        .to_lowercase()
        .replace("all-to-all", "alltoall")
        .replace('_', " ");
    let words = title
        .split_whitespace()
        .skip(1)
        .take_while(|word| *word != "test");
    let filler =
        |word: &&str| word.starts_with("mpi") || ["personalized", "exchange", "/"].contains(word);
    let mut words: Vec<&str> = words.filter(|word| !filler(word)).collect();
    if words.len() > 1 && words.last() == Some(&"latency") {
        words.pop();
    }
    words.join("-")
}

impl<'a> Test<'a> {
    fn new(title: Line<'a>, options: &ImportOptions) -> Self {
        let text = title.comment().unwrap_or_default();
        let operation = operation(text);
        let pair =
            ["latency", "bandwidth", "bi-directional-bandwidth"].contains(&operation.as_str());
        let ranks = if pair { Some(2) } else { options.ranks };
        let mut case = log::collective("osu", &operation, "mpi", ranks);
        if let Some(device) = text
            .split_whitespace()
            .find_map(|word| word.strip_prefix("MPI-"))
        {
            case.set("device", device.to_lowercase());
        }
        let mut run = Run::default();
        run.note("tool", text);
        Self {
            title,
            case,
            table: None,
            run,
        }
    }

    fn comment(&mut self, line: Line<'_>, comment: &str) -> Result<(), String> {
        let has_sizes = comment.starts_with("Size");
        if let Some(datatype) = comment.strip_prefix("Datatype:") {
            self.case
                .set("datatype", datatype.trim().trim_end_matches('.'));
        } else if comment.starts_with("Send Buffer on") {
            self.case.set("buffers", comment);
        } else if has_sizes
            || comment.starts_with("Avg Latency")
            || comment.starts_with("Overall(us)")
        {
            let is_bandwidth = match (comment.find("MB/s"), comment.find("(us)")) {
                (None, None) => {
                    return Err(line.fault("the table has neither microseconds nor MB/s"));
                }
                (bandwidth, time) => bandwidth.unwrap_or(usize::MAX) < time.unwrap_or(usize::MAX),
            };
            self.table = Some(Table {
                has_sizes,
                is_bandwidth,
                first_row: None,
            });
        }
        Ok(())
    }

    fn row(&mut self, line: Line<'_>) -> Result<(), String> {
        let Some(table) = &mut self.table else {
            return Ok(());
        };
        // Other programs' lines may stand in and after the table, and some begin with a number.
        let fields: Vec<&str> = line.text.split_whitespace().take(64).collect();
        let is_number = |field: &str| field.replace(',', ".").parse::<f64>().is_ok();
        if fields.is_empty() || !fields.iter().take(2).all(|field| is_number(field)) {
            return Ok(());
        }
        if fields.contains(&"Fail") {
            return Err(line.fault("the run failed its validation"));
        }
        let figure = fields
            .get(usize::from(table.has_sizes))
            .copied()
            .unwrap_or_default();
        let is_whole = figure
            .split_once('.')
            .is_some_and(|(_, decimals)| decimals.len() >= 2);
        let (count, was_whole) = *table.first_row.get_or_insert((fields.len(), is_whole));
        if fields.len() != count || (was_whole && !is_whole) {
            return Err(line.fault("the row is cut short or unlike those above it"));
        }
        let mut case = self.case.clone();
        let mut size = 0.0;
        if table.has_sizes {
            let bytes: u64 = fields[0]
                .parse()
                .map_err(|_| line.fault("the size is not a whole number"))?;
            case.set(names::BYTES, bytes);
            size = bytes as f64;
        }
        if !table.is_bandwidth {
            self.run
                .add(&case, names::TIME, "s", line.positive(figure)? / 1e6);
        } else if size > 0.0 && figure != "0.00" {
            let bandwidth = line.positive(figure)? * 1e6;
            self.run.add(&case, names::TIME, "s", size / bandwidth);
            self.run.add(&case, "bandwidth", "B/s", bandwidth);
        }
        Ok(())
    }
}
