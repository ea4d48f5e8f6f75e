//! A transformer's ranking, and what there is to say of it.

use clap::ValueEnum;
use dmlbench_reports::{Decision, Statement, units};
use dmlbench_strategies::Recompute;
use dmlbench_strategies::simulation::gpu::{GpuCluster, Job, Part, Priced, Ranking, Split};
use itertools::Itertools;
use strum::VariantArray;

use crate::commands::predict::errors::with_interval;
use crate::output;

/// Two layouts on one cluster share most of their error, so a gap of this share of it decides.
const DECISIVE: f64 = 0.5;
/// Trainers differ by more than the rest of this share of the memory.
const ROOMY: f64 = 0.9;

pub(super) struct Report<'a> {
    pub(super) job: &'a Job,
    pub(super) cluster: &'a GpuCluster,
    /// With at least one that fits.
    pub(super) ranking: &'a Ranking,
    /// What the GPU-hours are for.
    pub(super) tokens: f64,
}

pub(super) fn schedule(split: &Split) -> String {
    let value = split
        .schedule
        .to_possible_value()
        .filter(|_| split.stages > 1);
    value
        .map(|value| value.get_name().to_owned())
        .unwrap_or_default()
}

fn chunked_schedule(split: &Split) -> String {
    match split.chunks {
        1 => schedule(split),
        chunks => format!("{}×{chunks}", schedule(split)),
    }
}

pub(super) fn describe(split: &Split) -> String {
    let Split {
        tensor,
        stages,
        replicas,
        micro_batch,
        zero,
        recompute,
        ..
    } = *split;
    let pipeline = match (stages, split.head_layers) {
        (1, _) => String::new(),
        (_, 0) => format!(" {}", chunked_schedule(split)),
        (_, head) => format!(
            " {} with the head as {}",
            chunked_schedule(split),
            units::count(head, "layer")
        ),
    };
    let zero = (zero > 0).then(|| format!(", zero {zero}"));
    let recompute = (recompute != Recompute::None).then(|| format!(", recompute {recompute}"));
    format!(
        "tp {tensor}, pp {stages}{pipeline}, dp {replicas}, mbs {micro_batch}{}{}",
        zero.unwrap_or_default(),
        recompute.unwrap_or_default()
    )
}

/// With a prefix, as in `273k`.
fn counted(count: f64) -> String {
    units::quantity(count, "x")
        .trim_end_matches(" x")
        .to_owned()
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

impl Report<'_> {
    pub(super) fn text(&self, top: usize) -> String {
        let header = [
            "",
            "step",
            "tokens/s",
            "MFU",
            "memory",
            "GPU-hours",
            "tp",
            "pp",
            "dp",
            "schedule",
            "mbs",
            "zero",
            "recompute",
        ];
        let shown = self.ranking.best.iter().take(top).enumerate();
        let rows = shown
            .map(|(index, priced)| self.row(index + 1, priced))
            .collect_vec();
        let losers = self
            .ranking
            .obvious
            .iter()
            .filter_map(|(kind, priced)| self.why_not(kind, priced));
        let is_short = self.job.options.batch < self.job.gpus;
        let short =
            is_short.then(|| "Data parallelism alone needs a sample for each GPU.".to_owned());
        let losers: String = short
            .into_iter()
            .chain(losers)
            .map(|line| line + "\n")
            .collect();
        format!(
            "{}The best of each grid, out of {}; GPU-hours for {} tokens; room for {}.\n\n{}\n{losers}",
            output::abridged(&header, rows, &["tokens/s", "MFU"]),
            units::count(self.ranking.layouts, "layout"),
            counted(self.tokens),
            units::quantity(self.cluster.room(), "B"),
            self.parts()
        )
    }

    fn best(&self) -> &Priced {
        &self.ranking.best[0]
    }

    fn row(&self, place: usize, priced: &Priced) -> Vec<String> {
        let (job, split, seconds) = (self.job, priced.split, priced.timing.seconds);
        let rate =
            (job.options.batch * job.options.tokens_per_sample().unwrap_or(1)) as f64 / seconds;
        vec![
            place.to_string(),
            units::quantity(seconds, "s"),
            counted(rate),
            percent(job.utilisation(self.cluster, seconds)),
            units::quantity(priced.bytes, "B"),
            counted(self.tokens / rate * job.gpus as f64 / 3600.0),
            split.tensor.to_string(),
            split.stages.to_string(),
            split.replicas.to_string(),
            chunked_schedule(&split),
            split.micro_batch.to_string(),
            split.zero.to_string(),
            split.recompute.to_string(),
        ]
    }

    fn is_close(&self, other: &Priced) -> bool {
        let best = self.best().timing;
        other.timing.seconds / best.seconds - 1.0 <= DECISIVE * best.error(self.cluster)
    }

    fn tightness(&self) -> Option<String> {
        let share = |priced: &Priced| priced.bytes / self.cluster.room();
        let other = match self
            .ranking
            .best
            .iter()
            .position(|priced| share(priced) <= ROOMY)
        {
            Some(0) => return None,
            Some(index) => format!("take option {}", index + 1),
            None => "plan again with less --memory".to_owned(),
        };
        let full = percent(share(self.best()));
        Some(format!(
            "The best fills {full} of a GPU's room; if it runs out, {other}."
        ))
    }

    pub(super) fn answer(&self) -> Statement {
        let (best, all) = (self.best(), &self.ranking.best);
        let error = best.timing.error(self.cluster);
        let within = percent(DECISIVE * error);
        let rivals = match all.iter().filter(|other| self.is_close(other)).count() {
            1 => "No other grid comes close.".to_owned(),
            2 => {
                format!("Options 1 and 2 are within {within} and too close to call: measure both.")
            }
            close => format!(
                "Options 1 to {close} are within {within} and too close to call: measure them."
            ),
        };
        let headline = format!(
            "Use {}: {} a step and {} a GPU (simulated).",
            describe(&best.split),
            with_interval(best.timing.seconds, error),
            units::quantity(best.bytes, "B")
        );
        Statement::new(Decision::Pass, headline)
            .with([rivals])
            .with(self.tightness())
    }

    fn parts(&self) -> String {
        let timing = self.best().timing;
        let shares = Part::VARIANTS
            .iter()
            .map(|&part| (part, timing.parts[part] / timing.seconds));
        let shares = shares
            .filter(|(_, share)| *share >= 0.005)
            .sorted_by(|a, b| b.1.total_cmp(&a.1));
        let mut shares = shares.map(|(part, share)| format!("{part} {}", percent(share)));
        format!("The best's step: {}.", shares.join(", "))
    }

    fn why_not(&self, kind: &str, priced: &Priced) -> Option<String> {
        let (best, layout) = (self.best(), describe(&priced.split));
        if !priced.fits {
            let bytes = units::quantity(priced.bytes, "B");
            return Some(format!(
                "{kind} does not fit: it needs {bytes} at the least ({layout})."
            ));
        }
        if self.is_close(priced) {
            return (priced.split != best.split)
                .then(|| format!("{kind} is too close to call ({layout})."));
        }
        let excess = |part: Part| priced.timing.parts[part] - best.timing.parts[part];
        let part = *Part::VARIANTS
            .iter()
            .max_by(|a, b| excess(**a).total_cmp(&excess(**b)))?;
        let is_recomputed = priced.split.recompute == Recompute::Full
            && best.split.recompute != Recompute::Full
            && matches!(part, Part::Products | Part::Attention);
        Some(format!(
            "{kind} takes {}× as long, with {} more in {part}{} ({layout}).",
            units::number(priced.timing.seconds / best.timing.seconds),
            units::quantity(excess(part), "s"),
            if is_recomputed {
                ", since it recomputes every layer"
            } else {
                ""
            }
        ))
    }
}
