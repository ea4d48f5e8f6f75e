//! A transformer by its sizes alone, which is all that a table of measured runs gives.

use crate::error::require;
use crate::model::Model;
use crate::{Error, Result};

/// A transformer, as a table of runs gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// Decoder layers.
    pub layers: usize,
    /// Values for each token.
    pub hidden: usize,
    /// Heads of queries.
    pub heads: usize,
    /// Heads of keys and values.
    pub kv_heads: usize,
    /// The width of a feed-forward block.
    pub ffn: usize,
    /// With SwiGLU it is taken for a Llama, and otherwise for a GPT.
    pub is_gated: bool,
    pub vocabulary: usize,
    /// Whether the head shares the embedding's table.
    pub is_tied: bool,
    /// The most tokens in a sample.
    pub context: usize,
}

impl Sizes {
    /// `None` unless `model` is a transformer.
    pub fn of(model: &Model) -> Option<Self> {
        let model = model.transformer()?;
        Some(Self {
            layers: model.decoders,
            hidden: model.hidden,
            heads: model.heads,
            kv_heads: model.kv_heads,
            ffn: model.ffn,
            is_gated: model.nonlinearity.inputs() > 1,
            vocabulary: model.vocabulary,
            is_tied: model.is_tied,
            context: model.context,
        })
    }

    /// A model to price. A GPT with grouped queries has no config, and cannot be saved.
    pub fn model(&self) -> Result<Model> {
        let Self {
            layers,
            hidden,
            heads,
            kv_heads,
            ffn,
            vocabulary,
            is_tied,
            context,
            ..
        } = *self;
        require!(
            heads.is_multiple_of(kv_heads),
            "{kv_heads} heads of keys and values do not divide {heads} heads"
        );
        let family = if self.is_gated { "llama" } else { "gpt" };
        let grouped = if self.is_gated { kv_heads } else { heads };
        let text = format!(
            "{family}:layers={layers},hidden={hidden},heads={heads},ffn={ffn},vocab={vocabulary},\
             tied={is_tied},context={context},kv-heads={grouped}"
        );
        let model = (text.parse::<Model>()).map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(model.resized(|model| model.kv_heads = kv_heads))
    }
}
