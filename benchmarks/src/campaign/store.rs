//! Keeping every finished launch, whatever happens next.
//!
//! `F.h5` exists from the start of a run, with the suite. Each finished launch becomes a file of
//! its own in `F.h5.parts/`, named by its run, block and shape, and written by an atomic rename.
//! So jobs never share a file, need no locks, and cannot store a launch twice. `F.h5` is replaced
//! by a fuller copy now and then, and the parts go once it holds everything. Whoever replaces it
//! holds its [`super::Lock`].

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dmlbench_reports::{Case, Launch, Overwrite, Provenance, Record, Results, names};

use super::inputs::{self, Inputs};
use super::retry::{self, Retries};
use crate::launch::Stamp;
use crate::provenance::{self, FOLDER, RUN, TIMEOUT};
use crate::results::PARTS;
use crate::suite::{Expansion, Suite};
use crate::workload::LaunchShape;
use crate::{Harness, results};

/// The share of a run's time that may go to refreshing `F.h5`.
const REFRESH_SHARE: f64 = 0.1;
/// The same where launches are short and many, as in a gate.
const REFRESH_SHARE_WITHOUT_PARTS: f64 = 0.01;

/// The results of one run, and their place on disk if they have one.
pub(crate) struct Store {
    pub(crate) results: Results,
    path: Option<PathBuf>,
    stored: HashSet<String>,
    /// When `F.h5` is due again, or `None` where other jobs work on the same run.
    refresh: Option<Instant>,
    /// `F.h5` as it was last read or written.
    seen: Option<Stamp>,
    retries: Retries,
    /// Whether launches are too short to be worth a file each.
    skips_parts: bool,
}

/// Results that hold a suite and no launches yet.
pub(super) fn blank(suite: &Suite, expansion: &Expansion, run: String) -> Result<Results> {
    let folder = std::env::current_dir()?.join(&suite.folder);
    let timeout = humantime::format_duration(suite.settings.timeout());
    let mut results = Results::default();
    results.provenance = Provenance::from([
        (RUN.to_owned(), run),
        (names::STARTED.to_owned(), provenance::now()),
        (FOLDER.to_owned(), folder.to_string_lossy().into_owned()),
        (TIMEOUT.to_owned(), timeout.to_string()),
    ]);
    suite.tags.stamp(&mut results);
    results.suite = suite.resolved();
    results.documents = suite.documents.clone();
    results.cases = expansion.cases.iter().cloned().collect();
    results.contrasts = expansion.contrasts.iter().cloned().collect();
    results.predictions = expansion.predictions.clone();
    Ok(results)
}

/// The suite that made these results, with its folder and timeout.
pub(crate) fn suite_of(results: &Results, path: &Path, harness: &Harness) -> Result<Suite> {
    let origin = format!("the suite in {}", path.display());
    ensure!(
        !results.suite.is_empty(),
        "{} holds no suite: it was imported, or merged from different suites",
        path.display()
    );
    let mut suite = Suite::parse(&results.suite, &origin, harness)?;
    let fact = |name| provenance::of_run(results, name);
    suite.folder = fact(FOLDER).unwrap_or_default().into();
    suite.settings.timeout = fact(TIMEOUT).map(crate::quantity::duration).transpose()?;
    suite.documents = results.documents.clone();
    suite.untrusted = Some(path.to_owned());
    Ok(suite)
}

impl Store {
    fn of(results: Results, path: Option<&Path>) -> Self {
        Self {
            stored: results
                .launches
                .iter()
                .map(|launch| launch.id.clone())
                .collect(),
            results,
            path: path.map(Path::to_owned),
            refresh: Some(Instant::now()),
            seen: path.and_then(Stamp::of),
            retries: Retries::default(),
            skips_parts: false,
        }
    }

    /// Starts a run, and claims its file at once.
    pub(crate) fn create(
        suite: &Suite,
        expansion: &Expansion,
        path: Option<&Path>,
        force: bool,
    ) -> Result<Self> {
        let results = blank(suite, expansion, provenance::unique_name())?;
        if let Some(path) = path {
            results::save(&results, path, force)?;
        }
        Ok(Self::of(results, path))
    }

    /// Goes on with the run in `path`, unless `suite` is not the one that it began with.
    pub(crate) fn resume(suite: &Suite, expansion: &Expansion, path: &Path) -> Result<Self> {
        let store = Self::open(path)?;
        let (old, new) = (store.results.suite.as_str(), suite.resolved());
        let same_cases = store.results.cases.len() == expansion.cases.len()
            && store
                .results
                .cases
                .iter()
                .all(|case| expansion.cases.contains(case));
        if old.parse::<toml::Table>().ok() != new.parse().ok() || !same_cases {
            let lines = old.lines().zip(new.lines());
            let change = lines.filter(|(old, new)| old != new).take(1);
            let change: String = change
                .map(|(old, new)| format!(" (`{old}` is now `{new}`)"))
                .collect();
            anyhow::bail!(
                "cannot resume {}: the suite has changed since it began{change}. \
                 Restore the suite, or give the new one another --out",
                path.display()
            );
        }
        let tags = suite.tags.check_resumed(&store.results);
        tags.with_context(|| format!("cannot resume {}", path.display()))?;
        Ok(store)
    }

    /// The run in `path`, to go on with.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let seen = Stamp::of(path);
        let store = Self {
            seen,
            ..Self::of(Self::read(path)?, Some(path))
        };
        let own = |launch: &Launch| launch.id.starts_with(store.run());
        ensure!(
            !store.run().is_empty() && store.results.launches.iter().all(own),
            "{} is not the file of one run: it was merged, imported, or made under your own launcher",
            path.display()
        );
        Ok(store)
    }

    /// The file's launches and those of its parts.
    pub(crate) fn read(path: &Path) -> Result<Results> {
        let folder = results::beside(path, PARTS);
        let unfinished = folder.exists();
        let identity = || path.metadata().map(|file| file.ino()).ok();
        let before = identity();
        let results = Self::read_once(path, &folder);
        // A run that has ended meanwhile has replaced the file, and taken the parts away.
        if unfinished && identity() != before {
            Self::read_once(path, &folder)
        } else {
            results
        }
    }

    fn read_once(path: &Path, folder: &Path) -> Result<Results> {
        let mut store = Self::of(Results::read(path)?, None);
        let mut parts: Vec<PathBuf> = match std::fs::read_dir(folder) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            entries => entries
                .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
                .with_context(|| format!("cannot list {}", folder.display()))?,
        };
        parts.sort();
        for part in parts {
            if store.lacks_part(&part) {
                store
                    .results
                    .launches
                    .extend(Results::read(&part)?.launches);
            }
        }
        retry::supersede(&mut store.results);
        Ok(store.results)
    }

    /// Stores the inputs' checksums, unless they are not those that the run has measured with.
    pub(crate) fn pin(&mut self, inputs: &Inputs) -> Result<()> {
        let checksums = self.check(inputs)?;
        if checksums.is_empty() {
            return Ok(());
        }
        self.results.provenance.extend(checksums);
        self.flush()
    }

    /// Refuses inputs that have changed, and returns the checksums that are not stored yet.
    pub(crate) fn check(&self, inputs: &Inputs) -> Result<Provenance> {
        let checksums = inputs.checksums_to_store(&self.results, self.refresh.is_none());
        let path = self.path().unwrap_or(Path::new("the run"));
        checksums.with_context(|| format!("cannot go on with {}", path.display()))
    }

    /// From here on, the cases that failed or were skipped in a stored launch count as missing.
    pub(crate) fn retry_failures(&mut self, expansion: &Expansion) {
        self.retries = Retries::of(&self.results, expansion);
    }

    /// Leaves of a launch's cases those that have yet to run, and says whether there are any.
    pub(super) fn lacks(&self, block: u32, shape: &LaunchShape, cases: &mut Vec<&Case>) -> bool {
        if self.has(block, shape) {
            cases.retain(|case| self.retries.has(block, case));
        }
        !cases.is_empty()
    }

    /// Whether this is a failure that is to be tried again.
    pub(super) fn retries(&self, block: u32, record: &Record) -> bool {
        record.status.is_failure() && self.retries.has(block, &record.case)
    }

    pub(super) fn hopeless(&self) -> HashSet<&Case> {
        self.retries.hopeless(&self.results)
    }

    /// Leaves `F.h5` alone, because other jobs add to the same run.
    pub(crate) fn share(&mut self) {
        self.refresh = None;
    }

    /// Only refreshes `F.h5`, so that a kill loses the launches since: at most as many as take a
    /// hundred times as long as writing the file.
    pub(super) fn skip_parts(&mut self) {
        self.skips_parts = true;
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(crate) fn run(&self) -> &str {
        self.results.provenance.get(RUN).map_or("", String::as_str)
    }

    fn launch_name(&self, block: u32, shape: &LaunchShape) -> String {
        format!("{}-{block:04}-{shape}", self.run())
    }

    /// The next launch of this block and shape, with no records yet.
    pub(super) fn launch(&self, block: u32, shape: &LaunchShape) -> Launch {
        let mut names = retry::attempts(self.launch_name(block, shape));
        let name = names.find(|name| !self.stored.contains(name));
        Launch::new(name.unwrap_or_default(), self.run(), block)
    }

    pub(crate) fn has(&self, block: u32, shape: &LaunchShape) -> bool {
        self.stored.contains(&self.launch_name(block, shape))
    }

    /// The folder of the parts, which is made if it is missing.
    pub(super) fn folder(&self) -> Result<Option<PathBuf>> {
        let make = |path: &PathBuf| {
            let folder = results::beside(path, PARTS);
            let made = std::fs::create_dir_all(&folder);
            made.with_context(|| format!("cannot make {}", folder.display()))?;
            Ok(folder)
        };
        self.path.as_ref().map(make).transpose()
    }

    /// When this returns, the launch is on the disk, unless parts are skipped.
    pub(super) fn add(&mut self, mut launch: Launch) -> Result<()> {
        let is_retry = retry::attempt(&launch) > 0;
        if is_retry && launch.records.is_empty() {
            return Ok(());
        } else if is_retry {
            retry::note_earlier_failures(&mut launch, &self.results);
        }
        let mut part = Results::default();
        let id = launch.id.clone();
        part.launches.push(launch);
        if let Some(folder) = self.folder()?.filter(|_| !self.skips_parts) {
            part.write(folder.join(format!("{id}.h5")), Overwrite::Yes)?;
        }
        self.stored.insert(id);
        self.results.launches.append(&mut part.launches);
        if is_retry {
            retry::supersede(&mut self.results);
        }
        if self.refresh.is_some_and(|due| due <= Instant::now()) {
            let start = Instant::now();
            self.flush()?;
            let share = if self.skips_parts {
                REFRESH_SHARE_WITHOUT_PARTS
            } else {
                REFRESH_SHARE
            };
            let pause = Duration::div_f64(start.elapsed(), share);
            self.refresh = Some(start + pause);
        }
        Ok(())
    }

    /// Brings `F.h5` up to date, unless the run is shared.
    pub(crate) fn flush(&mut self) -> Result<()> {
        inputs::hoist(&mut self.results);
        if let Some(path) = self.path.clone().filter(|_| self.refresh.is_some()) {
            self.take_in_changes(&path)?;
            self.results.write(&path, Overwrite::Yes)?;
            self.seen = Stamp::of(&path);
        }
        Ok(())
    }

    /// Where locks do not work, or reach only one node, another process may have replaced the file.
    fn take_in_changes(&mut self, path: &Path) -> Result<()> {
        if Stamp::of(path).is_none_or(|now| Some(now) == self.seen) {
            return Ok(());
        }
        let other = Self::of(Results::read(path)?, None);
        ensure!(
            other.run() == self.run(),
            "another run has replaced {}, and keeps it",
            path.display()
        );
        let launches = other.results.launches.into_iter();
        let added = launches.filter(|launch| self.stored.insert(launch.id.clone()));
        self.results.launches.extend(added);
        retry::supersede(&mut self.results);
        Ok(())
    }

    /// Ends a complete run: `F.h5` gets everything, and the parts go.
    pub(crate) fn close(&mut self) -> Result<()> {
        self.flush()?;
        let Some(path) = self.path.as_ref().filter(|_| self.refresh.is_some()) else {
            return Ok(());
        };
        // Whatever cannot be removed is in the file already, and is not read twice.
        let folder = results::beside(path, PARTS);
        for entry in std::fs::read_dir(&folder).into_iter().flatten().flatten() {
            // A job that retries failures may have stored a launch since the parts were read.
            if !self.lacks_part(&entry.path()) {
                let _ = std::fs::remove_file(entry.path())
                    .or_else(|_| std::fs::remove_dir_all(entry.path()));
            }
        }
        let _ = std::fs::remove_dir(folder);
        Ok(())
    }

    /// Whether this is a part of the run whose launch is not among the results.
    fn lacks_part(&self, part: &Path) -> bool {
        let name = part.file_name().unwrap_or_default().to_string_lossy();
        let own = |id: &&str| !self.run().is_empty() && id.starts_with(self.run());
        let id = name.strip_suffix(".h5").filter(own);
        id.is_some_and(|id| !self.stored.contains(id))
    }
}
