//! Training against PyTorch's, as recorded in a fixture.

use std::fmt::Write;
use std::path::Path;

use dmlbench_strategies::data::Source;
use dmlbench_strategies::model::Model;
use dmlbench_strategies::{Options, weights};
use itertools::Itertools;
use serde::Deserialize;

use crate::runs::{distance, options, run_with};

#[derive(Deserialize)]
struct Reference {
    name: String,
    layers: Vec<String>,
    input_shape: Vec<usize>,
    input: Vec<f32>,
    labels: Vec<usize>,
    initial: Vec<Tensor>,
    learning_rate: f64,
    momentum: f64,
    losses: Vec<f32>,
    first_gradient: Vec<Tensor>,
    after_three_steps: Vec<Tensor>,
}

#[derive(Deserialize)]
struct Tensor {
    values: Vec<f32>,
}

impl Reference {
    fn all() -> Vec<Self> {
        serde_json::from_str(include_str!("../fixtures/reference-training.json")).unwrap()
    }

    fn model(&self) -> Model {
        let input = self.input_shape[1..].iter().join("x");
        format!("input {input}; {}", self.layers.join("; "))
            .parse()
            .unwrap()
    }

    fn flat(&self, tensors: &[Tensor]) -> Vec<f32> {
        let mut values = tensors
            .iter()
            .flat_map(|tensor| tensor.values.clone())
            .collect_vec();
        weights::from_pytorch(&self.model(), &mut values);
        values
    }

    /// Writes the samples and the initial weights into `folder`, as a user would bring them.
    fn options(&self, folder: &Path, flags: &str) -> Options {
        let mut csv = String::new();
        for (row, label) in self
            .input
            .chunks(self.input.len() / self.labels.len())
            .zip(&self.labels)
        {
            writeln!(csv, "{},{label}", row.iter().join(",")).unwrap();
        }
        let (data, init) = (folder.join("data.csv"), folder.join("init.safetensors"));
        std::fs::write(&data, csv).unwrap();
        weights::save(&init, &self.model(), &self.flat(&self.initial)).unwrap();

        let mut options = options(&format!(
            "--no-shuffle --steps 3 --batch {} {flags}",
            self.labels.len()
        ));
        (options.model, options.data, options.init) =
            (self.model(), Source::Path(data), Some(init));
        (options.lr, options.momentum) = (self.learning_rate, self.momentum);
        options
    }
}

#[test]
fn three_steps_match_pytorch() {
    let layouts = [
        (1, ""),
        (3, ""),
        (2, "--strategy horizontal"),
        (4, "--strategy hove --sfb on"),
    ];
    for (reference, (ranks, flags)) in Reference::all().iter().cartesian_product(layouts) {
        let folder = tempfile::tempdir().unwrap();
        let run = run_with(ranks, reference.options(folder.path(), flags));
        let losses = run.outcomes[0]
            .loss
            .iter()
            .map(|point| point.value as f32)
            .collect_vec();
        let what = format!("{} on {ranks} ranks {flags}", reference.name);
        assert!(
            distance(&losses, &reference.losses) < 1e-6,
            "{what}: {losses:?}"
        );
        assert!(
            distance(&run.weights, &reference.flat(&reference.after_three_steps)) < 1e-6,
            "{what}"
        );
    }
}

#[test]
fn the_first_gradient_matches_pytorch() {
    for reference in Reference::all() {
        let folder = tempfile::tempdir().unwrap();
        let mut options = reference.options(folder.path(), "--steps 1");
        options.lr = 1.0;
        let after = run_with(1, options).weights;
        let gradient = reference
            .flat(&reference.initial)
            .iter()
            .zip(after)
            .map(|(a, b)| a - b)
            .collect_vec();
        assert!(
            distance(&gradient, &reference.flat(&reference.first_gradient)) < 1e-6,
            "{}",
            reference.name
        );
    }
}
