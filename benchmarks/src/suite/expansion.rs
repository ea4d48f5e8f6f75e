//! From matrices to the list of cases, each checked, with their baselines.

use std::iter::repeat;

use anyhow::{Context, Result, bail, ensure};
use dmlbench_reports::{Case, Contrast, ContrastKind, Prediction, Value, names, units};
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::effect::{Effects, Given, Point, warning};
use super::{CLUSTER, Experiment, Files, MOST_CASES, Matrix, Scaling, Suite};
use crate::launch::{Launcher, Outer};
use crate::workload::{Keys, LaunchShape, METRIC, Transport, Workload, host_memory};
use crate::{Harness, output};

const MOST_TEXT: usize = 64 << 20;
const MOST_EXCLUDED: usize = 1000;

/// Every case of a suite.
#[derive(Debug, Default)]
pub(crate) struct Expansion {
    pub(crate) cases: IndexSet<Case>,
    pub(crate) contrasts: IndexSet<Contrast>,
    pub(crate) predictions: Vec<Prediction>,
    /// The cases that share a launch, as indices into `cases`.
    pub(crate) shapes: IndexMap<LaunchShape, Vec<usize>>,
    /// One line for each key that affects no case. Only a checked expansion has them all.
    pub(crate) warnings: Vec<String>,
    /// By case, once it is checked: the host memory of all its ranks.
    memory: Vec<f64>,
    effects: Effects,
    /// The bytes of all text values, which a sweep multiplies.
    text: usize,
}

impl Expansion {
    /// Expands the suite, refuses it if any case cannot run, and warns of keys without effect.
    /// Whatever launches, submits or checks a suite asks here.
    pub(crate) fn of(suite: &Suite, harness: &Harness) -> Result<Self> {
        let expansion = Self::checked(suite, harness)?;
        if Outer::detect().is_none_or(|outer| outer.rank == 0) {
            for warning in &expansion.warnings {
                output::note(format_args!("warning: {warning}"));
            }
        }
        Ok(expansion)
    }

    /// The same, but it leaves the warnings to the caller.
    pub(crate) fn checked(suite: &Suite, harness: &Harness) -> Result<Self> {
        let mut expansion = Self::unchecked(suite, harness)?;
        let mut effects = std::mem::take(&mut expansion.effects);
        for (index, case) in expansion.cases.iter().enumerate() {
            let (workload, keys) = harness.workload_of(case)?;
            let full = keys.complete(&suite.spell_out(case, keys));
            let world = keys.world(&full)?;
            let examine = || anyhow::Ok((world.examine()?, workload.examine(&full)?));
            let (general, own) = examine().with_context(|| cannot_run(case))?;
            effects.judge(index, &[general.idle, own.idle].concat());
            expansion.memory.push(own.memory);
            let news = own
                .warnings
                .into_iter()
                .filter(|new| !expansion.warnings.contains(new));
            expansion.warnings.extend(Vec::from_iter(news));
        }
        Files::of(suite, &expansion, harness)?.check(suite.settings.launches())?;
        expansion
            .warnings
            .extend(effects.warnings(&suite.experiments));
        Ok(expansion)
    }

    /// Refuses a shape of a checked expansion that `launcher` cannot start from this machine.
    pub(crate) fn check_start(&self, shape: &LaunchShape, launcher: &Launcher) -> Result<()> {
        launcher.check(shape)?;
        if !launcher.is_local(shape) {
            return Ok(());
        }
        let present = host_memory(shape.processes())?;
        for &index in &self.shapes[shape] {
            ensure!(
                self.memory[index] <= present,
                "{}: its ranks need {} of memory together, and this machine has {}",
                cannot_run(&self.cases[index]),
                units::quantity(self.memory[index], "B"),
                units::quantity(present, "B")
            );
        }
        Ok(())
    }

    /// Expands the suite without asking the workloads, which may read data to answer.
    pub(crate) fn unchecked(suite: &Suite, harness: &Harness) -> Result<Self> {
        let size = suite.experiments.iter().map(Experiment::size).sum::<f64>();
        ensure!(
            size <= MOST_CASES as f64,
            "the sweep has {size} cases, past the limit of {MOST_CASES}"
        );
        ensure!(
            suite.settings.relative_precision.is_none() || suite.settings.launches() > 1,
            "a relative precision needs a pilot of at least 2 launches"
        );
        let mut expansion = Self::default();
        if suite.settings.max_launches.is_some() && suite.settings.relative_precision.is_none() {
            let needs = Some("--relative-precision");
            expansion
                .warnings
                .push(warning(None, "max-launches", needs));
        }
        for (number, experiment) in suite.experiments.iter().enumerate() {
            let (workload, keys) = harness.workload(&experiment.workload)?;
            let mut expander = Expander {
                expansion: &mut expansion,
                number,
                experiment,
                workload,
                has_contrast: false,
                keys,
            };
            match (expander.expand(), &experiment.origin) {
                (Err(error), Some(origin)) => return Err(error.context(origin.clone())),
                (expanded, _) => expanded?,
            }
        }
        Ok(expansion)
    }
}

fn cannot_run(case: &Case) -> String {
    format!("cannot run {}", output::case(case))
}

impl Experiment {
    /// How many cases it has at most, without overflow.
    fn size(&self) -> f64 {
        let variants = self.variants.iter().map(Matrix::size).sum::<f64>();
        self.matrix.size() * variants.max(1.0)
    }
}

impl Matrix {
    fn size(&self) -> f64 {
        self.axes.values().map(|axis| axis.len() as f64).product()
    }

    fn points(&self) -> impl Iterator<Item = Case> {
        let axes = self.axes.iter();
        axes.map(|(key, values)| values.iter().map(move |value| (key, value.clone())))
            .multi_cartesian_product()
            .map(Case::from_iter)
    }

    fn contains(&self, case: &Case) -> bool {
        let mut axes = self.axes.iter();
        axes.all(|(key, values)| case.get(key).is_some_and(|value| values.contains(value)))
    }
}

fn overlay(under: &Case, over: &Case) -> Case {
    let entries = under.iter().chain(over.iter());
    entries.map(|(key, value)| (key, value.clone())).collect()
}

struct Expander<'a> {
    expansion: &'a mut Expansion,
    /// The experiment's place in its suite.
    number: usize,
    experiment: &'a Experiment,
    has_contrast: bool,
    workload: &'a dyn Workload,
    keys: &'a Keys,
}

impl Expander<'_> {
    fn expand(&mut self) -> Result<()> {
        let experiment = self.experiment;
        let rules = experiment
            .exclude
            .iter()
            .map(|rule| rule.axes.values().map(Vec::len).sum::<usize>().max(1));
        ensure!(
            rules.sum::<usize>() <= MOST_EXCLUDED,
            "`exclude` is past the limit of {MOST_EXCLUDED} values"
        );
        let plain = [Matrix::default()];
        let variants = match experiment.variants.as_slice() {
            [] => &plain,
            variants => variants,
        };
        let (mut points, mut baselines) = (Vec::new(), Vec::new());
        let mut empty = true;
        for stated in experiment.matrix.points() {
            let shared = self.keys.complete(&stated);
            let alternatives = variants.iter().enumerate();
            for ((number, variant), own) in
                alternatives.flat_map(|variant| repeat(variant).zip(variant.1.points()))
            {
                let point = overlay(&shared, &own);
                if experiment.exclude.iter().any(|rule| rule.contains(&point)) {
                    continue;
                }
                let given = Point {
                    shared: stated.clone(),
                    variant: number,
                    own,
                };
                let case = self.add(&point, &given)?;
                if let Some(time) = variant.predicted.or(experiment.matrix.predicted) {
                    let prediction = Prediction::new(case.clone(), names::TIME, time);
                    self.expansion.predictions.push(prediction);
                }
                if let Some(keys) = &experiment.baseline {
                    // A baseline that sets a variant's key is a variant of its own.
                    let rival = keys.iter().any(|(key, _)| given.own.get(key).is_some());
                    baselines.push((
                        case.clone(),
                        overlay(if rival { &shared } else { &point }, keys),
                        given,
                    ));
                }
                if experiment.scaling.is_some() {
                    points.push((point, case));
                }
                empty = false;
            }
        }
        ensure!(!empty, "`exclude` leaves no case");
        // Last, so that a baseline within the sweep keeps its place there.
        for (case, point, given) in baselines {
            let baseline = self.add(&point, &given)?;
            self.contrast(ContrastKind::Speedup, case, baseline);
        }
        if let Some(scaling) = experiment.scaling {
            self.scale(scaling, points)?;
        }
        self.warn_of_no_contrast();
        Ok(())
    }

    fn warn_of_no_contrast(&mut self) {
        let experiment = self.experiment;
        let has_metric = experiment.metric.is_some() && !self.keys.are_commands;
        let keys = [
            (
                "baseline",
                experiment.baseline.is_some(),
                "a case that differs from it",
            ),
            (METRIC, has_metric, "a --baseline or --scaling"),
        ];
        for (key, is_given, needs) in keys {
            if is_given && !self.has_contrast && !experiment.inherited.contains(key) {
                let origin = experiment.origin.as_deref();
                self.expansion
                    .warnings
                    .push(warning(origin, key, Some(needs)));
            }
        }
    }

    /// Sets each case against the one that differs only in having the fewest ranks.
    fn scale(&mut self, scaling: Scaling, points: Vec<(Case, Case)>) -> Result<()> {
        let mut series = IndexMap::<Case, Vec<Case>>::new();
        for (mut point, case) in points {
            point.remove(names::RANKS);
            series.entry(point).or_default().push(case);
        }
        ensure!(
            series.values().any(|cases| cases.len() > 1),
            "{scaling} scaling needs several values of `ranks`"
        );
        for mut cases in series.into_values() {
            cases.sort_by_key(|case| case.number(names::RANKS).map(|ranks| ranks as u64));
            for case in &cases[1..] {
                self.contrast(scaling.into(), case.clone(), cases[0].clone());
            }
        }
        Ok(())
    }

    fn contrast(&mut self, kind: ContrastKind, case: Case, baseline: Case) {
        if case != baseline {
            self.has_contrast = true;
            let metric = self.experiment.metric.as_deref().unwrap_or(names::TIME);
            let contrast = Contrast::new(kind, case, baseline).of(metric);
            self.expansion.contrasts.insert(contrast);
        }
    }

    /// Adds the case at a point of the matrix, unless it is there, and returns it.
    fn add(&mut self, point: &Case, given: &Point) -> Result<Case> {
        let mut full = point.clone();
        for (_, value) in point.iter() {
            if let Value::Text(text) = value {
                self.expansion.text += text.len();
            }
        }
        ensure!(
            self.expansion.text <= MOST_TEXT,
            "the sweep's values are past the limit of {} MiB in all",
            MOST_TEXT >> 20
        );
        let world = self.keys.world(&full)?;
        if let Some(metric) = self.experiment.metric.as_deref()
            && self.keys.are_commands
        {
            full.set(METRIC, metric);
        }
        // A command grows its own work.
        if self.experiment.scaling == Some(Scaling::Weak) && !self.keys.are_commands {
            let name = self.workload.name();
            let Some(key) = &self.keys.work else {
                bail!("the workload `{name}` has no amount of work for weak scaling to grow");
            };
            let Some(&Value::Int(share)) = full.get(key) else {
                bail!("weak scaling needs `{key}`, as the amount for each rank");
            };
            full.set(key, share.saturating_mul(world.ranks as i64));
        }
        if world.transport != Transport::Simulated {
            full.remove(CLUSTER);
        }
        self.workload.simplify(&mut full);
        let case = self.keys.concise(self.workload.name(), &full);
        let (index, new) = self.expansion.cases.insert_full(case.clone());
        if new {
            let shape = self.expansion.shapes.entry(world.shape());
            shape.or_default().push(index);
        }
        if self.experiment.is_derived {
            return Ok(case);
        }
        for (variant, keys) in [(None, &given.shared), (Some(given.variant), &given.own)] {
            for (key, value) in keys.iter() {
                // Removing a key that was at its default has changed nothing.
                let is_default = || {
                    let declared = self.keys.iter().find(|declared| declared.name == key);
                    declared.is_some_and(|declared| declared.default.as_ref() == Some(value))
                };
                let is_kept =
                    point.get(key) == Some(value) && (full.get(key).is_some() || is_default());
                let given = Given::new((self.number, self.experiment), variant, key);
                self.expansion.effects.add(given, value, index, is_kept);
            }
        }
        Ok(case)
    }
}
