//! Ranks the ways to divide a transformer's step over some GPUs.

use std::collections::HashMap;

use itertools::{Itertools, iproduct};

use super::shortlist::{Guess, Guesser};
use super::{GpuCluster, Job, Split, Step, Timing};
use crate::error::require;
use crate::{Recompute, Result, Schedule};

/// A layout is lowered unless its guess is this much past the time that it has to beat.
const MARGIN: f64 = 1.05;
/// Of one grid, only so many that fit are lowered, and so many in all.
const MOST_OF_A_GRID: (usize, usize) = (6, 16);
const MOST_CHUNKS: usize = 16;
const LARGEST_MICRO_BATCH: usize = 256;

/// Says whether a layout is of some kind.
type Kind<'a> = &'a dyn Fn(&Split) -> bool;

/// What the search is held to. An empty list leaves its choice free.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    /// Tensor-parallel degrees. If left free, they stay inside a node.
    pub tensor: Vec<usize>,
    /// Pipeline-parallel degrees.
    pub stages: Vec<usize>,
    /// If left free, GPipe is not tried: it is 1F1B in more memory.
    pub schedules: Vec<Schedule>,
    /// Samples in a microbatch.
    pub micro_batch: Vec<usize>,
    /// ZeRO's stages.
    pub zero: Vec<usize>,
    /// What may be computed again.
    pub recompute: Vec<Recompute>,
}

/// A layout, with the price of its lists.
#[derive(Clone, Copy, Debug)]
pub struct Priced {
    pub split: Split,
    pub timing: Timing,
    /// The most that one GPU allocates.
    pub bytes: f64,
    /// Whether it has room for those.
    pub fits: bool,
}

/// What a search has found.
#[derive(Debug)]
pub struct Ranking {
    /// The fastest that fits of each grid, with and without zero-bubble; fastest first.
    pub best: Vec<Priced>,
    /// The fastest of each kind that people try first, or its smallest if none of it fits.
    pub obvious: Vec<(&'static str, Priced)>,
    /// Where nothing fits, what comes nearest.
    pub smallest: Option<Priced>,
    /// How many layouts there are.
    pub layouts: usize,
}

/// Finds at least the `wanted` fastest grids for the model, the batch and the GPUs of `job`, and
/// the fastest without zero-bubble.
pub fn search(
    job: &Job,
    cluster: &GpuCluster,
    choices: &Choices,
    wanted: usize,
) -> Result<Ranking> {
    job.check(cluster)?;
    crate::Spec::new(&job.options)?;
    let mut guesser = Guesser::new(job, cluster);
    let guesses = splits(job, choices)
        .into_iter()
        .map(|split| guesser.guess(split));
    let mut guesses: Vec<Guess> = guesses.try_collect()?;
    require!(
        !guesses.is_empty(),
        "no layout divides a batch of {} over {} GPUs: the replicas must divide the batch, the \
         tensor-parallel degree the heads, and the stages may not outnumber the layers; change \
         --batch or --nodes, or leave more to the search",
        job.options.batch,
        job.gpus
    );
    guesses.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let mut pricer = Pricer {
        job,
        cluster,
        priced: Vec::new(),
    };
    let mut best = pricer.best(&guesses, |_| true, wanted)?;
    let is_common = |split: &Split| split.schedule != Schedule::ZeroBubble;
    if !best.iter().any(|priced| is_common(&priced.split)) {
        best.extend(pricer.best(&guesses, is_common, 1)?.first());
    }

    let widest = guesses
        .iter()
        .map(|guess| guess.split.tensor)
        .max()
        .unwrap_or(1);
    let kinds: [(_, Kind<'_>); 4] = [
        ("Data parallelism alone", &|s| {
            s.tensor * s.stages == 1 && s.zero < 2
        }),
        ("FSDP alone", &|s| s.tensor * s.stages == 1 && s.zero == 3),
        ("The widest tensor parallelism with no pipeline", &|s| {
            widest > 1 && s.tensor == widest && s.stages == 1
        }),
        ("A pipeline with no tensor parallelism", &|s| {
            s.tensor == 1 && s.stages > 1
        }),
    ];
    let mut obvious = Vec::new();
    for (name, is_of_kind) in kinds {
        let found = match pricer.best(&guesses, is_of_kind, 1)?.first() {
            Some(&fastest) => Some(fastest),
            None => pricer.smallest(&guesses, is_of_kind)?,
        };
        obvious.extend(found.map(|priced| (name, priced)));
    }
    // The best of a kind may have been passed over, and cannot be left out of the ranking.
    best = leaders(pricer.priced.iter().chain(&best).copied());
    Ok(Ranking {
        smallest: pricer.smallest(&guesses, |_| best.is_empty())?,
        best,
        obvious,
        layouts: guesses.len(),
    })
}

/// What a line of the ranking stands for.
fn grid(split: &Split) -> (usize, usize, bool) {
    (
        split.tensor,
        split.stages,
        split.schedule == Schedule::ZeroBubble,
    )
}

fn leaders(all: impl Iterator<Item = Priced>) -> Vec<Priced> {
    all.filter(|priced| priced.fits)
        .sorted_by(|a, b| a.timing.seconds.total_cmp(&b.timing.seconds))
        .unique_by(|priced| grid(&priced.split))
        .collect()
}

struct Pricer<'a> {
    job: &'a Job,
    cluster: &'a GpuCluster,
    priced: Vec<Priced>,
}

impl Pricer<'_> {
    fn price(&mut self, split: Split) -> Result<Priced> {
        if let Some(&known) = self.priced.iter().find(|known| known.split == split) {
            return Ok(known);
        }
        let priced = price(self.job, self.cluster, split)?;
        self.priced.push(priced);
        Ok(priced)
    }

    fn best(
        &mut self,
        guesses: &[Guess],
        is_wanted: impl Fn(&Split) -> bool,
        count: usize,
    ) -> Result<Vec<Priced>> {
        let (mut best, mut tried) = (Vec::<Priced>::new(), HashMap::<_, (usize, usize)>::new());
        let room = self.cluster.room();
        for guess in guesses
            .iter()
            .filter(|guess| is_wanted(&guess.split) && guess.bytes <= room)
        {
            let own = grid(&guess.split);
            let rivals = best.iter().find(|rival| grid(&rival.split) == own);
            let mut rivals = rivals.into_iter().chain(best.get(count - 1));
            let (fitting, all) = tried.entry(own).or_default();
            if rivals.any(|rival| guess.seconds > MARGIN * rival.timing.seconds)
                || *fitting >= MOST_OF_A_GRID.0
                || (*fitting > 0 && *all >= MOST_OF_A_GRID.1)
            {
                continue;
            }
            let priced = self.price(guess.split)?;
            (*fitting, *all) = (*fitting + usize::from(priced.fits), *all + 1);
            best = leaders(best.into_iter().chain([priced]));
        }
        Ok(best)
    }

    fn smallest(
        &mut self,
        guesses: &[Guess],
        is_wanted: impl Fn(&Split) -> bool,
    ) -> Result<Option<Priced>> {
        let wanted = guesses.iter().filter(|guess| is_wanted(&guess.split));
        let smallest = wanted.min_by(|a, b| a.bytes.total_cmp(&b.bytes));
        smallest.map(|guess| self.price(guess.split)).transpose()
    }
}

pub(super) fn price(job: &Job, cluster: &GpuCluster, split: Split) -> Result<Priced> {
    let options = split.options(&job.options)?;
    let step = Step::new(&Job { options, ..*job })?;
    Ok(Priced {
        split,
        timing: step.time(cluster),
        bytes: step.memory.allocated(cluster),
        fits: step.memory.fits(cluster),
    })
}

/// Every layout that `choices` allow and that can be lowered, whether or not it fits.
pub(super) fn splits(job: &Job, choices: &Choices) -> Vec<Split> {
    fn allows<T: PartialEq>(list: &[T], value: T, is_usual: bool) -> bool {
        list.contains(&value) || (list.is_empty() && is_usual)
    }
    let Some(model) = job.options.model.transformer() else {
        return Vec::new();
    };
    let (batch, sequence, decoders) = (
        job.options.batch,
        job.options.rows_per_sample(),
        model.decoders,
    );
    let divisors = |number: usize| (1..=number).filter(move |&part| number.is_multiple_of(part));
    let grids =
        iproduct!(model.degrees(None).collect_vec(), 1..=decoders).filter(|&(tensor, stages)| {
            job.gpus.is_multiple_of(tensor * stages)
                && batch.is_multiple_of(job.gpus / tensor / stages)
                && allows(
                    &choices.tensor,
                    tensor,
                    job.per_node.min(job.gpus).is_multiple_of(tensor),
                )
                && allows(&choices.stages, stages, true)
        });
    let heads = [0, Split::head_weight(&job.options).round() as usize];
    let mut splits = Vec::new();
    for (tensor, stages) in grids {
        let replicas = job.gpus / tensor / stages;
        let sizes = divisors(batch / replicas)
            .filter(|&size| allows(&choices.micro_batch, size, size <= LARGEST_MICRO_BATCH));
        let chunks = 2..=MOST_CHUNKS;
        let schedules = [
            Schedule::OneForwardOneBackward,
            Schedule::ZeroBubble,
            Schedule::GPipe,
        ]
        .map(|schedule| (schedule, 1))
        .into_iter()
        .chain(chunks.map(|chunks| (Schedule::Interleaved, chunks)))
        .filter(|&(schedule, _)| match stages {
            1 => schedule == Schedule::OneForwardOneBackward,
            _ => allows(&choices.schedules, schedule, schedule != Schedule::GPipe),
        });
        let zeros = (0..=3).filter(|&zero| match replicas {
            1 => zero == 0,
            _ => allows(&choices.zero, zero, true),
        });
        let recomputes = [Recompute::None, Recompute::Selective, Recompute::Full]
            .into_iter()
            .filter(|&recompute| allows(&choices.recompute, recompute, true));
        // Chunks must come out equal, but the embedding and the head may stand in for layers.
        let cuts =
            iproduct!(schedules, heads.into_iter().dedup()).filter(|&((_, chunks), head)| {
                let divides = |ends: usize| (decoders + ends).is_multiple_of(stages * chunks);
                chunks == 1 || divides(head) || (head == 0 && divides(2))
            });
        for (micro_batch, ((schedule, chunks), head_layers), zero, recompute) in
            iproduct!(sizes, cuts.collect_vec(), zeros, recomputes)
        {
            let split = Split {
                tensor,
                stages,
                replicas,
                chunks,
                head_layers,
                micro_batch,
                schedule,
                zero,
                sequence_parallel: tensor > 1 && sequence.is_multiple_of(tensor),
                recompute,
            };
            let fills_rounds = chunks == 1 || split.microbatches(batch).is_multiple_of(stages);
            let even = Split {
                head_layers: 0,
                ..split
            };
            let is_new = head_layers == 0 || split.layers(decoders) != even.layers(decoders);
            if fills_rounds && is_new && split.can_be_lowered(batch) {
                splits.push(split);
            }
        }
    }
    splits
}
