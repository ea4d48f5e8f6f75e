//! One key of a workload: how its values are spelled, parsed and explained.

use std::any::TypeId;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use clap::Arg;
use dmlbench_reports::Value;
use dmlbench_strategies::model::{Model, config_file};
use itertools::Itertools;

use super::parameters;
use crate::{quantity, suggest};

const LONGEST_TEXT: usize = 64 << 10;

/// How a key's values are spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Switch,
    Integer,
    Number,
    Size,
    Time,
    Path,
    /// A path, or a name of something built in.
    Source,
    /// A description, or the path of a config that holds one.
    Model,
    /// Kept exactly as it was typed.
    Literal,
    Text,
}

impl Kind {
    /// The file that a value may name, from `folder`.
    pub(crate) fn file(self, folder: &Path, value: &str) -> Option<PathBuf> {
        match self {
            Self::Path | Self::Source => Some(folder.join(value)),
            Self::Model => config_file(&folder.join(value)),
            _ => None,
        }
    }

    pub(super) fn of(arg: &Arg) -> Self {
        let parsed = arg.get_value_parser().type_id();
        let is = |types: &[TypeId]| types.iter().any(|id| parsed == *id);
        let integer = is(&[
            TypeId::of::<usize>(),
            TypeId::of::<u64>(),
            TypeId::of::<u32>(),
            TypeId::of::<i64>(),
            TypeId::of::<i32>(),
            TypeId::of::<std::num::NonZeroUsize>(),
        ]);
        let number = is(&[TypeId::of::<f64>(), TypeId::of::<f32>()]);
        match arg.get_value_names().map(|names| names[0].as_str()) {
            _ if is(&[TypeId::of::<bool>()]) => Self::Switch,
            _ if is(&[TypeId::of::<PathBuf>()]) => Self::Path,
            Some("SIZE") if integer => Self::Size,
            Some("TIME") if number => Self::Time,
            Some("PATH") => Self::Source,
            _ if is(&[TypeId::of::<Model>()]) => Self::Model,
            _ if integer => Self::Integer,
            _ if number => Self::Number,
            _ => Self::Text,
        }
    }
}

/// One key, as suites, flags and help all see it.
#[derive(Clone, Debug)]
pub(crate) struct Key {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) arg: Arg,
    pub(crate) default: Option<Value>,
    /// Whether a case states it even at its default.
    pub(super) stated: bool,
    /// Whether a comma in its flag separates values to sweep.
    pub(crate) split: bool,
    /// Whether its flag takes `all`, which sweeps every choice.
    pub(super) takes_all: bool,
}

impl Key {
    pub(super) fn of(arg: &Arg) -> Option<Self> {
        let kind = Kind::of(arg);
        let mut key = Self {
            name: arg.get_long()?.to_owned(),
            kind,
            arg: arg.clone(),
            default: (kind == Kind::Switch).then_some(Value::Bool(false)),
            stated: false,
            split: !matches!(kind, Kind::Path | Kind::Source),
            takes_all: false,
        };
        if let [default] = arg.get_default_values() {
            key.default = key.parse(&default.to_string_lossy()).ok();
        }
        Some(key)
    }

    /// The value in its one canonical form, so that equal cases compare equal.
    pub(crate) fn parse(&self, text: &str) -> Result<Value> {
        ensure!(
            text.len() <= LONGEST_TEXT,
            "the value is longer than the limit of {LONGEST_TEXT} bytes"
        );
        let word = text.trim();
        let number = || word.parse::<f64>().ok().filter(|number| number.is_finite());
        Ok(match self.kind {
            Kind::Switch => match word.to_lowercase().as_str() {
                "true" | "yes" | "on" | "1" => true.into(),
                "false" | "no" | "off" | "0" => false.into(),
                _ => bail!("`{text}` is neither true nor false"),
            },
            Kind::Integer => match (word.parse::<i64>(), word.parse::<u64>(), number()) {
                (Ok(whole), ..) => whole.into(),
                (_, Ok(whole), _) => whole.into(),
                (.., Some(real)) if real.fract() == 0.0 && real.abs() < 1e15 => {
                    (real as i64).into()
                }
                _ => bail!("`{text}` is not a whole number"),
            },
            Kind::Number => number()
                .ok_or_else(|| anyhow!("`{text}` is not a number"))?
                .into(),
            Kind::Size => quantity::size(text)?.into(),
            Kind::Time => quantity::duration(text)?.as_secs_f64().into(),
            Kind::Path | Kind::Source => text.into(),
            Kind::Literal => parameters::literal(text),
            Kind::Text | Kind::Model => self.choose(word)?.into(),
        })
    }

    /// The values that one word of its flag stands for.
    pub(crate) fn expand(&self, text: &str) -> Result<Vec<Value>> {
        let is_all = self.takes_all && text.trim().eq_ignore_ascii_case("all");
        Ok(match self.arg.get_value_parser().possible_values() {
            Some(choices) if is_all => choices.map(|choice| choice.get_name().into()).collect(),
            _ => vec![self.parse(text)?],
        })
    }

    /// Its meaning, choices and default.
    pub(crate) fn help(&self) -> String {
        let mut help = self
            .arg
            .get_help()
            .map(ToString::to_string)
            .unwrap_or_default();
        if let (Kind::Text, Some(choices)) =
            (self.kind, self.arg.get_value_parser().possible_values())
        {
            let shown = choices.filter(|choice| !choice.is_hide_set());
            help += &format!(
                " [{}]",
                shown.map(|choice| choice.get_name().to_owned()).join(", ")
            );
        }
        match (self.kind, &self.default, self.arg.get_default_values()) {
            (_, None | Some(Value::Bool(false)), _) => help,
            (Kind::Size | Kind::Time, _, [spelled]) => {
                format!("{help} [default: {}]", spelled.display())
            }
            (_, Some(default), _) => format!("{help} [default: {default}]"),
        }
    }

    fn choose(&self, word: &str) -> Result<String> {
        let choices = self.arg.get_value_parser().possible_values();
        let Some(choices) = choices.map(Vec::from_iter) else {
            return Ok(word.to_owned());
        };
        let canonical = suggest::canonical(word);
        let chosen = choices
            .iter()
            .find(|choice| choice.matches(word, true) || choice.matches(&canonical, true));
        let names = choices.iter().map(|choice| choice.get_name());
        chosen
            .map(|choice| choice.get_name().to_owned())
            .ok_or_else(|| suggest::unknown(&self.name, word, names))
    }
}
