//! Each group descends on its own samples, and every k steps the groups average their weights.
//! That sends 1/k of an allreduce in a step. Momentum stays with its group.

use std::ops::Range;

use dmlbench_collectives::{Collective, Communicator};

use super::allreduce::Allreduce;
use super::{Context, Synchroniser, Teams};
use crate::Result;
use crate::engine::Rank;
use crate::plan::{Bucket, Plan};

pub(super) struct Periodic {
    /// Among the replicas of a stage, which are one model and must not drift.
    within_group: Option<Allreduce>,
    team: Communicator,
    average: Collective,
    range: Range<usize>,
    period: usize,
    /// The steps before a checkpoint that this run resumes.
    first_step: usize,
    /// Turns a share of the global batch's mean gradient into the mean over the group's samples.
    scale: f32,
}

impl Periodic {
    pub(super) fn new(
        this: &Rank,
        plan: &Plan,
        bucket: &Bucket,
        range: Range<usize>,
        teams: &mut Teams,
    ) -> Result<Self> {
        let position = plan.layout.position(this.comm.rank());
        let group = &plan.layout.groups[position.expect("servers do not average weights").group];
        let replicas: Vec<usize> = group.holders(bucket.layers.start).collect();
        let sum = bucket.collective(this.options);
        let mut within_group = None;
        if replicas.len() > 1 {
            within_group = Some(Allreduce::new(teams.of(&replicas)?, sum, range.clone()));
        }
        Ok(Self {
            within_group,
            team: teams.of(&bucket.members)?,
            average: sum.average(),
            range,
            period: this.options.sync_every,
            first_step: this.options.first_step,
            scale: plan.layout.batch() as f32 / group.rows.len() as f32,
        })
    }

    fn average(&self, context: &mut Context) -> Result<()> {
        context.communicate(|network| {
            let mut weights = network.parameters.weights.lease(self.range.clone())?;
            Ok(self.team.run(&self.average, weights.span_mut())?)
        })?;
        Ok(context
            .network
            .parameters
            .weights_changed(context.device, self.range.clone())?)
    }
}

impl Synchroniser for Periodic {
    fn team(&self) -> &Communicator {
        &self.team
    }

    fn start(&mut self, context: &mut Context) -> Result<()> {
        self.within_group
            .as_mut()
            .map_or(Ok(()), |sum| sum.start(context))
    }

    fn wait(&mut self, context: &mut Context) -> Result<()> {
        self.within_group
            .as_mut()
            .map_or(Ok(()), |sum| sum.wait(context))
    }

    fn apply(&mut self, context: &mut Context) -> Result<()> {
        context
            .network
            .parameters
            .descend(context.device, self.range.clone(), self.scale)?;
        if (self.first_step + context.step + 1).is_multiple_of(self.period) {
            self.average(context)?;
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        if !(self.first_step + context.step).is_multiple_of(self.period) {
            self.average(context)?;
        }
        Ok(())
    }
}
