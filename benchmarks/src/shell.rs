//! Words for a shell, in a script or in a line to paste.

use std::ffi::OsStr;

use anyhow::{Context, Result};
use dmlbench_reports::printable;
use itertools::Itertools;

/// A word as a shell reads it back.
pub(crate) fn quote(word: impl AsRef<OsStr>) -> Result<String> {
    let word = word.as_ref();
    let text = word.to_str().context("it is not UTF-8");
    let quoted = text.and_then(|text| Ok(shlex::try_quote(text)?.into_owned()));
    let shown = || printable(&word.to_string_lossy());
    quoted.with_context(|| format!("cannot write `{}` for a shell", shown()))
}

/// Words, each quoted, with spaces between them.
pub(crate) fn join(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
    let quoted = words.into_iter().map(quote);
    quoted.process_results(|mut words| words.join(" "))
}

#[test]
fn a_shell_reads_every_word_back() {
    let words = [
        "a,b=1",
        "",
        "it's $(x) `y` \"z\" !",
        "two\nlines",
        "\x1b[2J'\\",
        "~",
        "µ *",
    ];
    let line = format!("printf '%s|' {}", join(words).unwrap());
    let read = std::process::Command::new("sh")
        .args(["-c", &line])
        .output();
    assert_eq!(read.unwrap().stdout, (words.join("|") + "|").as_bytes());
}

#[test]
fn a_word_that_cannot_be_written_is_named() {
    use std::os::unix::ffi::OsStrExt;
    let error = |word| format!("{:#}", quote(OsStr::from_bytes(word)).unwrap_err());
    assert!(error(b"\xff.h5").ends_with(".h5` for a shell: it is not UTF-8"));
    assert!(error(b"a\0b").starts_with(r"cannot write `a\u{0}b`"));
}
