//! `dmlbench report`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use dmlbench_collectives::Link;
use dmlbench_reports::plot::render;
use dmlbench_reports::{self as reports, MoreLaunches, Overwrite, Results, write_atomically};
use itertools::Itertools;

use super::Command;
use super::promise::Promise;
use super::requirements::RequirementFlags;
use super::selection::Selection;
use crate::closing::{Closing, Line, Next, Whence, place_of};
use crate::exit::Exit;
use crate::{Harness, output, results};

#[derive(clap::Args)]
pub(super) struct Report {
    /// The results; a case that is in several files gets a trend
    #[arg(value_name = "F.h5", required = true)]
    files: Vec<PathBuf>,
    /// The page to write
    #[arg(long, value_name = "F.html", default_value = "report.html")]
    out: PathBuf,
    /// Replace that file even if it is not an earlier report
    #[arg(long)]
    force: bool,
    /// The page's heading [default: from the files' names]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Also save each figure in this folder
    #[arg(long, value_name = "FOLDER")]
    figures: Option<PathBuf>,
    /// As svg, pdf or png
    #[arg(
        long,
        value_name = "FORMAT",
        default_value = "svg",
        requires = "figures"
    )]
    figure_format: render::Format,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    requirements: RequirementFlags,
}

impl Command for Report {
    const ABOUT: &str = "Write results as one HTML page that works offline";
    const EXAMPLES: &str = "dmlbench report quick.h5 --out quick.html\n\
        dmlbench report nightly/*.h5 --only workload=train --figures figures\n\
        dmlbench report acceptance.h5 --requirements site.toml";

    fn run(self, harness: &Harness) -> Result<Exit> {
        // A report can be made again, so an earlier one is replaced. Anything else may be precious.
        let force = self.force || reports::Page::is_at(&self.out);
        results::check_free(&self.out, force)?;
        results::check_apart(&self.out, &self.files)?;
        self.check_name()?;

        let contract = self.requirements.read(&self.selection)?;
        ensure!(
            contract.requirements.is_empty() || self.files.len() == 1,
            "requirements are held against one file; `dmlbench merge` pools several"
        );

        let mut report = reports::Report::new(self.title());
        let mut last = Results::default();
        for file in &self.files {
            let results = self.selection.open(file, harness)?.0;
            report.add(file.display().to_string(), &results);
            let line_rate = contract.line_rate.or_else(|| emulated_rate(&results));
            report.hold_against(contract.judge(&results)?, line_rate);
            last = results;
        }
        let page = report.finish();
        write(&self.out, &page.html)?;
        if let Some(folder) = &self.figures {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
            for figure in &page.figures {
                let name =
                    Path::new(&figure.file_name).with_extension(self.figure_format.to_string());
                super::plot::save(&figure.svg, &folder.join(name))?;
            }
        }
        if let Some(doubt) = &page.doubt_of_order {
            output::note(format_args!("warning: {doubt}"));
        }
        let closing = Closing {
            next: self.next(&last, page.conclusion.more),
            statements: page.conclusion.statements,
            place: place_of("report", &self.out),
        };
        closing.print().map(|()| Exit::Success)
    }
}

impl Report {
    /// Refuses a name that promises another format than HTML.
    fn check_name(&self) -> Result<()> {
        match Promise::of(&self.out) {
            None | Some(Promise::Page) => Ok(()),
            Some(other) => bail!(
                "a report is HTML, so end its name with .html. {}",
                other.advice(&self.files[0], &self.out)
            ),
        }
    }

    fn next(&self, last: &Results, more: Option<MoreLaunches>) -> Next {
        let export = |file: &Path| {
            let line = Line::new("export").files([file]).set("--format", "csv");
            Next::new("for the figures as a table", line)
        };
        match &self.files[..] {
            [only] => Next::after(last, more, Whence::read(only), export),
            files => export(&files[files.len() - 1]),
        }
    }

    fn title(&self) -> String {
        let name = self.files[0].file_stem().unwrap_or_default().display();
        self.title
            .clone()
            .unwrap_or_else(|| match self.files.len() {
                1 => format!("dmlbench: {name}"),
                count => format!("dmlbench: {name} and {} more", count - 1),
            })
    }
}

/// The rate of `--link`, if all cases that have one have the same.
fn emulated_rate(results: &Results) -> Option<f64> {
    let links = results.cases.iter().filter_map(|case| case.get("link"));
    let link = links.dedup().exactly_one().ok()?;
    Some(link.to_string().parse::<Link>().ok()?.bandwidth)
}

fn write(path: &Path, text: &str) -> Result<()> {
    Ok(write_atomically(path, Overwrite::Yes, &|temporary| {
        fs::write(temporary, text)
    })?)
}
