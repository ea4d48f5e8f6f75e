//! Max pooling, with a vector's worth of channels at a time.

use super::Cpu;
use super::activation::Epilogue;
use super::math::greater;
use crate::{Activation, Pool};

const LANES: usize = 8;

impl Cpu {
    pub(super) fn pool_forward(&self, pool: Pool, input: &[f32], output: &mut [f32]) {
        let (arch, workers) = (self.multiplier.arch, &self.multiplier.workers);
        let (inputs, outputs) = (pool.input.elements(), pool.output().elements());
        let samples = workers.streaming_share(input.len() / inputs, inputs);
        let parts = input
            .chunks(samples * inputs)
            .zip(output.chunks_mut(samples * outputs));
        workers.run(parts, |(input, output)| {
            for (input, output) in input.chunks(inputs).zip(output.chunks_mut(outputs)) {
                arch.dispatch(
                    #[inline(always)]
                    || forward(&pool, input, output),
                );
            }
        });
    }

    pub(super) fn pool_backward(
        &self,
        pool: Pool,
        (input, activation): (&[f32], Activation),
        output_gradient: &[f32],
        input_gradient: &mut [f32],
    ) {
        let (arch, workers) = (self.multiplier.arch, &self.multiplier.workers);
        let (inputs, outputs) = (pool.input.elements(), pool.output().elements());
        let samples = workers.streaming_share(input.len() / inputs, inputs);
        let parts = input
            .chunks(samples * inputs)
            .zip(output_gradient.chunks(samples * outputs));
        let parts = parts.zip(input_gradient.chunks_mut(samples * inputs));
        workers.run(parts, |((input, above), below)| {
            let sources = input.chunks(inputs).zip(above.chunks(outputs));
            for ((input, above), below) in sources.zip(below.chunks_mut(inputs)) {
                arch.dispatch(
                    #[inline(always)]
                    || {
                        backward(&pool, input, above, below);
                        Epilogue::Derive(input, activation).apply(below, 0, 0);
                    },
                );
            }
        });
    }
}

/// Calls `visit` with each window's corner in the input and its place in the output.
#[inline(always)]
fn each_window(pool: &Pool, mut visit: impl FnMut(usize, usize)) {
    let output = pool.output();
    for y in 0..output.height {
        for x in 0..output.width {
            let corner = (y * pool.input.width + x) * pool.stride;
            visit(
                corner * output.channels,
                (y * output.width + x) * output.channels,
            );
        }
    }
}

/// The distance from a window's corner to its pixel (`y`, `x`).
#[inline(always)]
fn offset(pool: &Pool, y: usize, x: usize) -> usize {
    (y * pool.input.width + x) * pool.input.channels
}

#[inline(always)]
fn forward(pool: &Pool, input: &[f32], output: &mut [f32]) {
    let channels = pool.input.channels;
    each_window(
        pool,
        #[inline(always)]
        |corner, place| {
            let (groups, rest) = output[place..][..channels].as_chunks_mut::<LANES>();
            for (index, group) in groups.iter_mut().enumerate() {
                *group = maxima(pool, &input[corner + index * LANES..]);
            }
            for (index, value) in rest.iter_mut().enumerate() {
                [*value] = maxima(pool, &input[corner + groups.len() * LANES + index..]);
            }
        },
    );
}

#[inline(always)]
fn backward(pool: &Pool, input: &[f32], above: &[f32], below: &mut [f32]) {
    let channels = pool.input.channels;
    below.fill(0.0);
    each_window(
        pool,
        #[inline(always)]
        |corner, place| {
            let (groups, rest) = above[place..][..channels].as_chunks::<LANES>();
            for (index, &group) in groups.iter().enumerate() {
                let start = corner + index * LANES;
                route(pool, &input[start..], group, &mut below[start..]);
            }
            for (index, &value) in rest.iter().enumerate() {
                let start = corner + groups.len() * LANES + index;
                route(pool, &input[start..], [value], &mut below[start..]);
            }
        },
    );
}

#[inline(always)]
fn maxima<const N: usize>(pool: &Pool, window: &[f32]) -> [f32; N] {
    let mut maxima = [f32::NEG_INFINITY; N];
    for y in 0..pool.kernel {
        for x in 0..pool.kernel {
            let values = &window[offset(pool, y, x)..][..N];
            for lane in 0..N {
                maxima[lane] = greater(maxima[lane], values[lane]);
            }
        }
    }
    maxima
}

/// Adds each channel's gradient to the first place in the window that holds its maximum.
#[inline(always)]
fn route<const N: usize>(pool: &Pool, window: &[f32], mut gradient: [f32; N], below: &mut [f32]) {
    let maxima = maxima::<N>(pool, window);
    for y in 0..pool.kernel {
        for x in 0..pool.kernel {
            let values = &window[offset(pool, y, x)..][..N];
            let mut shares = [0.0; N];
            for lane in 0..N {
                let wins = (values[lane] == maxima[lane]) | values[lane].is_nan();
                shares[lane] = if wins { gradient[lane] } else { 0.0 };
                gradient[lane] = if wins { 0.0 } else { gradient[lane] };
            }
            let below = &mut below[offset(pool, y, x)..][..N];
            for lane in 0..N {
                below[lane] += shares[lane];
            }
        }
    }
}
