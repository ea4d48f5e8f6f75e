//! Handles on a device's queued work.

use std::time::{Duration, Instant};

use crate::cuda::{Event, Graph};
use crate::{Error, Result};

/// A moment in a device's queue, set by [`Device::mark`](crate::Device::mark):
/// a clock reading on the CPU, an event on a GPU. Setting it again reuses the event.
#[derive(Debug, Default)]
pub struct Mark(pub(crate) Moment);

#[derive(Debug, Default)]
pub(crate) enum Moment {
    #[default]
    Unset,
    Host(Instant),
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    Cuda(Event),
}

impl Mark {
    pub(crate) fn set_now(&mut self) {
        self.0 = Moment::Host(Instant::now());
    }

    /// Whether the work before the mark has ended. Never waits.
    pub fn is_reached(&self) -> Result<bool> {
        match &self.0 {
            Moment::Cuda(event) => event.is_reached(),
            Moment::Unset | Moment::Host(_) => Ok(true),
        }
    }

    /// Waits until the work before the mark has ended.
    pub fn wait(&self) -> Result<()> {
        match &self.0 {
            Moment::Cuda(event) => event.wait(),
            Moment::Unset | Moment::Host(_) => Ok(()),
        }
    }

    /// Waits for both marks, and gives the device's time from `earlier` to this one.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        match (&earlier.0, &self.0) {
            (Moment::Host(start), Moment::Host(end)) => Ok(end.saturating_duration_since(*start)),
            (Moment::Cuda(start), Moment::Cuda(end)) => end.since(start),
            _ => Err(Error::argument(
                "elapsed time",
                "both marks must be set, by one device",
            )),
        }
    }
}

/// What [`Device::replay`](crate::Device::replay) remembers of one body. Keep
/// one per body and device, and replace it when the body's arguments change.
#[derive(Debug, Default)]
pub struct Replay(#[cfg_attr(not(feature = "cuda"), allow(dead_code))] pub(crate) Recording);

#[derive(Debug, Default)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) enum Recording {
    #[default]
    Fresh,
    Tuned,
    Recorded(Graph),
}
