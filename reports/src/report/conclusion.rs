//! All that results say, the gravest first. The page opens with it, and a command closes with it.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::answer::Answer;
use super::changes::Changes;
use super::contest::Contest;
use super::figures::Study;
use super::{View, acceptance, claims, failures, terms};
use crate::label::whole_label;
use crate::table::{Keys, family, group_by};
use crate::{Case, Decision, MoreLaunches, Statement, names, printable, units};

/// How many answers a terminal shows with their reasons, and how many at all.
const MOST_EXPLAINED: usize = 3;
const MOST_SHOWN: usize = 6;

/// What a verdict is about. Of two verdicts that are equally bad, the earlier topic is the graver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Failures,
    Changes,
    Fabric,
    Requirements,
    Claims,
    Answers,
}

/// What a command says of its results.
#[derive(Clone, Debug, Default)]
pub struct Conclusion {
    /// The gravest first.
    pub statements: Vec<Statement>,
    /// The run that would settle what is open.
    pub more: Option<MoreLaunches>,
}

/// The verdicts and the answers of a view.
pub(super) struct Opening<'a> {
    pub(super) contests: Vec<Contest<'a>>,
    pub(super) loners: Vec<Contest<'a>>,
    pub(super) studies: Vec<Study<'a>>,
    pub(super) changes: Option<Changes>,
    pub(super) answers: Vec<Answer>,
    /// The topics that there is something to say of, the gravest first, with their verdicts.
    pub(super) topics: Vec<(Topic, Vec<Statement>)>,
}

impl<'a> Opening<'a> {
    pub(super) fn of(view: &'a View<'a>) -> Self {
        let rest = view.unclaimed();
        let contests = Contest::all(rest);
        let loners = Contest::of_loners(rest, &contests);
        let studies = Study::all(rest);
        let changes = Changes::of(view);
        let mut answers = Answer::all(rest, &contests, &loners, &studies);
        // The two commands of a gate are one case, of which the changes say all.
        answers.retain(|one| one.certainty.is_some() || !view.is_gate());
        let requirements = view.contract.acceptance.iter().map(|one| one.statement());
        let surveys = acceptance::diagnoses(view).map(|one| one.statement());
        let changed = changes.iter().flat_map(|changes| changes.verdicts.clone());
        let mut topics = vec![
            (Topic::Failures, failures::statements(&view.summary)),
            (Topic::Changes, changed.collect()),
            (Topic::Fabric, surveys.collect()),
            (Topic::Requirements, requirements.collect()),
            (
                Topic::Claims,
                Vec::from_iter(claims::statement(view.sources)),
            ),
            (Topic::Answers, Vec::from_iter(Answer::tally(&answers))),
        ];
        let has_winner = answers.iter().any(|one| one.certainty.is_some());
        let is_bad_change = changes.as_ref().is_some_and(|changes| changes.is_bad);
        topics.sort_by_key(|(topic, verdicts)| {
            let has_failed = verdicts.iter().any(|one| one.decision == Decision::Fail);
            let is_bad = match topic {
                Topic::Changes => is_bad_change,
                Topic::Failures => true,
                _ => has_failed,
            };
            // That nothing has changed is less news than a winner.
            let is_quiet = *topic == Topic::Changes && !is_bad && has_winner;
            (!has_failed, !is_bad, is_quiet, *topic)
        });
        Self {
            contests,
            loners,
            studies,
            changes,
            answers,
            topics,
        }
    }

    /// The verdicts that are bad news, each with its topic.
    pub(super) fn alarms(&self) -> impl Iterator<Item = (Topic, &Statement)> {
        self.topics.iter().filter_map(|(topic, verdicts)| {
            let alarm = verdicts.iter().find(|one| one.decision == Decision::Fail);
            Some((*topic, alarm?))
        })
    }

    pub(super) fn conclusion(&self, view: &View<'_>) -> Conclusion {
        let mut statements = Vec::new();
        for (topic, verdicts) in &self.topics {
            statements.extend(verdicts.iter().cloned());
            if *topic == Topic::Answers {
                statements.extend(self.answers_in_words());
            }
        }
        if statements.is_empty() {
            let nothing = "These results hold no cases to rank.";
            statements.push(Statement::new(Decision::Undecided, nothing));
        }
        let more = self.answers.iter().filter_map(|answer| answer.more);
        let required = view.contract.acceptance.iter();
        Conclusion {
            statements,
            more: more.chain(required.filter_map(|one| one.more())).max(),
        }
    }

    fn answers_in_words(&self) -> Vec<Statement> {
        let has_alarm = self.alarms().next().is_some();
        let answers = self.answers.iter();
        let answers = answers.filter(|one| one.evidence.is_some() || !has_alarm);
        let answers = answers.collect_vec();
        let kinds = group_by(&answers, |one| (family(&one.context), &one.study));
        let keys: HashMap<_, Keys> = (kinds.into_iter())
            .map(|(kind, alike)| (kind, Keys::of(alike.iter().map(|one| &one.context))))
            .collect();
        let mut glossed = HashSet::new();
        let statement = |(place, answer): (usize, &&Answer)| {
            let keys = &keys[&(family(&answer.context), &answer.study)];
            let statement = in_words(answer, &subject(answer, keys, answers.len() > 1));
            let is_explained = answers.len() <= MOST_EXPLAINED || place == 0;
            let reasons = answer.reasons.iter().filter(|_| is_explained);
            let mut statement = statement.with(reasons.chain(&answer.troubles).cloned());
            let said = format!("{} {}", statement.headline, statement.details.join(" "));
            let gloss = terms::strategies(&said, &mut glossed);
            statement.details.extend(gloss);
            statement
        };
        let shown = answers.iter().take(MOST_SHOWN);
        let mut statements = shown.enumerate().map(statement).collect_vec();
        if answers.len() > MOST_SHOWN {
            let more = units::count(answers.len() - MOST_SHOWN, "more answer");
            let text = format!("The report has {more}.");
            statements.push(Statement::new(Decision::Pass, text));
        }
        statements
    }
}

/// What tells an answer from its neighbours. The caption of its table has the other keys.
fn subject(answer: &Answer, keys: &Keys, has_neighbours: bool) -> String {
    let [workload, operation] = family(&answer.context);
    let name = operation.or(workload.filter(|_| has_neighbours));
    let name = name.map(|name| printable(&name.to_string()));
    let own = answer.context.iter();
    let own = own.filter(|(key, _)| keys.varying.iter().any(|varying| varying == key));
    let own = Case::from_iter(own.map(|(key, value)| (key, value.clone())));
    let own = Some(whole_label(&own.without(&[names::OPERATION]))).filter(|own| !own.is_empty());
    let name = answer.study.iter().chain(&name).join(" of ");
    let name = Some(name).filter(|name| !name.is_empty());
    name.into_iter().chain(own).join(" with ")
}

fn in_words(answer: &Answer, subject: &str) -> Statement {
    let basis = answer.evidence.map(|evidence| {
        let launches = units::count(answer.launches, "launch");
        let certainty = answer.certainty.map(|how| format!("{how}; "));
        format!(" ({}{evidence}, {launches})", certainty.unwrap_or_default())
    });
    let sentence = match subject {
        "" => answer.headline.opening(),
        _ => format!("For {subject}, {}", answer.headline),
    };
    Statement::new(
        answer.decision(),
        sentence + &basis.unwrap_or_default() + ".",
    )
}
