//! The answers to the questions that results put: which option won, by how much, how surely and why.

mod alone;
mod peak;
mod phrase;
mod ranking;
mod scaling;
mod why;
mod winner;

use std::cmp::Reverse;
use std::collections::HashSet;

use itertools::Itertools;

use super::View;
use super::contest::{Contest, Entrant};
use super::figures::{Drawing, Study};
use crate::label::heading;
use crate::plot::Rows;
use crate::statement::listed;
use crate::summary::is_wide;
use crate::table::family;
use crate::{Case, Decision, Evidence, MoreLaunches, Row, Statement, units};
pub(super) use phrase::Phrase;

/// How many options' troubles, or crossovers, an answer names.
const MOST_NAMED: usize = 4;
/// More contests than this are summed up.
const MOST_UNTALLIED: usize = 3;

/// How surely the best option is the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub(super) enum Certainty {
    #[strum(to_string = "clear winner")]
    Clear,
    #[strum(to_string = "a tie")]
    Tie,
    #[strum(to_string = "too close to call")]
    TooClose,
    #[strum(to_string = "no interval")]
    NoInterval,
}

/// One question and its answer.
#[derive(Default)]
pub(super) struct Answer {
    /// The keys that its cases share.
    pub(super) context: Case,
    /// The kind of scaling study, if it is one.
    pub(super) study: Option<String>,
    pub(super) headline: Phrase,
    /// What the headline cannot do without.
    pub(super) reasons: Vec<String>,
    /// What only the page has room for.
    pub(super) asides: Vec<String>,
    /// The options that went wrong.
    pub(super) troubles: Vec<String>,
    pub(super) certainty: Option<Certainty>,
    pub(super) evidence: Option<Evidence>,
    pub(super) launches: usize,
    pub(super) more: Option<MoreLaunches>,
    /// The label of a contest's best option.
    winner: Option<String>,
    /// Drawn only if the answer is among those shown in full.
    ranking: Option<Rows>,
}

impl Answer {
    /// The questions that the suite asks, and then those that its cases happen to answer.
    pub(super) fn all(
        view: &View<'_>,
        contests: &[Contest<'_>],
        loners: &[Contest<'_>],
        studies: &[Study<'_>],
    ) -> Vec<Self> {
        let (rivals, alone): (Vec<_>, Vec<_>) = contests.iter().partition(|one| one.has_rivals());
        let (asked, incidental): (Vec<_>, Vec<_>) =
            rivals.into_iter().partition(|one| one.has_baseline());
        let of_contest = |contest| Self::of_contest(view, contest);
        let mut answers = asked.into_iter().map(of_contest).collect_vec();
        answers.extend(
            studies
                .iter()
                .filter_map(|study| Self::of_study(view, study)),
        );
        answers.extend(incidental.into_iter().map(of_contest));

        let answered: HashSet<_> = answers.iter().map(|one| family(&one.context)).collect();
        let is_open = |contest: &&Contest<'_>| !answered.contains(&family(&contest.context));
        let sweeps = alone.into_iter().filter(|one| !one.is_one_case());
        let peaks = sweeps.filter(is_open).map(|one| Self::of_sweep(view, one));
        let others = loners.iter().filter(is_open);
        let others = others.map(|cases| Self::of_loners(view, cases));
        let unrivalled = peaks.chain(others).collect_vec();
        answers.extend(unrivalled);
        answers
    }

    /// An answer about these cases that has yet to find a figure.
    fn about(contest: &Contest<'_>) -> Self {
        let older = contest.entrants.iter().filter_map(|one| one.old.as_ref());
        let files = listed(older.unique().cloned());
        let mut answer = Self {
            context: contest.context.clone(),
            headline: Phrase::from("no case has a figure"),
            ..Self::default()
        };
        if !files.is_empty() {
            answer.reasons.push(format!(
                "What is marked as old is from {files}; the newest file lacks it."
            ));
        }
        let troubled = contest.entrants.iter();
        let troubled = troubled.filter(|entrant| !entrant.trouble().is_empty());
        let trouble = |entrant: &Entrant<'_>| format!("{}: {}.", entrant.label, entrant.trouble());
        answer.troubles = troubled.take(MOST_NAMED).map(trouble).collect();
        answer
    }

    /// Takes the weakest evidence and the fewest launches of the figures that it quotes.
    fn rests_on<'a>(&mut self, rows: impl Iterator<Item = &'a Row> + Clone) {
        self.evidence = rows.clone().map(|row| row.evidence).max();
        self.launches = rows.map(|row| row.launches).min().unwrap_or(0);
    }

    /// All that the page says under the headline: its intervals first.
    pub(super) fn sentences(&self) -> impl Iterator<Item = &String> {
        let asides = self.asides.iter();
        asides
            .clone()
            .take(1)
            .chain(&self.reasons)
            .chain(asides.skip(1))
    }

    pub(super) fn question(&self) -> String {
        self.study
            .iter()
            .chain([&heading(&self.context)])
            .join(" · ")
    }

    pub(super) fn decision(&self) -> Decision {
        match self.certainty {
            Some(Certainty::TooClose | Certainty::NoInterval) => Decision::Undecided,
            _ if self.evidence.is_none() => Decision::Undecided,
            _ => Decision::Pass,
        }
    }

    /// With many contests, who won how many.
    pub(super) fn tally(answers: &[Self]) -> Option<Statement> {
        let contests = answers.iter().filter(|one| one.certainty.is_some());
        let with = |wanted: &[Certainty]| {
            let certainties = contests.clone().filter_map(|one| one.certainty);
            certainties.filter(|one| wanted.contains(one)).count()
        };
        let won = contests.clone();
        let won = won.filter(|one| one.certainty == Some(Certainty::Clear));
        let wins = won
            .filter_map(|one| one.winner.as_ref())
            .counts()
            .into_iter();
        let wins = wins.sorted_by_key(|(label, count)| (Reverse(*count), *label));
        let wins = listed(wins.map(|(label, count)| format!("{label} wins {count}")));
        let open = with(&[Certainty::TooClose, Certainty::NoInterval]);
        let others = [(with(&[Certainty::Tie]), "tied"), (open, "undecided")];
        let others = others.into_iter().filter(|(count, _)| *count > 0);
        let others = others.map(|(count, how)| match count {
            1 => format!("1 is {how}"),
            _ => format!("{count} are {how}"),
        });
        let parts = Some(wins).filter(|wins| !wins.is_empty());
        let parts = parts.into_iter().chain(others).join("; ");
        let count = contests.count();
        (count > MOST_UNTALLIED).then(|| {
            let all = units::count(count, "comparison");
            Statement::new(Decision::Pass, format!("Of {all}, {parts}."))
        })
    }

    pub(super) fn drawing(&mut self) -> Option<Drawing> {
        let ranking = self.ranking.take()?;
        let mut intervals = ranking.lines.iter().filter_map(|line| line.total?.interval);
        let overlap = intervals
            .next_tuple()
            .is_some_and(|(a, b)| a.0 < b.1 && b.0 < a.1);
        let remark = match self.certainty {
            Some(Certainty::Clear) if overlap => {
                "The whiskers overlap, but much of their noise is shared and cancels in the paired speedup."
            }
            _ => "",
        };
        let drawing = Drawing::new("Ranking", remark.to_owned(), ranking.svg());
        Some(drawing.about(&self.question()))
    }
}

/// The run that would give a figure a useful interval, if it has none.
fn more_to_narrow(row: &Row) -> Option<MoreLaunches> {
    let is_poor = is_wide(row.estimate) || row.is_of_one_launch();
    is_poor.then(|| MoreLaunches::to_narrow(row.launches))
}

/// A metric as a sentence names it.
fn metric_name(metric: &str) -> String {
    match metric {
        "flops" => "rate".to_owned(),
        "samples_per_second" | "tokens_per_second" => "throughput".to_owned(),
        _ => crate::plot::words::metric_name(metric),
    }
}

fn bytes(size: f64) -> String {
    units::quantity(size, "B")
}
