//! Predicts a transformer's step on a cluster of NVIDIA GPUs, from the engine's lists.
//!
//! A [`Job`] is lowered once into a [`Step`]: one rank's list for each stage, with its distinct
//! kernels and collectives set apart. A [`GpuCluster`] then prices it in microseconds, which is
//! what lets [`fit()`] try hundreds of constants on hundreds of runs, and [`search()`] try layouts.

mod cluster;
mod constants;
mod contest;
mod fit;
mod job;
mod kernels;
mod least_squares;
mod memory;
mod presets;
mod search;
mod shortlist;
mod sizes;
mod software;
mod split;
mod step;
#[cfg(test)]
mod tests;
mod timing;
mod walk;

pub use cluster::GpuCluster;
pub use constants::{Constant, Unit};
pub use contest::{Recut, contest};
pub use fit::{Evidence, Fitted, MOST_FITTED, MeasuredMemory, TimedCall, fit};
pub use job::Job;
pub use memory::Memory;
pub use presets::{PRESETS, Preset};
pub use search::{Choices, Priced, Ranking, search};
pub use sizes::Sizes;
pub use software::{Arithmetic, Attention, Placement, Software};
pub use split::Split;
pub use step::Step;
pub use timing::{Part, Parts, Timing};
