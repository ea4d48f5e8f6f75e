//! Statistics, the HDF5 results store, comparison and reports.
//!
//! [`Results`] holds raw samples and knows nothing of workloads. Everything else is derived from it.

mod model;

pub use model::{
    Better, Case, Combine, Contrast, ContrastKind, Evidence, Launch, Metric, Prediction,
    Provenance, Record, Results, Shape, Span, Status, Value, names,
};
