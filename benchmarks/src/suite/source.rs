//! The TOML of a suite, read with the place of every value.

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::suggest;

/// A text and what to call it.
pub(crate) struct Source<'a> {
    pub(crate) origin: &'a str,
    pub(crate) text: &'a str,
}

/// A value and where it stands.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    source: &'a Source<'a>,
    value: &'a Spanned<DeValue<'a>>,
}

/// A table's values by their canonical names.
pub(crate) type Entries<'a> = IndexMap<String, Node<'a>>;

impl<'a> Source<'a> {
    pub(crate) fn parse(&self) -> Result<Spanned<DeValue<'a>>> {
        let table = DeTable::parse(self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let before = &self.text[..self.text.floor_char_boundary(offset)];
            let line = self.text[before.rfind('\n').map_or(0, |end| end + 1)..]
                .lines()
                .next();
            // Escaped, so that a character that looks like a space shows.
            let line: String = line.unwrap_or_default().chars().take(60).collect();
            anyhow!(
                "{}: not valid TOML: {}, in {line:?}",
                self.place(offset),
                error.message()
            )
        })?;
        let span = table.span();
        Ok(Spanned::new(span, DeValue::Table(table.into_inner())))
    }

    pub(crate) fn node(&'a self, value: &'a Spanned<DeValue<'a>>) -> Node<'a> {
        Node {
            source: self,
            value,
        }
    }

    fn place(&self, offset: usize) -> String {
        let before = &self.text.as_bytes()[..offset.min(self.text.len())];
        let line = 1 + before.iter().filter(|byte| **byte == b'\n').count();
        format!("{}:{line}", self.origin)
    }
}

impl<'a> Node<'a> {
    /// `file:line`.
    pub(crate) fn place(&self) -> String {
        self.source.place(self.value.span().start)
    }

    /// Puts this value's place before an error.
    pub(crate) fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.with_context(|| self.place())
    }

    pub(crate) fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    /// A table's entries, by their names as written.
    pub(crate) fn named(&self) -> Result<Vec<(&'a str, Self)>> {
        let Some(table) = self.value.get_ref().as_table() else {
            bail!("{}: expected a table, like {{ key = value }}", self.place());
        };
        let entries = table.iter();
        Ok(entries
            .map(|(name, value)| (name.get_ref().as_ref(), self.source.node(value)))
            .collect())
    }

    pub(crate) fn entries(&self) -> Result<Entries<'a>> {
        let mut entries = Entries::new();
        for (name, node) in self.named()? {
            let earlier = entries.insert(suggest::canonical(name), node);
            ensure!(earlier.is_none(), "{}: `{name}` is set twice", node.place());
        }
        Ok(entries)
    }

    /// The items of a list, or a single value as a list of one.
    pub(crate) fn items(&self) -> Vec<Self> {
        match self.value.get_ref().as_array() {
            Some(items) => items.iter().map(|item| self.source.node(item)).collect(),
            None => vec![*self],
        }
    }

    /// A single value as it would be typed in a flag.
    pub(crate) fn text(&self) -> Result<String> {
        Ok(match self.value.get_ref() {
            DeValue::String(text) => text.to_string(),
            DeValue::Boolean(switch) => switch.to_string(),
            DeValue::Float(number) => number.as_str().to_owned(),
            DeValue::Datetime(_) => self.source.text[self.value.span()].to_owned(),
            DeValue::Integer(number) => {
                let number = i128::from_str_radix(number.as_str(), number.radix());
                self.blame(number.map_err(Into::into))?.to_string()
            }
            DeValue::Array(_) => bail!("{}: expected one value, not a list", self.place()),
            DeValue::Table(_) => bail!("{}: expected one value, not a table", self.place()),
        })
    }

    pub(crate) fn texts(&self) -> Result<Vec<String>> {
        self.items().iter().map(Self::text).collect()
    }
}
