//! The grid: which rank holds which layers, and which samples it sees.

use std::fmt;
use std::ops::Range;

use itertools::Itertools;

use super::Pipeline;
use crate::model::Model;
use crate::spec::TensorParallel;

/// Ranks arranged as groups × stages. Vertical training is many groups of one stage,
/// horizontal training one group of many stages, and Hove anything between.
///
/// Groups may differ in their cuts and in their share of the batch: that is what tuning changes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// The pipelines, in rank order.
    pub groups: Vec<Group>,
    /// Ranks that only serve parameters. They follow the workers.
    pub servers: Range<usize>,
    /// Pieces into which each group splits its rows.
    pub microbatches: usize,
    /// The runs of layers that each rank holds.
    pub chunks: usize,
    /// Each replica of a stage is a cell of so many ranks.
    pub(crate) tensor: TensorParallel,
}

/// One pipeline, holding the whole model once.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// Its rows of the global batch.
    pub rows: Range<usize>,
    /// From the first, which reads the data, to the last, which computes the loss. With several
    /// chunks, they go round the group's ranks once for each.
    pub stages: Vec<Stage>,
}

/// Consecutive layers, on one rank or replicated on several that split each microbatch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stage {
    /// Indices into the model's layers.
    pub layers: Range<usize>,
    /// The ranks of all replicas.
    pub ranks: Range<usize>,
}

/// Where a worker sits in a [`Layout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    /// Index of its group.
    pub(crate) group: usize,
    /// Index of its first stage in that group.
    pub(crate) stage: usize,
}

/// How one group divides the model and its ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Partition {
    /// For each stage of each chunk, the layer after its last.
    pub(crate) ends: Vec<usize>,
    /// For each stage, its number of ranks.
    pub(crate) replicas: Vec<usize>,
}

impl Layout {
    /// `groups` equal pipelines that share `batch` evenly, followed by `servers` servers.
    pub(crate) fn new(
        partition: &Partition,
        groups: usize,
        servers: usize,
        batch: usize,
        microbatches: usize,
    ) -> Self {
        let width: usize = partition.replicas.iter().sum();
        let workers = groups * width;
        let group = |index| Group {
            rows: piece(&(0..batch), groups, index),
            stages: partition.stages(index * width),
        };
        Self {
            groups: (0..groups).map(group).collect(),
            servers: workers..workers + servers,
            microbatches,
            chunks: partition.ends.len() / partition.replicas.len(),
            tensor: TensorParallel::NONE,
        }
    }

    /// The same, with a cell in place of each rank.
    pub(crate) fn split(mut self, tensor: TensorParallel) -> Self {
        let stages = self.groups.iter_mut().flat_map(|group| &mut group.stages);
        for ranks in stages
            .map(|stage| &mut stage.ranks)
            .chain([&mut self.servers])
        {
            *ranks = ranks.start * tensor.ranks..ranks.end * tensor.ranks;
        }
        Self { tensor, ..self }
    }

    /// The stages that a group's ranks are divided into.
    pub fn depth(&self) -> usize {
        self.groups[0].stages.len() / self.chunks
    }

    pub(crate) fn pipeline(&self) -> Pipeline {
        Pipeline {
            stages: self.depth(),
            chunks: self.chunks,
            microbatches: self.microbatches,
        }
    }

    /// The number of ranks that train.
    pub fn workers(&self) -> usize {
        self.servers.start
    }

    /// The global batch.
    pub(crate) fn batch(&self) -> usize {
        self.groups.last().map_or(0, |group| group.rows.end)
    }

    /// Where `rank` sits, or `None` for a server.
    pub(crate) fn position(&self, rank: usize) -> Option<Position> {
        let group = rank / (self.workers() / self.groups.len());
        let stages = &self.groups.get(group)?.stages;
        let stage = stages.iter().position(|s| s.ranks.contains(&rank))?;
        Some(Position { group, stage })
    }

    /// The stage at `position`.
    pub(crate) fn stage(&self, position: Position) -> &Stage {
        &self.groups[position.group].stages[position.stage]
    }

    /// The layers of a chunk of `rank`: none on a server.
    pub(crate) fn chunk(&self, rank: usize, chunk: usize) -> Range<usize> {
        self.position(rank)
            .map_or(0..0, |Position { group, stage }| {
                self.groups[group].stages[chunk * self.depth() + stage]
                    .layers
                    .clone()
            })
    }

    /// The layers of its first chunk.
    pub(crate) fn layers(&self, rank: usize) -> Range<usize> {
        self.chunk(rank, 0)
    }

    /// The layers whose parameters `rank` holds, in order. A tied head needs the first one's.
    pub(crate) fn held(&self, rank: usize, model: &Model) -> Vec<usize> {
        let mut layers = Vec::from_iter((0..self.chunks).flat_map(|chunk| self.chunk(rank, chunk)));
        if model.is_tied() && layers.last() == Some(&(model.depth() - 1)) && layers[0] != 0 {
            layers.insert(0, 0);
        }
        layers
    }

    /// The rows of the global batch that `rank` computes on in `microbatch`.
    /// Microbatches past the last belong to later steps, which are split the same way.
    pub(crate) fn rows(&self, rank: usize, microbatch: usize) -> Range<usize> {
        let Some(position) = self.position(rank) else {
            return 0..0;
        };
        let group_rows = &self.groups[position.group].rows;
        let rows = piece(
            group_rows,
            self.microbatches,
            microbatch % self.microbatches,
        );
        let ranks = &self.stage(position).ranks;
        let cell = self.tensor.ranks;
        piece(&rows, ranks.len() / cell, (rank - ranks.start) / cell)
    }

    /// How many samples `rank` computes on in a step.
    pub(crate) fn samples(&self, rank: usize) -> usize {
        self.samples_before(rank, self.microbatches)
    }

    /// How many of those come before `microbatch`.
    pub(crate) fn samples_before(&self, rank: usize, microbatch: usize) -> usize {
        let Some(position) = self.position(rank) else {
            return 0;
        };
        // Microbatches have two lengths, and the longer come first.
        let longer = microbatch.min(self.groups[position.group].rows.len() % self.microbatches);
        let rows = |microbatch| self.rows(rank, microbatch).len();
        longer * rows(0) + (microbatch - longer) * rows(self.microbatches - 1)
    }

    /// The ranks that hold `layer`, in order.
    pub(crate) fn holders(&self, layer: usize) -> Vec<usize> {
        self.groups
            .iter()
            .flat_map(|group| group.holders(layer))
            .collect()
    }
}

impl Group {
    /// Whether `other` has the same cuts and replicas, and as many rows.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let shape = |stage: &Stage| (stage.layers.end, stage.ranks.len());
        let (own, theirs) = (self.stages.iter(), other.stages.iter());
        self.rows.len() == other.rows.len() && own.map(shape).eq(theirs.map(shape))
    }

    /// The ranks of this group that hold `layer`.
    pub(crate) fn holders(&self, layer: usize) -> Range<usize> {
        self.stages
            .iter()
            .find(|stage| stage.layers.contains(&layer))
            .map_or(0..0, |stage| stage.ranks.clone())
    }
}

impl Partition {
    /// Its stages, on consecutive ranks from `first_rank`.
    pub(crate) fn stages(&self, first_rank: usize) -> Vec<Stage> {
        let (mut layer, mut rank) = (0, first_rank);
        let stage = |(&end, (index, &replicas)): (&usize, (usize, &usize))| {
            rank = if index == 0 { first_rank } else { rank };
            let stage = Stage {
                layers: layer..end,
                ranks: rank..rank + replicas,
            };
            (layer, rank) = (end, rank + replicas);
            stage
        };
        let replicas = self.replicas.iter().enumerate().cycle();
        self.ends.iter().zip(replicas).map(stage).collect()
    }
}

/// In the spelling of the `cuts` and `replicas` options. Equal neighbours are written once.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |group: &Group| {
            let mut text = format!("{} samples", group.rows.len());
            if group.stages.len() > 1 {
                let cuts = group.stages[1..].iter().map(|s| s.layers.start).join("/");
                text += &format!(", cuts {cuts}");
            }
            let stages = &group.stages[..self.depth()];
            let mut replicas = stages.iter().map(|s| s.ranks.len() / self.tensor.ranks);
            if replicas.clone().any(|count| count > 1) {
                text += &format!(", replicas {}", replicas.join("/"));
            }
            if self.chunks > 1 {
                text += &format!(", {} chunks", self.chunks);
            }
            if self.tensor.ranks > 1 {
                text += &format!(", tensor parallel {}", self.tensor.ranks);
            }
            text
        };
        let runs = self.groups.iter().map(describe).dedup_with_count();
        let text = runs.map(|(count, group)| format!("{count} x ({group})"));
        write!(f, "{}", text.format(" + "))
    }
}

/// Piece `index` of `whole` cut into `pieces`. The longer pieces come first.
pub(crate) fn piece(whole: &Range<usize>, pieces: usize, index: usize) -> Range<usize> {
    let (size, longer) = (whole.len() / pieces, whole.len() % pieces);
    let start = |index: usize| whole.start + index * size + index.min(longer);
    start(index)..start(index + 1)
}

/// The rows that two ranges share; empty if there are none.
pub(crate) fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}
