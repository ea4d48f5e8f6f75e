//! Softmax cross-entropy.

use pulp::Arch;

use super::math::{LEAST_GRADIENT, exp, flush, greater};
use crate::{CrossEntropy, Result};

/// Partial results kept side by side. Fixed, so that sums do not depend on the instruction set.
const LANES: usize = 16;

pub(super) fn cross_entropy(arch: Arch, args: CrossEntropy) -> Result<()> {
    let (logits, labels) = (
        super::values::<f32>(args.logits)?,
        super::values::<i32>(args.labels)?,
    );
    let gradient = args.gradient.map(super::values_mut::<f32>).transpose()?;
    let totals = args.totals.into_slice::<f64>()?;
    let mut gradient_rows = gradient.unwrap_or_default().chunks_exact_mut(args.classes);
    arch.dispatch(
        #[inline(always)]
        || {
            for (logits, &label) in logits.chunks_exact(args.classes).zip(labels) {
                let label = usize::try_from(label).unwrap_or(usize::MAX);
                let (loss, correct) = one_row(logits, label, args.scale, gradient_rows.next());
                totals[0] += loss;
                totals[1] += f64::from(correct);
            }
        },
    );
    Ok(())
}

#[inline(always)]
fn one_row(logits: &[f32], label: usize, scale: f32, gradient: Option<&mut [f32]>) -> (f64, bool) {
    let largest = fold(
        logits,
        f32::NEG_INFINITY,
        #[inline(always)]
        |x| x,
        greater,
    );
    let sum = match gradient {
        None => fold(
            logits,
            0.0,
            #[inline(always)]
            |x| exp(x - largest),
            add,
        ),
        Some(gradient) => {
            for (value, logit) in gradient.iter_mut().zip(logits) {
                *value = exp(logit - largest);
            }
            let sum = fold(
                gradient,
                0.0,
                #[inline(always)]
                |x| x,
                add,
            );
            if let Some(value) = gradient.get_mut(label) {
                *value -= sum;
            }
            let factor = scale / sum;
            for value in gradient {
                *value = flush(*value * factor, LEAST_GRADIENT);
            }
            sum
        }
    };
    let chosen = logits.get(label).copied().unwrap_or(f32::NAN);
    let loss = f64::from(sum).ln() + (f64::from(largest) - f64::from(chosen));
    (
        loss,
        chosen == largest && !logits[..label].contains(&largest),
    )
}

#[inline(always)]
fn add(first: f32, second: f32) -> f32 {
    first + second
}

#[inline(always)]
fn fold(
    values: &[f32],
    start: f32,
    map: impl Fn(f32) -> f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for group in groups {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], map(group[lane]));
        }
    }
    for (lane, &value) in lanes.iter_mut().zip(rest) {
        *lane = combine(*lane, map(value));
    }
    let mut width = LANES / 2;
    while width > 0 {
        for lane in 0..width {
            lanes[lane] = combine(lanes[lane], lanes[lane + width]);
        }
        width /= 2;
    }
    lanes[0]
}
