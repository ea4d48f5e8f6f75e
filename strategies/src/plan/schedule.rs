//! The order in which a stage takes its microbatches forward and backward.
//!
//! With K equal stages and m microbatches, GPipe (Huang et al. 2019) and 1F1B both idle for
//! (K−1)/(m+K−1) of a step; stage s keeps m and min(m, K−s) microbatches alive.
//! PipeDream (Narayanan et al. 2019) never flushes, and pays with stale weights.

/// A pipeline schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Schedule {
    /// All forward passes, then all backward passes
    #[value(name = "gpipe")]
    GPipe,
    /// One forward, one backward: GPipe's result and bubble in less memory
    #[value(name = "1f1b")]
    OneForwardOneBackward,
    /// 1F1B with no flush between steps; a backward pass uses its forward pass's stashed weights
    #[value(name = "pipedream")]
    PipeDream,
}

/// One turn of a stage. Microbatches count from the step's first, and on into later steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// The forward pass of a microbatch.
    Forward(usize),
    /// The backward pass of a microbatch.
    Backward(usize),
}

impl Schedule {
    /// Whether the pipeline empties at the end of every step.
    pub(crate) fn flushes(self) -> bool {
        self != Self::PipeDream
    }

    /// The most microbatches that are between their forward and backward pass at once.
    #[doc(hidden)]
    pub fn live(self, stage: usize, stages: usize, microbatches: usize) -> usize {
        match self {
            Self::GPipe => microbatches,
            Self::OneForwardOneBackward => microbatches.min(stages - stage),
            Self::PipeDream => stages - stage,
        }
    }

    /// How many forward passes of later steps a stage has made when a step ends.
    pub(crate) fn lead(self, stage: usize, stages: usize) -> usize {
        if self.flushes() {
            0
        } else {
            stages - stage - 1
        }
    }

    /// The turns of one step, for a stage that has already made its [`lead`](Self::lead).
    pub(crate) fn turns(self, stage: usize, stages: usize, microbatches: usize) -> Vec<Turn> {
        let ahead = self.live(stage, stages, microbatches) - 1;
        let lead = self.lead(stage, stages);
        let mut turns: Vec<Turn> = (lead..ahead).map(Turn::Forward).collect();
        for microbatch in 0..microbatches {
            if microbatch + ahead < microbatches + lead {
                turns.push(Turn::Forward(microbatch + ahead));
            }
            turns.push(Turn::Backward(microbatch));
        }
        turns
    }
}
