//! A map against real runs: the suite that makes them, and how far they are from it.

use std::path::Path;

use anyhow::{Result, ensure};
use dmlbench_reports::{Case, Decision, Outcome, Results, Row, Statement, Summary, names, units};
use dmlbench_strategies::simulation::CONTENDERS;
use indexmap::IndexMap;
use itertools::Itertools;

use super::point::{Map, NAMES, Standing, times};
use crate::closing::{Closing, Next, results_in};
use crate::commands::plan::choice;
use crate::commands::predict::errors;
use crate::exit::Exit;
use crate::{output, results};

const STEPS: usize = 12;
const PREDICTED: &str = "predicted_time";

pub(super) fn suite(map: &Map) -> String {
    let mut cases = Vec::new();
    for point in &map.points {
        for priced in point.entries.iter().flatten() {
            let mut keys = priced.keys.clone().with("link", point.link.to_string());
            // The link is emulated wherever the ranks are.
            keys.remove("ranks-per-node");
            if point.slowdown > 1.0 {
                keys.set("straggler", point.slowdown);
            }
            // A run's time is its median step, so the tuner must be at rest before half of them.
            keys.set("steps", STEPS + 2 * priced.settling_steps);
            cases.push((keys, priced.seconds));
        }
    }
    choice::suite(("map", "point by point"), &Case::new(), &cases)
}

/// One strategy at one point.
#[derive(Clone, Copy)]
struct Pair<'a> {
    simulated: f64,
    real: &'a Row,
}

impl Pair<'_> {
    fn error(&self) -> f64 {
        self.simulated / self.real.estimate.value - 1.0
    }
}

fn place(outcome: &Outcome) -> Option<([String; 3], usize, Pair<'_>)> {
    let text = |key| outcome.case.get(key).map(ToString::to_string);
    let (strategy, slowdown) = (text("strategy")?, text("straggler"));
    Some((
        [
            text(names::RANKS)?,
            text("link")?,
            slowdown.unwrap_or_else(|| "1".to_owned()),
        ],
        CONTENDERS
            .iter()
            .position(|one| one.to_string() == strategy)?,
        Pair {
            simulated: outcome.row(PREDICTED)?.estimate.value,
            real: outcome.row(names::TIME)?,
        },
    ))
}

pub(super) fn compare(results: &Results, file: &Path, tie: f64) -> Result<Exit> {
    let (summary, mut points) = (
        Summary::of(results),
        IndexMap::<_, [Option<Pair<'_>>; 4]>::new(),
    );
    for (point, strategy, pair) in summary.outcomes().filter_map(place) {
        let earlier = points.entry(point).or_default()[strategy].replace(pair);
        ensure!(earlier.is_none(), "it holds more than one map's cases");
    }
    ensure!(
        !points.is_empty(),
        "no case in it has a link, a time and a prediction; run the suite that `dmlbench map \
         --suite` writes"
    );
    let (mut rows, mut agreeing, mut worst_pick) = (Vec::new(), 0, 1.0_f64);
    for (point, pairs) in &points {
        let simulated = pairs.map(|pair| Some(pair?.simulated));
        let real = pairs.map(|pair| Some(pair?.real.estimate.value));
        let pick = Standing::of(simulated, 0.0).leaders[0];
        let fastest = Standing::of(real, 0.0).leaders[0];
        let [simulated_standing, real_standing] =
            [simulated, real].map(|all| Standing::of(all, tie));
        let agrees = simulated_standing.leaders.contains(&fastest);
        agreeing += usize::from(agrees);
        worst_pick = worst_pick.max(real[pick].unwrap_or(0.0) / real_standing.best);
        let errors = pairs.map(|pair| pair.map(|pair| format!("{:+.0}%", 100.0 * pair.error())));
        let mut row = point.to_vec();
        row.extend([simulated_standing, real_standing].map(|one| one.words().join(" ")));
        row.extend(errors.map(Option::unwrap_or_default));
        rows.push(row);
    }
    let header = [&["nodes", "link", "slow", "simulated", "run"][..], &NAMES].concat();
    let pairs = points.values().flatten().flatten().collect_vec();
    let evidence = pairs
        .iter()
        .map(|pair| pair.real.evidence)
        .unique()
        .join(" or ");
    let launches = pairs
        .iter()
        .map(|pair| pair.real.launches)
        .min()
        .unwrap_or(0);
    let mut lines = vec![format!(
        "An error is the simulated step over the run's, less one. The runs are {evidence}, in {}.",
        units::count(launches, "launch")
    )];
    for (is_crowded, kind) in [(false, "Time"), (true, "Time, oversubscribed")] {
        let own = pairs
            .iter()
            .filter(|pair| pair.real.oversubscribed == is_crowded);
        let spread = errors::spread(own.map(|pair| pair.error()).collect(), "case");
        lines.extend(spread.map(|spread| format!("{kind}: {spread}.")));
    }
    let headline = format!(
        "The map had the fastest run as its winner, or in its tie, at {agreeing} of {}, and its \
         pick took at most {} the fastest's time.",
        units::count(points.len(), "point"),
        times(worst_pick)
    );
    let decision = if agreeing == points.len() {
        Decision::Pass
    } else {
        Decision::Fail
    };
    let closing = Closing {
        statements: vec![Statement::new(decision, headline).with(lines)],
        place: results_in(&[file]),
        next: Next::report(&[file]),
    };
    output::print(output::table(&header, &rows) + "\n")?;
    let exit = results::conclude(&summary);
    closing.print().map(|()| exit)
}
