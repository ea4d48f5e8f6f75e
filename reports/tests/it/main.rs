//! The crate as its users see it.

mod claims;
mod coverage;
mod export;
mod figures;
mod gate;
mod import;
mod import_logs;
mod import_measurements;
mod late_rank;
mod many_ranks;
mod merge;
mod report;
mod sequential;
mod store;
mod summary;
mod support;
