//! What can go wrong, in words that name the file and the remedy.

use std::io;
use std::path::PathBuf;

use crate::FORMAT_VERSION;

/// An error of this crate. Each message is complete in itself.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    /// The operating system refused to read.
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    /// The operating system refused to write.
    #[error("cannot write {path}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    /// Writing would have replaced a file.
    #[error("{path} exists already; choose another name, or pass --force to replace it")]
    Exists { path: PathBuf },
    /// The file is something else.
    #[error("{path} is not a dmlbench results file: {reason}")]
    Foreign { path: PathBuf, reason: &'static str },
    /// The file's end is missing.
    #[error("{path} is truncated: it is shorter than its header says; copy it again")]
    Truncated { path: PathBuf },
    /// The file contradicts itself or its checksums.
    #[error("{path} is damaged: {reason}")]
    Damaged { path: PathBuf, reason: String },
    /// A later dmlbench wrote the file.
    #[error(
        "{path} has format version {version}, and this dmlbench reads up to version \
         {FORMAT_VERSION}; upgrade dmlbench"
    )]
    Newer { path: PathBuf, version: u64 },
    /// Another tool's output cannot be understood, or reports a failure.
    #[error("cannot import {path}: {reason}")]
    Import { path: PathBuf, reason: String },
    /// The results cannot answer what was asked of them.
    #[error("{0}")]
    Request(String),
}
