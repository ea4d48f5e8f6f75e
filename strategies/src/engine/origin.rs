//! The state that training starts from: seeded weights, a file of weights, or a checkpoint.

use std::ops::Range;

use bytesize::ByteSize;

use super::Snapshot;
use crate::model::Model;
use crate::plan::overlap;
use crate::{Error, Options, Result, checkpoint, weights};

/// Gives one group's state a layer at a time, so that no rank holds the whole model for it.
pub(crate) struct Origin<'a> {
    model: &'a Model,
    source: Source<'a>,
}

enum Source<'a> {
    Seed(u64),
    Weights(weights::Reader<'a>),
    Checkpoint(checkpoint::Reader<'a>),
}

impl<'a> Origin<'a> {
    pub(crate) fn open(options: &'a Options, group: usize) -> Result<Self> {
        let model = &options.model;
        let source = match (&options.resume_from, &options.init) {
            (Some(path), _) => Source::Checkpoint(checkpoint::Reader::open(path, group)?),
            (None, Some(path)) => Source::Weights(weights::Reader::open(path, model)?),
            (None, None) => Source::Seed(options.seed),
        };
        Ok(Self { model, source })
    }

    pub(super) fn layer(&mut self, layer: usize) -> Result<Snapshot> {
        let (range, layers) = (self.model.layers()[layer].parameters(), layer..layer + 1);
        let mut state = Snapshot::default();
        match &mut self.source {
            Source::Checkpoint(reader) => return reader.read(range),
            Source::Weights(reader) => {
                state.weights = zeros(range.len())?;
                reader.load(layers, &mut state.weights)?;
            }
            Source::Seed(seed) => {
                state.weights = zeros(range.len())?;
                weights::initial(self.model, *seed, layers, &mut state.weights);
            }
        }
        Ok(state)
    }

    /// Any range of the flat parameters.
    pub(crate) fn range(&mut self, range: &Range<usize>) -> Result<Snapshot> {
        let (model, mut all) = (self.model, Snapshot::default());
        for (index, layer) in model.layers().iter().enumerate() {
            let (shared, first) = (overlap(range, &layer.parameters()), layer.weights.start);
            if shared.is_empty() {
                continue;
            }
            let (state, part) = (self.layer(index)?, shared.start - first..shared.end - first);
            all.weights.extend(&state.weights[part.clone()]);
            all.velocity
                .extend(state.velocity.get(part).unwrap_or_default());
        }
        Ok(all)
    }
}

/// Like `vec![0.0; len]`, with an error in place of an abort.
pub(crate) fn zeros(len: usize) -> Result<Vec<f32>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| {
        let bytes = ByteSize((len as u64).saturating_mul(size_of::<f32>() as u64));
        Error::Invalid(format!(
            "not enough memory for {bytes} more; use a smaller model, less data or more ranks"
        ))
    })?;
    values.resize(len, 0.0);
    Ok(values)
}
