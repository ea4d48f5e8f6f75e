//! Reads the values of flags, and refuses those out of range.

use std::ops::{Bound, RangeBounds};
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use dmlbench_collectives::{Algorithm, Operation};

use super::MOST_RANKS;

/// One number for each stage or cut, written as `2/5/9`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PerStage(pub Vec<usize>);

impl FromStr for PerStage {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |word: &str| {
            word.trim()
                .parse()
                .ok()
                .filter(|n| (1..=MOST_RANKS as usize).contains(n))
        };
        let numbers: Option<Vec<usize>> = text.split('/').map(number).collect();
        numbers
            .map(Self)
            .ok_or_else(|| "expected positive whole numbers, as in 2/5/9".to_owned())
    }
}

pub(super) fn allreduces() -> impl TypedValueParser<Value = Algorithm> {
    let known = Algorithm::all().filter(|algorithm| algorithm.supports(Operation::Allreduce));
    PossibleValuesParser::new(known.map(Algorithm::name)).try_map(|name| name.parse::<Algorithm>())
}

pub(crate) fn count(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    (least..=most).into()
}

pub(crate) fn real(
    range: impl RangeBounds<f64> + Clone + Send + Sync + 'static,
) -> impl TypedValueParser<Value = f64> {
    move |text: &str| {
        let bound = |bound, inclusive, exclusive| match bound {
            Bound::Included(x) => format!(" {inclusive} {x}"),
            Bound::Excluded(x) => format!(" {exclusive} {x}"),
            Bound::Unbounded => String::new(),
        };
        let low = bound(range.start_bound(), "from", "above");
        let high = bound(range.end_bound(), "to", "to below");
        let number = text
            .parse()
            .ok()
            .filter(|x: &f64| x.is_finite() && range.contains(x));
        number.ok_or_else(|| format!("expected a number{low}{high}"))
    }
}
