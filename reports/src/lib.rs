//! Statistics, the HDF5 results store, comparison and reports.
//!
//! [`Results`] holds raw samples and knows nothing of workloads. [`Summary`] derives estimates,
//! speedups and warnings from it, and everything else is built on those two.
//!
//! ```no_run
//! use dmlbench_reports::{Results, Summary};
//!
//! let summary = Summary::of(&Results::read("quick.h5")?);
//! for row in summary.rows().filter(|row| row.metric == "speedup") {
//!     println!("{}: {} ({})", row.case, row.show(), row.evidence);
//! }
//! # Ok::<(), dmlbench_reports::Error>(())
//! ```

#[doc(hidden)]
pub mod check;
mod claim;
mod error;
mod export;
#[doc(hidden)]
pub mod fabric;
mod gate;
mod history;
mod import;
mod label;
mod merge;
mod model;
#[doc(hidden)]
pub mod plot;
mod report;
mod statement;
mod stats;
mod store;
mod summary;
mod table;
mod tags;
mod timeline;
#[doc(hidden)]
pub mod units;

pub use error::Error;
pub use export::{ExportOptions, Format, export};
pub use gate::{Change, Comparison, Decision, Gate, Verdict, compare};
pub use import::{ImportOptions, import};
pub use model::{
    Better, Case, Combine, Contrast, ContrastKind, Evidence, Launch, Metric, Prediction,
    Provenance, Record, Results, Shape, Span, Status, Value, names,
};
pub use report::{Page, Report, SvgFile};
pub use stats::Estimate;
pub use store::{FORMAT_VERSION, Overwrite};
pub use summary::{Outcome, Row, Summary, Warning};

// What only the `dmlbench` binary needs.
#[doc(hidden)]
pub use {
    claim::{
        Check, Claim, ClaimVerdict, Condition, Criterion, Figure, Finding, Size, Stopping, Sweep,
    },
    export::inert,
    gate::Pairing,
    history::{Findings, History, is_incidental},
    import::{Imported, SEPARATORS, import_each, parse_date, sheet_rows},
    model::Slowest,
    plot::{Mark, Tile, TileMap},
    report::{Conclusion, Source, UNFINISHED_SURVEY},
    statement::Statement,
    stats::MoreLaunches,
    store::write_atomically,
    table::{Table, printable},
};
