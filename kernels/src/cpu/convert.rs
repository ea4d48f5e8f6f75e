//! Copies, and conversions between `f32` and the 16-bit floats.

use half::{bf16, f16};
use pulp::Arch;

use super::simd::{narrow_f16, widen_f16};
use super::{values, values_mut};
use crate::{DType, Element, Result, Span, SpanMut};

/// A 16-bit float, which is computed with as `f32`.
pub(super) trait Narrow: Element {
    fn widen(source: &[Self], target: &mut [f32]);
    fn narrow(source: &[f32], target: &mut [Self]);
}

impl Narrow for f16 {
    fn widen(source: &[Self], target: &mut [f32]) {
        widen_f16(source, target);
    }

    fn narrow(source: &[f32], target: &mut [Self]) {
        narrow_f16(source, target);
    }
}

// Element by element, so that the loops take the caller's instruction set.
impl Narrow for bf16 {
    #[inline(always)]
    fn widen(source: &[Self], target: &mut [f32]) {
        for (target, source) in target.iter_mut().zip(source) {
            *target = f32::from_bits(u32::from(source.to_bits()) << 16);
        }
    }

    #[inline(always)]
    fn narrow(source: &[f32], target: &mut [Self]) {
        for (target, &source) in target.iter_mut().zip(source) {
            *target = Self::from_f32(source);
        }
    }
}

/// Copies between checked spans on the host.
pub(crate) fn copy(source: Span, target: SpanMut) -> Result<()> {
    match (source.dtype(), target.dtype()) {
        (DType::F32, DType::Bf16) => {
            let (source, target) = (values(source)?, values_mut(target)?);
            Arch::new().dispatch(
                #[inline(always)]
                || bf16::narrow(source, target),
            );
        }
        (DType::Bf16, DType::F32) => {
            let (source, target) = (values(source)?, values_mut(target)?);
            Arch::new().dispatch(
                #[inline(always)]
                || bf16::widen(source, target),
            );
        }
        _ => target.into_bytes()?.copy_from_slice(source.as_bytes()?),
    }
    Ok(())
}
