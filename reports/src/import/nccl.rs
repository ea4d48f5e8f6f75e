//! The output of nccl-tests: a list of devices, a table with two halves, and a footer.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::log::{self, Line};
use super::{ImportOptions, Run};
use crate::names;

/// An operation, and what its rows look like.
struct Operation {
    name: &'static str,
    reduces: bool,
    is_rooted: bool,
    checks_in_place: bool,
    /// Bus bandwidth over algorithm bandwidth, for a number of ranks.
    bus_factor: fn(f64) -> f64,
}

const fn operation(
    name: &'static str,
    [reduces, is_rooted, checks_in_place]: [bool; 3],
    bus_factor: fn(f64) -> f64,
) -> Operation {
    Operation {
        name,
        reduces,
        is_rooted,
        checks_in_place,
        bus_factor,
    }
}

const OPERATIONS: [Operation; 9] = [
    operation("allreduce", [true, false, true], |n| 2.0 * (n - 1.0) / n),
    operation("reduce-scatter", [true, false, true], |n| (n - 1.0) / n),
    operation("allgather", [false, false, true], |n| (n - 1.0) / n),
    operation("alltoall", [false, false, false], |n| (n - 1.0) / n),
    operation("broadcast", [false, true, true], |_| 1.0),
    operation("reduce", [true, true, true], |_| 1.0),
    operation("gather", [false, true, true], |n| (n - 1.0) / n),
    operation("scatter", [false, true, true], |n| (n - 1.0) / n),
    // It prints `sum`, though it adds nothing.
    operation("sendrecv", [true, false, false], |_| 1.0),
];

fn named(name: &str) -> Option<&'static Operation> {
    let bare = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    OPERATIONS
        .iter()
        .find(|operation| bare(operation.name) == bare(name))
}

/// One row of the table.
struct Row {
    bytes: u64,
    datatype: String,
    reduction: Option<String>,
    root: Option<u32>,
    /// Seconds out of place and in place.
    seconds: [f64; 2],
    /// Bus over algorithm bandwidth, where the printed digits suffice to tell.
    bus_factor: Option<f64>,
    /// Whether each half was verified.
    checked: [bool; 2],
}

/// One test's output, as far as it has been read.
#[derive(Default)]
struct Test<'a> {
    name: Option<&'a str>,
    version: Option<&'a str>,
    ranks: BTreeSet<u32>,
    hosts: BTreeSet<&'a str>,
    gpus: BTreeSet<String>,
    header: Option<(Line<'a>, Vec<&'a str>)>,
    rows: Vec<Row>,
    /// The beginning of a row that a line of NCCL's own interrupted.
    unfinished: String,
}

pub(super) struct Parser<'a> {
    options: &'a ImportOptions,
    runs: Vec<Run>,
    test: Test<'a>,
}

pub(super) fn begins_a_test(line: Line<'_>) -> bool {
    line.comment()
        .is_some_and(|comment| comment.starts_with("nThread"))
}

impl<'a> Parser<'a> {
    pub(super) fn new(options: &'a ImportOptions) -> Self {
        Self {
            options,
            runs: Vec::new(),
            test: Test::default(),
        }
    }

    pub(super) fn line(&mut self, line: Line<'a>) -> Result<(), String> {
        if self.test.header.is_none() && !line.text.contains("concluded") {
            // The banner of newer versions, or a job script's echo of its command.
            let mut words = line.text.split([' ', '\t', '/']);
            let program =
                words.find_map(|word| word.trim_end_matches("_mpi").strip_suffix("_perf"));
            self.test.name = program
                .filter(|name| line.comment().is_some() || named(name).is_some())
                .or(self.test.name);
        }
        let Some(comment) = line.comment() else {
            return self.test.row(line);
        };
        let words: Vec<&str> = comment.split_whitespace().take(64).collect();
        match words[..] {
            ["nccl-tests", "version", ..] => self.test.version = Some(comment),
            ["Rank", rank, ..] => self.test.device(line, rank, &words)?,
            ["size", "count", ..] => {
                self.test.check_finished()?;
                self.test.header = Some((line, words));
            }
            ["Out", "of", "bounds", .., "0", "OK"] if self.test.header.is_some() => {
                let test = std::mem::take(&mut self.test);
                self.runs.push(test.into_run(line, self.options)?);
            }
            ["Out", "of", "bounds", .., "FAILED"] => {
                return Err(line.fault("the run gave wrong results"));
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Vec<Run>, String> {
        self.test.check_finished()?;
        if !self.test.ranks.is_empty() {
            return Err(
                "a test lists its devices but has no table, so the run did not finish".to_owned(),
            );
        }
        Ok(self.runs)
    }
}

impl<'a> Test<'a> {
    fn check_finished(&self) -> Result<(), String> {
        match &self.header {
            Some((line, _)) => Err(format!(
                "the table at line {} has no `Out of bounds values` footer, so the run did not finish",
                line.number
            )),
            None => Ok(()),
        }
    }

    /// Reads `Rank 0 Group 0 Pid 7 on HOST device 0 [BUS] MODEL`.
    fn device(&mut self, line: Line<'_>, rank: &str, words: &[&'a str]) -> Result<(), String> {
        let (Ok(rank), true) = (rank.parse(), words.contains(&"Pid")) else {
            return Ok(());
        };
        self.check_finished()?;
        if !self.ranks.insert(rank) {
            return Err(line.fault(
                "a rank is listed twice, so separate runs are mixed or one did not finish",
            ));
        }
        self.hosts
            .extend(words.iter().skip_while(|word| **word != "on").nth(1));
        let model = words
            .iter()
            .skip_while(|word| !word.ends_with(']'))
            .skip(1)
            .join(" ");
        self.gpus.insert(model);
        Ok(())
    }

    fn row(&mut self, line: Line<'_>) -> Result<(), String> {
        let Some((_, header)) = &self.header else {
            return Ok(());
        };
        if let Some((before, _)) = line.text.split_once(" NCCL ") {
            // NCCL's line begins `HOST:PID:TID`, and may be glued to the first part of a row.
            if before.starts_with(|first: char| first.is_ascii_digit()) {
                let hosts = self.hosts.iter();
                let starts = hosts.filter_map(|host| before.rfind(&format!("{host}:")));
                self.unfinished += &before[..starts.min().unwrap_or(0)];
                self.unfinished.push(' ');
            }
            return Ok(());
        }
        let text = std::mem::take(&mut self.unfinished) + line.text;
        let fields: Vec<&str> = text.split_whitespace().take(64).collect();
        let is_count = |field: &&str| field.parse::<u64>().is_ok();
        if fields.len() >= 2 && fields[..2].iter().all(is_count) {
            self.rows.push(Row::parse(line, header, &fields)?);
        }
        Ok(())
    }

    /// Old logs do not name their operation, but most can be told from the rows.
    fn operation(&self, ranks: Option<u32>, options: &ImportOptions) -> Result<String, String> {
        if let Some(name) = self.name.or(options.collective.as_deref()) {
            return Ok(named(name)
                .map_or(name, |operation| operation.name)
                .to_owned());
        }
        let row = self.rows.iter().max_by_key(|row| row.bytes);
        let fits = |operation: &&Operation| {
            row.is_some_and(|row| {
                let expected = ranks.map(|ranks| (operation.bus_factor)(f64::from(ranks)));
                operation.reduces == row.reduction.is_some()
                    && operation.is_rooted == row.root.is_some()
                    && (!row.checked[0] || operation.checks_in_place == row.checked[1])
                    && expected
                        .zip(row.bus_factor)
                        .is_none_or(|(a, b)| (a - b).abs() < 0.03)
            })
        };
        match OPERATIONS.iter().filter(fits).exactly_one() {
            Ok(operation) => Ok(operation.name.to_owned()),
            Err(_) => Err(
                "the log does not say which operation it timed; pass --collective, such as \
                           --collective allreduce"
                    .to_owned(),
            ),
        }
    }

    fn into_run(self, footer: Line<'_>, options: &ImportOptions) -> Result<Run, String> {
        if self.rows.is_empty() {
            return Err(footer.fault("the table above has no rows"));
        }
        let ranks = log::ranks(
            Some(self.ranks.len() as u32).filter(|ranks| *ranks > 0),
            options,
        )?;
        let name = self.operation(ranks, options)?;
        let bus_factor = named(&name)
            .zip(ranks)
            .map(|(known, ranks)| (known.bus_factor)(f64::from(ranks)));
        let mut shared = log::collective("nccl-tests", &name, "nccl", ranks);
        if !self.hosts.is_empty() {
            shared.set("nodes", self.hosts.len());
        }
        let mut run = Run::default();
        run.note("tool", self.version.unwrap_or("nccl-tests"));
        run.note(names::GPU, &self.gpus.iter().join(", "));
        run.note("hosts", &self.hosts.iter().join(", "));
        for row in self.rows {
            let mut case = shared
                .clone()
                .with(names::BYTES, row.bytes)
                .with("datatype", row.datatype);
            row.reduction
                .into_iter()
                .for_each(|reduction| case.set("op", reduction));
            row.root.into_iter().for_each(|root| case.set("root", root));
            for (placement, seconds) in ["out-of-place", "in-place"].into_iter().zip(row.seconds) {
                let case = case.clone().with("placement", placement);
                run.add(&case, names::TIME, "s", seconds);
                // The printed bandwidths have two decimals, which leaves nothing of small sizes.
                let bandwidth = row.bytes as f64 / seconds;
                for (metric, factor) in [("algbw", Some(1.0)), ("busbw", bus_factor)] {
                    if let Some(factor) = factor.filter(|_| row.bytes > 0) {
                        run.add(&case, metric, "B/s", factor * bandwidth);
                    }
                }
            }
        }
        Ok(run)
    }
}

impl Row {
    /// The reduction and the root may be blank, so the figures are counted from the right.
    fn parse(line: Line<'_>, header: &[&str], fields: &[&str]) -> Result<Self, String> {
        let broken = || line.fault("the row does not fit the table's header");
        let (header, fields) = match header {
            [header @ .., "timestamp"] => (header, &fields[..fields.len() - 2]),
            _ => (header, fields),
        };
        let first = header
            .iter()
            .position(|title| title.ends_with("time"))
            .ok_or_else(broken)?;
        let titles = &header[first..];
        let (lead, figures) =
            fields.split_at(fields.len().checked_sub(titles.len()).ok_or_else(broken)?);
        let [bytes, _, datatype, options @ ..] = lead else {
            return Err(broken());
        };
        let is_word = |field: &&&str| field.starts_with(|first: char| first.is_ascii_alphabetic());
        let (words, roots): (Vec<&&str>, Vec<&&str>) = options.iter().partition(is_word);
        if lead.len() > first
            || !is_word(&datatype)
            || roots.iter().any(|root| root.parse::<i32>().is_err())
        {
            return Err(broken());
        }
        let column = |names: &[&str]| {
            let cells = titles
                .iter()
                .zip(figures)
                .filter(|(title, _)| names.contains(title));
            cells
                .map(|(_, figure)| *figure)
                .collect_array::<2>()
                .ok_or_else(broken)
        };
        let [out_of_place, in_place] = column(&["time", "cputime"])?;
        let seconds = [
            line.positive(out_of_place)? / 1e6,
            line.positive(in_place)? / 1e6,
        ];
        if column(&["#wrong"])
            .is_ok_and(|counts| counts.iter().any(|count| !["0", "N/A"].contains(count)))
        {
            return Err(line.fault("the run gave wrong results"));
        }
        let bandwidth = |title| column(&[title]).ok()?[0].parse::<f64>().ok();
        let algorithm_bandwidth = bandwidth("algbw").filter(|bandwidth| *bandwidth >= 0.5);
        Ok(Self {
            bytes: bytes.parse().map_err(|_| broken())?,
            datatype: (*datatype).to_owned(),
            reduction: words
                .first()
                .filter(|word| ***word != "none")
                .map(|word| word.to_string()),
            root: roots.first().and_then(|root| root.parse().ok()),
            seconds,
            bus_factor: bandwidth("busbw")
                .zip(algorithm_bandwidth)
                .map(|(bus, algorithm)| bus / algorithm),
            checked: column(&["#wrong", "error"])?.map(|cell| cell != "N/A"),
        })
    }
}
