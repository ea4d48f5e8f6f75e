//! The time of a step, its parts, and how sure it is.

use std::ops::{Index, IndexMut};

use strum::{EnumCount, VariantArray};

use super::{Constant, GpuCluster};

/// Time spent on the host and on communication is so many times as hard to predict as kernels'.
const UNSTEADY: f64 = 4.0;

/// What a GPU spends a step on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumCount, VariantArray, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    /// Dense layers' matrix products.
    Products,
    Attention,
    /// Norms, activations, residuals and the loss.
    #[strum(to_string = "other kernels")]
    Elementwise,
    /// Clipping and updates.
    Optimizer,
    /// Idle until the host has launched.
    #[strum(to_string = "waiting for the host")]
    Host,
    /// Only what no kernel hides.
    #[strum(to_string = "tensor-parallel collectives")]
    TensorParallel,
    /// Only what no kernel hides.
    #[strum(to_string = "data-parallel collectives")]
    DataParallel,
    /// To other stages.
    #[strum(to_string = "sends")]
    Transfers,
    /// All meet in every step, and no two are equally fast.
    #[strum(to_string = "the slowest GPU")]
    Stragglers,
    /// Idle until another stage delivers, or ends.
    #[strum(to_string = "the pipeline's bubble")]
    Bubble,
}

/// Seconds, by [`Part`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Parts([f64; Part::COUNT]);

impl Parts {
    pub(super) fn add(&mut self, other: &Self, times: f64) {
        (self.0.iter_mut().zip(other.0)).for_each(|(own, other)| *own += times * other);
    }

    pub(super) fn busy(&self) -> f64 {
        self.0.iter().sum::<f64>() - self[Part::Bubble]
    }
}

impl Index<Part> for Parts {
    type Output = f64;

    fn index(&self, part: Part) -> &f64 {
        &self.0[part as usize]
    }
}

impl IndexMut<Part> for Parts {
    fn index_mut(&mut self, part: Part) -> &mut f64 {
        &mut self.0[part as usize]
    }
}

/// The price of a step.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub seconds: f64,
    /// On the busiest stage. They add up to `seconds`.
    pub parts: Parts,
    /// What one more microbatch would add, before stragglers.
    pub(super) period: f64,
}

impl Timing {
    /// Its error, against that of a step of nothing but kernels.
    pub(super) fn doubt(&self) -> f64 {
        let waits = [
            Part::Host,
            Part::TensorParallel,
            Part::DataParallel,
            Part::Transfers,
        ];
        let waiting: f64 = waits.into_iter().map(|part| self.parts[part]).sum();
        1.0 + (UNSTEADY - 1.0) * waiting / self.seconds
    }

    /// The true time is within this share of it, nine times in ten.
    pub fn error(&self, cluster: &GpuCluster) -> f64 {
        (cluster[Constant::StepError].ln_1p() * self.doubt()).exp_m1()
    }
}
