//! The ranks' side of a launch.

use std::path::Path;
use std::sync::mpsc::Sender;

use anyhow::{Context, Result};
use dmlbench_collectives::{Communicator, run_threads};
use dmlbench_kernels::Choices;
use dmlbench_reports::{Case, Evidence, Status, names};
use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::alarm::{self, Alarm};
use super::job::{Entry, Event};
use super::placement::{Placement, Seat};
use super::share::Share;
use super::{Job, Journal, Outer, Steps, input, mpi};
use crate::workload::{Rank, Transport, WORKLOAD};
use crate::{Harness, output, provenance};

/// Is one process of the launch that the parent has described in the file `path`.
pub(crate) fn run_as_child(path: &Path, harness: &Harness) {
    let alarm = Alarm {
        supervised: true,
        process: Outer::detect().map_or(0, |outer| outer.rank),
    };
    alarm.catch_panics();
    alarm::follow_parent();
    let job = alarm.or_broken(Job::read(path));
    let body = |comm: &Communicator| {
        if job.shape.transport == Transport::Mpi {
            alarm.or_broken(Outer::expect_world(job.shape.ranks, comm.ranks()));
        }
        alarm.or_broken(job.hub.map_or(Ok(()), |hub| hub.call_roll(comm)));
        let journal = Journal::path(path);
        let mut append = |entry: Entry| Journal::append(&journal, &entry);
        run_cases(comm, &job, harness, alarm, Some(&journal), &mut append);
    };
    alarm.or_broken(match job.shape.transport {
        Transport::Mpi => mpi::run(job.hub.map(|hub| hub.rank), &mut |comm| body(comm)),
        _ => run_threads(job.shape.ranks, |comm| {
            body(comm);
            Ok(())
        })
        .map(drop)
        .map_err(Into::into),
    });
}

/// Is one rank of the user's own launch, whose job `job_for` makes from the number of ranks.
/// Only rank 0 gets the journal.
pub(crate) fn run_in_place(
    outer: Outer,
    harness: &Harness,
    job_for: &mut dyn FnMut(usize) -> Result<Job>,
) -> Result<Option<Journal>> {
    let alarm = Alarm {
        supervised: false,
        process: outer.rank,
    };
    alarm.catch_panics();
    outer.warn_of_missing_plugin();
    let mut journal = Journal::default();
    mpi::run(None, &mut |comm| {
        if let Err(error) = Outer::expect_world(outer.size.unwrap_or(comm.ranks()), comm.ranks()) {
            alarm.raise_once(Event::Broken(error.to_string()));
        }
        let job = alarm.or_broken(job_for(comm.ranks()));
        if let Err(error) = agree(comm, &job) {
            alarm.raise_once(Event::Broken(error.to_string()));
        }
        run_cases(comm, &job, harness, alarm, None, &mut |entry| {
            journal.add(entry);
            Ok(())
        });
    })?;
    Ok((!journal.records.is_empty()).then_some(journal))
}

/// Each rank has read its own command line and files, which may differ.
fn agree(comm: &Communicator, job: &Job) -> Result<()> {
    let count = format!("{} cases", job.cases.len());
    comm.agree("what to run", &count)?;
    for case in &job.cases {
        comm.agree("the case", &output::case(case))?;
    }
    let names = job.inputs.iter().map(input::Input::shown);
    comm.agree("the input files", &format!("[{}]", names.format(", ")))?;
    for input in &job.inputs {
        let what = format!("the SHA-256 of {}", input.shown());
        comm.agree(&what, &input.sha256)?;
    }
    Ok(())
}

/// Runs every case. Rank 0 passes each record to `keep` before the next case begins on any rank.
fn run_cases(
    comm: &Communicator,
    job: &Job,
    harness: &Harness,
    alarm: Alarm,
    journal: Option<&Path>,
    keep: &mut dyn FnMut(Entry) -> Result<()>,
) {
    let leader = comm.rank() == 0;
    let placement = alarm.or_broken(place(comm, job));
    let speaks = leader || job.shape.transport == Transport::Mpi;
    let runner = Runner {
        comm,
        job,
        harness,
        local_rank: placement.local_rank(comm.rank()),
        oversubscribed: placement.oversubscribed(),
        watchdog: speaks.then(|| alarm.watch(job.timeout)),
    };
    if leader {
        let mut facts = provenance::here();
        facts.extend(placement.facts());
        alarm.or_broken(keep(Entry::Facts(facts)));
    }
    let mut inputs = job.inputs.clone();
    for (index, case) in job.cases.iter().enumerate() {
        Alarm::enter(comm.rank(), output::case(case));
        if leader && alarm.supervised {
            alarm.or_broken(Event::Started(index).send().context("the parent is gone"));
        }
        alarm.or_broken(input::verify_before(&mut inputs, case));
        let steps = Steps {
            earlier: if index == 0 { &job.steps } else { &[] },
            journal,
            alarm,
        };
        let shares = runner
            .run(case, job.choices.get(index), steps)
            .unwrap_or_else(|error| match harness.workload_of(case) {
                // The only ranks that its user knows of are the command's own.
                Ok((_, keys)) if keys.are_commands => {
                    alarm.raise(Event::Ended(Status::Failed, format!("{error:#}")))
                }
                _ => alarm.fail(format_args!("{error:#}")),
            });
        alarm.or_broken(input::verify_after(&mut inputs, case));
        if let Some((record, facts)) = Share::join(shares, runner.oversubscribed) {
            alarm.or_broken(keep(Entry::Facts(facts)).and_then(|()| keep(Entry::Record(record))));
        }
    }
}

fn place(comm: &Communicator, job: &Job) -> Result<Placement> {
    let seats = comm.allgather_bytes(&encode(&Seat::here()?))?;
    let mut placement = Placement {
        seats: decode(&seats)?,
        threads: job.shape.threads,
    };
    if job.bind {
        placement
            .bind(comm.rank())
            .context("cannot bind a rank to its cores")?;
    }
    Ok(placement)
}

struct Runner<'a> {
    comm: &'a Communicator,
    job: &'a Job,
    harness: &'a Harness,
    local_rank: usize,
    oversubscribed: bool,
    watchdog: Option<Sender<()>>,
}

impl Runner<'_> {
    /// All ranks' shares on rank 0, and none elsewhere.
    fn run(&self, case: &Case, choices: Option<&Choices>, steps: Steps<'_>) -> Result<Vec<Share>> {
        self.comm.barrier()?;
        if let Some(watchdog) = &self.watchdog {
            watchdog.send(())?;
        }
        let (workload, keys) = self.harness.workload_of(case)?;
        // The gate's base binary may be older than a key, and must not run something else instead.
        let mut names = case
            .iter()
            .map(|(name, _)| name)
            .filter(|name| *name != WORKLOAD);
        names.try_for_each(|name| keys.lookup(name).map(drop))?;
        let case = keys.complete(case);
        let world = keys.world(&case)?;
        if world.transport == Transport::Simulated {
            let mut record = workload.simulate(&case, self.job.block.into())?;
            record.evidence = Evidence::Simulated;
            return Ok(vec![Share::new(record, None)]);
        }
        let mut comm = self.comm.clone();
        if let Some(link) = world.link {
            comm = comm.with_link(link)?;
        }
        if let Some(tuning) = world.read_tuning()? {
            comm.agree("the tuning table", &format!("{tuning:?}"))?;
            comm = comm.with_tuning(tuning);
        }
        let mut rank = Rank {
            comm: &comm,
            unthrottled: self.comm,
            world,
            block: self.job.block,
            local_rank: self.local_rank,
            oversubscribed: self.oversubscribed,
            steps,
            choices,
            opened: None,
        };
        let mut record = workload.run(&case, &mut rank)?;
        if let Some(reason) = comm.take_fallback() {
            record.notes.insert(names::FALLBACK.to_owned(), reason);
        }
        let share = Share::new(record, rank.opened.as_ref());
        decode(&self.comm.gather_bytes(0, &encode(&share))?)
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("every map has text for keys")
}

fn decode<T: DeserializeOwned>(messages: &[Vec<u8>]) -> Result<Vec<T>> {
    Ok(messages
        .iter()
        .map(|bytes| serde_json::from_slice(bytes))
        .try_collect()?)
}
