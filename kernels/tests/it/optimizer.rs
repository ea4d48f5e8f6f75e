//! Whole steps of the optimizer on any device, against PyTorch's rules in `f64`.

use std::f64::consts::PI;
use std::ops::Range;

use dmlbench_kernels::probe::ADAMW;
use dmlbench_kernels::{
    Advance, Buffer, DType, Device, Kernel, OPTIMIZER_SCALARS, Rate, Replay, Result, Rule, Sgd,
    SquaredNorm, Step, Update, bf16,
};

use crate::buffers::{doubles, download, upload};
use crate::reference::RULES;

const RATE: Rate = Rate {
    peak: 0.05,
    warmup: 5,
    cosine_until: Some(30),
};
const CONSTANT: Rate = Rate {
    warmup: 0,
    cosine_until: None,
    ..RATE
};
/// Through the warm-up and the decay, and on past its end.
const STEPS: u64 = 36;
const SCALE: f32 = 0.5;
const LEN: usize = 2503;

pub(crate) fn check_all(device: &mut dyn Device) {
    training_matches_the_reference(device);
    the_count_and_the_state_are_enough_to_resume(device);
    sgd_at_a_constant_rate_has_the_bits_of_update(device);
    extreme_gradients_are_clipped_or_spread(device);
    a_dead_parameter_never_becomes_subnormal(device);
    a_norm_does_not_depend_on_alignment(device);
    bad_arguments_are_refused(device);
}

fn first_weights(len: usize) -> Vec<f32> {
    (0..len)
        .map(|i| ((i * 37 % 101) as f32 - 50.0) / 64.0)
        .collect()
}

/// Its size varies, so that [`max_norm`] clips some steps and not others.
fn gradient(step: u64, len: usize) -> Vec<f32> {
    let divisor = 32 * (1 + step % 4).pow(2);
    let value = |i| (((i * 29 + step * 53) % 97) as f32 - 48.0) / divisor as f32;
    (0..len as u64).map(value).collect()
}

fn max_norm(len: usize) -> f64 {
    0.125 * (len as f64).sqrt()
}

fn reference_rate(rate: Rate, step: u64) -> f64 {
    let (step, warmup) = (step as f64, rate.warmup as f64);
    match rate.cosine_until {
        _ if step < warmup => rate.peak * (step + 1.0) / warmup,
        Some(until) if until > rate.warmup => {
            rate.peak * (1.0 + (PI * (step - warmup) / (until as f64 - warmup)).cos()) / 2.0
        }
        _ => rate.peak,
    }
}

/// The weights after [`STEPS`] steps.
fn reference_weights(rule: Rule, len: usize) -> Vec<f64> {
    let mut weights: Vec<_> = first_weights(len).into_iter().map(f64::from).collect();
    let mut state = vec![(0.0, 0.0); len];
    for step in 0..STEPS {
        let scaled = gradient(step, len)
            .into_iter()
            .map(|g| f64::from(SCALE * g));
        let norm = scaled.clone().map(|g| g * g).sum::<f64>().sqrt();
        let clipped = scaled.map(|g| g * f64::min(1.0, max_norm(len) / (norm + 1e-6)));
        let (rate, count) = (reference_rate(RATE, step), step as i32 + 1);
        for ((w, (m, v)), g) in weights.iter_mut().zip(&mut state).zip(clipped) {
            match rule {
                Rule::Sgd {
                    momentum,
                    weight_decay,
                } => {
                    *m = f64::from(momentum) * *m + g + f64::from(weight_decay) * *w;
                    *w -= rate * *m;
                }
                Rule::AdamW {
                    beta1,
                    beta2,
                    eps,
                    weight_decay,
                } => {
                    *w *= 1.0 - rate * weight_decay;
                    *m = beta1 * *m + (1.0 - beta1) * g;
                    *v = beta2 * *v + (1.0 - beta2) * g * g;
                    let root = (*v / (1.0 - beta2.powi(count))).sqrt();
                    *w -= rate * *m / (1.0 - beta1.powi(count)) / (root + eps);
                }
            }
        }
    }
    weights
}

#[test]
fn the_reference_gives_what_pytorch_gave() {
    // PyTorch 2.10.0 in float64, for each of `RULES`: `clip_grad_norm_`, then `AdamW` or `SGD`, with
    // `SequentialLR([LinearLR(1 / 5, 1, 4), CosineAnnealingLR(25)], [5])`.
    let recorded = [
        [
            -0.5800767863110746,
            -0.16357043549842104,
            0.29199098606671126,
        ],
        [
            -0.499269064028309,
            -0.12073676991932754,
            0.21884867714479733,
        ],
        [
            -0.5060626492562977,
            -0.1311389912398475,
            0.23549119141500285,
        ],
        [-0.7445105181165019, -0.190385376006872, 0.3508836266415511],
    ];
    for (rule, recorded) in RULES.into_iter().zip(recorded) {
        for (ours, theirs) in reference_weights(rule, 3).into_iter().zip(recorded) {
            assert!((ours - theirs).abs() < 1e-13, "{rule:?}: {ours}, {theirs}");
        }
    }
}

fn rates() -> impl Iterator<Item = Rate> {
    let ends = [None, Some(0), Some(5), Some(6), Some(30), Some(u64::MAX)];
    [0, 1, 5].into_iter().flat_map(move |warmup| {
        ends.map(|cosine_until| Rate {
            warmup,
            cosine_until,
            ..RATE
        })
    })
}

#[test]
fn the_rate_follows_its_formula_and_is_exact_at_its_ends() {
    for rate in rates() {
        for step in 0..100 {
            let error = rate.at(step) - reference_rate(rate, step);
            assert!(error.abs() < 1e-15, "{rate:?} at {step} is off by {error}");
        }
        assert!((0.0..=rate.peak).contains(&rate.at(u64::MAX)));
    }
    assert_eq!([4, 5, 30].map(|step| RATE.at(step)), [0.05, 0.05, 0.0]);
}

/// The bits that [`Advance`] writes under many schedules, early and very late.
#[cfg(feature = "cuda")]
pub(crate) fn many_scalars(device: &mut dyn Device) -> Vec<u64> {
    let (parts, mut bits) = (upload(device, &[0.1, 7.0, 1e-9]), Vec::new());
    for (rate, rule) in rates().zip(RULES.into_iter().cycle()) {
        for taken in [0, 4, 5, 11, 17, 18, 30, 41, 123_456, 1 << 40] {
            let mut scalars = scalars_after(device, taken);
            let advance = Advance {
                rule,
                rate,
                gradient_scale: -0.7,
                clip: (taken % 3 > 0).then(|| (taken as f64 / 9.0, parts.span())),
                scalars: scalars.span_mut(),
            };
            device.run(Kernel::Advance(advance)).unwrap();
            bits.extend(doubles(device, &scalars).into_iter().map(f64::to_bits));
        }
    }
    bits
}

/// All but the count is NaN, since none of it may be read.
fn scalars_after(device: &mut dyn Device, steps: u64) -> Buffer {
    let mut values = [f64::NAN; OPTIMIZER_SCALARS];
    values[0] = steps as f64;
    upload(device, &values)
}

/// Steps as a rank does: replayed, with the parameters in two uneven parts on side lanes.
struct Optimizer {
    rule: Rule,
    rate: Rate,
    max_norm: Option<f64>,
    gradient: Buffer,
    weights: Buffer,
    state: Vec<Buffer>,
    shadow: Buffer,
    norms: Buffer,
    scalars: Buffer,
    replay: Replay,
}

impl Optimizer {
    fn new(device: &mut dyn Device, rule: Rule, len: usize) -> Self {
        let zeros = |dtype, len| device.alloc(dtype, len).unwrap();
        Self {
            rule,
            rate: RATE,
            max_norm: Some(max_norm(len)),
            gradient: zeros(DType::F32, len),
            state: Vec::from_iter(rule.state_names().iter().map(|_| zeros(DType::F32, len))),
            shadow: zeros(DType::Bf16, len),
            norms: zeros(DType::F64, 2),
            weights: upload(device, &first_weights(len)),
            scalars: scalars_after(device, 0),
            replay: Replay::default(),
        }
    }

    fn train(&mut self, device: &mut dyn Device, steps: Range<u64>) -> Vec<f32> {
        for step in steps {
            self.step(device, &gradient(step, self.weights.len()))
                .unwrap();
        }
        download(device, &self.weights)
    }

    fn step(&mut self, device: &mut dyn Device, gradient: &[f32]) -> Result<()> {
        device.copy(gradient.into(), self.gradient.span_mut())?;
        let mut replay = std::mem::take(&mut self.replay);
        let result = device.replay(&mut replay, &mut |device| self.queue(device));
        self.replay = replay;
        result
    }

    fn queue(&mut self, device: &mut dyn Device) -> Result<()> {
        let (rule, len) = (self.rule, self.weights.len());
        let parts = [0..len / 2, len / 2..len];
        for (lane, part) in parts.iter().enumerate() {
            device.aside(lane, &mut |device| {
                device.run(Kernel::SquaredNorm(SquaredNorm {
                    values: self.gradient.span().slice(part.clone()),
                    sum: self.norms.span_mut().slice(lane..=lane),
                }))
            })?;
        }
        device.join()?;
        device.run(Kernel::Advance(Advance {
            rule,
            rate: self.rate,
            gradient_scale: SCALE,
            clip: self.max_norm.map(|max_norm| (max_norm, self.norms.span())),
            scalars: self.scalars.span_mut(),
        }))?;
        parts.iter().enumerate().try_for_each(|(lane, part)| {
            device.aside(lane, &mut |device| {
                let mut state = self
                    .state
                    .iter_mut()
                    .map(|state| state.span_mut().slice(part.clone()));
                device.run(Kernel::Step(Step {
                    rule,
                    scalars: self.scalars.span(),
                    gradient: self.gradient.span().slice(part.clone()),
                    weights: self.weights.span_mut().slice(part.clone()),
                    state: [state.next(), state.next()],
                    shadow: Some(self.shadow.span_mut().slice(part.clone())),
                }))
            })
        })
    }
}

fn training_matches_the_reference(device: &mut dyn Device) {
    // The last length takes a GPU's norm to its second pass.
    for (rule, len) in RULES
        .map(|rule| (rule, LEN))
        .into_iter()
        .chain([(ADAMW, 1), (ADAMW, 16_411)])
    {
        let mut optimizer = Optimizer::new(device, rule, len);
        let weights = optimizer.train(device, 0..STEPS);
        let shadow = download(device, &optimizer.shadow);
        for (index, expected) in reference_weights(rule, len).into_iter().enumerate() {
            let error = f64::from(weights[index]) - expected;
            assert!(
                error.abs() < 1e-6,
                "{rule:?}: weight {index} is off by {error}"
            );
            assert_eq!(shadow[index], bf16::from_f32(weights[index]).to_f32());
        }
        assert_eq!(doubles(device, &optimizer.scalars)[0], STEPS as f64);
    }
}

fn the_count_and_the_state_are_enough_to_resume(device: &mut dyn Device) {
    let mut first = Optimizer::new(device, ADAMW, LEN);
    let weights = first.train(device, 0..7);
    let mut resumed = Optimizer {
        weights: upload(device, &weights),
        state: Vec::from_iter(
            first
                .state
                .iter()
                .map(|state| device.upload(state.span()).unwrap()),
        ),
        scalars: scalars_after(device, 7),
        ..Optimizer::new(device, ADAMW, LEN)
    };
    assert!(resumed.train(device, 7..12) == first.train(device, 7..12));
}

fn sgd_at_a_constant_rate_has_the_bits_of_update(device: &mut dyn Device) {
    for momentum in [0.0, 0.9] {
        let weight_decay = 0.05;
        let rule = Rule::Sgd {
            momentum,
            weight_decay,
        };
        let [mut stepped, mut updated] = [(); 2].map(|()| Optimizer {
            rate: CONSTANT,
            max_norm: None,
            ..Optimizer::new(device, rule, LEN)
        });
        for step in 0..4 {
            let gradient = upload(device, &gradient(step, LEN));
            let update = Update {
                rule: Sgd {
                    learning_rate: CONSTANT.peak as f32,
                    momentum,
                    weight_decay,
                    gradient_scale: SCALE,
                },
                gradient: gradient.span(),
                weights: updated.weights.span_mut(),
                velocity: updated.state.first_mut().map(Buffer::span_mut),
                shadow: None,
            };
            device.update(update).unwrap();
            device.synchronize().unwrap();
        }
        assert!(stepped.train(device, 0..4) == download(device, &updated.weights));
    }
}

fn extreme_gradients_are_clipped_or_spread(device: &mut dyn Device) {
    let mut after = |gradient: [f32; 2]| {
        let mut optimizer = Optimizer::new(device, ADAMW, 2);
        optimizer.step(device, &gradient).unwrap();
        download(device, &optimizer.weights)
    };
    // Its square is past `f32`.
    let (huge, large) = (after([3e30, -4e30]), after([3e3, -4e3]));
    assert!(
        huge.iter().zip(large).all(|(a, b)| (a - b).abs() < 1e-7),
        "{huge:?}"
    );
    assert!(after([0.0, 0.0]).iter().all(|weight| weight.is_finite()));
    assert!(after([f32::NAN, 1.0]).iter().all(|weight| weight.is_nan()));
    // An infinite norm gives a coefficient of 0.
    let infinite = after([f32::INFINITY, 1.0]);
    assert!(infinite[0].is_nan() && infinite[1].is_finite());
}

fn a_dead_parameter_never_becomes_subnormal(device: &mut dyn Device) {
    let rule = Rule::AdamW {
        beta1: 0.25,
        beta2: 0.5,
        eps: 1e-8,
        weight_decay: 10.0,
    };
    let mut optimizer = Optimizer {
        rate: CONSTANT,
        ..Optimizer::new(device, rule, 1)
    };
    let mut values = Vec::new();
    for step in 0..200 {
        optimizer
            .step(device, &[if step == 0 { 1.0 } else { 1e-20 }])
            .unwrap();
        let buffers = optimizer.state.iter().chain([&optimizer.weights]);
        values = buffers
            .flat_map(|buffer| download(device, buffer))
            .collect();
        assert!(
            !values.iter().any(|value| value.is_subnormal()),
            "{values:?}"
        );
    }
    assert_eq!(values, [0.0; 3]);
}

fn a_norm_does_not_depend_on_alignment(device: &mut dyn Device) {
    let values = (1..40_000).map(|i| 1.0 / i as f32);
    let sums = [0, 1, 2].map(|shift| {
        let shifted = Vec::from_iter(std::iter::repeat_n(0.0, shift).chain(values.clone()));
        let (shifted, mut sum) = (upload(device, &shifted), upload(device, &[f64::NAN]));
        let norm = SquaredNorm {
            values: shifted.span().slice(shift..),
            sum: sum.span_mut(),
        };
        device.run(Kernel::SquaredNorm(norm)).unwrap();
        doubles(device, &sum)[0]
    });
    assert_eq!(sums, [sums[0]; 3]);
}

fn bad_arguments_are_refused(device: &mut dyn Device) {
    fn adamw(beta2: f64, eps: f64) -> Rule {
        Rule::AdamW {
            beta1: 0.9,
            beta2,
            eps,
            weight_decay: 0.0,
        }
    }
    type Spoil = fn(&mut Optimizer);
    let cases: [(Spoil, &str); 10] = [
        (|it| it.rule = adamw(1.0, 1e-8), "each beta must be"),
        (|it| it.rule = adamw(0.9, -1e-8), "eps and the weight decay"),
        (|it| it.rate.peak = f64::NAN, "the rate must be finite"),
        (|it| it.max_norm = Some(f64::NAN), "the greatest norm"),
        (|it| it.state.truncate(1), "exp_avg_sq must be 2 f32"),
        (|it| it.rule = RULES[2], "the rule does not keep"),
        (
            |it| std::mem::swap(&mut it.scalars, &mut it.norms),
            "the scalars must be",
        ),
        (|it| it.norms = it.state.remove(0), "the sum must be 1 f64"),
        (
            |it| it.shadow = it.state.remove(0),
            "the shadow weights must be",
        ),
        (
            |it| std::mem::swap(&mut it.weights, &mut it.shadow),
            "the weights must be",
        ),
    ];
    for (spoil, message) in cases {
        let mut optimizer = Optimizer::new(device, ADAMW, 4);
        spoil(&mut optimizer);
        let error = optimizer.step(device, &[1.0; 4]).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
        device.synchronize().unwrap();
    }
}
