//! When a figure meets its criterion: by the gate's sequential rule, or after fixed launches.

use serde::{Deserialize, Serialize};

use super::criterion::Bound;
use super::reading::{Reading, Samples};
use super::{Check, Criterion};
use crate::stats::sequential::{self, FEWEST_TO_PASS, LEVEL};
use crate::{Estimate, Results};

const DOCUMENTS: &str = "stopping/";
/// A swept condition decides no verdict, so it is looked at only after so many launches. Each look
/// errs to one side with a chance of 2.5%.
const LOOKS_AT_CONDITION: [usize; 2] = [5, 15];

/// Marks a run that went on until its claims were decided. Only the sequential rule is valid for
/// it: a test for a fixed number of launches is not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stopping {
    /// A gain that is shown to be at most this share counts as none.
    pub threshold: f64,
}

impl Default for Stopping {
    /// A true gain under the threshold can end as a gain or as none, so that range is kept narrow.
    fn default() -> Self {
        Self { threshold: 0.025 }
    }
}

impl Stopping {
    /// Marks the results of a run.
    pub fn store(self, run: &str, results: &mut Results) {
        let text = serde_json::to_string(&self).expect("it holds only a number");
        results.documents.insert(document(run), text);
    }

    /// The mark of any run whose launches these are. A rerun inherits the document, but not the run.
    pub fn of(results: &Results) -> Option<Self> {
        let launched = results.launches.iter().map(|launch| &launch.run);
        let mut runs = results.provenance.get("run").into_iter().chain(launched);
        runs.find_map(|run| serde_json::from_str(results.documents.get(&document(run))?).ok())
    }
}

fn document(run: &str) -> String {
    format!("{DOCUMENTS}{run}.json")
}

/// What the launches say of a criterion. Several have the last in this list of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ruling {
    Holds,
    Open,
    /// If there is a gain in the claimed direction, it is within the threshold.
    NoGain,
    Fails,
}

/// A check's figure, and what it shows.
#[derive(Clone, Debug)]
pub(crate) struct Tested {
    pub(crate) reading: Reading,
    pub(crate) estimate: Estimate,
    /// On its criterion, if it has one.
    pub(super) ruling: Option<Ruling>,
    /// On the source's size, if it has one.
    pub(super) size: Option<Ruling>,
    /// Under the sequential rule: the launches that met the criterion, and all that it rests on.
    pub(super) tally: Option<(usize, usize)>,
    /// Whether it lacks launches that any figure gets, whatever they show.
    pub(super) is_short: bool,
}

/// How the checks of one claim are tested.
#[derive(Clone, Copy)]
pub(super) struct Rule<'a> {
    samples: Samples<'a>,
    stopping: Option<Stopping>,
    /// The bounds of all criteria, and of all further sizes. A claim holds wrongly only if a false
    /// check does, but any bound can refute it, so only refutations are corrected for their number.
    families: [usize; 2],
}

impl<'a> Rule<'a> {
    pub(super) fn new(samples: Samples<'a>, stopping: Option<Stopping>, checks: &[Check]) -> Self {
        let family = |of: fn(&Check) -> Option<Criterion>| {
            let criteria = checks.iter().filter_map(of);
            criteria.map(|criterion| criterion.bounds().len()).sum()
        };
        Self {
            samples,
            stopping,
            families: [family(|check| check.criterion), family(Check::further_size)],
        }
    }

    pub(super) fn test(self, check: &Check) -> Result<Tested, String> {
        let reading = self.samples.read(check)?;
        let Some(stopping) = self.stopping else {
            return Ok(by_interval(check, reading, self.samples.estimate(check)?));
        };
        let values = reading.values();
        if reading.is_exact() {
            return Ok(by_interval(check, reading, certain(values[0])));
        }
        let [criteria, sizes] = self.families;
        let main = check.criterion.map(|criterion| {
            let gain = reading.gain(criterion, stopping.threshold);
            follow(&values, criterion, gain, criteria)
        });
        let size = match check.further_size() {
            Some(size) => Some(follow(&values, size, None, sizes)),
            None => check.size().and(main),
        };
        let count = main.into_iter().chain(size).map(|(_, count)| count).max();
        let values = &values[..count.unwrap_or(values.len())];
        let estimate = sequential::median(values, LEVEL).ok_or("no launch has both sides")?;
        let tally = |criterion: Criterion| {
            let met = values.iter().filter(|value| criterion.admits(**value));
            (met.count(), values.len())
        };
        Ok(Tested {
            reading,
            estimate,
            ruling: main.map(|(ruling, _)| ruling),
            size: size.map(|(ruling, _)| ruling),
            tally: check.criterion.map(tally),
            is_short: estimate.interval.is_none(),
        })
    }

    /// Tests a check under a swept condition. Its cases may have run on for another's sake.
    pub(super) fn test_briefly(self, check: &Check) -> Result<Tested, String> {
        let reading = self.samples.read(check)?;
        if self.stopping.is_none() || reading.is_exact() {
            return self.test(check);
        }
        let [first, last] = LOOKS_AT_CONDITION;
        let early = look(check, reading.clone(), first)?;
        match early.ruling {
            Some(Ruling::Open) if reading.values().len() >= last => look(check, reading, last),
            Some(Ruling::Open) => Ok(Tested {
                is_short: true,
                ..early
            }),
            _ => Ok(early),
        }
    }
}

/// Tests a check on its first launches.
fn look(check: &Check, reading: Reading, launches: usize) -> Result<Tested, String> {
    let mut values = reading.values();
    values.truncate(launches);
    let estimate = match values[..] {
        [] => return Err("no launch has both sides".to_owned()),
        [first, _, ..] if values.iter().all(|value| *value == first) => certain(first),
        // Some launches missed their target.
        _ => Estimate::of(&values)
            .or_else(|| sequential::median(&values, LEVEL))
            .expect("there is a value"),
    };
    Ok(Tested {
        is_short: values.len() < launches,
        ..by_interval(check, reading, estimate)
    })
}

fn certain(value: f64) -> Estimate {
    Estimate {
        value,
        interval: Some((value, value)),
    }
}

/// A criterion holds if the whole interval meets it, and fails if no part does.
fn by_interval(check: &Check, reading: Reading, estimate: Estimate) -> Tested {
    let rule = |criterion: Criterion| {
        let Some((lower, upper)) = estimate.interval else {
            return Ruling::Open;
        };
        let excludes = |bound: &Bound| !bound.admits(lower) && !bound.admits(upper);
        if criterion.admits(lower) && criterion.admits(upper) {
            Ruling::Holds
        } else if criterion.bounds().iter().any(excludes) {
            Ruling::Fails
        } else {
            Ruling::Open
        }
    };
    Tested {
        reading,
        estimate,
        ruling: check.criterion.map(rule),
        size: check.size().map(rule),
        tally: None,
        is_short: false,
    }
}

/// The first final ruling on the median launch, and the launches that it took. Later ones never
/// undo it, so stored launches give the same. `gain` is what a gain past the threshold meets.
pub(super) fn follow(
    values: &[f64],
    criterion: Criterion,
    gain: Option<Criterion>,
    family: usize,
) -> (Ruling, usize) {
    let most_meet = |bound: Bound| {
        sequential::majorities(values.iter().map(|value| bound.admits(*value)), LEVEL).next()
    };
    let most_miss = |criterion: Criterion, fewest: usize| {
        let counts = criterion.bounds().into_iter().filter_map(|bound| {
            let misses = values.iter().map(|value| !bound.admits(*value));
            sequential::majorities(misses, LEVEL / family as f64).find(|count| *count >= fewest)
        });
        counts.min()
    };
    // A slight gain is both a gain and within the threshold, and gets its chance first.
    let no_gain = gain.and_then(|gain| most_miss(gain, FEWEST_TO_PASS));
    let met: Option<Vec<usize>> = criterion.bounds().into_iter().map(most_meet).collect();
    let rulings = [
        (Ruling::Holds, met.and_then(|met| met.into_iter().max())),
        (Ruling::Fails, most_miss(criterion, 0)),
        (Ruling::NoGain, no_gain),
    ];
    let reached = rulings
        .into_iter()
        .filter_map(|(ruling, at)| Some((ruling, at?)));
    let first = reached.min_by_key(|(_, count)| *count);
    first.unwrap_or((Ruling::Open, values.len()))
}
