//! Models, data and the engine behind distributed training strategies.

pub mod data;
mod keyed;
pub mod model;
pub mod weights;
