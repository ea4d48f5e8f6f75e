//! `dmlbench pack`.

mod inputs;
mod texts;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use clap::{Args, FromArgMatches};
use dmlbench_reports::{Overwrite, printable, units, write_atomically};
use flate2::Compression;
use flate2::write::GzEncoder;
use itertools::Itertools;

use self::inputs::Experiment;
use super::Command;
use super::plot::Plot;
use crate::exit::Exit;
use crate::launch::sha256;
use crate::{Harness, campaign, output, quantity, results};

/// The names of an artifact's parts.
const RESULTS: &str = "results.h5";
const SUITE: &str = "suite.toml";
const INPUTS: &str = "inputs";
const FIGURES: &str = "figures";

#[derive(clap::Args)]
pub(super) struct Pack {
    /// The results
    #[arg(value_name = "F.h5")]
    file: PathBuf,
    /// The archive to write [default: F-artifact.tar.gz]
    #[arg(long, value_name = "F.tar.gz")]
    out: Option<PathBuf>,
    /// Replace that file
    #[arg(long)]
    force: bool,
    /// The flags of `dmlbench plot` for one figure of the paper; repeat for more
    #[arg(long, value_name = "'FLAGS'", allow_hyphen_values = true)]
    plot: Vec<String>,
    /// Also pack this file or folder, such as a timed command's script; repeat for more
    #[arg(long, value_name = "PATH")]
    include: Vec<PathBuf>,
    /// A larger input is only listed, with its checksum
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = quantity::size)]
    max_input: u64,
    /// Where the suite's relative paths start [default: as then, if that exists, else here]
    #[arg(long, value_name = "PATH")]
    folder: Option<PathBuf>,
}

/// The words after `dmlbench plot F.h5` that draw one figure.
struct Figure(Vec<String>);

impl Command for Pack {
    const ABOUT: &str = "Pack results as a paper's artifact\n\n\
        The archive holds the results, the suite, its inputs or their checksums, the figures and \
        tables, and two scripts: run.sh measures it all again, and redraw.sh redraws it.";
    const EXAMPLES: &str = "dmlbench pack runs.h5 --out artifact.tar.gz\n\
        dmlbench pack runs.h5 --plot '--x ranks --y speedup --by strategy --out scaling.pdf'\n\
        dmlbench pack timed.h5 --include train.py";

    fn run(self, harness: &Harness) -> Result<Exit> {
        let stem = self.file.file_stem().unwrap_or_default().display();
        let out = self.out.clone();
        let out = out.unwrap_or_else(|| format!("{stem}-artifact.tar.gz").into());
        let name = out.file_name().unwrap_or_default().to_string_lossy();
        let name = name.strip_suffix(".tar.gz").or(name.strip_suffix(".tgz"));
        let name = name.filter(|name| !["", ".", ".."].contains(name));
        let name = name
            .with_context(|| format!("cannot pack {}: end its name with .tar.gz", out.display()))?;
        results::check_free(&out, self.force)?;
        results::check_apart(&out, std::slice::from_ref(&self.file))?;
        let figures = self.figures()?;
        let results = results::open(&self.file)?;
        ensure!(
            !results.launches.is_empty(),
            "{} holds no launch yet; `dmlbench resume` runs them",
            self.file.display()
        );
        let experiment = Experiment::of(&results, &self, harness)?;

        let stage = tempfile::tempdir().context("cannot make a temporary folder")?;
        let stage = stage.path();
        results.write(stage.join(RESULTS), Overwrite::No)?;
        put(stage, "redraw.sh", &texts::redraw(&figures)?)?;
        if let Some(experiment) = &experiment {
            put(stage, SUITE, &experiment.suite)?;
            put(stage, "run.sh", &texts::run(experiment)?)?;
        }
        redraw(stage)?;
        let methods = fs::read_to_string(stage.join(FIGURES).join(texts::METHODS))?;
        let readme = texts::readme(name, &methods, experiment.as_ref());
        put(stage, "README.md", &readme)?;

        let mut members = inputs::files_under(stage, Path::new(""))?;
        members.extend(experiment.iter().flat_map(|one| one.members.clone()));
        put(stage, "SHA256SUMS", &checksums(&members)?)?;
        members.push(("SHA256SUMS".into(), stage.join("SHA256SUMS")));
        write_atomically(&out, Overwrite::Yes, &|file| {
            archive(file, Path::new(name), &members)
        })?;

        for warning in experiment.iter().flat_map(Experiment::warnings) {
            output::note(format_args!("warning: {warning}"));
        }
        let scripts = match experiment {
            Some(_) => "./run.sh measures it again, and ./redraw.sh redraws it",
            None => "./redraw.sh redraws it; it has no suite to run again",
        };
        output::print(format_args!(
            "Wrote {}: {}, {}. Unpacked, {scripts}\n",
            out.display(),
            units::count(members.len(), "file"),
            units::quantity(out.metadata()?.len() as f64, "B"),
        ))?;
        Ok(Exit::Success)
    }
}

impl Pack {
    /// Checks the flags of each `--plot`, which may also be pasted as the whole command.
    fn figures(&self) -> Result<Vec<Figure>> {
        let figure = |text: &String| {
            let mut words = shlex::split(text).context("a quote is not closed")?;
            if words.starts_with(&["dmlbench", "plot"].map(str::to_owned)) {
                words.drain(..2);
            }
            let own = self.file.canonicalize().ok();
            words.retain(|word| own.is_none() || Path::new(word).canonicalize().ok() != own);
            let line = ["plot", RESULTS].into_iter();
            let line = line.chain(words.iter().map(String::as_str));
            let matches = Plot::augment_args(clap::Command::new("plot").disable_help_flag(true))
                .try_get_matches_from(line)
                .map_err(|error| {
                    let text = error.to_string();
                    let cause = text.lines().next().unwrap_or_default();
                    anyhow::anyhow!("{}", cause.trim_start_matches("error: "))
                })?;
            let Plot { out, files, .. } = Plot::from_arg_matches(&matches)?;
            ensure!(
                files.len() == 1,
                "an artifact holds one results file; `dmlbench merge` pools several"
            );
            ensure!(
                out.file_name() == Some(out.as_os_str()),
                "give --out a name without a folder; it goes into {FIGURES}/"
            );
            Ok((out, Figure(words)))
        };
        let checked = self
            .plot
            .iter()
            .map(|text| figure(text).with_context(|| format!("--plot '{}'", printable(text))));
        let (names, figures): (Vec<_>, Vec<_>) = checked.collect::<Result<_>>()?;
        ensure!(
            names.iter().all_unique(),
            "two figures have one name; give each --plot an --out of its own"
        );
        Ok(figures)
    }
}

fn put(stage: &Path, name: &str, text: &str) -> io::Result<()> {
    let mode = if name.ends_with(".sh") { 0o755 } else { 0o644 };
    fs::write(stage.join(name), text)?;
    fs::set_permissions(stage.join(name), fs::Permissions::from_mode(mode))
}

/// The artifact's own script draws what is packed, which proves that it works.
fn redraw(stage: &Path) -> Result<()> {
    let ended = std::process::Command::new("sh")
        .arg("redraw.sh")
        .current_dir(stage)
        .env("DMLBENCH", campaign::this_binary()?)
        .stdin(Stdio::null())
        .output()
        .context("cannot start sh")?;
    let said = String::from_utf8_lossy(&ended.stderr);
    let error = said.rsplit_once("error: ").map_or(&*said, |(_, end)| end);
    ensure!(
        ended.status.success(),
        "cannot draw the figures: {}",
        error.trim()
    );
    let warnings = said.lines().filter(|line| line.starts_with("warning: "));
    warnings.unique().for_each(output::note);
    Ok(())
}

/// As `sha256sum` writes them, which marks a line whose name it has escaped.
fn checksums(members: &[(PathBuf, PathBuf)]) -> Result<String> {
    let line = |(name, source): &(PathBuf, PathBuf)| {
        let name = name.to_string_lossy();
        let escaped = name.replace('\\', r"\\").replace('\n', r"\n");
        let mark = if escaped == name { "" } else { "\\" };
        let sum = sha256(std::slice::from_ref(source))?;
        Ok(format!("{mark}{sum}  {escaped}\n"))
    };
    members.iter().map(line).collect()
}

/// The archive names no owner and no time of the files.
fn archive(file: &Path, top: &Path, members: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    let mut archive =
        tar::Builder::new(GzEncoder::new(File::create(file)?, Compression::default()));
    archive.mode(tar::HeaderMode::Deterministic);
    for (name, source) in members {
        archive.append_path_with_name(source, top.join(name))?;
    }
    archive.into_inner()?.finish().map(drop)
}
