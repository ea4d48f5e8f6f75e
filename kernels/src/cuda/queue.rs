//! A device's lanes, and the order between them.

use super::gpu::Gpu;
use super::lane::Lane;
use super::stream::{Event, Priority, Stream};
use super::tune::Context;
use crate::{Choices, Error, Result};

pub(super) const MAIN_LANE: usize = 0;
const SIDE_LANES: usize = 4;

/// The lanes, and which of them takes the next kernel.
pub(super) struct Queue {
    lanes: Vec<Lane>,
    pub(super) current: usize,
    /// The side lanes with work that the main lane has not waited for.
    forked: [bool; SIDE_LANES + 1],
    /// While a graph is being recorded, the events that it sets.
    pub(super) captured_events: Option<Vec<Event>>,
    pub(super) choices: Choices,
}

impl Queue {
    pub(super) fn new(gpu: &'static Gpu) -> Result<Self> {
        let mut lanes = vec![Lane::new(gpu, Priority::Main)?];
        for _ in 0..SIDE_LANES {
            lanes.push(Lane::new(gpu, Priority::Side)?);
        }
        Ok(Self {
            lanes,
            current: MAIN_LANE,
            forked: [false; SIDE_LANES + 1],
            captured_events: None,
            choices: Choices::new(),
        })
    }

    /// Moves to a side lane, behind the work queued so far. Returns the lane that was current.
    pub(super) fn fork(&mut self, lane: usize) -> Result<usize> {
        let side = 1 + lane % SIDE_LANES;
        self.lanes[side].stream.follow(self.stream()?)?;
        self.forked[side] = true;
        Ok(std::mem::replace(&mut self.current, side))
    }

    /// Makes the current lane wait for every side lane.
    pub(super) fn join(&mut self) -> Result<()> {
        for (side, _) in self
            .lanes
            .iter()
            .zip(self.forked)
            .filter(|&(_, forked)| forked)
        {
            self.stream()?.follow(&side.stream)?;
        }
        if self.current == MAIN_LANE {
            self.forked.fill(false);
        }
        Ok(())
    }

    pub(super) fn lane(&self) -> Result<&Lane> {
        let lane = &self.lanes[self.current];
        lane.stream.gpu.bind()?;
        Ok(lane)
    }

    pub(super) fn stream(&self) -> Result<&Stream> {
        Ok(&self.lane()?.stream)
    }

    pub(super) fn context(&mut self) -> Result<Context<'_>> {
        self.lane()?;
        Ok(Context {
            lane: &self.lanes[self.current],
            all_lanes: &self.lanes,
            capturing: self.captured_events.is_some(),
            choices: &mut self.choices,
        })
    }

    pub(super) fn refuse_in_graph(&self, what: &str) -> Result<()> {
        match self.captured_events {
            Some(_) => Err(Error::argument(
                "replay",
                format!("its body must not {what}"),
            )),
            None => Ok(()),
        }
    }
}
