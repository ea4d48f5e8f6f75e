//! The files that a run reads and writes, none of which may be written over by another.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use dmlbench_reports::printable;
use dmlbench_strategies::{data, weights};
use indexmap::IndexMap;
use itertools::{Itertools, iproduct};

use super::{CLUSTER, Expansion, Suite};
use crate::{Harness, output, results};

/// The keys whose files are read, and those whose files are written. What a workload of the user's
/// own does with other paths is not known.
const READ: [&str; 7] = [
    "model",
    "data",
    "test-data",
    "init",
    "resume-from",
    "tuning",
    CLUSTER,
];
const WRITTEN: [&str; 2] = ["save", "checkpoint"];
/// Outputs that may replace an input of their own kind, once nothing will read that again.
const SUCCEEDS: [(&str, &str); 3] = [
    ("--save", "--init"),
    ("--checkpoint", "--resume-from"),
    ("--table", "--tuning"),
];
/// The most symbolic links in a row, as in Linux.
const MOST_LINKS: usize = 40;

/// A file under one of its names.
#[derive(Clone, Debug)]
pub(crate) struct NamedFile {
    /// The flag, or what else the file is to the user.
    role: String,
    /// As the user wrote it.
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    is_written: bool,
    /// The cases that name it so. A command's own files have none.
    cases: Vec<usize>,
}

/// What all names of one file have in common.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Inode(u64, u64),
    Unmade(PathBuf),
}

impl NamedFile {
    pub(crate) fn read(role: &str, path: &Path) -> Self {
        Self {
            role: role.to_owned(),
            name: path.to_string_lossy().into_owned(),
            path: path.to_owned(),
            is_written: false,
            cases: Vec::new(),
        }
    }

    pub(crate) fn written(role: &str, path: &Path) -> Self {
        Self {
            is_written: true,
            ..Self::read(role, path)
        }
    }

    /// One, or several for IDX data and folders of weights.
    fn identities(&self) -> Vec<Identity> {
        let identity = |path: PathBuf| match path.metadata() {
            Ok(file) => Identity::Inode(file.dev(), file.ino()),
            Err(_) => Identity::Unmade(resolved(&path)),
        };
        let files = match self.is_written {
            true => weights::replaced_by_saving(&self.path),
            false => data::files(&self.path),
        };
        files.into_iter().map(identity).collect()
    }
}

impl std::fmt::Display for NamedFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.role, printable(&self.name))
    }
}

/// The path without links or dots, though the file itself may not exist yet.
fn resolved(path: &Path) -> PathBuf {
    let follow = |path: &PathBuf| Some(path.parent()?.join(path.read_link().ok()?));
    let links = std::iter::successors(Some(Path::new(".").join(path)), follow);
    let path = links.take(MOST_LINKS).last().unwrap_or_default();
    let settled = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    settled().unwrap_or(path)
}

/// Every file of a run.
#[derive(Default)]
pub(crate) struct Files(Vec<NamedFile>);

impl Files {
    pub(crate) fn of(suite: &Suite, expansion: &Expansion, harness: &Harness) -> Result<Self> {
        let mut files = IndexMap::<(&str, String), NamedFile>::new();
        for (index, case) in expansion.cases.iter().enumerate() {
            let keys = harness.workload_of(case)?.1.iter();
            for key in keys {
                let is_written = WRITTEN.contains(&&*key.name);
                let is_known = is_written || READ.contains(&&*key.name);
                let Some(name) = case.get(&key.name).filter(|_| is_known) else {
                    continue;
                };
                let Some(path) = key.kind.file(&suite.folder, &name.to_string()) else {
                    continue;
                };
                let file = files.entry((&key.name, name.to_string()));
                let file = file.or_insert_with(|| NamedFile {
                    role: format!("--{}", key.name),
                    name: name.to_string(),
                    path,
                    is_written,
                    cases: Vec::new(),
                });
                file.cases.push(index);
            }
        }
        // An input that is no file is the name of something built in, such as generated data.
        files.retain(|_, file| file.is_written || file.path.exists());
        Ok(Self(files.into_values().collect()))
    }

    /// Adds a command's own files.
    pub(crate) fn and(mut self, files: impl IntoIterator<Item = NamedFile>) -> Self {
        self.0.extend(files);
        self
    }

    /// Refuses two names of one file, if writing the one would spoil the other. Each case runs
    /// `launches` times.
    pub(crate) fn check(&self, launches: u32) -> Result<()> {
        for names in self.by_identity() {
            let writers = names.iter().filter(|file| file.is_written);
            for (writer, other) in iproduct!(writers, &names) {
                if !std::ptr::eq(*writer, *other) {
                    check_pair(writer, other, launches)?;
                }
            }
        }
        let is_results = |file: &&NamedFile| ["--out", "--base-out"].contains(&&*file.role);
        for (out, file) in iproduct!(self.0.iter().filter(is_results), &self.0) {
            let parts = resolved(&results::beside(&out.path, results::PARTS));
            ensure!(
                !resolved(&file.path).starts_with(parts),
                "{file} is in the folder that {out} keeps for itself, and removes; name another place"
            );
        }
        Ok(())
    }

    fn by_identity(&self) -> impl Iterator<Item = Vec<&NamedFile>> {
        let mut names = IndexMap::<Identity, Vec<&NamedFile>>::new();
        for file in &self.0 {
            for identity in file.identities() {
                names.entry(identity).or_default().push(file);
            }
        }
        names.into_values()
    }

    pub(crate) fn outputs(&self) -> impl Iterator<Item = &NamedFile> {
        self.0.iter().filter(|file| file.is_written)
    }

    pub(crate) fn warn_of_shared_outputs(&self) {
        for file in self.outputs().filter(|file| file.cases.len() > 1) {
            output::note(format_args!(
                "warning: {} cases write {file}, and it keeps only what the last to run wrote; \
                 a suite's `variants` can give each a file of its own",
                file.cases.len()
            ));
        }
    }

    /// The files that cases read, and whether a case writes over each. Cluster files are left out,
    /// since the suite holds their text. A folder of weights stands for the config in it too.
    pub(crate) fn inputs(&self) -> Vec<(&NamedFile, bool)> {
        let is_output = |file: &&NamedFile| file.is_written && !file.cases.is_empty();
        let is_input = |file: &&NamedFile| {
            !file.is_written && !file.cases.is_empty() && file.role != "--cluster"
        };
        let mut inputs = Vec::new();
        for names in self.by_identity() {
            let is_replaced = names.iter().any(is_output);
            inputs.extend(
                names
                    .into_iter()
                    .filter(is_input)
                    .map(|file| (file, is_replaced)),
            );
        }
        inputs
            .into_iter()
            .sorted_by_key(|(file, is_replaced)| (!file.path.is_dir(), !is_replaced))
            .unique_by(|(file, _)| &file.name)
            .collect()
    }
}

fn check_pair(writer: &NamedFile, other: &NamedFile, launches: u32) -> Result<()> {
    ensure!(
        !other.is_written,
        "{writer} and {other} are one file, so one of them would be lost; they need a file each"
    );
    ensure!(
        SUCCEEDS.contains(&(&writer.role, &other.role)),
        "{writer} and {other} are one file, so that input would be replaced; name another"
    );
    match (&writer.cases[..], &other.cases[..]) {
        ([], _) => Ok(()),
        ([writing], [reading]) if writing == reading && launches == 1 => Ok(()),
        ([writing], [reading]) if writing == reading => bail!(
            "{writer} and {other} are one file, so each of the {launches} launches would start \
             from what the last one wrote; name another file, or give --launches 1"
        ),
        _ => bail!(
            "{writer} and {other} are one file, so one case would start from what another wrote; \
             name another file"
        ),
    }
}

#[test]
fn every_path_of_a_built_in_workload_is_known_to_be_read_or_written() {
    use crate::workload::Kind;
    for (workload, keys) in Harness::new().workloads() {
        for key in keys.iter() {
            let is_file = matches!(key.kind, Kind::Path | Kind::Source) && key.name != "workdir";
            let is_known = READ.contains(&&*key.name) || WRITTEN.contains(&&*key.name);
            assert!(is_known || !is_file, "{} of {}", key.name, workload.name());
        }
    }
}
