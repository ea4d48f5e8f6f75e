//! From a claim's figures to its verdict, what that shows, and what is left to launch.

use std::collections::HashSet;

use super::criterion::percentage;
use super::reading::{SEEDS_OF_EXACT, Samples};
use super::rule::{Rule, Ruling, Stopping, Tested};
use super::{Check, Claim, Condition, Criterion, Sweep};
use crate::{Case, Error, Evidence, Results, Summary};

/// How a claim came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[non_exhaustive]
pub enum ClaimVerdict {
    /// Every criterion is shown to be met.
    #[strum(to_string = "reproduced")]
    Reproduced,
    /// The launches are too few to tell, or there is no figure.
    #[strum(to_string = "inconclusive")]
    Inconclusive,
    /// A criterion is shown not to be met, or a claimed gain to be within the threshold.
    #[strum(to_string = "not reproduced")]
    NotReproduced,
    /// The experiment needs hardware that the machine lacks.
    #[strum(to_string = "not run")]
    NotRun,
}

/// What a verdict shows, from the most to the least in the source's favour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Shown {
    Size,
    /// The source gives no number.
    Direction,
    /// Nor does it here, and the gain is within the threshold.
    SlightGain,
    SizeUnsure,
    SizeInPart,
    SizeMissed,
    Nothing,
    /// What fails is only the source's number.
    OtherSize,
    /// A bound that is our reading of the source's words.
    CriterionMissed,
    NoGain,
    Contradicted,
}

/// A check's figure and what it shows, or why there is none.
pub(crate) type Trial = Result<Tested, String>;

/// A claim, and what the results say about it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The claim as it was stored before the run.
    pub claim: Claim,
    /// How it came out.
    pub verdict: ClaimVerdict,
    /// For each check.
    pub(super) trials: Vec<Trial>,
    /// For each sweep, condition and check.
    pub(crate) sweeps: Vec<Vec<Vec<Trial>>>,
    /// The gain that counts as none.
    pub(super) threshold: f64,
}

impl Finding {
    /// Judges every claim that `results` holds. `summary` is that of the same results.
    pub fn all(results: &Results, summary: &Summary) -> Result<Vec<Self>, Error> {
        let (samples, stopping) = (Samples { results, summary }, Stopping::of(results));
        let claims = Claim::all(results)?.into_iter();
        Ok(claims
            .map(|claim| Self::of(claim, samples, stopping))
            .collect())
    }

    fn of(claim: Claim, samples: Samples<'_>, stopping: Option<Stopping>) -> Self {
        let rule = Rule::new(samples, stopping, &claim.checks);
        let trials: Vec<Trial> = claim.checks.iter().map(|check| rule.test(check)).collect();
        let under = |sweep: &Sweep, condition: &Condition| {
            let test = |(&place, check): (&usize, &Check)| match claim.checks[place] == *check {
                true => trials[place].clone(),
                false => rule.test_briefly(check),
            };
            sweep
                .checks
                .iter()
                .zip(&condition.checks)
                .map(test)
                .collect()
        };
        let sweeps = claim.sweeps.iter().map(|sweep| {
            let conditions = sweep.conditions.iter();
            conditions.map(|one| under(sweep, one)).collect()
        });
        let verdict = match worst(claim.checks.iter().zip(&trials)) {
            _ if !claim.skipped.is_empty() => ClaimVerdict::NotRun,
            Some(Ruling::Holds) => ClaimVerdict::Reproduced,
            Some(Ruling::NoGain | Ruling::Fails) => ClaimVerdict::NotReproduced,
            Some(Ruling::Open) | None => ClaimVerdict::Inconclusive,
        };
        Self {
            verdict,
            sweeps: sweeps.collect(),
            claim,
            trials,
            threshold: stopping.unwrap_or_default().threshold,
        }
    }

    /// The cases whose further launches could change what is said of these claims.
    pub fn undecided<'a>(findings: &'a [Self], summary: &'a Summary) -> HashSet<&'a Case> {
        let is_new = |launches: usize| launches < SEEDS_OF_EXACT;
        let sound = summary.outcomes().filter(|one| !one.status.is_failure());
        let new = sound.filter(|outcome| is_new(outcome.launches()));
        let open = findings.iter().flat_map(Self::unfinished);
        open.flat_map(|tested| &tested.reading.cases)
            .chain(new.map(|outcome| &outcome.case))
            .collect()
    }

    /// Whether more launches could tell more.
    pub fn is_unfinished(&self) -> bool {
        self.unfinished().next().is_some()
    }

    fn unfinished(&self) -> impl Iterator<Item = &Tested> {
        let is_refuted = self.verdict == ClaimVerdict::NotReproduced;
        let own = self.trials.iter().flatten().filter(move |tested| {
            let is_open = [tested.ruling, tested.size].contains(&Some(Ruling::Open));
            tested.is_short || (is_open && !is_refuted)
        });
        let swept = self.sweeps.iter().flatten().flatten().flatten();
        own.chain(swept.filter(|tested| tested.is_short))
    }

    /// The checks that have a criterion and a figure.
    fn judged(&self) -> impl Iterator<Item = (&Check, &Tested)> {
        let checks = self.claim.checks.iter().zip(&self.trials);
        let checks = checks.filter(|(check, _)| check.criterion.is_some());
        checks.filter_map(|(check, trial)| Some((check, trial.as_ref().ok()?)))
    }

    /// The weakest evidence that the verdict rests on.
    pub(super) fn evidence(&self) -> Option<Evidence> {
        let refutes = |tested: &Tested| tested.ruling > Some(Ruling::Open);
        let is_refuted = self.verdict == ClaimVerdict::NotReproduced;
        let deciding = self.judged().map(|(_, tested)| tested);
        let deciding = deciding.filter(|tested| !is_refuted || refutes(tested));
        deciding.map(|tested| tested.reading.evidence).max()
    }

    fn gain(&self, check: &Check, tested: &Tested) -> Option<Criterion> {
        tested.reading.gain(check.criterion?, self.threshold)
    }

    pub(super) fn shown(&self) -> Shown {
        let refutation = |(check, tested): (&Check, &Tested)| match tested.ruling? {
            Ruling::Fails if check.size() == check.criterion => Some(Shown::OtherSize),
            Ruling::Fails if self.gain(check, tested).is_some() => Some(Shown::Contradicted),
            Ruling::Fails => Some(Shown::CriterionMissed),
            Ruling::NoGain => Some(Shown::NoGain),
            Ruling::Holds | Ruling::Open => None,
        };
        let is_slight = |(check, tested): (&Check, &Tested)| {
            let ends = tested.estimate.interval.map(<[f64; 2]>::from);
            let gain = self.gain(check, tested).zip(ends);
            gain.is_some_and(|(gain, ends)| !ends.iter().any(|end| gain.admits(*end)))
        };
        let checks = self.claim.checks.iter().zip(&self.trials);
        let sizes: Vec<Ruling> = checks
            .filter(|(check, _)| check.size().is_some())
            .map(|(_, trial)| trial.as_ref().ok().and_then(|tested| tested.size))
            .map(|ruling| ruling.unwrap_or(Ruling::Open))
            .collect();
        match (self.verdict, sizes.iter().max()) {
            (ClaimVerdict::Inconclusive | ClaimVerdict::NotRun, _) => Shown::Nothing,
            (ClaimVerdict::NotReproduced, _) => {
                let refutations = self.judged().filter_map(refutation);
                refutations.max().unwrap_or(Shown::Contradicted)
            }
            (_, None) if self.judged().any(is_slight) => Shown::SlightGain,
            (_, None) => Shown::Direction,
            (_, Some(Ruling::Holds)) => Shown::Size,
            (_, Some(Ruling::Open)) => Shown::SizeUnsure,
            _ if sizes.contains(&Ruling::Holds) => Shown::SizeInPart,
            _ => Shown::SizeMissed,
        }
    }

    /// What the verdict shows, in a few words.
    pub(super) fn shown_in_words(&self) -> String {
        let threshold = percentage(self.threshold);
        match self.shown() {
            Shown::Size => "the source's size".to_owned(),
            Shown::Direction => "direction only".to_owned(),
            Shown::SlightGain => format!("direction, by under {threshold}"),
            Shown::SizeUnsure => "direction, size unsure".to_owned(),
            Shown::SizeInPart => "direction, size in part".to_owned(),
            Shown::SizeMissed => "direction, size missed".to_owned(),
            Shown::Nothing => String::new(),
            Shown::OtherSize => "size missed".to_owned(),
            Shown::CriterionMissed => "criterion missed".to_owned(),
            Shown::NoGain => format!("no gain over {threshold}"),
            Shown::Contradicted => "contradicted".to_owned(),
        }
    }
}

/// The ruling on a check that has a criterion.
pub(super) fn ruling((check, trial): (&Check, &Trial)) -> Option<Ruling> {
    let ruling = trial.as_ref().ok().and_then(|tested| tested.ruling);
    check.criterion.map(|_| ruling.unwrap_or(Ruling::Open))
}

pub(super) fn worst<'a>(checks: impl Iterator<Item = (&'a Check, &'a Trial)>) -> Option<Ruling> {
    checks.filter_map(ruling).max()
}
