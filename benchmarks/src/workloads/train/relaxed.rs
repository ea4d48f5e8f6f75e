//! The keys and metrics of relaxed consistency.

use dmlbench_reports::{Better, Combine, Metric};
use dmlbench_strategies::{Options, Outcome, Protocol, Sfb, Topology};

/// The keys that this protocol ignores, so that one sweep can cover several protocols.
pub(super) fn unused_keys(options: &Options) -> Vec<&'static str> {
    let (consistency, protocol) = (&options.consistency, options.consistency.protocol);
    let gossips = protocol.is_gossip();
    let has_graph = gossips || options.factor_choice() != Sfb::Off;
    let has_degree = matches!(
        consistency.graph,
        Some(Topology::Expander | Topology::Successors)
    );
    let used = [
        ("algo", !gossips && !protocol.is_served()),
        (
            "staleness",
            matches!(protocol, Protocol::Collective | Protocol::Server),
        ),
        ("read-my-writes", consistency.staleness > 0),
        ("graph", has_graph),
        ("degree", has_graph && has_degree),
        ("patience", protocol == Protocol::Agnostic),
        ("tolerate", protocol == Protocol::GradientCoding),
        ("coupons", protocol == Protocol::Coupons),
        ("priority", consistency.bandwidth_cap.is_some()),
    ];
    used.into_iter()
        .filter_map(|(key, used)| (!used).then_some(key))
        .collect()
}

/// Whether steps are so unlike, or workers so far apart, that only the mean step means anything.
pub(super) fn is_uneven(options: &Options) -> bool {
    let consistency = &options.consistency;
    consistency.protocol != Protocol::Collective
        || consistency.staleness > 0
        || options.sync_every > 1
        || options.checkpoint_every.is_some()
        || options.straggler_probability.is_some()
}

pub(super) fn metrics(outcome: &Outcome, rank: usize) -> Vec<Metric> {
    let seen = &outcome.observations;
    let mut metrics = Vec::new();
    if !seen.staleness.is_empty() {
        let steps = seen.staleness.iter().map(|&steps| steps as f64).collect();
        metrics.push(Metric::new("staleness", "1", vec![steps]).distribution());
    }
    for (&name, &count) in &seen.counts {
        metrics.push(Metric::scalar(name, "1", count as f64).over_ranks(Combine::Sum));
    }
    for (&name, &value) in seen.figures.iter().filter(|_| rank == 0) {
        let higher = matches!(name, "spectral_gap" | "dual_objective");
        metrics.push(Metric::scalar(name, "1", value).better(if higher {
            Better::Higher
        } else {
            Better::Lower
        }));
    }
    if let Some(bytes) = seen.served {
        metrics.push(Metric::scalar(
            "server_bytes",
            "B",
            bytes as f64 / outcome.steps.len() as f64,
        ));
    }
    metrics
}
