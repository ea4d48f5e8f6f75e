//! `--only KEY=VALUE`, for the commands that read results.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use dmlbench_reports::{Case, Results, Value};
use itertools::Itertools;

use crate::{quantity, results};

#[derive(clap::Args)]
pub(super) struct Selection {
    /// Keep only the cases with this key; repeat a key to allow several values
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    only: Vec<(String, String)>,
}

pub(super) fn key_and_value(text: &str) -> Result<(String, String)> {
    let parts = text
        .split_once('=')
        .filter(|(key, _)| !key.trim().is_empty());
    let (key, value) = parts.context("write it like algo=ring")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

fn is_spelled(value: &Value, text: &str) -> bool {
    match value {
        Value::Int(number) => quantity::size(text).is_ok_and(|size| size as i64 == *number),
        Value::Float(number) => text.parse() == Ok(*number),
        other => other.to_string() == text,
    }
}

impl Selection {
    fn keeps(&self, case: &Case) -> bool {
        self.only.iter().all(|(key, _)| {
            let mut allowed = self.only.iter().filter(|(other, _)| other == key);
            case.get(key)
                .is_some_and(|value| allowed.any(|(_, text)| is_spelled(value, text)))
        })
    }

    /// Reads the chosen cases of a file. A choice of nothing is a mistake.
    pub(super) fn open(&self, path: &Path) -> Result<Results> {
        let mut results = results::open(path)?;
        if self.only.is_empty() {
            return Ok(results);
        }
        results.cases.retain(|case| self.keeps(case));
        for launch in &mut results.launches {
            launch.records.retain(|record| self.keeps(&record.case));
        }
        results.launches.retain(|launch| !launch.records.is_empty());
        ensure!(
            !results.launches.is_empty() || !results.cases.is_empty(),
            "no case of {} has {}",
            path.display(),
            self.only
                .iter()
                .map(|(key, value)| format!("{key}={value}"))
                .join(", ")
        );
        Ok(results)
    }
}
