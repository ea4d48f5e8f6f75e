//! From a claim's figures to its verdict.

use super::{Check, Claim, Figure};
use crate::{Better, Error, Estimate, Evidence, Results, Row, Summary, names};

/// How a claim, or one of its checks, came out. A claim has the last in this list of its checks'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[non_exhaustive]
pub enum ClaimVerdict {
    /// The whole 95% interval meets the criterion.
    #[strum(to_string = "reproduced")]
    Reproduced,
    /// The interval straddles a bound, or there is no interval or no figure.
    #[strum(to_string = "inconclusive")]
    Inconclusive,
    /// No part of the interval meets the criterion.
    #[strum(to_string = "not reproduced")]
    NotReproduced,
    /// The experiment needs hardware that the machine lacks.
    #[strum(to_string = "not run")]
    NotRun,
}

/// A claim, and what the results say about it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The claim as it was stored before the run.
    pub claim: Claim,
    /// How it came out.
    pub verdict: ClaimVerdict,
    /// For each check: its figure, or why there is none.
    pub(super) readings: Vec<Result<Reading, String>>,
}

/// How a figure is written.
#[derive(Clone, Debug)]
pub(super) enum Scale {
    Unit(String),
    Times,
    Percent,
}

/// The figure of one check.
#[derive(Clone, Debug)]
pub(super) struct Reading {
    pub(super) estimate: Estimate,
    pub(super) scale: Scale,
    pub(super) evidence: Evidence,
    pub(super) oversubscribed: bool,
}

impl Finding {
    /// Judges every claim that `results` holds. `summary` is that of the same results.
    pub fn all(results: &Results, summary: &Summary) -> Result<Vec<Self>, Error> {
        let claims = Claim::all(results)?.into_iter();
        Ok(claims.map(|claim| Self::of(claim, summary)).collect())
    }

    fn of(claim: Claim, summary: &Summary) -> Self {
        let checks = claim.checks.iter();
        let readings: Vec<_> = checks.map(|check| read(check, summary)).collect();
        let verdicts = claim.checks.iter().zip(&readings);
        let worst = verdicts.filter_map(|(check, reading)| judge(check, reading));
        let verdict = match worst.max() {
            _ if !claim.skipped.is_empty() => ClaimVerdict::NotRun,
            worst => worst.unwrap_or(ClaimVerdict::Inconclusive),
        };
        Self {
            claim,
            verdict,
            readings,
        }
    }
}

/// The verdict of a check that has a criterion.
pub(super) fn judge(check: &Check, reading: &Result<Reading, String>) -> Option<ClaimVerdict> {
    let criterion = check.criterion?;
    Some(match reading {
        Ok(reading) => criterion.judge(reading.estimate),
        Err(_) => ClaimVerdict::Inconclusive,
    })
}

fn read(check: &Check, summary: &Summary) -> Result<Reading, String> {
    let own = row(&check.figure, summary)?;
    let Some(over) = &check.over else {
        return Ok(Reading {
            estimate: own.estimate,
            scale: match own.baseline {
                None => Scale::Unit(own.unit.clone()),
                Some(_) if own.metric.ends_with(names::EFFICIENCY) => Scale::Percent,
                Some(_) => Scale::Times,
            },
            evidence: own.evidence,
            oversubscribed: own.oversubscribed,
        });
    };
    let base = row(over, summary)?;
    Ok(Reading {
        estimate: ratio(own, base).ok_or("a figure is not positive, so there is no ratio")?,
        scale: match own.unit == base.unit {
            true => Scale::Times,
            false => Scale::Unit(format!("{}/{}", own.unit, base.unit)),
        },
        evidence: own.evidence.max(base.evidence),
        oversubscribed: own.oversubscribed || base.oversubscribed,
    })
}

/// A case that failed in any launch gives no figure: the other launches would be the lucky ones.
fn row<'a>(figure: &Figure, summary: &'a Summary) -> Result<&'a Row, String> {
    let outcome = summary.outcome(&figure.case).ok_or("not run")?;
    let row = outcome.row(&figure.metric);
    row.filter(|_| !outcome.status.is_failure())
        .ok_or_else(|| match outcome.trouble() {
            trouble if trouble.is_empty() => format!("the case has no {}", figure.metric),
            trouble => trouble,
        })
}

/// `own` over `base`, paired by block.
fn ratio(own: &Row, base: &Row) -> Option<Estimate> {
    if own.estimate.interval == Some((0.0, 0.0)) && base.estimate.value > 0.0 {
        return Some(own.estimate);
    }
    let speedup = own.speedup_over(base)?;
    let ratio = match own.better {
        Better::Higher => speedup,
        Better::Lower | Better::Neither => speedup.map(f64::recip),
    };
    // Counts that never vary must meet a bound exactly, not through their logarithms.
    let is_exact = |row: &Row| matches!(row.estimate.interval, Some((a, b)) if a == b);
    let exact = own.estimate.value / base.estimate.value;
    Some(match is_exact(own) && is_exact(base) {
        true => ratio.map(|_| exact),
        false => ratio,
    })
}
