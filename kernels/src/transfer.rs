//! Copies and reductions for communication, which need no open device.
//!
//! They have ended when they return. On a GPU they run on the calling thread's
//! own high-priority stream, beside the kernels of any device, so the caller
//! first waits for the [`Mark`](crate::Mark) after the kernel that wrote the data.

use crate::{Place, Reduction, Result, Span, SpanMut, check, cpu, cuda};

/// Copies between any two places, and returns when the copy has ended. Within
/// one place it also converts between `f32` and `bf16`.
///
/// It does not wait for any [`Device`](crate::Device)'s queued work.
pub fn copy(source: Span, target: SpanMut) -> Result<()> {
    check::copy(source, target.span())?;
    match (source.place(), target.place()) {
        _ if source.is_empty() => Ok(()),
        (Place::Host, Place::Host) => cpu::copy(source, target),
        (_, Place::Cuda(ordinal)) | (Place::Cuda(ordinal), _) => {
            cuda::copy(ordinal, source, target)
        }
    }
}

/// Folds inputs into `output`, all in one place, and returns when that has ended.
///
/// It does not wait for any [`Device`](crate::Device)'s queued work.
pub fn reduce(reduction: Reduction, inputs: &[Span], output: SpanMut) -> Result<()> {
    reduction.check(output.place(), inputs, output.span())?;
    match output.place() {
        _ if output.is_empty() => Ok(()),
        Place::Host => cpu::reduce(reduction, inputs, output),
        Place::Cuda(ordinal) => cuda::reduce(ordinal, reduction, inputs, output),
    }
}
