//! One of the planner's options: as a row of its ranking, as flags, and in a suite.

use clap::ValueEnum;
use dmlbench_kernels::Place;
use dmlbench_reports::{Case, Value, units};
use dmlbench_strategies::PerStage;
use dmlbench_strategies::plan::Method;
use dmlbench_strategies::simulation::{Candidate, Cluster};
use itertools::Itertools;

use crate::output;
use crate::suite::{Experiment, Matrix, Settings, Suite};

pub(super) const HEADER: [&str; 13] = [
    "",
    "step",
    "nodes",
    "ranks",
    "strategy",
    "groups",
    "cuts",
    "microbatches",
    "instances",
    "algo",
    "sfb layers",
    "memory",
    "bottleneck",
];

const LONGEST_CUTS: usize = 12;
/// The least telling first.
pub(super) const DISPENSABLE: [&str; 6] = [
    "instances",
    "nodes",
    "algo",
    "memory",
    "microbatches",
    "cuts",
];

/// The best option, as a sentence.
pub(super) fn answer(best: &Candidate) -> String {
    let groups = best
        .options
        .groups
        .map(|groups| format!(" in {}", units::count(groups, "group")));
    format!(
        "Use {} on {}{}{}: a step takes {} (simulated; {}).",
        best.options.strategy,
        units::count(best.ranks, "rank"),
        groups.unwrap_or_default(),
        if best.uses_factors() {
            ", with sufficient factors"
        } else {
            ""
        },
        units::quantity(best.seconds, "s"),
        bottleneck(best)
    )
}

pub(super) fn row(place: usize, candidate: &Candidate, cluster: &Cluster) -> Vec<String> {
    let Candidate {
        options,
        plan,
        ranks,
        ..
    } = candidate;
    let (stages, microbatches) = (plan.layout.groups[0].stages.len(), plan.layout.microbatches);
    let mut cuts = options.cuts.as_ref().map(slashed).unwrap_or_default();
    cuts.extend(
        options
            .replicas
            .iter()
            .map(|replicas| format!(" on {}", slashed(replicas))),
    );
    if cuts.len() > LONGEST_CUTS {
        cuts = units::count(stages, "stage");
    }
    let factored = plan
        .buckets
        .iter()
        .rev()
        .filter(|bucket| bucket.method == Method::Factors);
    let estimated = if candidate.in_full { "" } else { "~" };
    vec![
        place.to_string(),
        format!("{estimated}{}", units::quantity(candidate.seconds, "s")),
        ranks.div_ceil(cluster.topology.ranks_per_node).to_string(),
        ranks.to_string(),
        options.strategy.to_string(),
        plan.layout.groups.len().to_string(),
        cuts,
        microbatches.to_string(),
        plan.schedule
            .live(0, stages, microbatches)
            .min(if stages > 1 { microbatches } else { 1 })
            .to_string(),
        candidate
            .synchronises()
            .then_some(options.algo)
            .iter()
            .join(""),
        output::ranges(factored.map(|bucket| bucket.layers.start)),
        units::quantity(candidate.memory, "B"),
        bottleneck(candidate),
    ]
}

/// The largest share of the step, on the rank that the others wait for.
fn bottleneck(candidate: &Candidate) -> String {
    let step = candidate.critical;
    let parts = [
        ("compute", step.compute),
        ("communication", step.communication),
        ("pipeline waits", step.waiting),
        ("input", step.input),
    ];
    let (name, seconds) = parts
        .into_iter()
        .fold(parts[0], |a, b| if b.1 > a.1 { b } else { a });
    format!("{name} {:.0}%", 100.0 * seconds / step.total)
}

fn slashed(numbers: &PerStage) -> String {
    numbers.0.iter().join("/")
}

/// The keys of `train` that make this option.
pub(in crate::commands) fn keys(candidate: &Candidate, cluster: &Cluster) -> Case {
    let Candidate {
        options,
        plan,
        ranks,
        ..
    } = candidate;
    let (per_node, microbatches) = (cluster.topology.ranks_per_node, plan.layout.microbatches);
    let staged = options.strategy.has_stages();
    let schedule = options.schedule.to_possible_value().filter(|_| staged);
    let keys: [(&str, Option<Value>); 11] = [
        ("strategy", Some(options.strategy.to_string().into())),
        ("ranks", Some((*ranks).into())),
        (
            "ranks-per-node",
            (*ranks > per_node).then(|| per_node.into()),
        ),
        (
            "device",
            (cluster.topology.place != Place::Host).then(|| "cuda".into()),
        ),
        ("groups", options.groups.map(Into::into)),
        (
            "cuts",
            options.cuts.as_ref().map(|cuts| slashed(cuts).into()),
        ),
        (
            "replicas",
            options
                .replicas
                .as_ref()
                .map(|replicas| slashed(replicas).into()),
        ),
        (
            "microbatches",
            (staged || microbatches > 1).then(|| microbatches.into()),
        ),
        (
            "schedule",
            schedule.map(|schedule| schedule.get_name().into()),
        ),
        (
            "algo",
            candidate.synchronises().then(|| options.algo.name().into()),
        ),
        ("sfb", candidate.uses_factors().then(|| "auto".into())),
    ];
    keys.into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect()
}

/// A suite that measures `chosen`, each with its prediction.
pub(in crate::commands) fn suite(
    (command, order): (&str, &str),
    job: &Case,
    chosen: &[(Case, f64)],
) -> String {
    let matrix = |case: &Case, predicted| Matrix {
        axes: case
            .iter()
            .map(|(key, value)| (key.to_owned(), vec![value.clone()]))
            .collect(),
        predicted,
    };
    let variant = |(keys, seconds): &(Case, f64)| matrix(keys, Some((seconds * 1e6).round() / 1e6));
    let experiment = Experiment {
        workload: "train".to_owned(),
        matrix: matrix(&job.clone().with("eval-every", 0), None),
        variants: chosen.iter().map(variant).collect(),
        ..Experiment::default()
    };
    let mut suite = Suite::of(experiment, Settings::default());
    suite.name = command.to_owned();
    let title = format!(
        "# From `dmlbench {command}`, {order}. `predicted` is the simulated step in seconds."
    );
    format!("{title}\n{}", suite.resolved())
}
