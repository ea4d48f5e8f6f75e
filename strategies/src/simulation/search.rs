//! Ranks the ways to train a model on a cluster by their simulated step.
//!
//! For each grid of groups and stages, the search settles the microbatches and the schedule, then
//! the collective and the sufficient factors, then moves cuts while that helps. One group stands
//! for all while it searches. The leaders are then simulated message by message, if that is quick.

use std::cmp::Ordering;

use dmlbench_collectives::Algorithm;
use dmlbench_collectives::simulation::{Profiles, Simulation};
use itertools::{Itertools, iproduct};

use super::Cluster;
use super::training::{Simulated, costs, prepare};
use crate::plan::{Grid, Method, Plan, Schedule};
use crate::{Options, PerStage, Result, Sfb, Spec, StepSeconds, Strategy};

/// The step in the middle is steady: the first fills the reader, and the last meets no next one.
const STEPS: usize = 3;
/// How many of the best get their cuts refined and a full simulation.
const LEADERS: usize = 8;
/// The most messages in a step that a full simulation may follow.
pub(super) const MESSAGE_BUDGET: u64 = 300_000;
/// Wider pipelines get one rank for each stage, since the partition's cost grows as width².
const WIDEST_REPLICATED: usize = 16;
/// The search's cost grows as the square of a pipeline's length, and moving cuts as its cube.
const MOST_STAGES: usize = 64;
const MOST_MOVED_CUTS: usize = 24;
/// Among more replicas a sharded server's P² messages never win.
const MOST_SERVERS: usize = 256;
/// Past this many the bubble is under 7%, so more are tried only to fit the memory.
const MICROBATCHES_PER_STAGE: usize = 16;
const MOST_MICROBATCHES: usize = 4096;
/// A less simple option must be this much faster to be preferred.
const MARGIN: f64 = 0.995;

/// One way to train, and what the simulator expects of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// Options that fix every choice.
    pub options: Options,
    /// The ranks that it uses.
    pub ranks: usize,
    /// Its layout and buckets.
    pub plan: Plan,
    /// The seconds of a step.
    pub seconds: f64,
    /// That step on the rank that waits least for others, and so holds them up.
    pub critical: StepSeconds,
    /// The most bytes that a rank allocates.
    pub memory: f64,
    /// Whether every message was followed. If not, collectives were estimated from link loads.
    pub in_full: bool,
    pub(super) messages: u64,
    /// The most that a rank spends on communication that no kernel hides.
    exposed: f64,
}

/// The best candidate of each grid on up to `nodes` nodes that fits in memory, fastest first.
/// Those on several nodes that cannot be among the first `wanted` may be left out.
///
/// It takes the model, the batch, the precision, the momentum and the memory from `base`, and
/// tries only exact synchronous training. It fails if nothing fits.
pub fn search(
    base: &Options,
    cluster: &Cluster,
    nodes: usize,
    wanted: usize,
) -> Result<Vec<Candidate>> {
    let (mut search, base) = Search::new(cluster, base);
    let per_node = cluster.topology.ranks_per_node;
    let halving = std::iter::successors(Some(nodes), |&nodes| (nodes > 1).then_some(nodes / 2));
    let sizes = halving.map(|nodes| nodes * per_node).chain([1]).dedup();

    let spec = Spec::new(&base)?;
    let work = least_work(&spec, cluster)?;
    let mut found: Vec<Candidate> = Vec::new();
    for ranks in sizes {
        // Refining the leaders may make them slower, so as many more are kept.
        let ahead = found
            .iter()
            .filter(|other| other.seconds < work / ranks as f64);
        if ranks > per_node && ahead.count() >= wanted + LEADERS {
            continue;
        }
        for grid in grids(&base, ranks) {
            let Some(shaped) = search.pipeline(&grid, ranks) else {
                continue;
            };
            if shaped.synchronises() {
                for sfb in [Sfb::Off, Sfb::Auto] {
                    found.extend(search.best(synchronisations(&shaped, sfb), ranks));
                }
            } else {
                found.push(shaped);
            }
        }
    }
    if found.is_empty() {
        // The engine's refusal says what is short, and which layout would do.
        prepare(&spec, (nodes * per_node).min(base.batch), cluster)?;
    }
    found.sort_by(Candidate::precedence);
    for leader in found.iter_mut().take(LEADERS) {
        search.move_cuts(leader);
        if leader.messages <= MESSAGE_BUDGET {
            *leader = search.price(
                leader.options.clone(),
                leader.ranks,
                leader.plan.clone(),
                true,
            )?;
        }
    }
    found.sort_by(Candidate::precedence);
    Ok(found)
}

/// The seconds of kernels in a step, which no layout can do with less of.
fn least_work(base: &Spec, cluster: &Cluster) -> Result<f64> {
    if base.model.transformer().is_some() {
        return Ok(0.0);
    }
    let layers = costs(base, &Grid::new(base, 1)?, cluster).layers;
    let luck = cluster.compute.jitter.iter().copied().fold(1.0, f64::min);
    Ok(luck * layers.iter().map(|layer| layer.seconds).sum::<f64>())
}

impl Candidate {
    pub(super) fn precedence(&self, other: &Self) -> Ordering {
        let by_time = self.seconds.total_cmp(&other.seconds);
        by_time.then(self.ranks.cmp(&other.ranks))
    }

    /// Whether any layer broadcasts sufficient factors.
    pub fn uses_factors(&self) -> bool {
        uses_factors(&self.plan)
    }

    /// Whether any layer is held by several ranks, so that the collective matters.
    pub fn synchronises(&self) -> bool {
        self.plan
            .buckets
            .iter()
            .any(|bucket| bucket.method != Method::Local)
    }
}

fn uses_factors(plan: &Plan) -> bool {
    let mut buckets = plan.buckets.iter();
    buckets.any(|bucket| bucket.method == Method::Factors)
}

/// Every division of `ranks` into groups and stages.
pub(super) fn grids(base: &Options, ranks: usize) -> Vec<Options> {
    let layers = base.model.depth().min(MOST_STAGES);
    let widths =
        (1..=ranks.min(layers.max(WIDEST_REPLICATED))).filter(|&width| ranks.is_multiple_of(width));
    let shapes = widths.flat_map(|width| {
        // Many layers can be cut evenly enough without replicas.
        let replicated = width == ranks && width <= WIDEST_REPLICATED && layers < MOST_STAGES;
        let fewest = if replicated { width.min(2) } else { width };
        (fewest..=width.min(layers)).map(move |stages| (ranks / width, stages))
    });
    let grid = |(groups, stages)| {
        let mut options = base.clone();
        (options.strategy, options.groups, options.stages) = match (groups, stages) {
            (_, 1) => (Strategy::Vertical, None, None),
            (1, _) => (Strategy::Horizontal, None, Some(stages)),
            _ => (Strategy::Hove, Some(groups), Some(stages)),
        };
        options
    };
    shapes.map(grid).collect()
}

pub(super) fn synchronisations(shaped: &Candidate, sfb: Sfb) -> Vec<Options> {
    let mut choice = shaped.options.clone();
    choice.sfb = Some(sfb);
    let has_factors = |spec| uses_factors(&Plan::new(&spec, shaped.plan.layout.clone()));
    if sfb == Sfb::Auto && !Spec::new(&choice).is_ok_and(has_factors) {
        return Vec::new();
    }
    let replicas = shaped
        .plan
        .buckets
        .iter()
        .map(|bucket| bucket.members.len())
        .max();
    let mut names = vec!["auto"];
    // No other collective could win by the margin where `auto` costs less than that.
    if shaped.exposed > (1.0 - MARGIN) * shaped.seconds {
        names.extend(["ring", "halving-doubling", "double-tree", "hierarchical"]);
        names.extend((replicas <= Some(MOST_SERVERS)).then_some("ps"));
    }
    let option = |algo| {
        let mut options = choice.clone();
        options.algo = algo;
        options
    };
    Algorithm::all()
        .filter(|algo| names.contains(&algo.name()))
        .map(option)
        .collect()
}

/// Ranks wait for the slowest. This is the median of the greatest of their factors.
fn slowest(jitter: &[f64], ranks: usize) -> f64 {
    let sorted = jitter
        .iter()
        .copied()
        .sorted_by(f64::total_cmp)
        .collect_vec();
    let position = 0.5_f64.powf(1.0 / ranks as f64) * sorted.len() as f64 - 0.5;
    let at = |position: f64| {
        sorted
            .get(position as usize)
            .or(sorted.last())
            .map_or(1.0, |factor| *factor)
    };
    at(position) + position.fract() * (at(position + 1.0) - at(position))
}

pub(super) struct Search<'a> {
    pub(super) cluster: &'a Cluster,
    profiles: Profiles,
}

impl<'a> Search<'a> {
    /// Also gives `base` as every candidate starts from it.
    pub(super) fn new(cluster: &'a Cluster, base: &Options) -> (Self, Options) {
        let mut base = cluster.adapt(base);
        (base.steps, base.strategy) = (STEPS, Strategy::Vertical);
        let profiles = Profiles::default();
        (Self { cluster, profiles }, base)
    }

    /// Settles the microbatches and the schedule, which together set the instances on a rank.
    pub(super) fn pipeline(&mut self, grid: &Options, ranks: usize) -> Option<Candidate> {
        let stages = grid.stages.unwrap_or(1);
        let schedules = &[Schedule::OneForwardOneBackward, Schedule::GPipe][..stages.min(2)];
        let options = |counts: &[usize]| {
            let option = |(&microbatches, &schedule)| {
                let mut options = grid.clone();
                (options.microbatches, options.schedule) = (Some(microbatches), schedule);
                options
            };
            iproduct!(counts, schedules).map(option).collect()
        };
        let counts = (0..=MOST_MICROBATCHES.ilog2()).map(|power| 1 << power);
        let (usual, more): (Vec<usize>, Vec<usize>) =
            counts.partition(|&count| count <= 1.max(MICROBATCHES_PER_STAGE * (stages - 1)));
        let best = self.best(options(&usual), ranks);
        best.or_else(|| {
            more.chunks(1)
                .find_map(|count| self.best(options(count), ranks))
        })
    }

    /// Options that the engine would refuse, or that do not fit, are left out.
    pub(super) fn best(&mut self, options: Vec<Options>, ranks: usize) -> Option<Candidate> {
        let priced = options.into_iter().filter_map(|options| {
            let spec = Spec::new(&options).ok()?;
            let grid = Grid::new(&spec, ranks).ok()?;
            let memory = options.memory.or(self.cluster.memory);
            let plan = Plan::within(&spec, &grid, &costs(&spec, &grid, self.cluster), memory)?;
            self.price(options, ranks, plan, false).ok()
        });
        priced.reduce(|best, next| {
            if next.seconds < MARGIN * best.seconds {
                next
            } else {
                best
            }
        })
    }

    /// The partition minimises the slowest stage, which leaves out the bubble and the overlap.
    pub(super) fn move_cuts(&mut self, candidate: &mut Candidate) {
        let count = candidate
            .options
            .cuts
            .as_ref()
            .map_or(0, |cuts| cuts.0.len());
        if count > MOST_MOVED_CUTS {
            return;
        }
        for (index, shift) in iproduct!(0..count, [-1, 1]) {
            loop {
                let mut moved = candidate.options.clone();
                moved.cuts.iter_mut().for_each(|cuts| {
                    cuts.0[index] = cuts.0[index].saturating_add_signed(shift).max(1)
                });
                match self.best(vec![moved], candidate.ranks) {
                    Some(better) if better.seconds < MARGIN * candidate.seconds => {
                        *candidate = better
                    }
                    _ => break,
                }
            }
        }
    }

    /// Each simulated rank's steady step, and the messages that were estimated and not followed.
    /// If `folded`, so many ranks stand for all. `slowdown` is the factor on a rank's kernels.
    pub(super) fn steady_step(
        &mut self,
        spec: &Spec,
        plan: Plan,
        ranks: usize,
        folded: Option<usize>,
        slowdown: &dyn Fn(usize) -> f64,
    ) -> Result<(Vec<StepSeconds>, u64)> {
        let mut simulation = Simulation::new(&self.cluster.topology, ranks);
        if let Some(folded) = folded {
            simulation = simulation.folded(folded, &mut self.profiles);
        }
        let jitter = slowest(&self.cluster.compute.jitter, ranks);
        let factor = |rank, _| jitter * slowdown(rank);
        let mut run = Simulated::new(spec, plan, folded.unwrap_or(ranks));
        run.take(self.cluster, &mut simulation, 0..STEPS, &factor)?;
        let steady = run.steps().into_iter().map(|steps| steps[STEPS / 2]);
        Ok((steady.collect(), simulation.estimated_messages()))
    }

    fn price(
        &mut self,
        mut options: Options,
        ranks: usize,
        plan: Plan,
        in_full: bool,
    ) -> Result<Candidate> {
        let (spec, groups) = (Spec::new(&options)?, plan.layout.groups.len());
        let folded = (!in_full).then_some(ranks / groups);
        let (steady, messages) = self.steady_step(&spec, plan.clone(), ranks, folded, &|_| 1.0)?;
        let critical = steady.iter().min_by(|a, b| a.waiting.total_cmp(&b.waiting));
        let most = |part: fn(&StepSeconds) -> f64| steady.iter().map(part).fold(0.0, f64::max);

        let stages = &plan.layout.groups[0].stages;
        if stages.len() > 1 {
            options.cuts = Some(PerStage(
                stages[1..].iter().map(|stage| stage.layers.start).collect(),
            ));
            let replicas = stages.iter().map(|stage| stage.ranks.len()).collect_vec();
            options.replicas = replicas
                .iter()
                .any(|&count| count > 1)
                .then_some(PerStage(replicas));
        }
        Ok(Candidate {
            seconds: most(|step| step.total),
            critical: critical.copied().unwrap_or_default(),
            memory: plan.most_memory(&spec),
            messages,
            exposed: most(|step| step.communication),
            options,
            ranks,
            plan,
            in_full,
        })
    }
}
