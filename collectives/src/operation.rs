//! What a collective computes.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray, VariantNames};

use crate::{Error, Result};

/// What a collective computes. Every operation works in place, on one buffer per rank.
///
/// Where an operation speaks of blocks, the buffer is one block per rank.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Display,
    EnumString,
    VariantArray,
    VariantNames,
    Serialize,
    Deserialize,
)]
#[serde(rename_all = "kebab-case", try_from = "String")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Operation {
    /// Every rank ends with the reduction of all buffers.
    Allreduce,
    /// Every rank ends with the root's buffer.
    Broadcast,
    /// The root ends with the reduction of all buffers. The others' contents are unspecified.
    Reduce,
    /// Block r of every rank ends as block r of rank r.
    Allgather,
    /// Block r of rank r ends as the reduction of every block r. Other blocks are unspecified.
    ReduceScatter,
    /// Block j of rank i trades places with block i of rank j.
    Alltoall,
    /// Every rank ends with the buffer of the rank before it.
    Sendrecv,
    /// Rank 0 sends its buffer to the last rank, which sends it back.
    Latency,
    /// Rank 0 sends its buffer to the last rank, as a stream of segments.
    Bandwidth,
    /// One step of gossip: every rank combines its buffer with its in-neighbours'.
    /// This alone is no exact result, and leaves the ranks with different values.
    Mix,
}

impl Operation {
    /// Whether the buffer is one block per rank.
    pub fn has_blocks(self) -> bool {
        matches!(self, Self::Allgather | Self::ReduceScatter | Self::Alltoall)
    }

    /// Whether values are combined, so that the reduction operator matters.
    pub fn reduces(self) -> bool {
        matches!(
            self,
            Self::Allreduce | Self::Reduce | Self::ReduceScatter | Self::Mix
        )
    }

    /// Whether one rank is the root.
    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce)
    }

    /// The ratio of bus bandwidth to algorithm bandwidth, as nccl-tests defines it.
    pub fn bus_factor(self, ranks: usize) -> f64 {
        let others = (ranks - 1) as f64 / ranks as f64;
        match self {
            Self::Allreduce => 2.0 * others,
            _ if self.has_blocks() => others,
            _ => 1.0,
        }
    }
}

impl TryFrom<String> for Operation {
    type Error = Error;

    /// Takes the name in any letter case, with hyphens and underscores anywhere.
    fn try_from(name: String) -> Result<Self> {
        let letters = |name: &str| name.trim().to_lowercase().replace(['-', '_'], "");
        let mut all = <Self as VariantArray>::VARIANTS.iter().copied();
        all.find(|operation| letters(&operation.to_string()) == letters(&name))
            .ok_or_else(|| {
                let known = <Self as VariantNames>::VARIANTS.join(", ");
                Error::Invalid(format!(
                    "there is no operation {name:?}; choose from {known}"
                ))
            })
    }
}
