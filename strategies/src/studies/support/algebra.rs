//! Vector arithmetic for loops too fine-grained for a device's kernels.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Runs `body`, and whatever is inlined into it, with the processor's widest vectors.
#[inline(always)]
pub(crate) fn vectorized<T>(body: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(body)
}

#[inline(always)]
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    pulp::Arch::new().dispatch(Dot(a, b))
}

struct Dot<'a>(&'a [f32], &'a [f32]);

impl pulp::WithSimd for Dot<'_> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, simd: S) -> f32 {
        let ((a, a_rest), (b, b_rest)) = (S::as_simd_f32s(self.0), S::as_simd_f32s(self.1));
        let ((a_pairs, a_odd), (b_pairs, b_odd)) = (a.as_chunks::<2>(), b.as_chunks::<2>());
        let mut sums = [simd.splat_f32s(0.0); 2];
        for (a, b) in a_pairs.iter().zip(b_pairs) {
            sums = [
                simd.mul_add_e_f32s(a[0], b[0], sums[0]),
                simd.mul_add_e_f32s(a[1], b[1], sums[1]),
            ];
        }
        for (&a, &b) in a_odd.iter().zip(b_odd) {
            sums[0] = simd.mul_add_e_f32s(a, b, sums[0]);
        }
        let rest = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>();
        simd.reduce_sum_f32s(simd.add_f32s(sums[0], sums[1])) + rest
    }
}

/// `target += scale · source`.
#[inline(always)]
pub(crate) fn add_scaled(target: &mut [f32], scale: f32, source: &[f32]) {
    for (target, source) in target.iter_mut().zip(source) {
        *target += scale * source;
    }
}

/// The index of the first largest value.
pub(crate) fn largest_at(values: &[f32]) -> usize {
    (0..values.len()).fold(
        0,
        |best, at| if values[at] > values[best] { at } else { best },
    )
}

/// Turns logits into probabilities.
pub(crate) fn softmax(values: &mut [f32]) {
    let largest = values[largest_at(values)];
    values
        .iter_mut()
        .for_each(|value| *value = (*value - largest).exp());
    let scale = values.iter().sum::<f32>().recip();
    values.iter_mut().for_each(|value| *value *= scale);
}

/// Whether no two values differ by more than `tolerance` times the largest expected. NaN differs.
pub(crate) fn agree(found: &[f32], expected: &[f32], tolerance: f32) -> bool {
    let allowed = tolerance
        * expected
            .iter()
            .fold(0.0, |largest: f32, value| largest.max(value.abs()));
    found.len() == expected.len()
        && found
            .iter()
            .zip(expected)
            .all(|(a, b)| (a - b).abs() <= allowed)
}

/// Solves `matrix · x = right` by Gauss–Jordan elimination, and leaves `x` in `right`. Both have
/// `size` rows. A singular matrix gives values that are not finite.
pub(crate) fn solve(matrix: &mut [f64], right: &mut [f64], size: usize) {
    let width = right.len() / size;
    for pivot in 0..size {
        let magnitude = |row: &usize| matrix[row * size + pivot].abs();
        let best = (pivot..size)
            .max_by(|a, b| magnitude(a).total_cmp(&magnitude(b)))
            .unwrap_or(pivot);
        (pivot..size).for_each(|col| matrix.swap(pivot * size + col, best * size + col));
        (0..width).for_each(|col| right.swap(pivot * width + col, best * width + col));
        let scale = matrix[pivot * size + pivot].recip();
        (pivot..size).for_each(|col| matrix[pivot * size + col] *= scale);
        (0..width).for_each(|col| right[pivot * width + col] *= scale);
        for row in (0..size).filter(|&row| row != pivot) {
            let factor = matrix[row * size + pivot];
            (pivot..size)
                .for_each(|col| matrix[row * size + col] -= factor * matrix[pivot * size + col]);
            (0..width)
                .for_each(|col| right[row * width + col] -= factor * right[pivot * width + col]);
        }
    }
}

pub(crate) fn identity(size: usize) -> Vec<f64> {
    (0..size * size)
        .map(|at| f64::from(at / size == at % size))
        .collect()
}

/// A float that threads read and write without ordering: a race loses an update, and nothing worse.
#[derive(Default)]
pub(crate) struct Shared(AtomicU32);

impl Shared {
    pub(crate) fn new(value: f32) -> Self {
        Self(AtomicU32::new(value.to_bits()))
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> f32 {
        f32::from_bits(self.0.load(Relaxed))
    }

    #[inline(always)]
    pub(crate) fn set(&self, value: f32) {
        self.0.store(value.to_bits(), Relaxed);
    }
}
