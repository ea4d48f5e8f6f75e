//! Pairs of launches of a base and a new side, until each case has its verdict.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dmlbench_reports::{Case, Comparison, Gate, Pairing, Summary, Verdict, compare};
use itertools::{Itertools, chain};

use super::progress::Progress;
use super::sequential::{Budget, Places, Question, settle};
use super::{Campaign, Contender, LaunchFlags, Store};
use crate::suite::{Expansion, Suite};
use crate::workload::LaunchShape;
use crate::{Harness, defaults};

pub(crate) const BASE: usize = 0;
pub(crate) const NEW: usize = 1;
/// Without a timeout of the user's, a case hangs if it takes this many of the base's launches.
const PATIENCE: u32 = 20;
/// Until the base has shown how long it takes, the budget is this many timeouts.
const TIMEOUTS_IN_BUDGET: u32 = 4;
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(10);

/// What is asked, and what may be spent on it.
pub(crate) struct Terms {
    pub(crate) gate: Gate,
    pub(crate) budget: Budget,
    /// The key in which the two suites differ, if they do.
    pub(crate) varies: Option<String>,
}

/// The campaigns of a base's suite and a new side's, whose warnings are the same and given once.
pub(crate) fn campaigns<'a>(
    [base, new]: &'a [Suite; 2],
    flags: &LaunchFlags,
    harness: &'a Harness,
) -> Result<[Campaign<'a>; 2]> {
    let new = Campaign::new(new, flags, harness)?;
    let expansion = Expansion::checked(base, harness)?;
    Ok([Campaign::of(base, expansion, flags, harness)?, new])
}

/// The base or the new side. Both expansions have their cases in the same order.
pub(crate) struct Side<'a> {
    campaign: Campaign<'a>,
    contender: Contender,
}

impl<'a> Side<'a> {
    pub(crate) fn new(mut campaign: Campaign<'a>, binary: PathBuf, mut store: Store) -> Self {
        campaign.quick_start = true;
        store.skip_parts();
        defaults::restore(&mut store.results, campaign.harness);
        Self {
            campaign,
            contender: Contender { binary, store },
        }
    }

    fn blocks(&self) -> impl Iterator<Item = u32> {
        let launches = self.contender.store.results.launches.iter();
        launches.map(|launch| launch.block)
    }
}

/// A gate that is under way.
pub(crate) struct Match<'a> {
    sides: [Side<'a>; 2],
    terms: Terms,
    /// The base's longest sound launch of each shape.
    longest: HashMap<LaunchShape, Duration>,
}

impl<'a> Match<'a> {
    /// Marks both files as partners, so that `compare` judges them by the same rule.
    pub(crate) fn new(mut sides: [Side<'a>; 2], terms: Terms) -> Result<Self> {
        let runs = sides
            .each_ref()
            .map(|side| side.contender.store.run().to_owned());
        for (index, side) in sides.iter_mut().enumerate() {
            let store = &mut side.contender.store;
            let pairing = Pairing {
                run: runs[index].clone(),
                partner: runs[1 - index].clone(),
                varies: terms.varies.clone(),
                metric: terms.gate.metric.clone(),
                threshold: terms.gate.threshold,
            };
            pairing.store(&mut store.results);
            store.pin(&side.campaign.inputs)?;
            store.flush()?;
        }
        Ok(Self {
            sides,
            terms,
            longest: HashMap::new(),
        })
    }

    /// The verdicts so far, which are those that the files will give.
    pub(crate) fn verdicts(&self) -> Result<Comparison> {
        let summary = |side: &Side<'_>| Summary::of(&side.contender.store.results);
        let [base, new] = self.sides.each_ref().map(summary);
        Ok(compare(&base, &new, &self.terms.gate)?)
    }

    /// The pairs of launches in the files.
    pub(crate) fn pairs(&self) -> usize {
        let base: HashSet<u32> = self.sides[BASE].blocks().collect();
        let new = self.sides[NEW].blocks();
        new.unique().filter(|block| base.contains(block)).count()
    }

    /// Launches until nothing is undecided or nothing is left to spend. However that ends, the
    /// files hold every launch.
    pub(crate) fn play(&mut self) -> Result<()> {
        let (budget, quiet) = (self.terms.budget, self.sides[NEW].campaign.quiet);
        let played = settle(self, budget, &mut Progress::new(quiet));
        let closed = self
            .sides
            .each_mut()
            .map(|side| side.contender.store.close());
        chain(closed, [played]).collect()
    }
}

impl Question for Match<'_> {
    const BLOCK: &'static str = "pair";
    /// The base goes alone once.
    const HAS_PILOT: bool = true;

    fn position(&self) -> (u32, u32) {
        let last = self.sides.iter().flat_map(Side::blocks).max();
        (last.map_or(0, |last| last + 1), self.pairs() as u32)
    }

    /// The cases without a verdict and the baselines of their speedups, as places in the expansions.
    fn undecided(&self) -> Result<Places> {
        let verdicts = self.verdicts()?;
        let changes = verdicts.changes.iter();
        let open = changes.filter(|change| change.verdict == Verdict::Inconclusive);
        let wanted: HashSet<&Case> = open
            .flat_map(|change| {
                let baseline = change.base.as_ref().and_then(|row| row.baseline.as_ref());
                chain([&change.case], baseline.map(|(_, case)| case))
            })
            .collect();
        let is_wanted = |case: &Case| {
            let mut case = case.clone();
            self.terms
                .varies
                .iter()
                .for_each(|key| drop(case.remove(key)));
            wanted.contains(&case)
        };
        let cases = self.sides[NEW].campaign.expansion.cases.iter();
        Ok(cases.positions(is_wanted).collect())
    }

    fn launch_block(
        &mut self,
        block: u32,
        open: &Places,
        is_pilot: bool,
        progress: &mut Progress,
    ) -> Result<(usize, Duration)> {
        let (mut launches, mut took) = (0, Duration::from_millis(1));
        for (shape, places) in self.sides[NEW].campaign.order_of(block, open) {
            // The error rates rest on this coin, so no two gates may share its seed.
            let turns: &[usize] = match rand::random() {
                _ if is_pilot => &[BASE],
                true => &[BASE, NEW],
                false => &[NEW, BASE],
            };
            for &who in turns {
                let launched = self.launch(who, block, &shape, &places, progress);
                took += match who {
                    BASE => launched.context("the base")?,
                    _ => launched?,
                };
                launches += 1;
            }
        }
        Ok((launches, took))
    }
}

impl Match<'_> {
    /// Returns how long it took, or zero if a case failed, which may have been a wait in vain.
    fn launch(
        &mut self,
        who: usize,
        block: u32,
        shape: &LaunchShape,
        places: &[usize],
        progress: &mut Progress,
    ) -> Result<Duration> {
        let Side {
            campaign,
            contender,
        } = &mut self.sides[who];
        let patience = match self.longest.get(shape) {
            Some(longest) => *longest * PATIENCE,
            None => self.terms.budget.time / TIMEOUTS_IN_BUDGET,
        };
        let whole_seconds = Duration::from_secs(patience.as_secs()).max(SHORTEST_TIMEOUT);
        campaign.timeout = campaign.suite.settings.timeout.unwrap_or(whole_seconds);
        let cases = places.iter().map(|place| &campaign.expansion.cases[*place]);
        let start = Instant::now();
        let launch = campaign.launch(contender, block, shape, &cases.collect_vec(), progress)?;
        let took = start.elapsed();
        let is_sound = launch.records.len() == places.len()
            && !launch
                .records
                .iter()
                .any(|record| record.status.is_failure());
        if who == BASE && is_sound {
            let longest = self.longest.entry(shape.clone()).or_default();
            *longest = took.max(*longest);
        }
        contender.store.add(launch)?;
        progress.advance();
        Ok(if is_sound { took } else { Duration::ZERO })
    }
}
