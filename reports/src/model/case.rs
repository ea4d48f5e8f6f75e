//! A case: the typed keys that say what was measured.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// The value of one key of a [`Case`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    /// A switch.
    Bool(bool),
    /// A count or a size.
    Int(i64),
    /// A finite real number.
    Float(f64),
    /// A name, a path or anything else.
    Text(String),
}

impl Value {
    /// The value as a number, if it is one.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            Self::Bool(_) | Self::Text(_) => None,
        }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Text(a), Self::Text(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Bool(switch) => switch.hash(state),
            Self::Int(number) => number.hash(state),
            Self::Float(number) => number.to_bits().hash(state),
            Self::Text(text) => text.hash(state),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(switch) => switch.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Float(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl From<bool> for Value {
    fn from(switch: bool) -> Self {
        Self::Bool(switch)
    }
}

impl From<f64> for Value {
    /// JSON has no spelling for infinity, so a number that is not finite becomes text.
    fn from(number: f64) -> Self {
        if number.is_finite() {
            Self::Float(number)
        } else {
            Self::Text(number.to_string())
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        i64::try_from(number).map_or_else(|_| Self::Text(number.to_string()), Self::Int)
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::from(number as u64)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<i32> for Value {
    fn from(number: i32) -> Self {
        Self::Int(number.into())
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::Int(number.into())
    }
}

/// What was measured, as keys such as `algo`, `ranks` and `bytes`.
///
/// Keys keep their order for display, but two cases with the same keys in any order are equal.
/// Clones share their keys: a file repeats each case in every launch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Keys", into = "Keys")]
pub struct Case {
    /// The exclusive or of the entries' hashes, which like equality ignores their order.
    hash: u64,
    keys: Arc<Keys>,
    defaults: Defaults,
}

type Keys = IndexMap<String, Value>;

/// The values of the keys that a case omits. They are never stored, and tell no cases apart.
#[derive(Clone, Debug, Default, Eq)]
struct Defaults(Option<Arc<Keys>>);

impl PartialEq for Defaults {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

fn entry_hash(key: &str, value: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    (key, value).hash(&mut hasher);
    hasher.finish()
}

impl Case {
    /// A case with no keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// This case with one key added or replaced.
    #[must_use]
    pub fn with(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.set(key, value);
        self
    }

    /// Adds or replaces one key.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        let (key, value) = (key.into(), value.into());
        let old = self.get(&key).map_or(0, |old| entry_hash(&key, old));
        self.hash ^= old ^ entry_hash(&key, &value);
        Arc::make_mut(&mut self.keys).insert(key, value);
    }

    /// Takes one key out.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.hash ^= entry_hash(key, self.get(key)?);
        Arc::make_mut(&mut self.keys).shift_remove(key)
    }

    /// This case without some keys.
    pub(crate) fn without(&self, keys: &[&str]) -> Self {
        let mut case = self.clone();
        keys.iter().for_each(|key| drop(case.remove(key)));
        case
    }

    /// The value of a key.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.keys.get(key)
    }

    /// Says what the keys that it omits were.
    #[doc(hidden)]
    pub fn set_defaults(&mut self, defaults: &Case) {
        self.defaults = Defaults(Some(defaults.keys.clone()));
    }

    /// The value of a key, whether it is stated or a known default.
    #[doc(hidden)]
    pub fn get_or_default(&self, key: &str) -> Option<&Value> {
        self.get(key).or_else(|| self.defaults.0.as_ref()?.get(key))
    }

    /// The value of a key, if it is a number.
    pub fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?.as_f64()
    }

    /// The keys and their values, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.keys.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// Whether this case has every key of `selector`, with the same value.
    pub fn matches(&self, selector: &Case) -> bool {
        selector
            .iter()
            .all(|(key, value)| self.get(key) == Some(value))
    }
}

impl Hash for Case {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl<K: Into<String>, V: Into<Value>> FromIterator<(K, V)> for Case {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let entries = entries.into_iter();
        entries.fold(Self::new(), |case, (key, value)| case.with(key, value))
    }
}

impl From<Keys> for Case {
    fn from(keys: Keys) -> Self {
        keys.into_iter().collect()
    }
}

impl From<Case> for Keys {
    fn from(case: Case) -> Self {
        Arc::unwrap_or_clone(case.keys)
    }
}

impl fmt::Display for Case {
    /// Writes `algo=ring ranks=2`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.iter().format_with(" ", |(key, value), write| {
            write(&format_args!("{key}={value}"))
        });
        write!(f, "{entries}")
    }
}
