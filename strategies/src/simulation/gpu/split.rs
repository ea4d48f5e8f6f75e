//! A layout in Megatron's terms, and the engine's options for it.

use itertools::Itertools;

use crate::error::require;
use crate::{Options, PerStage, Recompute, Result, Schedule, Strategy};

/// How a transformer's step is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    /// The tensor-parallel degree.
    pub tensor: usize,
    /// The pipeline-parallel degree.
    pub stages: usize,
    /// The data-parallel degree.
    pub replicas: usize,
    /// Runs of layers on each stage. More than one go with [`Schedule::Interleaved`].
    pub chunks: usize,
    /// The decoder layers that the head counts as when the stages are cut.
    pub head_layers: usize,
    /// Samples in a microbatch.
    pub micro_batch: usize,
    pub schedule: Schedule,
    /// ZeRO's stage.
    pub zero: usize,
    /// Whether the GPUs that share a layer also divide the tokens.
    pub sequence_parallel: bool,
    /// What the backward pass computes again.
    pub recompute: Recompute,
}

impl Split {
    /// The FLOPs of a transformer's head, in decoder layers.
    pub fn head_weight(options: &Options) -> f64 {
        let flops = |layer| options.model.layer_flops(layer, options.rows_per_sample());
        flops(options.model.depth() - 1) / flops(1)
    }

    /// The microbatches of one pipeline, in a step of `batch` samples.
    pub fn microbatches(&self, batch: usize) -> usize {
        batch / self.replicas / self.micro_batch
    }

    /// The decoder layers of each chunk of each stage, in the model's order. Where they do not
    /// divide evenly the ends get fewer, since those also hold the head and the embedding.
    pub fn layers(&self, decoders: usize) -> Vec<usize> {
        let runs = self.stages * self.chunks;
        if self.head_layers > 0 && runs > 1 {
            let last = ((decoders + self.head_layers) / runs).saturating_sub(self.head_layers);
            // Later stages keep fewer microbatches, so the spare layers go to them.
            let others = (0..runs - 1).map(|run| (decoders - last + run) / (runs - 1));
            return others.chain([last]).collect();
        }
        let (each, spare) = (decoders / runs, decoders % runs);
        let longer = match runs - spare {
            1 => 0..spare,
            _ => runs - 1 - spare..runs - 1,
        };
        Vec::from_iter((0..runs).map(|run| each + usize::from(longer.contains(&run))))
    }

    /// The model, the batch and the optimizer of `base`, divided like this.
    pub fn options(&self, base: &Options) -> Result<Options> {
        let Self {
            stages,
            replicas,
            chunks,
            micro_batch,
            ..
        } = *self;
        let (batch, decoders) = (base.batch, base.model.depth().saturating_sub(2));
        require!(
            batch.is_multiple_of(replicas * micro_batch),
            "{replicas} replicas with microbatches of {micro_batch} do not divide a batch of {batch}"
        );
        require!(
            stages * chunks <= decoders + 2,
            "{} runs of layers are more than the model's {decoders}, its embedding and its head",
            stages * chunks
        );
        require!(
            stages > 1 || chunks == 1,
            "{chunks} chunks need a pipeline of two stages or more"
        );
        let microbatches = self.microbatches(batch);
        require!(
            chunks == 1 || microbatches.is_multiple_of(stages),
            "interleaving needs a multiple of its {stages} stages as microbatches, and there are \
             {microbatches}"
        );
        let mut end = 1;
        let ends = self.layers(decoders).into_iter().map(|layers| {
            end += layers;
            end
        });
        let cuts = ends.take(stages * chunks - 1).collect_vec();
        Ok(Options {
            strategy: match stages {
                1 => Strategy::Vertical,
                _ => Strategy::Hove,
            },
            groups: (stages > 1).then_some(replicas),
            cuts: (stages > 1).then_some(PerStage(cuts)),
            schedule: self.schedule,
            chunks: chunks.max(2),
            microbatches: Some(microbatches),
            tensor_parallel: self.tensor,
            sequence_parallel: self.sequence_parallel,
            zero: self.zero,
            recompute: self.recompute,
            ..base.clone()
        })
    }
}
