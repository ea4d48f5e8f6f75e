//! Sums the gradient over its holders at every step. A ring sends 2(P−1)/P of it from each.

use std::ops::Range;

use dmlbench_collectives::{Collective, Communicator, Request};

use super::{Context, Synchroniser};
use crate::Result;

pub(super) struct Allreduce {
    team: Communicator,
    collective: Collective,
    range: Range<usize>,
    in_flight: Option<Request>,
}

impl Allreduce {
    pub(super) fn new(team: Communicator, collective: Collective, range: Range<usize>) -> Self {
        Self {
            team,
            collective,
            range,
            in_flight: None,
        }
    }
}

impl Synchroniser for Allreduce {
    fn team(&self) -> &Communicator {
        &self.team
    }

    fn start(&mut self, context: &mut Context) -> Result<()> {
        let gradient = context
            .network
            .parameters
            .gradient
            .lease(self.range.clone())?;
        self.in_flight = Some(self.team.start(&self.collective, gradient)?);
        Ok(())
    }

    fn wait(&mut self, _context: &mut Context) -> Result<()> {
        if let Some(request) = self.in_flight.take() {
            self.team.wait(request)?;
        }
        Ok(())
    }

    fn apply(&mut self, context: &mut Context) -> Result<()> {
        Ok(context
            .network
            .parameters
            .descend(context.device, self.range.clone(), 1.0)?)
    }
}
