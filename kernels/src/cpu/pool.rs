//! Max pooling, with a vector's worth of channels at a time.

use std::ops::Range;

use pulp::Simd;

use super::Cpu;
use super::activation::Epilogue;
use super::vector::{dispatch, load, store};
use crate::{Activation, Image, Pool};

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
                match halving(pool) {
                    Some(shape) => dispatch!(arch, |simd| forward(
                        simd,
                        &two_by_two(shape),
                        input,
                        output
                    )),
                    None => dispatch!(arch, |simd| forward(simd, &pool, input, output)),
                }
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
                let (epilogue, relu) = (
                    Epilogue::Derive(input, activation),
                    activation == Activation::Relu,
                );
                match halving(pool).filter(|_| activation != Activation::Sigmoid) {
                    Some(shape) => dispatch!(arch, |simd| backward_tiled(
                        simd,
                        &two_by_two(shape),
                        input,
                        above,
                        relu,
                        below
                    )),
                    None => dispatch!(arch, |simd| backward(
                        simd, &pool, input, above, epilogue, below
                    )),
                }
            }
        });
    }
}

/// The input's shape, if this is the usual pool whose 2×2 windows tile it.
fn halving(pool: Pool) -> Option<Image> {
    let Image { height, width, .. } = pool.input;
    let tiles = height.is_multiple_of(2) && width.is_multiple_of(2);
    (tiles && pool == two_by_two(pool.input)).then_some(pool.input)
}

/// Built where it is used, so that the compiler unrolls the loops over a window.
#[inline(always)]
fn two_by_two(input: Image) -> Pool {
    Pool {
        input,
        kernel: 2,
        stride: 2,
    }
}

/// Calls `visit` for each vector of channels in each window of output line `y`, with its place in
/// the window's first pixel and its range in the output.
#[inline(always)]
fn each_window<S: Simd>(
    pool: &Pool,
    output: Image,
    y: usize,
    mut visit: impl FnMut(usize, Range<usize>),
) {
    for x in 0..output.width {
        let corner = offset(pool, y, x) * pool.stride;
        let place = (y * output.width + x) * output.channels;
        let mut channel = 0;
        while channel + S::F32_LANES <= output.channels {
            visit(
                corner + channel,
                place + channel..place + channel + S::F32_LANES,
            );
            channel += S::F32_LANES;
        }
        if channel < output.channels {
            visit(corner + channel, place + channel..place + output.channels);
        }
    }
}

/// The distance from a window's corner to its pixel (`y`, `x`).
#[inline(always)]
fn offset(pool: &Pool, y: usize, x: usize) -> usize {
    (y * pool.input.width + x) * pool.input.channels
}

#[inline(always)]
fn forward<S: Simd>(simd: S, pool: &Pool, input: &[f32], output: &mut [f32]) {
    let shape = pool.output();
    for y in 0..shape.height {
        each_window::<S>(
            pool,
            shape,
            y,
            #[inline(always)]
            |corner, place| {
                store(
                    simd,
                    &mut output[place],
                    maxima(simd, pool, &input[corner..]),
                );
            },
        );
    }
}

/// Lines are cleared just ahead of the windows and finished just behind them, while in cache.
#[inline(always)]
fn backward<S: Simd>(
    simd: S,
    pool: &Pool,
    input: &[f32],
    above: &[f32],
    epilogue: Epilogue,
    below: &mut [f32],
) {
    let (shape, mut cleared, mut finished) = (pool.output(), 0, 0);
    for y in 0..shape.height {
        let (start, end) = (
            offset(pool, y * pool.stride, 0),
            offset(pool, y * pool.stride + pool.kernel, 0),
        );
        below[cleared..end].fill(0.0);
        epilogue.apply(simd, &mut below[finished..start], 0, finished);
        (cleared, finished) = (end, start);
        each_window::<S>(
            pool,
            shape,
            y,
            #[inline(always)]
            |corner, place| {
                let (window, len) = (&input[corner..], place.len());
                let (maxima, gradient) = (maxima(simd, pool, window), load(simd, &above[place]));
                route(
                    simd,
                    pool,
                    window,
                    maxima,
                    gradient,
                    #[inline(always)]
                    |at, share| {
                        let below = &mut below[corner + at..][..len];
                        store(simd, below, simd.add_f32s(load(simd, below), share));
                    },
                );
            },
        );
    }
    below[cleared..].fill(0.0);
    epilogue.apply(simd, &mut below[finished..], 0, finished);
}

/// For windows that tile the input: one pass, which writes each value once.
#[inline(always)]
fn backward_tiled<S: Simd>(
    simd: S,
    pool: &Pool,
    input: &[f32],
    above: &[f32],
    relu: bool,
    below: &mut [f32],
) {
    let (shape, zero) = (pool.output(), simd.splat_f32s(0.0));
    for y in 0..shape.height {
        each_window::<S>(
            pool,
            shape,
            y,
            #[inline(always)]
            |corner, place| {
                let (window, len) = (&input[corner..], place.len());
                let (maxima, mut gradient) =
                    (maxima(simd, pool, window), load(simd, &above[place]));
                if relu {
                    gradient =
                        simd.select_f32s(simd.greater_than_f32s(maxima, zero), gradient, zero);
                }
                route(
                    simd,
                    pool,
                    window,
                    maxima,
                    gradient,
                    #[inline(always)]
                    |at, share| {
                        store(simd, &mut below[corner + at..][..len], share);
                    },
                );
            },
        );
    }
}

/// Calls `give` for each pixel of a window, with its offset and its share of `gradient`: each
/// channel's goes to the first pixel that holds the maximum.
#[inline(always)]
fn route<S: Simd>(
    simd: S,
    pool: &Pool,
    window: &[f32],
    maxima: S::f32s,
    gradient: S::f32s,
    mut give: impl FnMut(usize, S::f32s),
) {
    let (zero, mut unclaimed) = (simd.splat_f32s(0.0), gradient);
    for y in 0..pool.kernel {
        for x in 0..pool.kernel {
            let at = offset(pool, y, x);
            let loses = simd.less_than_f32s(load(simd, &window[at..]), maxima);
            give(at, simd.select_f32s(loses, zero, unclaimed));
            unclaimed = simd.select_f32s(loses, unclaimed, zero);
        }
    }
}

/// Each channel's greatest value in a window, or NaN if it holds one.
#[inline(always)]
fn maxima<S: Simd>(simd: S, pool: &Pool, window: &[f32]) -> S::f32s {
    let mut maxima = simd.splat_f32s(f32::NEG_INFINITY);
    for y in 0..pool.kernel {
        for x in 0..pool.kernel {
            let values = load(simd, &window[offset(pool, y, x)..]);
            let greater = simd.select_f32s(simd.greater_than_f32s(values, maxima), values, maxima);
            maxima = simd.select_f32s(simd.equal_f32s(values, values), greater, values);
        }
    }
    maxima
}
