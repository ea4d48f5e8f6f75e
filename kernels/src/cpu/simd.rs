//! What portable vector code cannot express: prefetches, transposition and half precision.
#![allow(unsafe_code)]

use half::f16;
use half::slice::HalfFloatSliceExt;

pub(crate) const CACHE_LINE_FLOATS: usize = 16;

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Asks for `len` values from `address` on.
#[inline(always)]
pub(crate) fn prefetch_run(address: *const f32, len: usize) {
    for line in 0..len.div_ceil(CACHE_LINE_FLOATS) {
        prefetch(address.wrapping_add(line * CACHE_LINE_FLOATS));
    }
}

/// Sets `target[col * target_stride + row]` to `source[row * source_stride + col]`.
pub(crate) fn transpose(
    source: &[f32],
    source_stride: usize,
    rows: usize,
    cols: usize,
    target: &mut [f32],
    target_stride: usize,
) {
    if rows == 0 || cols == 0 {
        return;
    }
    assert!(covers(source, source_stride, rows, cols) && covers(target, target_stride, cols, rows));
    #[allow(unused_mut)]
    let (mut rows_done, mut cols_done) = (0, 0);
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        (rows_done, cols_done) = (rows / 8 * 8, cols / 8 * 8);
        // SAFETY: the CPU has AVX, and the assertion above covers every element touched.
        unsafe {
            let (source, target) = (source.as_ptr(), target.as_mut_ptr());
            avx::transpose(
                source,
                source_stride,
                rows_done,
                cols_done,
                target,
                target_stride,
            );
        }
    }
    for row in 0..rows {
        let first = if row < rows_done { cols_done } else { 0 };
        for col in first..cols {
            target[col * target_stride + row] = source[row * source_stride + col];
        }
    }
}

/// Converts to `f32`. The `half` crate alone makes a call for each eight values.
pub(crate) fn widen_f16(source: &[f16], target: &mut [f32]) {
    #[allow(unused_mut)]
    let mut done = 0;
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        // SAFETY: the CPU has F16C.
        done = unsafe { avx::widen(source, target) };
    }
    source[done..].convert_to_f32_slice(&mut target[done..]);
}

/// Rounds to the nearest `f16`.
pub(crate) fn narrow_f16(source: &[f32], target: &mut [f16]) {
    #[allow(unused_mut)]
    let mut done = 0;
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        // SAFETY: the CPU has F16C.
        done = unsafe { avx::narrow(source, target) };
    }
    target[done..].convert_from_f32_slice(&source[done..]);
}

fn covers(data: &[f32], stride: usize, rows: usize, cols: usize) -> bool {
    let end = (rows - 1)
        .checked_mul(stride)
        .and_then(|start| start.checked_add(cols));
    end.is_some_and(|end| end <= data.len())
}

#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use half::f16;

    /// Converts whole groups of eight, and returns how many values that is.
    #[target_feature(enable = "f16c")]
    pub(super) fn widen(source: &[f16], target: &mut [f32]) -> usize {
        for (target, &source) in target
            .as_chunks_mut::<8>()
            .0
            .iter_mut()
            .zip(source.as_chunks::<8>().0)
        {
            *target = cast(_mm256_cvtph_ps(cast(source)));
        }
        source.len() / 8 * 8
    }

    /// As [`widen`].
    #[target_feature(enable = "f16c")]
    pub(super) fn narrow(source: &[f32], target: &mut [f16]) -> usize {
        for (target, &source) in target
            .as_chunks_mut::<8>()
            .0
            .iter_mut()
            .zip(source.as_chunks::<8>().0)
        {
            *target = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(source)));
        }
        source.len() / 8 * 8
    }

    /// # Safety
    /// `rows` and `cols` are multiples of 8, and both matrices are valid at those sizes.
    #[target_feature(enable = "avx")]
    pub(super) unsafe fn transpose(
        source: *const f32,
        source_stride: usize,
        rows: usize,
        cols: usize,
        target: *mut f32,
        target_stride: usize,
    ) {
        for row in (0..rows).step_by(8) {
            for col in (0..cols).step_by(8) {
                // SAFETY: the 8×8 block at (`row`, `col`) lies in both matrices.
                unsafe {
                    let from = source.add(row * source_stride + col);
                    let to = target.add(col * target_stride + row);
                    // Four of the next eight rows, so that each of their lines is asked for once.
                    for ahead in 0..4 {
                        super::prefetch(
                            from.wrapping_add((8 + ahead + col % 16 / 2) * source_stride),
                        );
                    }
                    for half in [0, 4] {
                        let load = |r: usize| {
                            let low = from.add(r * source_stride + half);
                            _mm256_loadu2_m128(low.add(4 * source_stride), low)
                        };
                        let columns = transpose_halves([load(0), load(1), load(2), load(3)]);
                        for (c, column) in columns.into_iter().enumerate() {
                            _mm256_storeu_ps(to.add((half + c) * target_stride), column);
                        }
                    }
                }
            }
        }
    }

    /// Transposes the 4×4 blocks in the lower and in the upper halves.
    #[inline]
    #[target_feature(enable = "avx")]
    fn transpose_halves([a, b, c, d]: [__m256; 4]) -> [__m256; 4] {
        let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
        let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
        [
            _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
            _mm256_shuffle_ps::<0xee>(ab_low, cd_low),
            _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
            _mm256_shuffle_ps::<0xee>(ab_high, cd_high),
        ]
    }
}
