//! Helpers for code written over portable vectors.

use pulp::Simd;

/// Compiles `$body` once for each instruction set, as `$simd`, and runs the one that `$arch` names.
macro_rules! dispatch {
    ($arch:expr, |$simd:ident| $body:expr) => {
        match $arch {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4($simd) => pulp::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3($simd) => pulp::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "aarch64")]
            pulp::Arch::Neon($simd) => pulp::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            _ => {
                let $simd = pulp::Scalar;
                $body
            }
        }
    };
}
pub(super) use dispatch;

/// The first values of `source`, and zeros where it is shorter than a vector.
#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, source: &[f32]) -> S::f32s {
    match S::as_simd_f32s(source).0.first() {
        Some(&whole) => whole,
        None => simd.partial_load_f32s(source),
    }
}

/// Overwrites the first values of `target`, as far as they go.
#[inline(always)]
pub(super) fn store<S: Simd>(simd: S, target: &mut [f32], values: S::f32s) {
    match S::as_mut_simd_f32s(target).0.first_mut() {
        Some(whole) => *whole = values,
        None => simd.partial_store_f32s(target, values),
    }
}

/// `target[i] = function(target[i], other[i])`. Unlike a loop left to the compiler, it is quick on
/// runs of one or two vectors too.
#[inline(always)]
pub(super) fn update<S: Simd>(
    simd: S,
    target: &mut [f32],
    other: &[f32],
    function: impl Fn(S::f32s, S::f32s) -> S::f32s,
) {
    let (other, other_rest) = S::as_simd_f32s(&other[..target.len()]);
    let (target, rest) = S::as_mut_simd_f32s(target);
    for (target, &other) in target.iter_mut().zip(other) {
        *target = function(*target, other);
    }
    if !rest.is_empty() {
        let values = function(
            simd.partial_load_f32s(rest),
            simd.partial_load_f32s(other_rest),
        );
        simd.partial_store_f32s(rest, values);
    }
}

/// `target[i] += other[i]`.
#[inline(always)]
pub(super) fn add<S: Simd>(simd: S, target: &mut [f32], other: &[f32]) {
    update(
        simd,
        target,
        other,
        #[inline(always)]
        |a, b| simd.add_f32s(a, b),
    );
}
