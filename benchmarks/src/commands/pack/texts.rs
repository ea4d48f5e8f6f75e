//! The two scripts and the README of an artifact.

use anyhow::Result;
use dmlbench_reports::{Table, printable};

use super::inputs::Experiment;
use super::{FIGURES, Figure, INPUTS, RESULTS, SUITE};
use crate::shell;

pub(super) const METHODS: &str = "methods.txt";
const AGAIN: &str = "rerun.h5";

/// Both scripts work from any folder, and with any binary that `DMLBENCH` names.
const PREAMBLE: &str = r#"set -eu
dmlbench=$(command -v "${DMLBENCH:-dmlbench}") || {
    echo "error: dmlbench is not on the PATH; install it, or set DMLBENCH to its path" >&2
    exit 2
}
case $dmlbench in /*) ;; *) dmlbench=$PWD/$dmlbench ;; esac
here=$(cd "$(dirname "$0")" && pwd)
"#;

pub(super) fn redraw(figures: &[Figure]) -> Result<String> {
    let mut plots = String::new();
    for Figure(words) in figures {
        plots += &format!("\"$dmlbench\" plot \"$results\" {}\n", shell::join(words)?);
    }
    Ok(format!(
        r#"#!/bin/sh
# Usage: redraw.sh [RESULTS.h5 [FOLDER]]
# Writes the figures, tables and report: of the packed results into {FIGURES}/, and of any other
# file NAME.h5 into NAME-figures/.
{PREAMBLE}results=${{1:-$here/{RESULTS}}}
case $results in /*) ;; *) results=$PWD/$results ;; esac
folder=${{results%.h5}}-figures
[ "$#" -gt 0 ] || folder=$here/{FIGURES}
folder=${{2:-$folder}}
[ -f "$results" ] || {{
    echo "error: there is no $results" >&2
    exit 2
}}
mkdir -p "$folder"
cd "$folder"

{plots}"$dmlbench" export "$results" --format latex --out tables.tex --force
"$dmlbench" export "$results" --format csv --out estimates.csv --force
"$dmlbench" export "$results" --format methods --out {METHODS} --force
# From beside the results, so that the page names no folder of this machine.
page=$PWD/report.html
cd "$(dirname "$results")"
"$dmlbench" report --out "$page" -- "$(basename "$results")"
echo "The figures are in $folder"
"#
    ))
}

pub(super) fn run(experiment: &Experiment) -> Result<String> {
    let folder = shell::quote(&experiment.folder)?;
    let folders = shell::join(&experiment.output_folders)?;
    let absent = experiment.inputs.iter().filter(|one| one.absence.is_some());
    let needs = absent.map(|input| Ok(format!("need {}\n", shell::quote(&input.place)?)));
    let needs = match needs.collect::<Result<String>>()? {
        none if none.is_empty() => none,
        needs => format!(
            r#"need() {{
    [ -e "$1" ] && return
    printf 'error: the input %s is not packed; README.md says what to put there\n' "$1" >&2
    exit 2
}}
{needs}"#
        ),
    };
    let command = match experiment.is_rewritten {
        true => format!("cp {SUITE} {folder}/.{SUITE}\n\"$dmlbench\" run {folder}/.{SUITE}"),
        false => format!("\"$dmlbench\" rerun {RESULTS} --folder {folder}"),
    };
    Ok(format!(
        r#"#!/bin/sh
# Usage: run.sh [FLAGS]
# Measures everything again into {AGAIN}, and draws that. The flags go to dmlbench: --dry-run lists
# the cases, --launches 2 is quick, and --force replaces an earlier {AGAIN}.
{PREAMBLE}cd "$here"
mkdir -p {folders}
{needs}{command} --out {AGAIN} "$@"
case " $* " in *" --dry-run "*) exit ;; esac
DMLBENCH=$dmlbench sh redraw.sh {AGAIN}
"#
    ))
}

pub(super) fn readme(name: &str, methods: &str, experiment: Option<&Experiment>) -> String {
    let mut text = format!(
        "# {}\n\nAn experiment of dmlbench, packed by version {}. The scripts need `dmlbench` on \
         the `PATH`, or its path in `DMLBENCH`.\n\n```sh\n\
         sha256sum -c SHA256SUMS   # before anything is redrawn\n\
         ./redraw.sh               # from the packed results, into {FIGURES}/\n",
        printable(name),
        crate::provenance::VERSION
    );
    if let Some(experiment) = experiment {
        let flag = match experiment.has_commands && !experiment.is_rewritten {
            true => "--allow-commands",
            false => "",
        };
        text += &format!("./run.sh {flag:16} # measures again, into {AGAIN} and rerun-figures/\n");
    }
    text += &format!(
        "```\n\n`{RESULTS}` holds every raw sample, with its provenance; \
         `dmlbench export {RESULTS} --format samples` writes them as CSV. "
    );
    text += &experiment.map_or_else(
        || "It was imported, or merged from different suites, so it cannot be run again.\n".into(),
        about_running,
    );
    let methods = textwrap::indent(&textwrap::fill(methods.trim(), 96), "    ");
    format!("{text}\n## Method\n\n{methods}\n")
}

fn about_running(experiment: &Experiment) -> String {
    let mut text = format!("`{SUITE}` says what was run. ");
    text += &match experiment.is_rewritten {
        true => format!(
            "Its absolute paths were moved under `{INPUTS}/`, so the new cases name their files \
             otherwise than the packed ones.\n"
        ),
        false => format!(
            "`dmlbench compare {RESULTS} {AGAIN}` holds a new run against the packed one.\n"
        ),
    };
    if experiment.has_commands {
        text += &format!("\nThe suite runs shell commands. Read them in `{SUITE}` first.\n");
    }
    if !experiment.inputs.is_empty() {
        let mut table = Table::default();
        table.header = ["input", "place", "packed", "SHA-256"]
            .map(str::to_owned)
            .into();
        table.rows.extend(experiment.inputs.iter().map(|input| {
            let packed = input.absence.as_ref().map_or("yes", |_| "no: put it there");
            let place = input.place.display().to_string();
            vec![
                input.name.clone(),
                place,
                packed.to_owned(),
                input.sha256.clone(),
            ]
        }));
        text += &format!(
            "\n## Inputs\n\n{}\nThe checksum of an input in several files is that of all of them, \
             one after another.\n",
            table.markdown()
        );
    }
    text
}
