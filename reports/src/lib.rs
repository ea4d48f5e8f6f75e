//! Statistics, the HDF5 results store, comparison and reports.
//!
//! [`Results`] holds raw samples and knows nothing of workloads. [`Summary`] derives estimates,
//! speedups and warnings from it, and everything else is built on those two.

mod claim;
mod error;
mod export;
mod gate;
mod import;
mod merge;
mod model;
mod plot;
mod report;
mod stats;
mod store;
mod summary;
mod table;
mod timeline;
pub mod units;

pub use claim::{Check, Claim, ClaimVerdict, Criterion, Figure, Finding};
pub use error::Error;
pub use export::{Format, export};
pub use gate::{Change, Comparison, Decision, Gate, Verdict, compare};
pub use import::{ImportOptions, import};
pub use model::{
    Better, Case, Combine, Contrast, ContrastKind, Evidence, Launch, Metric, Prediction,
    Provenance, Record, Results, Shape, Span, Status, Value, names,
};
pub use report::{Page, Report, SvgFile};
pub use stats::Estimate;
pub use store::{FORMAT_VERSION, Overwrite, write_atomically};
pub use summary::{Outcome, Row, Summary, Warning};
pub use table::{Table, printable};
