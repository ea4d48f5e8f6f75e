//! Hands a list's kernels to a device.

use dmlbench_kernels::{
    Advance, BackwardInput, BackwardWeights, Buffer, CrossEntropy, Device, Forward, Gather, Gemm,
    Kernel as Call, Lease, ReduceOp, Reduction, Result, Span, SquaredNorm, Step, Update,
    transformer,
};
use itertools::Itertools;

use super::feed::{Feed, Selection};
use super::memory::Memory;
use crate::program::{Kernel, Moment, Slot, UpdateRule};

/// What the kernels that read samples or score them need besides their slots.
pub(super) struct SampleAccess<'a> {
    /// Only a first stage has one.
    pub(super) feed: Option<&'a mut Feed>,
    /// The last batch of a test may have fewer than the slots hold. The rest is computed on
    /// whatever is there, and not scored.
    pub(super) selection: Selection,
    /// The rows of each.
    pub(super) sequence: usize,
    pub(super) totals: &'a mut Buffer,
}

/// Where a kernel's slots are.
#[derive(Clone, Copy)]
pub(super) struct Binding<'a> {
    pub(super) memory: &'a Memory,
    pub(super) moment: Moment,
    /// What the optimizer reads in place of the whole gradient.
    pub(super) gradient: Option<Span<'a>>,
}

impl Binding<'_> {
    fn lease(&self, slot: Slot) -> Result<Lease> {
        self.memory.lease(slot, self.moment)
    }

    fn lease_any(&self, slot: Option<Slot>) -> Result<Option<Lease>> {
        slot.map(|slot| self.lease(slot)).transpose()
    }

    fn with_gradient(&self, slot: Slot, call: impl FnOnce(Span) -> Result<()>) -> Result<()> {
        match self.gradient {
            Some(gradient) => call(gradient),
            None => call(self.lease(slot)?.span()),
        }
    }

    /// Queues `kernel`. Only a load and a loss need `samples`.
    pub(super) fn run(
        &self,
        device: &mut dyn Device,
        kernel: &Kernel,
        samples: Option<&mut SampleAccess>,
    ) -> Result<()> {
        match *kernel {
            Kernel::Load {
                samples: count,
                features,
                labels,
            } => {
                let SampleAccess {
                    feed, selection, ..
                } = samples.expect("a list's kernels have samples");
                let rows = 0..selection.slots.len();
                let Some(feed) = feed.as_mut().filter(|_| !rows.is_empty()) else {
                    return Ok(());
                };
                let mut features = self.lease(features.rows(rows.clone(), features.len / count))?;
                let mut labels = self.lease(labels.rows(rows, labels.len / count))?;
                feed.load(
                    device,
                    selection.clone(),
                    features.span_mut(),
                    labels.span_mut(),
                )
            }
            Kernel::Loss {
                classes,
                logits,
                labels,
                gradient,
            } => {
                let SampleAccess {
                    selection, totals, ..
                } = samples.expect("a list's kernels have samples");
                let rows = 0..selection.slots.len();
                let mut lease = self.lease_any(gradient.map(|(slot, _)| slot))?;
                device.cross_entropy(CrossEntropy {
                    classes,
                    scale: gradient.map_or(1.0, |(_, scale)| scale),
                    logits: self.lease(logits.rows(rows.clone(), classes))?.span(),
                    labels: self.lease(labels.part(rows))?.span(),
                    gradient: lease.as_mut().map(Lease::span_mut),
                    totals: totals.span_mut(),
                })
            }
            Kernel::Forward {
                layer,
                rows,
                activation,
                input,
                weights,
                bias,
                output,
            } => device.forward(Forward {
                layer,
                batch: rows,
                activation,
                input: self.lease(input)?.span(),
                weights: self.lease(weights)?.span(),
                bias: self.lease(bias)?.span(),
                output: self.lease(output)?.span_mut(),
            }),
            Kernel::InputGradient {
                layer,
                rows,
                input: None,
                weights,
                output_gradient,
                input_gradient,
                ..
            } => device.gemm(
                &Gemm::new(rows, layer.input_len(), layer.output_len()),
                self.lease(output_gradient)?.span(),
                self.lease(weights)?.span(),
                self.lease(input_gradient)?.span_mut(),
            ),
            Kernel::InputGradient {
                layer,
                rows,
                input_activation,
                input: Some(input),
                weights,
                output_gradient,
                input_gradient,
            } => device.backward_input(BackwardInput {
                layer,
                batch: rows,
                input_activation,
                input: self.lease(input)?.span(),
                weights: self.lease(weights)?.span(),
                output_gradient: self.lease(output_gradient)?.span(),
                input_gradient: self.lease(input_gradient)?.span_mut(),
            }),
            Kernel::WeightGradient {
                layer,
                rows,
                accumulate,
                input,
                output_gradient,
                weight_gradient,
                bias_gradient,
            } => device.backward_weights(BackwardWeights {
                layer,
                batch: rows,
                accumulate,
                input: self.lease(input)?.span(),
                output_gradient: self.lease(output_gradient)?.span(),
                weight_gradient: self.lease(weight_gradient)?.span_mut(),
                bias_gradient: self.lease(bias_gradient)?.span_mut(),
            }),
            Kernel::Copy { from, to } => {
                device.copy(self.lease(from)?.span(), self.lease(to)?.span_mut())
            }
            Kernel::Clear(slot) => device.clear(self.lease(slot)?.span_mut()),
            Kernel::Sum {
                first,
                second,
                output,
            } => {
                let (first, second) = (self.lease_any(first)?, self.lease(second)?);
                let mut output = self.lease(output)?;
                match first {
                    Some(first) => device.reduce(
                        Reduction::overwrite(ReduceOp::Sum),
                        &[first.span(), second.span()],
                        output.span_mut(),
                    ),
                    None => device.reduce(
                        Reduction::accumulate(ReduceOp::Sum),
                        &[second.span()],
                        output.span_mut(),
                    ),
                }
            }
            Kernel::Transformer {
                mut operation,
                ref inputs,
                ref outputs,
                ..
            } => {
                let lease_all =
                    |slots: &[Slot]| slots.iter().map(|&slot| self.lease(slot)).try_collect();
                let (inputs, mut outputs): (Vec<_>, Vec<_>) =
                    (lease_all(inputs)?, lease_all(outputs)?);
                let mut outputs = outputs.iter_mut().map(Lease::span_mut).collect_vec();
                if let transformer::Operation::LossFinish { scored, .. } = &mut operation {
                    let samples = samples.expect("a list's kernels have samples");
                    *scored = samples.selection.slots.len() * samples.sequence;
                    outputs.push(samples.totals.span_mut());
                }
                device.run(Call::Transformer(transformer::Call {
                    operation,
                    inputs: inputs.iter().map(Lease::span).collect(),
                    outputs,
                }))
            }
            Kernel::Gather {
                row_len,
                table,
                order,
                zero,
                output,
            } => device.gather(Gather {
                row_len,
                table: self.lease(table)?.span(),
                scale: 1.0,
                order: self.lease(order)?.span(),
                cursor: self.lease(zero)?.span(),
                offset: 0,
                output: self.lease(output)?.span_mut(),
            }),
            Kernel::SquaredNorm { gradient, sum } => self.with_gradient(gradient, |values| {
                let mut sum = self.lease(sum)?;
                device.run(Call::SquaredNorm(SquaredNorm {
                    values,
                    sum: sum.span_mut(),
                }))
            }),
            Kernel::Advance {
                rule,
                rate,
                gradient_scale,
                clip,
                scalars,
            } => {
                let norms = self.lease_any(clip.map(|(_, norms)| norms))?;
                device.run(Call::Advance(Advance {
                    rule,
                    rate,
                    gradient_scale,
                    clip: clip
                        .map(|(most, _)| most)
                        .zip(norms.as_ref().map(Lease::span)),
                    scalars: self.lease(scalars)?.span_mut(),
                }))
            }
            Kernel::Update {
                rule,
                gradient,
                weights,
                state: [first, second],
                shadow,
            } => self.with_gradient(gradient, |gradient| {
                let (mut weights, mut shadow) = (self.lease(weights)?, self.lease_any(shadow)?);
                let mut state = [self.lease_any(first)?, self.lease_any(second)?];
                let (weights, shadow) = (weights.span_mut(), shadow.as_mut().map(Lease::span_mut));
                let state = state
                    .each_mut()
                    .map(|state| state.as_mut().map(Lease::span_mut));
                match rule {
                    UpdateRule::Constant(rule) => {
                        let [velocity, _] = state;
                        device.update(Update {
                            rule,
                            gradient,
                            weights,
                            velocity,
                            shadow,
                        })
                    }
                    UpdateRule::Scheduled(rule, scalars) => {
                        let scalars = self.lease(scalars)?;
                        let scalars = scalars.span();
                        device.run(Call::Step(Step {
                            rule,
                            scalars,
                            gradient,
                            weights,
                            state,
                            shadow,
                        }))
                    }
                }
            }),
        }
    }
}
