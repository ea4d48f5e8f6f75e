//! Sets the four strategies against each other on one cluster, each with its best settings, while
//! the last node is slowed by one factor after another.

use itertools::{Itertools, chain, iproduct};

use super::search::{MESSAGE_BUDGET, Search, grids, synchronisations};
use super::training::{costs, fits};
use super::{Candidate, Cluster};
use crate::plan::{Grid, Layout, Plan, Tuner};
use crate::{Options, Result, Sfb, Spec, Strategy};

/// In the order of every list of entries.
pub const CONTENDERS: [Strategy; 4] = [
    Strategy::Vertical,
    Strategy::Horizontal,
    Strategy::Hove,
    Strategy::Sfb,
];

/// So many of a strategy's grids meet the slow node.
const SHORTLIST: usize = 3;
/// The tuner is followed through so many moves.
const MOST_MOVES: usize = 8;
/// Beside the planner's grids, pipelines of so many stages are tried on up to so many ranks each.
const REPLICATED: [(usize, usize); 3] = [(2, 1024), (3, 64), (4, 32)];

/// Why a strategy has no time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
pub enum Absence {
    /// Every layout of it needs more memory than a rank has.
    #[strum(to_string = "does not fit in memory")]
    DoesNotFit,
    /// The ranks, the layers and the batch cannot be divided its way.
    #[strum(to_string = "has no layout")]
    NoLayout,
    /// The engine has no factors for this model.
    #[strum(to_string = "does not apply to this model")]
    DoesNotApply,
}

/// A strategy at its best.
#[derive(Clone, Debug)]
pub struct Entry<Settings> {
    /// What gives that time.
    pub settings: Settings,
    /// The time of a step.
    pub seconds: f64,
}

/// One for each of the [`CONTENDERS`].
pub type Entries<Settings> = [Result<Entry<Settings>, Absence>; 4];

/// How a strategy runs in the simulator of messages.
#[derive(Clone, Debug)]
pub struct Tuned {
    /// The layout before any move.
    pub start: Candidate,
    /// How often `--tune-every` moves work off the slow node; 0 where it is faster without.
    pub moves: usize,
}

/// The entries on all `ranks` under each of the `slowdowns`.
///
/// It takes from `base` what [`search`](super::search()) does. Only SFB sends factors.
pub fn contest(
    base: &Options,
    cluster: &Cluster,
    ranks: usize,
    slowdowns: &[f64],
) -> Result<Vec<Entries<Tuned>>> {
    let (mut search, base) = Search::new(cluster, base);
    Spec::new(&base)?;
    let shortlists = CONTENDERS.map(|strategy| search.shortlist(&base, strategy, ranks));
    // An estimate is never set against a time for which every message was followed.
    let mut all = shortlists.iter().flatten().flatten();
    let in_full = all.all(|candidate| candidate.messages <= MESSAGE_BUDGET);
    let mut at = |slowdown: f64| {
        let mut entries: Entries<Tuned> = std::array::from_fn(|_| Err(Absence::NoLayout));
        for (entry, shortlist) in entries.iter_mut().zip(&shortlists) {
            *entry = match shortlist {
                Ok(shortlist) => Ok(search.fastest(shortlist, slowdown, in_full)?),
                Err(absence) => Err(*absence),
            };
        }
        Ok(entries)
    };
    slowdowns.iter().map(|&slowdown| at(slowdown)).collect()
}

fn grids_of(base: &Options, strategy: Strategy, ranks: usize) -> Vec<Options> {
    let replicated = |groups: usize, stages| Options {
        strategy: if groups > 1 {
            Strategy::Hove
        } else {
            Strategy::Horizontal
        },
        groups: (groups > 1).then_some(groups),
        stages: Some(stages),
        ..base.clone()
    };
    let shapes = iproduct!(1..ranks, REPLICATED).filter(|&(groups, (stages, widest))| {
        ranks.is_multiple_of(groups) && (stages..=widest).contains(&(ranks / groups))
    });
    let wide = shapes.map(|(groups, (stages, _))| replicated(groups, stages));
    let factored = [Sfb::Auto, Sfb::On].map(|sfb| Options {
        strategy: Strategy::Sfb,
        sfb: Some(sfb),
        ..base.clone()
    });
    chain!(grids(base, ranks), wide, factored)
        .filter(|grid| grid.strategy == strategy)
        .unique_by(|grid| (grid.groups, grid.stages, grid.sfb == Some(Sfb::On)))
        .collect()
}

impl Search<'_> {
    /// The best few grids of a strategy on even nodes, fastest first.
    fn shortlist(
        &mut self,
        base: &Options,
        strategy: Strategy,
        ranks: usize,
    ) -> Result<Vec<Candidate>, Absence> {
        let mut grids = grids_of(base, strategy, ranks);
        if strategy == Strategy::Sfb {
            let has_factors = |spec: Spec| {
                spec.model
                    .layers()
                    .iter()
                    .any(|one| spec.sends_factors(one))
            };
            grids.retain(|grid| Spec::new(grid).is_ok_and(has_factors));
            grids.first().ok_or(Absence::DoesNotApply)?;
        }
        grids.retain(|grid| Spec::new(grid).is_ok_and(|spec| Grid::new(&spec, ranks).is_ok()));
        grids.first().ok_or(Absence::NoLayout)?;
        let mut found = Vec::new();
        for grid in grids {
            found.extend(self.pipeline(&grid, ranks).and_then(|shaped| {
                let choices = synchronisations(&shaped, grid.factor_choice());
                match shaped.synchronises() {
                    true => self.best(choices, ranks),
                    false => Some(shaped),
                }
            }));
        }
        found.sort_by(Candidate::precedence);
        found.truncate(SHORTLIST);
        found.iter_mut().for_each(|one| self.move_cuts(one));
        found.sort_by(Candidate::precedence);
        found.first().ok_or(Absence::DoesNotFit)?;
        Ok(found)
    }

    /// Estimates choose among the shortlist and the tuner's moves.
    fn fastest(
        &mut self,
        shortlist: &[Candidate],
        slowdown: f64,
        in_full: bool,
    ) -> Result<Entry<Tuned>> {
        let (mut best, mut seconds, mut moved) = (&shortlist[0], shortlist[0].seconds, Vec::new());
        if slowdown > 1.0 {
            seconds = f64::INFINITY;
            for candidate in shortlist {
                // A slow node makes nothing faster.
                if candidate.seconds >= seconds {
                    break;
                }
                let (own, layouts) = self.settle(candidate, slowdown)?;
                if own < seconds {
                    (best, seconds, moved) = (candidate, own, layouts);
                }
            }
        }
        if in_full {
            let layout = moved.last().unwrap_or(&best.plan.layout);
            seconds = self.slowed(best, layout, slowdown, true)?.0;
        }
        let mut start = best.clone();
        start.in_full = in_full;
        Ok(Entry {
            settings: Tuned {
                start,
                moves: moved.len(),
            },
            seconds,
        })
    }

    /// The step where the engine's tuner comes to rest, and its moves; or no moves, if that is faster.
    fn settle(&mut self, candidate: &Candidate, slowdown: f64) -> Result<(f64, Vec<Layout>)> {
        let first = &candidate.plan.layout;
        let (untuned, mut busy) = self.slowed(candidate, first, slowdown, false)?;
        let Ok(spec) = Spec::new(&Options {
            tune_every: Some(1),
            ..candidate.options.clone()
        }) else {
            return Ok((untuned, Vec::new()));
        };
        let grid = Grid::new(&spec, candidate.ranks)?;
        let mut tuner = Tuner::new(costs(&spec, &grid, self.cluster), grid.group_samples(&spec));
        let cluster = self.cluster;
        let fits = |layout: &Layout| fits(&spec, layout, cluster);
        let (mut seconds, mut moved) = (untuned, Vec::new());
        for _ in 0..MOST_MOVES {
            let Some(better) = tuner.observe_steady(moved.last().unwrap_or(first), &busy, &fits)
            else {
                break;
            };
            (seconds, busy) = self.slowed(candidate, &better, slowdown, false)?;
            moved.push(better);
        }
        moved.retain(|_| seconds < untuned);
        Ok((seconds.min(untuned), moved))
    }

    /// The step, and each rank's seconds in kernels. No group can stand for the slow one.
    fn slowed(
        &mut self,
        candidate: &Candidate,
        layout: &Layout,
        slowdown: f64,
        in_full: bool,
    ) -> Result<(f64, Vec<f64>)> {
        let (spec, ranks) = (Spec::new(&candidate.options)?, candidate.ranks);
        let topology = &self.cluster.topology;
        let factor = |rank| match topology.node(rank) == topology.node(ranks - 1) {
            true => slowdown,
            false => 1.0,
        };
        let (plan, folded) = (
            Plan::new(&spec, layout.clone()),
            (!in_full).then_some(ranks),
        );
        let (steady, _) = self.steady_step(&spec, plan, ranks, folded, &factor)?;
        Ok((
            steady.iter().map(|step| step.total).fold(0.0, f64::max),
            steady.iter().map(|step| step.compute).collect(),
        ))
    }
}
