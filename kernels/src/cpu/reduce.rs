//! Element-wise folds of several inputs, in listed order.

use std::ops::{Add, Mul};

use half::{bf16, f16};
use pulp::Arch;

use super::convert::Narrow;
use super::gemm::blocks;
use super::math::{greater, lesser};
use crate::{DType, Element, ReduceOp, Reduction, Result, Span, SpanMut};

/// Elements folded at a time, so that the partial result stays in L1 while the inputs stream by.
const BLOCK: usize = 512;

/// Folds checked spans on the host, on the calling thread.
pub(crate) fn reduce(reduction: Reduction, inputs: &[Span], output: SpanMut) -> Result<()> {
    Fold {
        arch: Arch::new(),
        reduction,
        inputs,
        offset: 0,
    }
    .run(output)
}

/// A reduction of the inputs' elements from `offset` on.
#[derive(Clone, Copy)]
pub(super) struct Fold<'a> {
    pub(super) arch: Arch,
    pub(super) reduction: Reduction,
    pub(super) inputs: &'a [Span<'a>],
    pub(super) offset: usize,
}

impl<'a> Fold<'a> {
    pub(super) fn run(&self, output: SpanMut) -> Result<()> {
        match output.dtype() {
            DType::F32 => self.native::<f32>(output.into_slice()?),
            DType::F64 => self.native::<f64>(output.into_slice()?),
            DType::I32 => self.native::<i32>(output.into_slice()?),
            DType::I64 => self.native::<i64>(output.into_slice()?),
            DType::U8 => self.native::<u8>(output.into_slice()?),
            DType::F16 => self.widened::<f16>(output.into_slice()?),
            DType::Bf16 => self.widened::<bf16>(output.into_slice()?),
        }
    }

    fn operands(&self) -> usize {
        self.inputs.len() + usize::from(self.reduction.output_at.is_some())
    }

    /// The operand at `position` from element `start` on, or `None` for the output's old value.
    fn operand<T: Element>(&self, position: usize, start: usize) -> Result<Option<&'a [T]>> {
        let input = match self.reduction.output_at {
            Some(at) if position == at => return Ok(None),
            Some(at) if position > at => position - 1,
            _ => position,
        };
        Ok(Some(&self.inputs[input].as_slice()?[self.offset + start..]))
    }

    /// Folds straight into the output.
    fn native<T: Number>(&self, output: &mut [T]) -> Result<()> {
        let Reduction {
            op,
            output_at,
            divisor,
        } = self.reduction;
        let one_pass = self.operands() <= 2 && divisor == 1;
        let mut saved = output_at
            .is_some_and(|at| at > 1)
            .then(|| [T::zeroed(); BLOCK]);
        for block in blocks(
            0..output.len(),
            if one_pass { output.len().max(1) } else { BLOCK },
        ) {
            let (start, output) = (block.start, &mut output[block]);
            if let Some(saved) = &mut saved {
                saved[..output.len()].copy_from_slice(output);
            }
            match self.operand(0, start)? {
                first if self.operands() > 1 => {
                    combine(self.arch, op, first, self.operand(1, start)?, output)
                }
                Some(only) => output.copy_from_slice(&only[..output.len()]),
                None => {}
            }
            for position in 2..self.operands() {
                let operand = self
                    .operand(position, start)?
                    .or(saved.as_ref().map(|saved| &saved[..]));
                combine(self.arch, op, None, operand, output);
            }
            divide(self.arch, output, divisor);
        }
        Ok(())
    }

    /// Folds in `f32`, and rounds once.
    fn widened<T: Narrow>(&self, output: &mut [T]) -> Result<()> {
        let (mut total, mut wide) = ([0.0; BLOCK], [0.0; BLOCK]);
        for block in blocks(0..output.len(), BLOCK) {
            let (start, output) = (block.start, &mut output[block]);
            let (total, wide) = (&mut total[..output.len()], &mut wide[..output.len()]);
            for position in 0..self.operands() {
                let operand = &self.operand(position, start)?.unwrap_or(output)[..total.len()];
                let target = if position == 0 {
                    &mut *total
                } else {
                    &mut *wide
                };
                self.arch.dispatch(
                    #[inline(always)]
                    || T::widen(operand, target),
                );
                if position > 0 {
                    combine(self.arch, self.reduction.op, None, Some(wide), total);
                }
            }
            divide(self.arch, total, self.reduction.divisor);
            self.arch.dispatch(
                #[inline(always)]
                || T::narrow(total, output),
            );
        }
        Ok(())
    }
}

/// `output = first op second`, where `None` stands for the output's old value.
fn combine<T: Number>(
    arch: Arch,
    op: ReduceOp,
    first: Option<&[T]>,
    second: Option<&[T]>,
    output: &mut [T],
) {
    arch.dispatch(
        #[inline(always)]
        || match op {
            ReduceOp::Sum => combine_with(T::plus, first, second, output),
            ReduceOp::Prod => combine_with(T::times, first, second, output),
            ReduceOp::Min => combine_with(lesser, first, second, output),
            ReduceOp::Max => combine_with(greater, first, second, output),
        },
    );
}

#[inline(always)]
fn combine_with<T: Copy>(
    op: impl Fn(T, T) -> T,
    first: Option<&[T]>,
    second: Option<&[T]>,
    output: &mut [T],
) {
    match (first, second) {
        (Some(first), Some(second)) => {
            for ((output, &first), &second) in output.iter_mut().zip(first).zip(second) {
                *output = op(first, second);
            }
        }
        (Some(first), None) => {
            for (output, &first) in output.iter_mut().zip(first) {
                *output = op(first, *output);
            }
        }
        (None, second) => {
            for (output, &second) in output.iter_mut().zip(second.unwrap_or_default()) {
                *output = op(*output, second);
            }
        }
    }
}

fn divide<T: Number>(arch: Arch, values: &mut [T], divisor: u32) {
    if divisor > 1 {
        arch.dispatch(
            #[inline(always)]
            || {
                for value in values {
                    *value = value.over(divisor);
                }
            },
        );
    }
}

/// A type that is folded in its own arithmetic.
trait Number: Element + PartialOrd {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, divisor: u32) -> Self;
}

macro_rules! numbers {
    ($($number:ty),*: $plus:ident, $times:ident, divided as $wide:ty) => {$(
        impl Number for $number {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.$plus(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.$times(other)
            }

            #[inline(always)]
            fn over(self, divisor: u32) -> Self {
                (self as $wide / divisor as $wide) as Self
            }
        }
    )*};
}

numbers!(f32, f64: add, mul, divided as Self);
numbers!(u8, i32, i64: wrapping_add, wrapping_mul, divided as i64);
