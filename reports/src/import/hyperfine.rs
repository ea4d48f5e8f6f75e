//! What hyperfine writes with `--export-json`. Each timed run is a fresh process, and so a launch.

use indexmap::IndexMap;
use serde::Deserialize;

use super::run::{name, typed};
use super::{MOST_LAUNCHES, Run, json, log};
use crate::{Case, names, printable, units};

const ZEROS: &str = "These files have times of zero, which hyperfine gives to a command that is \
    quicker than its shell, and which cannot be compared. Run it with --shell=none.";

#[derive(Deserialize)]
struct Export {
    results: Vec<Benchmark>,
}

#[derive(Deserialize)]
struct Benchmark {
    command: String,
    mean: Option<f64>,
    times: Vec<f64>,
    /// A run that a signal ended has none.
    #[serde(default)]
    exit_codes: Vec<Option<i64>>,
    #[serde(default)]
    parameters: IndexMap<String, serde_json::Value>,
}

pub(super) fn parse(text: &str) -> Result<Vec<Run>, String> {
    let Export { results } = json(text)?;
    match results.iter().map(|result| result.times.len()).sum() {
        0 => return Err("it has no times".to_owned()),
        1..=MOST_LAUNCHES => {}
        _ => return Err(format!("it is past the limit of {MOST_LAUNCHES} runs")),
    }
    let mut runs = Vec::new();
    for (number, benchmark) in (1..).zip(results) {
        benchmark.check().map_err(|reason| {
            let command = log::excerpt(&benchmark.command);
            format!("result {number}: {reason}: `{}`", printable(command))
        })?;
        let case = benchmark.case();
        runs.extend(benchmark.times.iter().map(|&seconds| {
            let mut run = Run::of("hyperfine");
            run.add(&case, names::TIME, "s", seconds);
            run.doubts
                .extend((seconds == 0.0).then(|| ZEROS.to_owned()));
            run
        }));
    }
    Ok(runs)
}

impl Benchmark {
    fn check(&self) -> Result<(), String> {
        if let Some(run) = self.exit_codes.iter().position(|code| *code != Some(0)) {
            let ending = self.exit_codes[run].map(|code| format!("with status {code}"));
            let ending = ending.unwrap_or_else(|| "by a signal".to_owned());
            return Err(format!("run {} failed, ending {ending}", run + 1));
        }
        if self.times.is_empty() || self.times.iter().any(|seconds| *seconds < 0.0) {
            return Err("`times` must be a list of seconds".to_owned());
        }
        let mean = self.times.iter().sum::<f64>() / self.times.len() as f64;
        match self.mean {
            Some(stated) if (stated - mean).abs() > 0.01 * mean => Err(format!(
                "its times have the mean {}, but it says {}",
                units::quantity(mean, "s"),
                units::quantity(stated, "s")
            )),
            _ => Ok(()),
        }
    }

    fn case(&self) -> Case {
        let mut case = Case::new()
            .with(names::WORKLOAD, "time")
            .with("command", self.command.as_str());
        for (parameter, value) in &self.parameters {
            let text = value.as_str().map(str::to_owned);
            let value = typed(&text.unwrap_or_else(|| value.to_string()));
            case.set(format!("param.{}", name(parameter, "-")), value);
        }
        case
    }
}
