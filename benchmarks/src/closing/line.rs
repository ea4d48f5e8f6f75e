//! A command line that the user can paste into a shell.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use dmlbench_reports::{Case, Results, Value, names};
use itertools::{Itertools, chain};

use crate::launch::Outer;
use crate::shell;

const PROGRAM: &str = "dmlbench";

/// The arguments of one call of this program.
#[derive(Clone, Debug)]
pub(crate) struct Line(Vec<OsString>);

impl Line {
    pub(crate) fn new(command: &str) -> Self {
        Self(vec![command.into()])
    }

    /// The line that started this process.
    pub(crate) fn typed() -> Self {
        Self(std::env::args_os().skip(1).collect())
    }

    /// The line that has just measured these results, to run without the user's own launcher.
    pub(crate) fn repeating(results: &Results) -> Self {
        let line = Self::typed().without(&["--block"]);
        let ranks = results
            .cases
            .first()
            .and_then(|case| case.get(names::RANKS));
        match ranks.filter(|_| Outer::detect().is_some() && line.span_of("--ranks").is_none()) {
            Some(ranks) => line.set("--ranks", ranks.to_string()),
            None => line,
        }
    }

    pub(super) fn command(&self) -> &OsStr {
        self.0.first().map_or(OsStr::new(""), OsString::as_os_str)
    }

    /// The same arguments, for another command.
    pub(crate) fn for_command(mut self, command: &str) -> Self {
        self.0.splice(..1, [command.into()]);
        self
    }

    /// Adds words, before any `--`.
    pub(crate) fn with(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let end = self.end_of_flags();
        let words = words.into_iter().map(|word| word.as_ref().to_owned());
        self.0.splice(end..end, words);
        self
    }

    /// Adds paths, none of which may read as a flag.
    pub(crate) fn files(self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.with(paths.into_iter().map(|path| undashed(path.as_ref())))
    }

    /// Gives a flag this value, in place of any that it has.
    pub(crate) fn set(self, flag: &str, value: impl AsRef<OsStr>) -> Self {
        let (line, value) = (self.without(&[flag]), value.as_ref());
        match value.as_bytes().starts_with(b"-") {
            true => line.with([[flag.as_ref(), value].join(OsStr::new("="))]),
            false => line.with([flag.as_ref(), value]),
        }
    }

    /// Adds the keys of a case as flags.
    pub(crate) fn keys(self, case: &Case) -> Self {
        case.iter().fold(self, |line, (key, value)| match value {
            Value::Bool(true) => line.with([format!("--{key}")]),
            _ => line.set(&format!("--{key}"), value.to_string()),
        })
    }

    /// For a file, which is read where this binary has its usual name.
    pub(crate) fn portable(&self) -> Result<String> {
        Ok(format!("{PROGRAM} {}", shell::join(&self.0)?))
    }

    /// Drops flags that take a value, with their values.
    pub(crate) fn without(mut self, flags: &[&str]) -> Self {
        for flag in flags {
            while let Some(span) = self.span_of(flag) {
                self.0.drain(span);
            }
        }
        self
    }

    /// Keeps the command, and these flags with their values.
    pub(crate) fn only(self, flags: &[&str]) -> Self {
        let places = flags.iter().filter_map(|flag| self.span_of(flag));
        let words = chain([0], places.flatten());
        Self(words.map(|place| self.0[place].clone()).collect())
    }

    /// Drops flags that take no value, or other single words.
    pub(crate) fn without_words(mut self, words: &[impl AsRef<OsStr>]) -> Self {
        self.0
            .retain(|word| words.iter().all(|other| other.as_ref() != word));
        self
    }

    /// Puts another file where the line first names this one.
    pub(crate) fn replacing(mut self, old: &Path, new: &Path) -> Self {
        if let Some(word) = self.0.iter_mut().find(|word| **word == *old.as_os_str()) {
            *word = undashed(new).into();
        }
        self
    }

    fn end_of_flags(&self) -> usize {
        let end = self.0.iter().position(|word| word == "--");
        end.unwrap_or(self.0.len())
    }

    /// Where a flag first stands, with its value.
    fn span_of(&self, flag: &str) -> Option<Range<usize>> {
        let place = self.0[..self.end_of_flags()].iter().position(|word| {
            let rest = word.as_bytes().strip_prefix(flag.as_bytes());
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(b"="))
        })?;
        let count = if self.0[place] == *flag { 2 } else { 1 };
        Some(place..self.0.len().min(place + count))
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&pasteable(std::slice::from_ref(self)))
    }
}

/// Lines of which each runs if the one before succeeds, or a comment on why they cannot be shown.
pub(super) fn pasteable(lines: &[Line]) -> String {
    let program = program();
    let text = |line: &Line| {
        let text = shell::join(chain([&program], &line.0))?;
        let steers_a_terminal = |letter: char| letter.is_control() && letter != '\n';
        ensure!(
            !text.contains(steers_a_terminal),
            "it has a control character"
        );
        Ok(text)
    };
    match lines
        .iter()
        .map(text)
        .try_collect::<_, Vec<_>, anyhow::Error>()
    {
        Ok(texts) => texts.join(" && "),
        // The word itself is left out, since not every shell takes this for a comment.
        Err(error) => format!(
            "# A word of the command cannot be shown: {}",
            error.root_cause()
        ),
    }
}

fn undashed(path: &Path) -> PathBuf {
    match path.as_os_str().as_bytes().starts_with(b"-") {
        true => Path::new(".").join(path),
        false => path.to_owned(),
    }
}

/// The name by which the shell finds this very binary.
fn program() -> OsString {
    let real = |path: Option<PathBuf>| path?.canonicalize().ok();
    let on_path = real(which::which(PROGRAM).ok());
    let is_this = on_path.is_some() && on_path == real(std::env::current_exe().ok());
    let typed = std::env::args_os().next().filter(|_| !is_this);
    typed.unwrap_or_else(|| PROGRAM.into())
}

#[test]
fn a_word_that_could_steer_a_terminal_is_never_shown() {
    let lines = [
        Line::new("run"),
        Line::new("show").files(["\x1b[2J$(x).h5"]),
    ];
    let wanted = "# A word of the command cannot be shown: it has a control character";
    assert_eq!(pasteable(&lines), wanted);
}

#[test]
fn a_flag_is_replaced_in_either_spelling_and_before_the_operands() {
    let line = Line::new("time").with(["--launches=2", "--out", "a", "--outer", "--", "--out"]);
    let line = line.set("--launches", "9").set("--out", "-b.h5");
    let wanted = "time --outer --launches 9 --out=-b.h5 -- --out";
    assert_eq!(line.0.iter().map(|word| word.display()).join(" "), wanted);
}
