//! One launch of a campaign, which goes on in fresh processes after a case has failed.

use std::path::PathBuf;

use anyhow::Result;
use dmlbench_kernels::DeviceKind;
use dmlbench_reports::{Case, Evidence, Launch, Record, Status, names, printable};
use itertools::Itertools;

use super::progress::Progress;
use super::{Campaign, Contender};
use crate::launch::{self, Hub, Interrupted, Job, Step};
use crate::workload::LaunchShape;
use crate::workloads::fabric;
use crate::{Transport, output, provenance, slurm};

impl Campaign<'_> {
    pub(super) fn job(&self, block: u32, shape: &LaunchShape, cases: &[&Case]) -> Result<Job> {
        let spell_out = |case: &&Case| {
            Ok(self
                .suite
                .spell_out(case, self.harness.workload_of(case)?.1))
        };
        Ok(Job {
            shape: shape.clone(),
            cases: cases.iter().map(spell_out).collect::<Result<_>>()?,
            block,
            timeout: self.timeout,
            bind: self.launcher.is_local(shape),
            choices: Vec::new(),
            inputs: self.inputs.0.clone(),
            hub: None,
            steps: Vec::new(),
        })
    }

    /// Runs the cases in fresh processes, and again in others for those after a failed one.
    pub(super) fn launch(
        &self,
        contender: &Contender,
        block: u32,
        shape: &LaunchShape,
        cases: &[&Case],
        progress: &mut Progress,
    ) -> Result<Launch> {
        let hopeless = contender.store.hopeless();
        let cases = cases
            .iter()
            .copied()
            .filter(|case| !hopeless.contains(case))
            .collect_vec();
        let scratch = match contender.store.folder()? {
            Some(folder) => folder,
            None if self.launcher.is_local(shape) => std::env::temp_dir(),
            // Other nodes do not see this one's temporary folder.
            None => PathBuf::from("."),
        };
        let mut launch = contender.store.launch(block, shape);
        self.describe(&mut launch, self.launcher.describe(shape));
        let (mut steps, mut failed_starts) = (Vec::new(), 0);
        while launch.records.len() < cases.len() {
            let (rest, hubs) = self.next_job(shape, &cases[launch.records.len()..]);
            let mut job = self.job(block, shape, rest)?;
            job.hub = hubs.get(failed_starts).copied().flatten();
            job.steps = std::mem::take(&mut steps);
            if shape.device == DeviceKind::Cuda {
                let tuned = self.inherited.clone().with(&contender.store.results);
                job.choices = rest.iter().map(|case| tuned.of(case)).collect();
            }
            let mut command = self.launcher.command(shape, &contender.binary);
            if self.quick_start
                && shape.transport == Transport::Mpi
                && self.launcher.is_local(shape)
            {
                launch::skip_absent_fabrics(&mut command);
            }
            let mut started = |index: usize| {
                rest.get(index)
                    .into_iter()
                    .for_each(|case| progress.show(case))
            };
            let ending = match launch::supervise(command, &job, &scratch, &mut started) {
                Err(error) if failed_starts + 1 < hubs.len() && !error.is::<Interrupted>() => {
                    progress.tell(format!("{error:#}; starting again around another rank"));
                    (steps, failed_starts) = (job.steps, failed_starts + 1);
                    continue;
                }
                ending => ending?,
            };
            progress.relay(ending.chatter);
            launch.provenance.extend(ending.journal.provenance);
            let mut records = ending.journal.records;
            if let Some((status, message)) = ending.failure {
                let case = rest[records.len()];
                let earlier = if records.is_empty() {
                    job.steps
                } else {
                    Vec::new()
                };
                // The case's own timeout is for all its steps.
                let known = Step::after_loss([earlier, ending.journal.steps].concat(), &message);
                if let Some(known) = known.filter(|_| status == Status::Failed) {
                    progress.tell(format!(
                        "{}; going on in fresh processes",
                        printable(&message)
                    ));
                    steps = known;
                } else {
                    progress.warn(format!("error: {}: {message}", output::case(case)));
                    records.push(failed(case, shape, status, message));
                }
            }
            launch.records.extend(named(records, rest));
        }
        Ok(launch)
    }

    /// The first of these cases, which share processes, and the hubs that those may start around.
    /// A survey of several nodes has processes of its own, which start even if a pair is dead.
    fn next_job<'c>(
        &self,
        shape: &LaunchShape,
        cases: &'c [&'c Case],
    ) -> (&'c [&'c Case], Vec<Option<Hub>>) {
        let patience =
            |case: &Case| fabric::patience(case).filter(|_| !self.launcher.is_local(shape));
        match patience(cases[0]) {
            Some(patience) => (&cases[..1], Hub::candidates(shape.ranks, patience)),
            None => {
                let others = cases.iter().take_while(|case| patience(case).is_none());
                (&cases[..others.count()], Vec::new())
            }
        }
    }

    pub(super) fn describe(&self, launch: &mut Launch, launcher: String) {
        let seed = self.suite.settings.order_seed().to_string();
        let facts = [
            (names::STARTED, provenance::now()),
            (provenance::SEED, seed),
            ("launcher", launcher),
        ];
        launch
            .provenance
            .extend(facts.map(|(name, value)| (name.to_owned(), value)));
        // Where mpirun stands in for srun, the ranks do not see the job's variables.
        if slurm::in_allocation() {
            let facts = provenance::here().into_iter();
            let job = facts.filter(|(name, _)| name.starts_with("SLURM_"));
            launch.provenance.extend(job);
        }
    }
}

/// The records under their cases as the suite wrote them, not as the ranks were given them.
pub(super) fn named(records: Vec<Record>, cases: &[&Case]) -> impl Iterator<Item = Record> {
    records.into_iter().zip(cases).map(|(mut record, case)| {
        record.case = (*case).clone();
        record
    })
}

fn failed(case: &Case, shape: &LaunchShape, status: Status, message: String) -> Record {
    let evidence = match (shape.transport, case.get("link")) {
        (Transport::Simulated, _) => Evidence::Simulated,
        (_, Some(_)) => Evidence::Emulated,
        (_, None) => Evidence::Measured,
    };
    Record::new(case.clone(), evidence).ended(status, message)
}
