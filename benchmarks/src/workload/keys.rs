//! The keys of a workload, read from the clap definition of its options.

use std::borrow::Cow;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Result, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction};
use dmlbench_reports::{Case, Value};
use strum::VariantNames;

use super::{Key, Kind, World, parameters};
use crate::suggest;

/// The key that names a case's workload.
pub(crate) const WORKLOAD: &str = "workload";
/// Of a command's cases: the folder that it runs in.
pub(crate) const WORKDIR: &str = "workdir";
/// Of a command's cases: the name of its figures, which the experiment's `metric` sets.
pub(crate) const METRIC: &str = "metric";

/// The keys that a workload takes in suites and as flags.
///
/// Each long flag of a [`clap::Args`] struct is a key, with that flag's help, default and choices.
/// An integer with `value_name = "SIZE"` takes `4K` or `1MiB`. A float with `value_name = "TIME"`
/// takes `5ms`, and holds seconds. The keys of [`World`] are always there.
#[derive(Clone, Debug)]
pub struct Keys {
    keys: Vec<Key>,
    /// The key that weak scaling multiplies by the ranks.
    pub(crate) work: Option<String>,
    /// Whether the cases are commands, which take parameters and start any ranks themselves.
    pub(crate) are_commands: bool,
}

impl Keys {
    /// The flags of `T`.
    pub fn of<T: clap::Args>() -> Self {
        Self::only::<T>()
            .and::<World>()
            .stated(&["ranks", "device", "transport"])
            .unsplit(&["link"])
    }

    /// The flags of `T`, without those of [`World`].
    pub(crate) fn only<T: clap::Args>() -> Self {
        let none = Self {
            keys: Vec::new(),
            work: None,
            are_commands: false,
        };
        none.and::<T>()
    }

    /// The flags of `T`, for cases that are commands.
    pub(crate) fn of_command<T: clap::Args>() -> Self {
        Self {
            are_commands: true,
            ..Self::only::<T>()
        }
    }

    /// Names the keys whose values are kept exactly as they were typed.
    pub(crate) fn literal(self, names: &[&str]) -> Self {
        self.unsplit(names)
            .change(names, |key| key.kind = Kind::Literal)
    }

    /// Adds the flags of another struct.
    #[must_use]
    pub fn and<T: clap::Args>(mut self) -> Self {
        self.keys
            .extend(definition::<T>().get_arguments().filter_map(Key::of));
        self
    }

    /// Names the keys that every case states. Others appear only away from their defaults,
    /// so that adding a key leaves stored baselines comparable.
    #[must_use]
    pub fn stated(self, names: &[&str]) -> Self {
        self.change(names, |key| key.stated = true)
    }

    /// Names the keys whose values hold commas. Repeating the flag sweeps such a key.
    #[must_use]
    pub fn unsplit(self, names: &[&str]) -> Self {
        self.change(names, |key| key.split = false)
    }

    /// Names the keys whose flags take `all`, which sweeps every choice.
    pub(crate) fn taking_all(self, names: &[&str]) -> Self {
        self.change(names, |key| key.takes_all = true)
    }

    /// Replaces a default, such as that of `ranks`, and makes every case state the key.
    #[must_use]
    pub fn default_to(self, name: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        self.stated(&[name])
            .change(&[name], |key| key.default = Some(value.clone()))
    }

    /// Names the amount of work, which weak scaling multiplies by the ranks.
    #[must_use]
    pub fn work(mut self, name: &str) -> Self {
        self.work = Some(name.to_owned());
        self.stated(&[name])
    }

    fn change(mut self, names: &[&str], change: impl Fn(&mut Key)) -> Self {
        for name in names {
            let key = self.keys.iter_mut().find(|key| key.name == *name);
            change(key.unwrap_or_else(|| panic!("the workload has no key `{name}`")));
        }
        self
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter()
    }

    /// The key of this name or alias, in any letter case.
    pub(crate) fn find(&self, name: &str) -> Result<&Key> {
        let wanted = suggest::canonical(name);
        let aliased = |key: &&Key| {
            let mut aliases = key.arg.get_all_aliases().into_iter().flatten();
            aliases.any(|alias| suggest::canonical(alias) == wanted)
        };
        let named = self.iter().find(|key| key.name == wanted);
        named
            .or_else(|| self.iter().find(aliased))
            .ok_or_else(|| suggest::unknown("key", name, self.iter().map(|key| &*key.name)))
    }

    /// As [`Self::find`], but it knows a command's parameters too.
    pub(crate) fn lookup(&self, name: &str) -> Result<Cow<'_, Key>> {
        let Some(name) = parameters::name(name).filter(|_| self.are_commands) else {
            return self.find(name).map(Cow::Borrowed);
        };
        Ok(Cow::Owned(Key {
            name: parameters::key(name),
            kind: Kind::Literal,
            ..self.find(parameters::PARAM)?.clone()
        }))
    }

    /// The world that the harness starts for a case. One process runs a command.
    pub(crate) fn world(&self, case: &Case) -> Result<World> {
        if self.are_commands {
            World::of(&Case::new().with("ranks", 1).with("transport", "threads"))
        } else {
            World::of(case)
        }
    }

    /// The case with every default filled in.
    pub(crate) fn complete(&self, case: &Case) -> Case {
        let mut full = case.clone();
        for key in self.iter().filter(|key| case.get(&key.name).is_none()) {
            if let Some(default) = &key.default {
                full.set(&key.name, default.clone());
            }
        }
        full
    }

    /// The case as results store it: keys in declared order, without unstated defaults.
    pub(crate) fn concise(&self, workload: &str, full: &Case) -> Case {
        let (mut case, mut omitted) = (Case::new().with(WORKLOAD, workload), Case::new());
        for key in self.iter() {
            match full.get(&key.name) {
                Some(value) if key.stated || Some(value) != key.default.as_ref() => {
                    case.set(&key.name, value.clone());
                }
                Some(default) => omitted.set(&key.name, default.clone()),
                None => {}
            }
        }
        for (key, value) in full.iter() {
            if parameters::name(key).is_some() {
                case.set(key, value.clone());
            }
        }
        case.set_defaults(&omitted);
        case
    }

    /// Makes the case's relative paths start from `folder`.
    pub(crate) fn locate(&self, case: &mut Case, folder: &Path) {
        if self.are_commands && case.get(WORKDIR).is_none() {
            case.set(WORKDIR, ".");
        }
        for key in self.iter() {
            let name = case.get(&key.name).map(ToString::to_string);
            let path = name.and_then(|name| key.kind.file(folder, &name));
            if let Some(path) = path.filter(|path| key.kind == Kind::Path || path.exists()) {
                case.set(&key.name, path.to_string_lossy().into_owned());
            }
        }
    }
}

/// Parses a flag into an enum that clap does not know, and offers its variants as the choices.
pub(crate) fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse::<T>())
}

fn definition<T: clap::Args>() -> clap::Command {
    T::augment_args(clap::Command::new("case").no_binary_name(true)).disable_help_flag(true)
}

/// Turns a default such as `32M` or `5ms` into the plain number that clap's own parser takes.
fn with_plain_default(arg: Arg) -> Arg {
    let has_unit = matches!(Kind::of(&arg), Kind::Size | Kind::Time);
    match has_unit.then(|| Key::of(&arg)?.default).flatten() {
        Some(default) => arg.default_value(default.to_string()),
        None => arg,
    }
}

/// Fills an options struct from the keys of `case` that it declares, and from its defaults.
pub fn options<T: clap::Args>(case: &Case) -> Result<T> {
    let definition = definition::<T>().mut_args(with_plain_default);
    let flag = |arg: &Arg| {
        let name = arg.get_long()?;
        match (case.get(name)?, arg.get_action()) {
            (Value::Bool(on), ArgAction::SetTrue) => on.then(|| format!("--{name}")),
            (value, _) => Some(format!("--{name}={value}")),
        }
    };
    let flags: Vec<String> = definition.get_arguments().filter_map(flag).collect();
    let matches = definition.try_get_matches_from(flags);
    matches
        .and_then(|matches| T::from_arg_matches(&matches))
        .map_err(|error| {
            // The paragraphs after the first are about a command line that the user never typed.
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default();
            anyhow!("{}", cause.trim_start_matches("error: ").trim_end())
        })
}

#[test]
fn defaults_with_units_fill_a_case_that_lacks_them() {
    #[derive(clap::Args)]
    struct Options {
        #[arg(long, value_name = "SIZE", default_value = "32M")]
        bytes: usize,
        #[arg(long, value_name = "TIME", default_value = "5ms")]
        pause: f64,
    }
    let Options { bytes, pause } = options(&Case::new()).unwrap();
    assert_eq!((bytes, pause), (32 << 20, 0.005));
}
