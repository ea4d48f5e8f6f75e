//! An input file as a run first saw it, to which every rank holds its own copy.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dmlbench_reports::{Case, Value, printable};
use dmlbench_strategies::data;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// What changes whenever a file does, and is the same on every node that shares it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    inode: u64,
    bytes: u64,
    changed: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
        Some(Self {
            inode: file.ino(),
            bytes: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Input {
    /// As the suite has it.
    pub(crate) name: String,
    /// As the ranks' cases have it.
    path: String,
    /// Of the file, or of the several files of IDX data one after another.
    pub(crate) sha256: String,
    /// While these stay, the files need not be read again.
    stamps: Vec<Stamp>,
    /// Whether the run's only launch writes over it.
    pub(crate) is_replaced: bool,
}

fn stamps(files: &[PathBuf]) -> Option<Vec<Stamp>> {
    files.iter().map(|file| Stamp::of(file)).collect()
}

pub(crate) fn sha256(files: &[PathBuf]) -> Result<String> {
    let mut hasher = Sha256::new();
    let mut add = |file: &Path| -> std::io::Result<()> {
        let mut reader = BufReader::with_capacity(1 << 18, File::open(file)?);
        while let bytes @ [_, ..] = reader.fill_buf()? {
            hasher.update(bytes);
            let count = bytes.len();
            reader.consume(count);
        }
        Ok(())
    };
    for file in files {
        add(file).with_context(|| format!("cannot read {}", file.display()))?;
    }
    Ok(hex(&hasher.finalize()))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether a key of the case has this text.
pub(crate) fn names_file(case: &Case, name: &str) -> bool {
    let mut values = case.iter().map(|(_, value)| value);
    values.any(|value| matches!(value, Value::Text(text) if text == name))
}

impl Input {
    /// There is none for a pipe or a device, which cannot be read twice.
    pub(crate) fn read(name: &str, path: &Path, is_replaced: bool) -> Result<Option<Self>> {
        let files = data::files(path);
        let Some(stamps) = stamps(&files) else {
            return Ok(None);
        };
        Ok(Some(Self {
            name: name.to_owned(),
            path: path.to_string_lossy().into_owned(),
            sha256: sha256(&files)?,
            stamps,
            is_replaced,
        }))
    }

    pub(crate) fn shown(&self) -> String {
        printable(&self.name)
    }

    /// Fails unless this process finds the same bytes under the path.
    fn verify(&mut self) -> Result<()> {
        let files = data::files(self.path.as_ref());
        let stamps = stamps(&files).unwrap_or_default();
        if stamps != self.stamps {
            let found = sha256(&files)?;
            ensure!(
                found == self.sha256,
                "{} is not the file that the run began with: its SHA-256 is {found:.12}, not \
                 {:.12}. It has changed, or the ranks have different copies",
                self.shown(),
                self.sha256
            );
            self.stamps = stamps;
        }
        Ok(())
    }
}

fn read_by<'a>(inputs: &'a mut [Input], case: &Case) -> impl Iterator<Item = &'a mut Input> {
    let inputs = inputs.iter_mut();
    inputs.filter(|input| names_file(case, &input.path))
}

pub(super) fn verify_before(inputs: &mut [Input], case: &Case) -> Result<()> {
    read_by(inputs, case).try_for_each(Input::verify)
}

/// A file may have been replaced after the check before the case, and before the case read it.
pub(super) fn verify_after(inputs: &mut [Input], case: &Case) -> Result<()> {
    let mut lasting = read_by(inputs, case).filter(|input| !input.is_replaced);
    lasting.try_for_each(Input::verify)
}
