//! Trains on threads, for the tests of the engine.

use clap::Parser;
use dmlbench_collectives::run_threads;
use dmlbench_kernels::{DeviceKind, DeviceOptions, open};
use dmlbench_strategies::model::Model;
use dmlbench_strategies::{Options, Outcome, Spec, train, weights};

pub(crate) struct Run {
    /// By rank.
    pub(crate) outcomes: Vec<Outcome>,
    pub(crate) weights: Vec<f32>,
}

/// Of the model in [`options`].
pub(crate) const WIDTHS: [usize; 6] = [11, 19, 13, 17, 7, 5];

/// A small training with `flags` on top.
pub(crate) fn options(flags: &str) -> Options {
    let base = "train --model mlp:11-19-13-17-7-5 --data generated:230 --batch 37 --steps 4 \
                --warmup 1 --lr 0.05 --bucket 1000";
    let words = base.split_whitespace().chain(flags.split_whitespace());
    let command = <Options as clap::CommandFactory>::command().args_override_self(true);
    let mut options = Options::parse_from(["train"]);
    clap::FromArgMatches::update_from_arg_matches(&mut options, &command.get_matches_from(words))
        .unwrap();
    options
}

pub(crate) fn model(text: &str) -> Model {
    text.parse().unwrap()
}

pub(crate) fn initial(model: &Model, seed: u64) -> Vec<f32> {
    let mut values = vec![0.0; model.parameters()];
    weights::initial(model, seed, 0..model.depth(), &mut values);
    values
}

pub(crate) fn spec(options: &Options) -> Spec {
    Spec::new(options).unwrap()
}

pub(crate) fn run(ranks: usize, flags: &str) -> Run {
    run_with(ranks, options(flags))
}

/// For a list of layers, whose spaces would part it among the flags.
pub(crate) fn run_model(layers: &str, ranks: usize, flags: &str) -> Run {
    let mut options = options(flags);
    options.model = model(layers);
    run_with(ranks, options)
}

pub(crate) fn run_with(ranks: usize, options: Options) -> Run {
    run_on(DeviceKind::Cpu, ranks, options)
}

/// Each rank's outcome, or why the training failed.
pub(crate) fn attempt(
    kind: DeviceKind,
    ranks: usize,
    options: &Options,
) -> Result<Vec<Outcome>, String> {
    // Two tests' NCCL calls must not share a GPU.
    static GPUS: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _gpus = (kind == DeviceKind::Cuda && ranks > 1).then(|| GPUS.lock());
    let outcomes = run_threads(ranks, |comm| {
        let device = DeviceOptions {
            kind,
            precision: options.precision,
            local_rank: comm.local_rank(),
            ..DeviceOptions::default()
        };
        Ok(train(options, comm, &mut *open(&device)?)?)
    });
    outcomes.map_err(|error| error.to_string())
}

pub(crate) fn run_on(kind: DeviceKind, ranks: usize, mut options: Options) -> Run {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trained.safetensors");
    options.save = Some(path.clone());
    let outcomes = attempt(kind, ranks, &options)
        .unwrap_or_else(|error| panic!("{error}, on {ranks} ranks with {options:?}"));
    let (model, mut weights) = (&options.model, vec![0.0; options.model.parameters()]);
    weights::load(&path, model, 0..model.depth(), &mut weights).unwrap();
    Run { outcomes, weights }
}

/// The greatest difference, which is infinite if any is not a number.
pub(crate) fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    let differences = a.iter().zip(b).map(|(a, b)| (a - b).abs());
    differences
        .map(|d| if d.is_nan() { f32::INFINITY } else { d })
        .fold(0.0, f32::max)
}

impl Run {
    pub(crate) fn bytes(&self) -> f64 {
        self.outcomes
            .iter()
            .map(|outcome| outcome.sync_bytes.unwrap())
            .sum()
    }

    pub(crate) fn count(&self, name: &str) -> usize {
        self.outcomes
            .iter()
            .filter_map(|outcome| outcome.observations.counts.get(name))
            .sum()
    }

    pub(crate) fn figure(&self, name: &str) -> f64 {
        self.outcomes[0].observations.figures[name]
    }

    pub(crate) fn most_staleness(&self) -> usize {
        *self
            .outcomes
            .iter()
            .flat_map(|outcome| &outcome.observations.staleness)
            .max()
            .unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_weights(&self, expected: &[f32], what: &str) {
        let apart = distance(&self.weights, expected);
        assert!(apart < 1e-5, "{what}: the weights differ by {apart}");
    }

    #[track_caller]
    pub(crate) fn assert_matches(&self, single: &Self, what: &str) {
        self.assert_weights(&single.weights, what);
        let curves = |run: &Self| {
            let Outcome {
                loss,
                test_loss,
                test_accuracy,
                ..
            } = &run.outcomes[0];
            let points = loss.iter().chain(test_loss).chain(test_accuracy);
            points.map(|point| point.value as f32).collect::<Vec<_>>()
        };
        let apart = distance(&curves(self), &curves(single));
        assert!(
            apart < 1e-5,
            "{what}: the losses or accuracies differ by {apart}"
        );
    }
}
