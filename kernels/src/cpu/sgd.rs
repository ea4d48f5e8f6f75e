//! The optimizer's step.
//!
//! Every replica repeats it, so it uses only separately rounded operations, which give the same
//! bits on every instruction set.

use half::bf16;

use super::convert::Narrow;
use super::math::{LEAST_PARAMETER, flush};
use super::{Cpu, values, values_mut};
use crate::{Result, Sgd, Update};

impl Cpu {
    pub(super) fn descend(&mut self, args: Update) -> Result<()> {
        let (arch, workers) = (self.multiplier.arch, &self.multiplier.workers);
        let (gradient, weights) = (
            values::<f32>(args.gradient)?,
            values_mut::<f32>(args.weights)?,
        );
        let velocity = args
            .velocity
            .map(values_mut::<f32>)
            .transpose()?
            .unwrap_or_default();
        let shadow = args
            .shadow
            .map(values_mut::<bf16>)
            .transpose()?
            .unwrap_or_default();

        let share = workers.streaming_share(weights.len(), 1);
        let (mut velocity, mut shadow) = (velocity.chunks_mut(share), shadow.chunks_mut(share));
        let parts = weights.chunks_mut(share).zip(gradient.chunks(share));
        let parts =
            parts.map(|(weights, gradient)| (weights, gradient, velocity.next(), shadow.next()));
        workers.run(parts, |(weights, gradient, velocity, shadow)| {
            arch.dispatch(
                #[inline(always)]
                || {
                    step(args.rule, gradient, weights, velocity);
                    if let Some(shadow) = shadow {
                        bf16::narrow(weights, shadow);
                    }
                },
            );
        });
        Ok(())
    }
}

#[inline(always)]
fn step(rule: Sgd, gradient: &[f32], weights: &mut [f32], velocity: Option<&mut [f32]>) {
    let pairs = weights.iter_mut().zip(gradient);
    if let Some(velocity) = velocity {
        for ((weight, gradient), velocity) in pairs.zip(velocity) {
            let slope = rule.gradient_scale * gradient + rule.weight_decay * *weight;
            let speed = flush(rule.momentum * *velocity + slope, LEAST_PARAMETER);
            *weight = flush(*weight - rule.learning_rate * speed, LEAST_PARAMETER);
            *velocity = speed;
        }
    } else {
        for (weight, gradient) in pairs {
            let slope = rule.gradient_scale * gradient + rule.weight_decay * *weight;
            *weight = flush(*weight - rule.learning_rate * slope, LEAST_PARAMETER);
        }
    }
}
