//! The processor's ceiling for products.

use std::hint::black_box;
use std::time::Instant;

use pulp::{Arch, Simd, WithSimd};

/// Independent sums: enough to hide the latency of every multiplier, few enough for registers.
const CHAINS: usize = 12;
/// About a millisecond.
const ROUNDS: usize = 500_000;

/// Measures the FLOP/s of `threads` threads that do nothing but fused multiply-adds on registers,
/// in the instruction set that the CPU's kernels use.
pub fn cpu_peak_flops(threads: usize) -> f64 {
    let start = std::sync::Barrier::new(threads);
    let rate = || {
        start.wait();
        Arch::new().dispatch(Chains)
    };
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(rate)).collect();
        rate()
            + others
                .into_iter()
                .filter_map(|thread| thread.join().ok())
                .sum::<f64>()
    })
}

struct Chains;

impl WithSimd for Chains {
    type Output = f64;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f64 {
        let start = Instant::now();
        let (factor, mut sums) = black_box((simd.splat_f32s(0.5), [simd.splat_f32s(1.0); CHAINS]));
        for _ in 0..ROUNDS {
            for sum in &mut sums {
                *sum = simd.mul_add_f32s(factor, factor, *sum);
            }
        }
        black_box(sums);
        (2 * S::F32_LANES * CHAINS * ROUNDS) as f64 / start.elapsed().as_secs_f64()
    }
}
