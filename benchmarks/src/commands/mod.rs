//! The commands: one module and one line each.

mod calibrate;
mod check;
mod collect;
mod collective;
mod compare;
mod completions;
mod doctor;
mod export;
mod fabric;
mod gate;
mod help;
mod hints;
mod history;
mod import;
mod init;
mod kernels;
mod keys;
mod map;
mod merge;
mod pack;
mod plan;
mod plot;
mod predict;
mod promise;
mod rank;
mod report;
mod reproduce;
mod requirements;
mod rerun;
mod resume;
mod run;
mod selection;
mod show;
mod status;
mod study;
mod submit;
mod time;
mod train;
mod tune;

use std::ffi::OsString;

use anyhow::Result;
use clap::ArgMatches;

use crate::exit::Exit;
use crate::{Harness, output};
use help::Job;

/// Each under its job, in the order of `--help`.
const COMMANDS: &[Entry] = &[
    entry::<run::Run>("run", Job::Measure),
    entry::<train::Train>("train", Job::Measure),
    entry::<collective::Collective>("collective", Job::Measure),
    entry::<kernels::Kernels>("kernels", Job::Measure),
    entry::<time::Time>("time", Job::Measure),
    entry::<tune::Tune>("tune", Job::Measure),
    entry::<show::Show>("show", Job::Read),
    entry::<report::Report>("report", Job::Read),
    entry::<export::Export>("export", Job::Read),
    entry::<plot::Plot>("plot", Job::Read),
    entry::<import::Import>("import", Job::Read),
    entry::<merge::Merge>("merge", Job::Read),
    entry::<plan::PlanArguments>("plan", Job::Plan),
    entry::<map::MapArguments>("map", Job::Plan),
    entry::<predict::Predict>("predict", Job::Plan),
    entry::<calibrate::Calibrate>("calibrate", Job::Plan),
    entry::<fabric::Survey>("fabric", Job::Accept),
    entry::<check::Check>("check", Job::Accept),
    entry::<gate::Gate>("gate", Job::Gate),
    entry::<compare::Compare>("compare", Job::Gate),
    entry::<history::History>("history", Job::Gate),
    entry::<reproduce::Reproduce>("reproduce", Job::Reproduce),
    entry::<study::RunStudy>("study", Job::Reproduce),
    entry::<rerun::Rerun>("rerun", Job::Reproduce),
    entry::<pack::Pack>("pack", Job::Reproduce),
    entry::<submit::Submit>("submit", Job::Campaign),
    entry::<status::Status>("status", Job::Campaign),
    entry::<collect::Collect>("collect", Job::Campaign),
    entry::<resume::Resume>("resume", Job::Campaign),
    entry::<doctor::Doctor>("doctor", Job::SetUp),
    entry::<init::Init>("init", Job::SetUp),
    entry::<keys::ListKeys>("keys", Job::SetUp),
    entry::<completions::Completions>("completions", Job::SetUp),
    entry::<rank::RankProcess>(crate::launch::RANK_COMMAND, Job::SetUp),
];

/// A command's arguments, which know how to run it.
trait Command: clap::Args {
    /// One line for the list of commands. Further paragraphs show in `--help`.
    const ABOUT: &str;
    /// Command lines that `--help` shows, one per line.
    const EXAMPLES: &str;
    /// Where the flags would not fit a screen: those that `-h` shows, each with a short help.
    const MAIN_FLAGS: &[(&str, &str)] = &[];

    /// Rewrites its arguments before they are parsed, to take another tool's too.
    fn translate(arguments: &[String]) -> Result<Vec<String>> {
        Ok(arguments.to_vec())
    }

    fn run(self, harness: &Harness) -> Result<Exit>;
}

struct Entry {
    name: &'static str,
    job: Job,
    about: &'static str,
    examples: &'static str,
    main_flags: &'static [(&'static str, &'static str)],
    define: fn(clap::Command) -> clap::Command,
    translate: fn(&[String]) -> Result<Vec<String>>,
    run: fn(&ArgMatches, &Harness) -> Result<Exit>,
}

const fn entry<C: Command>(name: &'static str, job: Job) -> Entry {
    Entry {
        name,
        job,
        about: C::ABOUT,
        examples: C::EXAMPLES,
        main_flags: C::MAIN_FLAGS,
        define: |command| help::describe(C::augment_args(command), C::ABOUT, C::EXAMPLES),
        translate: C::translate,
        run: |matches, harness| C::from_arg_matches(matches)?.run(harness),
    }
}

fn definition() -> clap::Command {
    program_of(COMMANDS.iter())
}

fn program_of(commands: impl Iterator<Item = &'static Entry>) -> clap::Command {
    let entries: Vec<_> = commands.collect();
    let define = |entry: &&Entry| (entry.define)(clap::Command::new(entry.name));
    let program = clap::Command::new("dmlbench")
        .about(
            "Which way of distributing this training is fastest here, by how much, and how surely?",
        )
        .version(crate::provenance::VERSION)
        .max_term_width(help::WIDTH)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(entries.iter().map(define));
    help::overview(
        program,
        &entries,
        "dmlbench run --out quick.h5\n\
         dmlbench report quick.h5 --out quick.html\n\
         dmlbench train --strategy data,pipeline --ranks 2",
    )
}

/// This process's arguments, in the words of their command.
fn arguments() -> Result<Vec<OsString>> {
    let mut all: Vec<OsString> = std::env::args_os().collect();
    let texts = all.iter().map(|word| Some(word.to_str()?.to_owned()));
    if let Some([_, name, given @ ..]) = texts.collect::<Option<Vec<_>>>().as_deref()
        && let Some(entry) = COMMANDS.iter().find(|entry| entry.name == name)
    {
        all.splice(2.., (entry.translate)(given)?.into_iter().map(Into::into));
    }
    Ok(all)
}

/// Ends a line that runs no command: with the help that it asks for, or with its mistake.
fn refuse(error: clap::Error, program: &clap::Command, arguments: &[OsString]) -> Result<Exit> {
    let words = arguments
        .iter()
        .map(|word| word.to_string_lossy().into_owned());
    let words: Vec<String> = words.collect();
    if error.use_stderr() {
        return Err(hints::improve(error, program, &words));
    }
    let is_named = |entry: &&Entry| words.get(1).is_some_and(|name| name == entry.name);
    match COMMANDS.iter().find(is_named) {
        Some(entry) if !entry.main_flags.is_empty() && words.iter().any(|word| word == "-h") => {
            output::print(help::brief(entry)).map(|()| Exit::Success)
        }
        _ => error.exit(),
    }
}

pub(crate) fn dispatch(harness: &Harness) -> Result<Exit> {
    let (mut program, arguments) = (definition(), arguments()?);
    let matches = match program.try_get_matches_from_mut(&arguments) {
        Ok(matches) => matches,
        Err(error) => return refuse(error, &program, &arguments),
    };
    let (name, matches) = matches.subcommand().expect("a command is required");
    let entry = COMMANDS.iter().find(|entry| entry.name == name);
    (entry.expect("clap knows no other commands").run)(matches, harness)
}

#[test]
fn the_command_line_is_well_formed() {
    definition().debug_assert();
}

#[test]
fn every_example_is_a_valid_command_line() {
    for example in COMMANDS.iter().flat_map(|entry| entry.examples.lines()) {
        let line = example.replace("\"$SLURM_ARRAY_TASK_ID\"", "0");
        let words = shlex::split(&line.replace(['(', ')'], " ")).unwrap();
        for command in words.split(|word| word == "&&" || word == ">") {
            if let Some(start) = command.iter().position(|word| word == "dmlbench")
                && let Err(error) = definition().try_get_matches_from(&command[start..])
            {
                panic!("{example}: {error}");
            }
        }
    }
}
