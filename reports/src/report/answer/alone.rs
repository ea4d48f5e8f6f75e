//! The answer for cases that have no rival: their figures, and no winner.

use super::{Answer, Phrase, metric_name, more_to_narrow, ranking, why};
use crate::report::View;
use crate::report::contest::{Contest, Entrant};

use crate::{Better, Outcome, Row, names, printable, units};

/// What a case's work is counted in, the most telling first.
const RATES: [&str; 5] = [
    "tokens_per_second",
    "samples_per_second",
    "busbw",
    "flops",
    "bandwidth",
];

impl Answer {
    pub(super) fn of_loners(view: &View<'_>, cases: &Contest<'_>) -> Self {
        let mut answer = Self::about(cases);
        match &cases.entrants[..] {
            [only] => answer.describe(view, only, cases.metric),
            _ => answer.span(cases),
        }
        answer
    }

    fn describe(&mut self, view: &View<'_>, only: &Entrant<'_>, metric: &str) {
        let outcome = only.outcomes[0];
        let Some(row) = outcome.row(metric).or(outcome.rows.first()) else {
            if self.troubles.pop().is_some() {
                self.headline = Phrase::from(&*printable(&outcome.explanation()));
            }
            return;
        };
        self.rests_on([row].into_iter());
        let has = |key| outcome.case.get(key).is_some();
        let subject = match row.metric.as_str() {
            names::TIME if outcome.row(names::TIME_SPLIT[0]).is_some() => "a step takes ".into(),
            names::TIME if has("command") => "the command takes ".into(),
            names::TIME if has(names::OPERATION) || has("kernel") => "a call takes ".into(),
            names::TIME_TO_TARGET => "the target is reached in ".into(),
            metric => format!("{}: ", metric_name(metric)),
        };
        self.headline = Phrase::default().plain(subject).figure(&row.show());
        self.note_interval(row);
        if let Some(rate) = rate(outcome).filter(|rate| rate.metric != row.metric) {
            let name = metric_name(&rate.metric);
            self.reasons.push(format!("Its {name} is {}.", rate.show()));
        }
        self.reasons.extend(why::split(outcome));
        self.reasons.extend(why::chose(view, only));
    }

    /// The best and the worst of cases that may do different work, by their rate if all have one.
    fn span(&mut self, cases: &Contest<'_>) {
        let ranking = cases.ranking();
        let by_rate = |(entrant, _): &(&'_ Entrant<'_>, Row)| rate(entrant.outcomes[0]).cloned();
        let rates: Option<Vec<Row>> = ranking.iter().map(by_rate).collect();
        let rates = rates.filter(|rates| {
            cases.metric == names::TIME && rates.iter().all(|one| one.unit == rates[0].unit)
        });
        let mut figures = ranking;
        if let Some(rates) = rates {
            (figures.iter_mut().zip(rates)).for_each(|((_, figure), rate)| *figure = rate);
            figures.sort_by(|a, b| b.1.estimate.value.total_cmp(&a.1.estimate.value));
        }
        let [(first, best), others @ ..] = &figures[..] else {
            return;
        };
        self.rests_on(figures.iter().map(|(_, row)| row));
        self.ranking = ranking::bars(cases, &figures);
        let [most, least] = match best.better {
            Better::Higher => ["highest", "lowest"],
            Better::Lower | Better::Neither => ["lowest", "highest"],
        };
        self.headline = Phrase::default()
            .strong(&first.label)
            .plain(format!(" has the {most} {}: ", metric_name(&best.metric)))
            .figure(&best.show());
        if let Some((last, worst)) = others.last() {
            let factor = best.speedup_over(worst).map(units::ratio);
            let factor = factor.map(|factor| format!("; they are {factor} apart"));
            self.reasons.push(format!(
                "The {least} is {}, of {}{}.",
                worst.show(),
                last.label,
                factor.unwrap_or_default()
            ));
        }
        // Samples per second compare between any two ways to train; two kernels' rates do not.
        if RATES[..2].contains(&best.metric.as_str()) {
            self.doubt(best, others);
        }
    }

    /// Gives the page the interval of a headline's figure, and asks for launches if it is poor.
    pub(super) fn note_interval(&mut self, row: &Row) {
        match row.estimate.interval {
            Some((lower, upper)) if lower < upper => {
                let [lower, upper] = [lower, upper].map(|end| units::quantity(end, &row.unit));
                self.asides
                    .push(format!("Its 95% interval is {lower} to {upper}."));
            }
            _ => {}
        }
        self.more = more_to_narrow(row);
    }
}

fn rate(outcome: &Outcome) -> Option<&Row> {
    RATES.iter().find_map(|metric| outcome.row(metric))
}
