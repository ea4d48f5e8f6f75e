//! Redundant work against stragglers. The batch is cut into parts, each computed by one or more
//! workers, and a step ends as soon as the servers hold one gradient of every part.

use itertools::Itertools;
use rand::RngExt;

use super::Protocol;
use crate::error::require;
use crate::keyed::{self, Purpose};
use crate::{Error, Options, Result};

/// Coupons drawn before a case is given up as too unlikely to cover its batch.
const MAX_DRAWS: usize = 1 << 22;

/// Which part of the batch each worker computes.
#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    pub(crate) parts: usize,
    pub(crate) part_of: Vec<usize>,
}

impl Assignment {
    pub(super) fn new(options: &Options, workers: usize) -> Result<Self> {
        let (tolerated, coupons) = (options.consistency.tolerate, options.consistency.coupons);
        match options.consistency.protocol {
            Protocol::GradientCoding => {
                require!(
                    workers.is_multiple_of(tolerated + 1),
                    "--tolerate {tolerated} needs groups of {}, which do not divide {workers} workers; use --ranks {}",
                    tolerated + 1,
                    workers.next_multiple_of(tolerated + 1) + options.servers
                );
                Ok(Self::repetition(workers, tolerated))
            }
            Protocol::Coupons => {
                let parts = coupons
                    .unwrap_or((workers as f64 / (1.0 + (workers as f64).ln())).round() as usize);
                Self::coupons(workers, parts, options.seed).ok_or_else(|| {
                    Error::Invalid(format!("{workers} workers are too few to draw all of {parts} coupons; lower --coupons"))
                })
            }
            _ => Ok(Self::repetition(workers, 0)),
        }
    }

    /// The fractional repetition code of Tandon et al. (2017): groups of `tolerated + 1` workers
    /// share a part. With none tolerated, it is plain data parallelism.
    fn repetition(workers: usize, tolerated: usize) -> Self {
        let part_of = (0..workers)
            .map(|worker| worker / (tolerated + 1))
            .collect();
        Self {
            parts: workers / (tolerated + 1),
            part_of,
        }
    }

    /// The Batched Coupon's Collector of Li et al. (2017): each worker draws a part at random.
    /// All draw again if a part was missed. Workers are then numbered in order of their parts.
    fn coupons(workers: usize, parts: usize, seed: u64) -> Option<Self> {
        let draw = |attempt| {
            let mut random = keyed::stream(keyed::key(seed, Purpose::Coupon), attempt);
            (0..workers)
                .map(|_| random.random_range(0..parts))
                .collect_vec()
        };
        let covers = |part_of: &Vec<usize>| part_of.iter().unique().count() == parts;
        let mut part_of = (0..(MAX_DRAWS / workers) as u64).map(draw).find(covers)?;
        part_of.sort_unstable();
        Some(Self { parts, part_of })
    }
}
