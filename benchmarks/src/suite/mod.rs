//! Suites: what to measure, as a TOML file or a command line says it.

mod acceptance;
mod effect;
mod expansion;
mod files;
mod flags;
mod parse;
mod settings;
mod source;
mod text;
mod write;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use dmlbench_reports::{Case, ContrastKind, Value};
use indexmap::IndexMap;

pub(crate) use acceptance::ClusterSize;
pub(crate) use expansion::Expansion;
pub(crate) use files::{Files, NamedFile};
pub(crate) use flags::Flags;
pub(crate) use parse::suite as from_entries;
pub(crate) use settings::{MOST_LAUNCHES, Settings, Share};
pub(crate) use source::{Entries, Node, Source};
pub(crate) use text::read_text;

use crate::closing::Line;
use crate::cluster::ClusterFile;
use crate::slurm::Resources;
use crate::tags::Tags;
use crate::{Harness, results};

/// The most cases that one suite may expand to.
pub(crate) const MOST_CASES: usize = 100_000;
/// The key that names a cluster file, or one of the suite's own clusters.
const CLUSTER: &str = "cluster";

/// The suite of `dmlbench run` without a file.
const QUICK: &str = include_str!("../../suites/quick.toml");

/// Experiments, and how often to repeat them. `docs/suites.md` describes the TOML form.
#[derive(Clone, Debug, Default)]
pub(crate) struct Suite {
    pub(crate) name: String,
    pub(crate) settings: Settings,
    pub(crate) experiments: Vec<Experiment>,
    /// Model descriptions, by the name that the key `model` may use.
    pub(crate) models: IndexMap<String, String>,
    /// The texts of cluster files, by the name that the key `cluster` may use.
    pub(crate) clusters: IndexMap<String, String>,
    pub(crate) slurm: Resources,
    pub(crate) has_slurm_table: bool,
    /// Where relative paths start.
    pub(crate) folder: PathBuf,
    /// Texts to store with the results, by name.
    pub(crate) documents: IndexMap<String, String>,
    pub(crate) tags: Tags,
    /// The results file that it came from, until the user allows that file's commands.
    pub(crate) untrusted: Option<PathBuf>,
}

/// A matrix of cases of one workload.
#[derive(Clone, Debug, Default)]
pub(crate) struct Experiment {
    /// Its file and line, for messages.
    pub(crate) origin: Option<String>,
    pub(crate) workload: String,
    pub(crate) matrix: Matrix,
    /// Alternatives, each of which is crossed with the matrix.
    pub(crate) variants: Vec<Matrix>,
    pub(crate) exclude: Vec<Matrix>,
    /// The keys to replace in a case to get its baseline.
    pub(crate) baseline: Option<Case>,
    pub(crate) scaling: Option<Scaling>,
    /// The metric whose ratio is the speedup, if not `time`.
    pub(crate) metric: Option<String>,
    /// The keys that came from `[defaults]` or from a command, and need not suit this experiment.
    pub(crate) inherited: HashSet<String>,
    /// Whether it was made from a case, so that nobody wrote a key that has no effect.
    pub(crate) is_derived: bool,
}

/// Keys with the values to sweep.
#[derive(Clone, Debug, Default)]
pub(crate) struct Matrix {
    pub(crate) axes: IndexMap<String, Vec<Value>>,
    /// The time that the simulator expects, in seconds.
    pub(crate) predicted: Option<f64>,
}

/// How the work changes with the ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Scaling {
    /// The work stays the same
    Strong,
    /// The work is per rank
    Weak,
}

impl From<Scaling> for ContrastKind {
    fn from(scaling: Scaling) -> Self {
        match scaling {
            Scaling::Strong => Self::StrongScaling,
            Scaling::Weak => Self::WeakScaling,
        }
    }
}

/// A built-in suite. Without MPI, the ring stands in for the library's algorithm.
pub(crate) fn for_this_build(suite: &str) -> String {
    if cfg!(feature = "mpi") {
        suite.to_owned()
    } else {
        suite.replace(r#""mpi""#, r#""ring""#)
    }
}

impl Suite {
    /// Reads a suite file. Its relative paths start from its own folder.
    pub(crate) fn read(path: &Path, harness: &Harness) -> Result<Self> {
        ensure!(
            !(path.is_file() && results::is_results_file(path)),
            "{} holds results, not a suite. To print them, to finish their run, or to repeat it:\n  {}",
            path.display(),
            ["show", "resume", "rerun"]
                .map(|command| Line::new(command).files([path]).to_string())
                .join("\n  ")
        );
        let text = read_text(path, "suite")?;
        let mut suite = Self::parse(&text, &path.display().to_string(), harness)?;
        suite.folder = path.parent().unwrap_or(path).to_owned();
        Ok(suite)
    }

    pub(crate) fn read_or_quick(path: Option<&Path>, harness: &Harness) -> Result<Self> {
        match path {
            Some(path) => Self::read(path, harness),
            None => Self::parse(&for_this_build(QUICK), "the quick suite", harness),
        }
    }

    /// Parses the text of a suite. Messages call it `origin`.
    pub(crate) fn parse(text: &str, origin: &str, harness: &Harness) -> Result<Self> {
        let source = Source { origin, text };
        parse::suite(&source, source.node(&source.parse()?).entries()?, harness)
    }

    /// The suite of one experiment.
    pub(crate) fn of(experiment: Experiment, settings: Settings) -> Self {
        Self {
            name: experiment.workload.clone(),
            settings,
            experiments: vec![experiment],
            ..Self::default()
        }
    }

    /// The name, cut down to what is safe in a file's or a job's name.
    pub(crate) fn file_name(&self) -> String {
        let words = self
            .name
            .split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let mut name = words
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join("-");
        name.truncate(60);
        if name.is_empty() {
            "suite".to_owned()
        } else {
            name
        }
    }

    /// Takes in the cluster files that it names, so that its results can be repeated without them.
    pub(crate) fn embed_clusters(&mut self) {
        for experiment in &self.experiments {
            let matrices = experiment.variants.iter().chain([&experiment.matrix]);
            let swept = matrices.filter_map(|matrix| matrix.axes.get(CLUSTER));
            let baseline = experiment
                .baseline
                .as_ref()
                .and_then(|keys| keys.get(CLUSTER));
            for name in swept.flatten().chain(baseline).map(Value::to_string) {
                // A case that needs a faulty file reports it when it is checked.
                if !self.clusters.contains_key(&name)
                    && let Ok(file) =
                        ClusterFile::choose(Some(&self.folder.join(&name)), None, None)
                {
                    self.clusters.insert(name, file.to_string());
                }
            }
        }
    }

    /// The case as its workload takes it: with named models spelled out and paths located.
    pub(crate) fn spell_out(&self, case: &Case, keys: &crate::Keys) -> Case {
        let mut case = case.clone();
        if let Some(Value::Text(name)) = case.get("model")
            && let Some(description) = self.models.get(name)
        {
            case.set("model", description.as_str());
        }
        let cluster = case
            .get(CLUSTER)
            .and_then(|name| self.clusters.get(&name.to_string()));
        keys.locate(&mut case, &self.folder);
        if let Some(text) = cluster {
            case.set(CLUSTER, text.as_str());
        }
        case
    }
}
