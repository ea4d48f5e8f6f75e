//! The built-in workloads: one module and one line each.

mod probe;
pub(crate) mod train;

use crate::Workload;

pub(crate) fn built_in() -> Vec<Box<dyn Workload>> {
    vec![
        // In the order in which `dmlbench keys` lists them.
        Box::new(train::Train),
        Box::new(probe::Probe),
    ]
}
