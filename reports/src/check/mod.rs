//! Holds results against requirements. `docs/acceptance.md` gives the rules.

mod display;
mod requirement;

use std::collections::HashSet;

use itertools::Itertools;

pub use requirement::{Bound, Relation, Requirement};

use crate::fabric::{Diagnosis, Fabric};
use crate::{
    Better, Case, Decision, Error, Estimate, Evidence, Outcome, Results, Row, Status, Summary,
    Warning, names, printable, units,
};

/// The metric of a survey that is no measurement: how many suspects its launches name together.
const SUSPECTS: &str = "suspects";

/// The verdicts on some requirements.
#[derive(Clone, Debug)]
pub struct Acceptance {
    /// Each requirement's name, with its verdicts. It has at least one.
    verdicts: Vec<(String, Vec<Verdict>)>,
    /// What a reader should know of the figures.
    pub warnings: Vec<Warning>,
}

/// One requirement on one case.
#[derive(Clone, Debug)]
struct Verdict {
    /// There is none where the requirement matches no case.
    case: Option<Case>,
    figure: Option<Figure>,
    decision: Decision,
    note: String,
}

/// What was compared.
#[derive(Clone, Debug)]
struct Figure {
    metric: String,
    unit: String,
    estimate: Estimate,
    /// The estimate over the baseline's, for a requirement that has one.
    ratio: Option<Estimate>,
    /// In the unit of the estimate.
    limit: f64,
    launches: usize,
    evidence: Evidence,
    /// Whether it varies from launch to launch, and there was no interval to judge by.
    is_by_value: bool,
}

impl Verdict {
    fn without_figure(case: Option<&Case>, decision: Decision, note: String) -> Self {
        Self {
            case: case.cloned(),
            figure: None,
            decision,
            note,
        }
    }
}

fn gravest(decisions: impl Iterator<Item = Decision>) -> Decision {
    decisions
        .min_by_key(|decision| gravity(*decision))
        .unwrap_or(Decision::Pass)
}

fn gravity(decision: Decision) -> u8 {
    match decision {
        Decision::Fail => 0,
        Decision::Undecided => 1,
        Decision::Pass => 2,
    }
}

impl Acceptance {
    /// Judges every case that a requirement selects. A bound in another unit than its metric's, or
    /// one that lacks its baseline, is an error.
    pub fn of(
        results: &Results,
        baseline: Option<&Results>,
        requirements: &[Requirement],
    ) -> Result<Self, Error> {
        let asks_for_suspects = requirements.iter().any(|one| one.metric == SUSPECTS);
        let fabrics = if asks_for_suspects {
            Fabric::all(results)?
        } else {
            Vec::new()
        };
        let judge = Judge {
            summary: Summary::of(results),
            baseline: baseline.map(Summary::of),
            diagnoses: fabrics.iter().map(Fabric::diagnose).collect(),
        };
        let verdicts = requirements.iter().map(|requirement| {
            let name = printable(&requirement.name);
            match judge.verdicts(requirement) {
                Ok(verdicts) => Ok((name, verdicts)),
                Err(cause) => Err(Error::Request(format!("`{name}`: {cause}"))),
            }
        });
        let verdicts: Vec<_> = verdicts.try_collect()?;
        let figures = verdicts
            .iter()
            .flat_map(|(_, verdicts)| verdicts)
            .filter_map(|one| one.figure.as_ref());
        let weak = figures
            .map(|figure| figure.evidence)
            .filter(|kind| ![Evidence::Measured, Evidence::Imported].contains(kind));
        let weak = weak.sorted().dedup().join(" or ");
        let warning = (!weak.is_empty()).then(|| Warning {
            text: format!("Some figures are {weak}, so they say nothing about the hardware."),
            cases: Vec::new(),
        });
        Ok(Self {
            verdicts,
            warnings: Vec::from_iter(warning),
        })
    }

    /// The gravest of all verdicts.
    pub fn decision(&self) -> Decision {
        gravest(self.all().map(|(_, verdict)| verdict.decision))
    }

    fn all(&self) -> impl Iterator<Item = (&str, &Verdict)> {
        let verdicts = self.verdicts.iter();
        verdicts.flat_map(|(name, verdicts)| verdicts.iter().map(move |one| (name.as_str(), one)))
    }
}

struct Judge {
    summary: Summary,
    baseline: Option<Summary>,
    diagnoses: Vec<Diagnosis>,
}

/// A case as a requirement selects it: with `nodes`, which few cases state.
fn with_nodes(case: &Case, nodes: Option<usize>) -> Case {
    match nodes {
        Some(nodes) => case.clone().with(names::NODES, nodes),
        None => case.clone(),
    }
}

impl Judge {
    fn verdicts(&self, requirement: &Requirement) -> Result<Vec<Verdict>, String> {
        let is_selected = |one: &&Outcome| (requirement.selects)(&with_nodes(&one.case, one.nodes));
        let selected = self.summary.outcomes().filter(is_selected).collect_vec();
        let mut verdicts = Vec::new();
        let is_surveyed =
            |one: &&Diagnosis| (requirement.selects)(&with_nodes(&one.case, Some(one.hosts.len())));
        for diagnosis in self
            .diagnoses
            .iter()
            .filter(is_surveyed)
            .filter(|_| requirement.metric == SUSPECTS)
        {
            verdicts.push(suspects(requirement, diagnosis)?);
        }
        // A case that broke has no metrics to match by, so it is asked whatever its workload has.
        let workloads = |wanted: &dyn Fn(&Row) -> bool| -> HashSet<_> {
            let rows = self.summary.rows().filter(|row| wanted(row));
            rows.map(|row| row.case.get(names::WORKLOAD)).collect()
        };
        let (known, having) = (
            workloads(&|_| true),
            workloads(&|row| row.metric == requirement.metric),
        );
        for outcome in &selected {
            let workload = outcome.case.get(names::WORKLOAD);
            let is_meant = match requirement.metric == SUSPECTS {
                true => crate::fabric::is_fabric(&outcome.case),
                false => having.contains(&workload) || !known.contains(&workload),
            };
            let rows = outcome
                .rows
                .iter()
                .filter(|row| row.metric == requirement.metric)
                .collect_vec();
            let is_broken = outcome.launches() == 0 || !outcome.status.counts();
            let is_short = outcome.status == Status::MissedTarget
                && requirement.metric.ends_with(names::TO_TARGET);
            let failure =
                |note: String| Verdict::without_figure(Some(&outcome.case), Decision::Fail, note);
            if is_broken && is_meant || is_short {
                verdicts.push(failure(outcome.explanation()));
            } else if outcome.not_finite.contains(&requirement.metric) {
                verdicts.push(failure("its value is not finite".to_owned()));
            } else {
                for row in rows {
                    verdicts.push(self.verdict(requirement, row)?);
                }
            }
        }
        let lacks_baseline =
            |one: &Verdict| one.figure.is_none() && one.decision == Decision::Undecided;
        if verdicts.iter().all(lacks_baseline) {
            let metrics = selected
                .iter()
                .flat_map(|one| &one.rows)
                .map(|row| &row.metric)
                .unique()
                .join(", ");
            let cause = match (verdicts.len(), selected.len()) {
                (1.., _) => "the baseline has none of its cases".to_owned(),
                (_, 0) => "none has these keys".to_owned(),
                _ => format!(
                    "none has the metric {}; there are: {metrics}",
                    requirement.metric
                ),
            };
            return Ok(vec![Verdict::without_figure(
                None,
                Decision::Fail,
                format!("it matches no case: {cause}"),
            )]);
        }
        Ok(verdicts)
    }

    fn verdict(&self, requirement: &Requirement, row: &Row) -> Result<Verdict, String> {
        let (limit, ratio, judged) = match (&requirement.bound, &self.baseline) {
            (Bound::Absolute { value, unit }, _) => {
                requirement::check_unit(&row.metric, &row.unit, (*value, unit))?;
                (*value, None, (row.estimate, *value))
            }
            (Bound::OfBaseline(_), None) => return Err("it needs a --baseline".to_owned()),
            (&Bound::OfBaseline(share), Some(baseline)) => {
                let rows = baseline
                    .outcome(&row.case)
                    .into_iter()
                    .flat_map(|one| &one.rows);
                let mut alike = rows.filter(|base| {
                    (&base.metric, &base.unit, &base.baseline)
                        == (&row.metric, &row.unit, &row.baseline)
                });
                let Some(base) = alike.next() else {
                    let note = "the baseline has no such figure".to_owned();
                    return Ok(Verdict::without_figure(
                        Some(&row.case),
                        Decision::Undecided,
                        note,
                    ));
                };
                let (limit, ratio) = (share * base.estimate.value, ratio(row, base));
                (
                    limit,
                    ratio,
                    ratio.map_or((row.estimate, limit), |ratio| (ratio, share)),
                )
            }
        };
        let (estimate, bound) = judged;
        let decision = requirement.relation.judge(estimate, bound);
        let is_by_value = estimate.interval.is_none() && row.evidence != Evidence::Simulated;
        let gap = units::number(100.0 * (estimate.value / bound - 1.0).abs());
        let note = match decision {
            Decision::Undecided => {
                Some("the interval holds the limit; run more launches".to_owned())
            }
            Decision::Fail if bound != 0.0 => Some(format!(
                "{gap}% {} the limit",
                if estimate.value < bound {
                    "under"
                } else {
                    "over"
                }
            )),
            _ => None,
        };
        let by_value = is_by_value.then(|| "one launch, judged by its value".to_owned());
        Ok(Verdict {
            case: Some(row.case.clone()),
            figure: Some(Figure {
                metric: row.metric.clone(),
                unit: row.unit.clone(),
                estimate: row.estimate,
                ratio,
                limit,
                launches: row.launches,
                evidence: row.evidence,
                is_by_value,
            }),
            decision,
            note: note.into_iter().chain(by_value).join("; "),
        })
    }
}

/// A figure over its baseline's. Where one side has a single launch, that side counts as exact.
fn ratio(row: &Row, base: &Row) -> Option<Estimate> {
    let gain = row.speedup_over(base)?;
    Some(match (gain.interval, row.estimate.interval) {
        (None, Some(_)) => row.estimate.map(|value| value / base.estimate.value),
        _ if row.better == Better::Higher => gain,
        _ => gain.map(f64::recip),
    })
}

fn suspects(requirement: &Requirement, diagnosis: &Diagnosis) -> Result<Verdict, String> {
    let Bound::Absolute { value, unit } = &requirement.bound else {
        return Err(format!("{SUSPECTS} takes a number, as in `{SUSPECTS} = 0`"));
    };
    requirement::check_unit(SUSPECTS, "1", (*value, unit))?;
    let estimate = Estimate::exact(diagnosis.suspects.len() as f64);
    Ok(Verdict {
        case: Some(diagnosis.case.clone()),
        figure: Some(Figure {
            metric: SUSPECTS.to_owned(),
            unit: "1".to_owned(),
            estimate,
            ratio: None,
            limit: *value,
            launches: diagnosis.launches,
            evidence: diagnosis.evidence,
            is_by_value: false,
        }),
        decision: match diagnosis.decision() {
            Decision::Undecided => Decision::Undecided,
            _ => requirement.relation.judge(estimate, *value),
        },
        note: diagnosis.conclusion(),
    })
}
