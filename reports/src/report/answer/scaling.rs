//! The answer of a scaling study: its highest speedup, and each curve at its most ranks.

use itertools::Itertools;

use super::{Answer, Phrase, more_to_narrow, why};
use crate::report::View;
use crate::report::figures::{Scaled, Study};
use crate::table::Keys;
use crate::{names, units};

impl Answer {
    pub(super) fn of_study(view: &View<'_>, study: &Study<'_>) -> Option<Self> {
        let curves = || study.curves.iter();
        let points = curves().flat_map(|curve| curve.points.iter().map(|one| (&curve.label, one)));
        let speedup = |(_, point): &(&String, &Scaled<'_>)| point.speedup.estimate.value;
        let (label, best) = points.max_by(|a, b| speedup(a).total_cmp(&speedup(b)))?;
        let ends = curves().filter_map(|curve| Some((&curve.label, curve.points.last()?)));
        let sentence = |(label, end): (&String, &Scaled<'_>)| {
            let evidence = Some(end.speedup.evidence).filter(|own| *own != best.speedup.evidence);
            format!(
                "{label} on {} ranks: speedup {}, efficiency {}{}.",
                end.ranks,
                end.speedup.show(),
                end.efficiency.show(),
                evidence.map(|own| format!(" ({own})")).unwrap_or_default()
            )
        };
        let told = [(label, best)].into_iter().chain(ends);
        let told = told.unique_by(|(label, point)| (*label, point.ranks.to_bits()));
        let bases = curves().filter_map(|curve| curve.points.first()?.speedup.baseline.as_ref());
        let ideal = units::tick(best.ranks / study.base_ranks, "1");
        let outcome = view.summary.outcome(&best.speedup.case);

        Some(Self {
            context: (Keys::of(bases.map(|(_, base)| base)).shared).without(&[names::RANKS]),
            study: Some(study.name()),
            headline: Phrase::default()
                .strong(label)
                .plain(" reaches ")
                .figure(&best.speedup.show())
                .plain(format!(" on {} ranks, where {ideal}× is ideal", best.ranks)),
            reasons: Vec::from_iter(outcome.and_then(why::split)),
            asides: told.map(sentence).collect(),
            evidence: Some(best.speedup.evidence),
            launches: best.speedup.launches,
            more: more_to_narrow(best.speedup),
            ..Self::default()
        })
    }
}
