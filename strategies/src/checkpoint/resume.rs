//! Whether a training can go on from a checkpoint, and what is then left of it.

use super::{Run, open, tensor_names, verify};
use crate::data::Stamp;
use crate::error::require;
use crate::model::Objective;
use crate::plan::Grid;
use crate::spec::Start;
use crate::weights::tensors::{Cause, TensorFile, in_file};
use crate::{Result, Spec};

impl Spec {
    /// How many of `groups` replicas have a state of their own.
    pub(crate) fn distinct_replicas(&self, groups: usize) -> usize {
        let has_duals = self.model.objective() == Objective::DualCrossEntropy;
        if self.sync.replicas_differ() || has_duals {
            groups
        } else {
            1
        }
    }

    /// Reads all of the checkpoint to resume from, and refuses it if it has changed since it was
    /// written.
    pub(crate) fn verify_checkpoint(&self) -> Result<()> {
        match self.files.resumed() {
            Some(path) => Ok(in_file(path, || verify(path))?),
            None => Ok(()),
        }
    }

    /// Refuses other training data than those of the checkpoint that this resumes.
    pub(crate) fn check_resumed_data(&self, data: &Stamp) -> Result<()> {
        let Start::Checkpoint(path, Some(old)) = &self.files.start else {
            return Ok(());
        };
        let describe = |data: &Stamp| {
            let (source, rows, crc32) = (&data.source, data.rows, data.crc32);
            format!("{source:.200?} ({rows} rows, checksum {crc32:08x})")
        };
        require!(
            old.matches(data),
            "{}: it was written with the data {}, and can only be resumed on those, not on {}; \
             to go on with other data, use --save and --init",
            path.display(),
            describe(old),
            describe(data)
        );
        Ok(())
    }

    /// What is left of the run after its checkpoint.
    pub(crate) fn resumed(mut self, ranks: usize) -> Result<Self> {
        let Some(path) = self.files.resumed().cloned() else {
            return Ok(self);
        };
        let grid = Grid::new(&self, ranks)?;
        let run = in_file(&path, || {
            let (file, run) = open(&path)?;
            check(&file, &run, &self, grid.groups)?;
            Ok(run)
        })?;
        (self.steps.before, self.steps.timed) = (run.step, self.steps.timed - run.step);
        (self.hardware.choices, self.files.start) =
            (run.choices, Start::Checkpoint(path, run.data));
        let ranks_in_group = run
            .stage_ranks
            .iter()
            .fold(0_usize, |sum, &ranks| sum.saturating_add(ranks));
        let same_grid = (run.stage_ranks.len(), ranks_in_group) == (grid.stages, grid.width);
        if let Some(pipelines) = &mut self.parallelism.pipelines
            && same_grid
            && grid.is_timed
            && grid.chunks == 1
        {
            pipelines.cuts.get_or_insert(run.cuts);
            pipelines.replicas.get_or_insert(run.stage_ranks);
        }
        Ok(self)
    }
}

fn check(file: &TensorFile, run: &Run, spec: &Spec, groups: usize) -> Result<(), Cause> {
    let differences = [
        (
            !run.model.is_like(&spec.model),
            format!("--model {:.200}", run.model.to_string()),
        ),
        (
            run.sequence
                .is_some_and(|tokens| tokens != spec.data.sequence),
            format!("--sequence {}", run.sequence.unwrap_or(1)),
        ),
        (
            run.batch != spec.data.batch,
            format!("--batch {}", run.batch),
        ),
        (
            run.optimizer != spec.optimizer.kind,
            format!("--optimizer {}", run.optimizer),
        ),
        (run.seed != spec.seed, format!("--seed {}", run.seed)),
        (
            run.shuffle != spec.data.shuffle,
            if run.shuffle {
                "shuffling"
            } else {
                "--no-shuffle"
            }
            .into(),
        ),
    ];
    if let Some((_, setting)) = differences.iter().find(|(differs, _)| *differs) {
        return Err(format!("it was written with {setting}, and can only be resumed so").into());
    }
    if run.step >= spec.steps.timed {
        return Err(format!(
            "it is at step {}, so --steps, the total, must be more",
            run.step
        )
        .into());
    }
    let needs_duals = spec.model.objective() == Objective::DualCrossEntropy;
    if (run.replicas != 1 || needs_duals) && run.replicas != spec.distinct_replicas(groups) {
        let cause = format!(
            "it holds the states of {} replicas, and needs as many again under the same protocol",
            run.replicas
        );
        return Err(cause.into());
    }
    check_contents(file, run, spec.optimizer.state)
}

fn check_contents(file: &TensorFile, run: &Run, names: &[&str]) -> Result<(), Cause> {
    let bounds = [&[0], &run.cuts[..], &[run.model.depth()]].concat();
    if !bounds.is_sorted_by(|a, b| a < b)
        || run.stage_ranks.len() != run.cuts.len() + 1
        || run.stage_ranks.contains(&0)
    {
        return Err("its stages do not divide its model".into());
    }
    let whole = [run.model.parameters()];
    for replica in 0..run.replicas {
        for name in tensor_names(file, replica, names) {
            if file.shape(&name)? != whole {
                return Err("its tensors do not have the size of its model".into());
            }
        }
    }
    Ok(())
}
