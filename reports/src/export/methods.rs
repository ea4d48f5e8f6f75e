//! A paper's paragraph on its method. It says only what the file records.

use indexmap::IndexSet;
use itertools::Itertools;

use super::chosen;
use crate::history::Origin;
use crate::plot::series::{project, stated_keys};
use crate::plot::words::keys_in_field_terms;
use crate::statement::listed_in_full;
use crate::summary::{Observation, shared_names};
use crate::table::{Keys, group_by, show_case, show_value};
use crate::{
    Combine, ContrastKind, Error, Evidence, Metric, Outcome, Results, Row, Summary, names,
    printable, units,
};

/// A list with more values than this is told by its ends.
const MOST_LISTED: usize = 6;
/// Keys that a reader asks for, even at their defaults.
const TOLD_DEFAULTS: [&str; 4] = ["data", "optimizer", "precision", "dtype"];
/// Facts of the provenance, and the words that go before each.
const SOFTWARE: [(&str, &str); 6] = [
    ("kernel", "Linux "),
    ("mpi", ""),
    ("cuda", "CUDA "),
    ("cublaslt", "cuBLASLt "),
    ("cudnn", "cuDNN "),
    ("build", "a build by "),
];
/// The beginnings of the names of recorded variables that steer a library.
const STEERING: [&str; 5] = ["OMPI_", "MPIR_", "UCX_", "FI_", "NCCL_"];

/// The chosen cases of a file.
struct Experiment<'a> {
    summary: &'a Summary,
    origin: Origin,
    observed: Vec<Observation<'a>>,
}

pub(super) fn paragraph(results: &Results, summary: &Summary) -> Result<String, Error> {
    let observed = chosen(results, summary).flatten().collect_vec();
    if observed.is_empty() {
        return Err(Error::Request(
            "nothing has run yet, so there is no method to tell".to_owned(),
        ));
    }
    // What other launches ran on is no part of this method.
    let launches = observed
        .iter()
        .map(|(launch, _)| launch)
        .unique_by(|one| &one.id);
    let mut own = Results::default();
    for launch in launches {
        let mut facts = crate::Launch::new("", "", 0);
        facts.provenance = results.provenance.clone();
        facts.provenance.extend(launch.provenance.clone());
        own.launches.push(facts);
    }
    let experiment = Experiment {
        summary,
        origin: Origin::new(String::new(), &own),
        observed,
    };
    let sentences = [
        experiment.tool(),
        experiment.machine(),
        experiment.cases(),
        experiment.repeats(),
        experiment.estimates(),
        experiment.ratios(),
        experiment.caveats(),
    ];
    Ok(printable(&sentences.concat().join(" ")))
}

impl Experiment<'_> {
    fn fact(&self, name: &str) -> Option<String> {
        let values = self.origin.facts.get(name)?.iter();
        let known = values.filter(|value| !["", "unknown"].contains(&value.as_str()));
        Some(known.map(|value| value.trim()).join(" or ")).filter(|text| !text.is_empty())
    }

    fn has(&self, evidence: Evidence) -> bool {
        let mut records = self.observed.iter();
        records.any(|(_, record)| record.evidence == evidence)
    }

    /// The launches in which this program ran real code.
    fn real(&self) -> impl Iterator<Item = &Observation<'_>> {
        let observed = self.observed.iter();
        observed.filter(|(_, record)| record.evidence < Evidence::Simulated)
    }

    fn tool(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        let is_real = self.real().next().is_some();
        if is_real || self.has(Evidence::Simulated) {
            let verb = if is_real { "ran" } else { "simulated" };
            let version = self.fact("version").map(|number| format!(" {number}"));
            let commit = self
                .fact(names::COMMIT)
                .map(|hash| match hash.split_at_checked(40) {
                    Some((hash, rest)) if !hash.contains(' ') => {
                        format!(" (commit {hash:.10}{rest})")
                    }
                    _ => format!(" (commit {hash})"),
                });
            let date = self
                .origin
                .date()
                .map(|date| format!(", starting on {date}"));
            let details: String = [version, commit, date].into_iter().flatten().collect();
            sentences.push(format!("We {verb} the experiments with dmlbench{details}."));
        }
        if self.has(Evidence::Imported) {
            let tool = self.fact("tool").map(|tool| format!(" ({tool})"));
            sentences.push(format!(
                "{} were measured by another tool{}, and imported into dmlbench from its output.",
                if sentences.is_empty() {
                    "The figures"
                } else {
                    "Some figures"
                },
                tool.unwrap_or_default()
            ));
        }
        sentences
    }

    /// A simulation's figures do not depend on the machine that computed them.
    fn machine(&self) -> Vec<String> {
        let mut records = self.observed.iter();
        if records.all(|(_, record)| record.evidence == Evidence::Simulated) {
            return Vec::new();
        }
        let hosts = self.origin.facts.get(names::HOSTS).into_iter().flatten();
        let nodes = units::counts(hosts.map(|list| list.split(',').count()), "node");
        let memory = self.fact("memory").and_then(|text| {
            let kibibytes: f64 = text.strip_suffix(" kB")?.parse().ok()?;
            Some(format!(
                "{} of memory",
                units::quantity(1024.0 * kibibytes, "B")
            ))
        });
        let count = self.fact("cpus_online").and_then(|list| {
            let last: usize = list.strip_prefix("0-")?.parse().ok()?;
            Some(format!(" ({} hardware threads)", last.checked_add(1)?))
        });
        let parts = [
            (self.fact(names::CPU))
                .map(|cpu| format!("the CPU {cpu}{}", count.unwrap_or_default())),
            self.fact(names::GPU).map(|gpu| format!("the GPU {gpu}")),
            memory,
        ];
        let hardware = match (nodes, listed_in_full(parts.into_iter().flatten())) {
            (None, parts) if parts.is_empty() => "The hardware was not recorded.".to_owned(),
            (None, parts) => format!("They ran with {parts}."),
            (Some(nodes), parts) if parts.is_empty() => format!("They ran on {nodes}."),
            (Some(nodes), parts) => format!("They ran on {nodes} with {parts}."),
        };
        let uses_mpi = self.real().any(|(_, record)| {
            let transport = record.case.get_or_default("transport");
            transport.is_some_and(|transport| transport.to_string() == "mpi")
        });
        let software = SOFTWARE
            .iter()
            .filter(|(name, _)| uses_mpi || *name != "mpi");
        let software = software.filter_map(|(name, words)| {
            // The MPI library and the compiler go on to say how they were packaged.
            Some(format!("{words}{}", self.fact(name)?.split(", ").next()?))
        });
        let notes = self.observed.iter().map(|(_, record)| &record.notes);
        let nccl = notes.filter_map(|notes| notes.get("nccl")).unique();
        let software = listed_in_full(nccl.map(|one| format!("NCCL {one}")).chain(software));
        let variables = self.origin.facts.keys();
        let variables = variables.filter(|name| uses_mpi || name.starts_with("NCCL_"));
        let variables = variables.filter(|name| STEERING.iter().any(|one| name.starts_with(one)));
        let variables =
            listed_in_full(variables.filter_map(|one| Some(format!("{one}={}", self.fact(one)?))));
        let others = [
            ("The software was", software),
            ("The environment had", variables),
        ];
        let others = others.into_iter().filter(|(_, list)| !list.is_empty());
        let others = others.map(|(words, list)| format!("{words} {list}."));
        [hardware].into_iter().chain(others).collect()
    }

    fn cases(&self) -> Vec<String> {
        let family = |outcomes: Vec<&Outcome>| {
            let cases = || outcomes.iter().map(|outcome| &outcome.case);
            let keys = stated_keys(cases()).into_iter();
            let keys = keys.chain(TOLD_DEFAULTS.map(str::to_owned)).collect_vec();
            let whole = cases().map(|case| project(case, &keys)).collect_vec();
            let shared = Keys::of(&whole).shared;
            let sweep = |key: &String| {
                let values = cases().filter_map(|case| case.get_or_default(key)).unique();
                let place = |value: &crate::Value| value.as_f64().unwrap_or(0.0);
                let values = values.sorted_by(|a, b| place(a).total_cmp(&place(b)));
                let values = values.collect_vec();
                let show = |value| show_value(key, value);
                match values[..] {
                    [first, .., last] if values.len() > MOST_LISTED && last.as_f64().is_some() => {
                        let (count, from, to) = (values.len(), show(first), show(last));
                        format!("{key} ({count} values from {from} to {to})")
                    }
                    _ => {
                        let values = values.iter().map(|one| show(one)).collect_vec();
                        let has_commas = values.iter().any(|value| value.contains(','));
                        format!(
                            "{key} ({})",
                            values.join(if has_commas { "; " } else { ", " })
                        )
                    }
                }
            };
            let varied = stated_keys(cases()).into_iter();
            let varied = varied.filter(|key| shared.get(key).is_none()).collect_vec();
            let mut sentence = units::count(outcomes.len(), "case");
            if shared.iter().next().is_some() {
                sentence += &format!(" of {}", keys_in_field_terms(&show_case(&shared)));
            }
            if !varied.is_empty() {
                sentence += &format!(", varying {}", listed_in_full(varied.iter().map(sweep)));
            }
            sentence
        };
        let families = self.summary.families().into_iter();
        let mut sentences = vec![format!(
            "They cover {}.",
            families.map(family).join("; and ")
        )];
        let facts = self.origin.facts.iter();
        let inputs = facts.filter_map(|(fact, sums)| {
            let name = fact.strip_prefix(names::SHA256)?;
            let sums = sums.iter().map(|sum| format!("{sum:.12}"));
            Some(format!("{name} (SHA-256 {})", listed_in_full(sums)))
        });
        let inputs = Some(listed_in_full(inputs)).filter(|list| !list.is_empty());
        sentences.extend(inputs.map(|list| format!("The input was {list}.")));
        sentences
    }

    fn times(&self) -> impl Iterator<Item = &Metric> {
        let sound = self
            .real()
            .filter(|(_, record)| !record.status.is_failure());
        sound.filter_map(|(_, record)| record.metric(names::TIME))
    }

    fn repeats(&self) -> Vec<String> {
        let real = self.real().map(|(_, record)| &record.case).counts();
        let Some(launches) = units::counts(real.values().copied(), "launch") else {
            let outcomes = self.summary.outcomes();
            let imported = outcomes.filter(|one| one.evidence == Some(Evidence::Imported));
            let runs = units::counts(imported.map(Outcome::launches), "run");
            return Vec::from_iter(runs.map(|runs| format!("Each case comes from {runs}.")));
        };
        let order = self.fact("order_seed").filter(|_| real.len() > 1);
        let order = order.map(|seed| format!(", with the cases in shuffled order (seed {seed})"));
        let mut sentences = vec![format!(
            "Each case ran in {launches} of fresh processes{}.",
            order.unwrap_or_default()
        )];
        let warmups = real
            .keys()
            .map(|case| case.get_or_default("warmup")?.as_f64());
        let warmups: Option<Vec<f64>> = warmups.collect();
        let warmups = warmups.filter(|all| all.iter().any(|count| *count > 0.0));
        let untimed = warmups.into_iter().flatten().map(|count| count as usize);
        let untimed = units::counts(untimed, "untimed one").map(|count| format!(", after {count}"));
        let timed = units::counts(self.times().map(|time| time.series().len()), "iteration");
        sentences.extend(timed.map(|timed| {
            format!(
                "A launch timed {timed} of a case{}.",
                untimed.unwrap_or_default()
            )
        }));
        sentences
    }

    fn estimates(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        let rule = |time: &Metric| {
            let ranks = match time.over_ranks {
                _ if time.ranks() == 1 => None,
                Combine::Max => Some("that of its slowest rank".to_owned()),
                rule => Some(format!("the {rule} over its ranks")),
            };
            (
                ranks,
                format!("the {} of its iterations", time.over_iterations),
            )
        };
        let (ranks, iterations): (IndexSet<_>, IndexSet<_>) = self.times().map(rule).unzip();
        let ranks = ranks.into_iter().flatten().join(", or ");
        if !ranks.is_empty() {
            sentences.push(format!("An iteration's time is {ranks}."));
        }
        if self.times().any(|time| time.series().len() > 1) {
            let rules = iterations.iter().join(", or ");
            sentences.push(format!("A launch's time is {rules}."));
        }
        let rows = || self.summary.rows().filter(|row| !row.values.is_empty());
        // A simulation gives the same figure in every launch, unless it draws random numbers.
        let is_sampled = |row: &Row| match row.estimate.interval {
            Some((lower, upper)) => lower < upper || row.evidence != Evidence::Simulated,
            None => false,
        };
        if rows().any(is_sampled) {
            sentences.push(
                "We report the geometric mean over launches, with a 95% Student's t interval on \
                 the logarithms, and drop no outlier."
                    .to_owned(),
            );
        }
        if rows().any(Row::is_of_one_launch) {
            sentences.push("A figure from a single launch has no interval.".to_owned());
        }
        sentences
    }

    fn ratios(&self) -> Vec<String> {
        let ratios = self.summary.rows();
        let ratios = ratios.filter_map(|row| Some((row, row.baseline.as_ref()?)));
        let ratios = ratios.collect_vec();
        let kinds = group_by(ratios.clone(), |(_, (kind, _))| *kind).into_iter();
        let mut sentences = Vec::from_iter(kinds.map(|(kind, rows)| {
            let pairs = rows.iter().map(|(row, (_, base))| (&row.case, base));
            let names = shared_names(kind, pairs).into_values();
            let names = names.unique().take(MOST_LISTED).join(" or ");
            match kind {
                ContrastKind::Speedup => format!("Speedups are over {names}."),
                ContrastKind::StrongScaling => {
                    format!("Strong scaling keeps the total work, and is relative to {names}.")
                }
                ContrastKind::WeakScaling => {
                    format!("Weak scaling keeps each rank's work, and is relative to {names}.")
                }
            }
        }));
        let sampled = ratios
            .into_iter()
            .map(|(row, _)| row)
            .filter(|row| row.launches > 1);
        let sampled = sampled.filter(|row| row.evidence != Evidence::Simulated);
        let ways = sampled.map(|row| match row.ratios.len() == row.launches {
            true => "taken between launches that ran back to back",
            false => "of unpaired launches, with Welch's interval",
        });
        let ways = Some(ways.unique().join(", or ")).filter(|ways| !ways.is_empty());
        sentences.extend(ways.map(|ways| format!("Ratios are {ways}.")));
        sentences
    }

    /// What a reviewer must be told.
    fn caveats(&self) -> Vec<String> {
        type Caveat = (fn(&Outcome) -> bool, &'static str);
        let caveats: [Caveat; 7] = [
            (
                |one| one.oversubscribed,
                "had more ranks than cores or GPUs, so those times do not describe the hardware",
            ),
            (
                |one| one.evidence == Some(Evidence::Emulated),
                "ran with an emulated link, delay or GPU",
            ),
            (
                |one| one.evidence == Some(Evidence::Simulated),
                "came from a cost model, and not from a measurement",
            ),
            (
                |one| one.status.is_failure(),
                "failed or timed out in at least one launch, which is left out",
            ),
            (
                |one| !one.status.is_failure() && one.status != crate::Status::Ok,
                "diverged or missed the target in at least one launch",
            ),
            (
                |one| one.fallback.is_some(),
                "fell back to another way of running",
            ),
            (|one| one.endings.is_empty(), "did not run"),
        ];
        let all = self.summary.outcomes().count();
        let tell = |(applies, words): &Caveat| match self
            .summary
            .outcomes()
            .filter(|one| applies(one))
            .count()
        {
            0 => None,
            count if count == all => Some(format!("Every case {words}.")),
            count => Some(format!("Of the {all} cases, {count} {words}.")),
        };
        caveats.iter().filter_map(tell).collect()
    }
}
