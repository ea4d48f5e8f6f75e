//! AdamW, clipping and the rate's schedule, against plain float64 arithmetic.

use std::f64::consts::PI;
use std::path::Path;

use dmlbench_strategies::data::Source;
use dmlbench_strategies::{LrSchedule, OptimizerKind, Options, check};
use itertools::Itertools;

use crate::equivalence::LAYOUTS;
use crate::runs::{WIDTHS, distance, options, run, run_with};

pub(crate) const ADAMW: &str = "--optimizer adamw --lr 0.01 --beta1 0.8 --beta2 0.95 --eps 1e-4 \
     --weight-decay 0.1 --clip-norm 0.2 --lr-schedule cosine --lr-warmup 3 --steps 9";

/// One batch, which every step takes.
fn samples() -> Vec<(Vec<f64>, usize)> {
    let feature =
        |row: usize, column: usize| ((row * 7 + column * column * 3) % 17) as f64 / 4.0 - 2.0;
    let sample = |row| {
        (
            (0..WIDTHS[0]).map(|column| feature(row, column)).collect(),
            row % 5,
        )
    };
    (0..37).map(sample).collect()
}

fn on_samples(folder: &Path, flags: &str) -> Options {
    let line =
        |(features, label): (Vec<f64>, usize)| format!("{},{label}\n", features.iter().join(","));
    let path = folder.join("samples.csv");
    std::fs::write(&path, samples().into_iter().map(line).join("")).unwrap();
    let mut options = options(&format!("--no-shuffle {flags}"));
    options.data = Source::Path(path);
    options
}

/// The gradient of the mean cross-entropy of dense layers with ReLUs between them.
fn gradient(weights: &[f64]) -> Vec<f64> {
    let (mut gradient, samples) = (vec![0.0; weights.len()], samples());
    for (features, label) in &samples {
        let (mut values, mut layers, mut start) = (features.clone(), Vec::new(), 0);
        for (&inputs, &outputs) in WIDTHS.iter().tuple_windows() {
            if start > 0 {
                values.iter_mut().for_each(|value| *value = value.max(0.0));
            }
            let bias = start + inputs * outputs;
            let output = |row: usize| {
                let terms = weights[start + row * inputs..].iter().zip(&values);
                weights[bias + row] + terms.map(|(weight, value)| weight * value).sum::<f64>()
            };
            let next = (0..outputs).map(output).collect();
            layers.push((start, bias, std::mem::replace(&mut values, next)));
            start = bias + outputs;
        }
        let sum: f64 = values.iter().map(|logit| logit.exp()).sum();
        let slope = |(class, logit): (usize, &f64)| {
            (logit.exp() / sum - f64::from(class == *label)) / samples.len() as f64
        };
        let mut above = values.iter().enumerate().map(slope).collect_vec();
        for (start, bias, input) in layers.into_iter().rev() {
            let mut below = vec![0.0; input.len()];
            for (row, slope) in above.iter().enumerate() {
                gradient[bias + row] += slope;
                for (column, &value) in input.iter().enumerate() {
                    let index = start + row * input.len() + column;
                    gradient[index] += slope * value;
                    below[column] += slope * weights[index] * f64::from(value > 0.0);
                }
            }
            above = below;
        }
    }
    gradient
}

/// The trained weights, and how many steps were clipped.
fn reference(options: &Options, initial: &[f32]) -> (Vec<f32>, usize) {
    let Options {
        lr,
        beta1,
        beta2,
        eps,
        weight_decay,
        lr_warmup,
        steps,
        ..
    } = *options;
    let mut weights = initial
        .iter()
        .map(|&weight| f64::from(weight))
        .collect_vec();
    let (mut state, mut clipped) = (vec![(0.0, 0.0); weights.len()], 0);
    for step in 0..steps {
        let rate = match options.lr_schedule {
            _ if step < lr_warmup => lr * (step + 1) as f64 / lr_warmup as f64,
            LrSchedule::Cosine => {
                lr * (1.0 + (PI * (step - lr_warmup) as f64 / (steps - lr_warmup) as f64).cos())
                    / 2.0
            }
            _ => lr,
        };
        let gradient = gradient(&weights);
        let norm = gradient
            .iter()
            .map(|value| value * value)
            .sum::<f64>()
            .sqrt();
        let factor = options
            .clip_norm
            .map_or(1.0, |most| (most / (norm + 1e-6)).min(1.0));
        clipped += usize::from(factor < 1.0);
        for ((weight, (mean, square)), slope) in weights.iter_mut().zip(&mut state).zip(gradient) {
            let slope = slope * factor;
            if options.optimizer == OptimizerKind::Sgd {
                *mean = options.momentum * *mean + slope + weight_decay * *weight;
                *weight -= rate * *mean;
                continue;
            }
            *mean = beta1 * *mean + (1.0 - beta1) * slope;
            *square = beta2 * *square + (1.0 - beta2) * slope * slope;
            let unbias = |beta: f64| 1.0 - beta.powi(step as i32 + 1);
            *weight *= 1.0 - rate * weight_decay;
            *weight -= rate * *mean / unbias(beta1) / ((*square / unbias(beta2)).sqrt() + eps);
        }
    }
    (
        weights.into_iter().map(|weight| weight as f32).collect(),
        clipped,
    )
}

#[test]
fn every_exact_layout_matches_float64() {
    let (folder, initial) = (tempfile::tempdir().unwrap(), run(1, "--lr 0").weights);
    let others = [
        "--optimizer adamw --lr 0.002 --eps 1e-4",
        "--clip-norm 0.2 --weight-decay 0.01",
        "--lr-schedule cosine --steps 6",
    ];
    for (optimizer, every) in [(ADAMW, 1)]
        .into_iter()
        .chain(others.map(|flags| (flags, 4)))
    {
        let single = on_samples(folder.path(), optimizer);
        let (expected, clipped) = reference(&single, &initial);
        assert!(distance(&expected, &initial) > 1e-3);
        assert_eq!(clipped > 0, single.clip_norm.is_some());
        for &(ranks, layout) in LAYOUTS.iter().step_by(every) {
            let flags = format!("{optimizer} {layout}");
            let trained = run_with(ranks, on_samples(folder.path(), &flags)).weights;
            let apart = distance(&trained, &expected);
            assert!(apart < 1e-5, "{ranks} ranks {flags}: {apart} apart");
        }
    }
}

#[test]
fn the_state_and_the_count_of_steps_move_to_another_layout() {
    let folder = tempfile::tempdir().unwrap();
    let (path, flags) = (
        folder.path().join("c"),
        format!("{ADAMW} --lr-schedule constant"),
    );
    let undisturbed = run(1, &flags).weights;

    let mut first_part = options(&format!("{flags} --steps 2 --strategy hove --groups 2"));
    first_part.checkpoint = Some(path.clone());
    run_with(4, first_part);
    let mut rest = options(&format!("{flags} --strategy horizontal"));
    rest.resume_from = Some(path);
    run_with(3, rest.clone()).assert_weights(&undisturbed, "resumed");
    rest.optimizer = OptimizerKind::Sgd;
    let refusal = check(&rest, 3).unwrap_err().to_string();
    assert!(
        refusal.contains("written with --optimizer adamw"),
        "{refusal}"
    );

    let straggling =
        "--strategy horizontal --cuts 4 --tune-every 2 --straggler 50 --straggler-rank 0";
    run(2, &format!("{flags} {straggling}")).assert_weights(&undisturbed, "tuned");
}

#[test]
fn a_protocol_takes_the_same_steps_or_is_refused() {
    let exact = run(1, ADAMW).weights;
    run(3, &format!("{ADAMW} --strategy sfb --graph complete")).assert_weights(&exact, "factors");
    let linear = format!("{ADAMW} --model logistic:11");
    run(3, &linear).assert_weights(&run(1, &linear).weights, "logistic");
    for flags in [
        "--protocol server",
        "--staleness 1 --read-my-writes",
        "--model l2-mlr:11-5 --weight-decay 0",
    ] {
        let refusal = check(&options(&format!("{ADAMW} {flags}")), 2).unwrap_err();
        assert!(
            refusal.to_string().contains("one whole gradient"),
            "{refusal}"
        );
    }
}
