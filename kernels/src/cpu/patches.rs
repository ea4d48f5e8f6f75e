//! Unfolding images into the matrix of their windows, and folding gradients back.
//!
//! A *line* is one row of pixels, numbered through the whole batch. With channels innermost, each
//! row of a window is one contiguous run of its input line.

use std::ops::Range;

use pulp::Simd;

use super::vector::add;
use crate::Conv;

/// A convolution's windows, as the rows of a matrix.
#[derive(Clone, Copy)]
pub(super) struct Patches {
    conv: Conv,
    output_height: usize,
    /// Windows per output line.
    pub(super) per_line: usize,
    /// Values per window.
    pub(super) len: usize,
    /// Values per input line.
    pub(super) input_line: usize,
}

impl Patches {
    pub(super) fn new(conv: Conv) -> Self {
        Self {
            conv,
            output_height: conv.output().height,
            per_line: conv.output().width,
            len: conv.kernel * conv.kernel * conv.input.channels,
            input_line: conv.input.width * conv.input.channels,
        }
    }

    /// The input line under row `row` of the windows of `output_line`, unless it is padding.
    #[inline(always)]
    fn input_line_under(&self, output_line: usize, row: usize) -> Option<usize> {
        let (sample, y) = (
            output_line / self.output_height,
            output_line % self.output_height,
        );
        let y = (y * self.conv.stride + row).checked_sub(self.conv.padding)?;
        (y < self.conv.input.height).then_some(sample * self.conv.input.height + y)
    }

    /// The values of an input line that window `x` covers, and the padding before them.
    #[inline(always)]
    fn run(&self, x: usize) -> (Range<usize>, usize) {
        let Conv {
            input,
            kernel,
            stride,
            padding,
            ..
        } = self.conv;
        let column = |offset: usize| {
            (x * stride + offset)
                .saturating_sub(padding)
                .min(input.width)
        };
        let before = padding.saturating_sub(x * stride).min(kernel);
        (
            column(0) * input.channels..column(kernel) * input.channels,
            before * input.channels,
        )
    }

    /// Writes the windows of the output lines from `first_line` on.
    #[inline(always)]
    pub(super) fn unfold<S: Simd>(
        &self,
        _: S,
        input: &[f32],
        first_line: usize,
        patches: &mut [f32],
    ) {
        let Conv {
            input: shape,
            kernel,
            stride,
            padding,
            ..
        } = self.conv;
        let row_len = self.len / kernel;
        for (line, patches) in (first_line..).zip(patches.chunks_mut(self.per_line * self.len)) {
            let (sample, y) = (line / self.output_height, line % self.output_height);
            let image = &input[sample * shape.elements()..];
            let inside = |at: usize, extent: usize| {
                at * stride >= padding && at * stride + kernel <= extent + padding
            };
            for x in 0..self.per_line {
                let window = &mut patches[x * self.len..];
                if !(inside(y, shape.height) && inside(x, shape.width)) {
                    self.unfold_padded(image, y, x, &mut window[..self.len]);
                    continue;
                }
                let corner = (y * stride - padding) * self.input_line
                    + (x * stride - padding) * shape.channels;
                // Rows are written in order, so whatever spills over is soon overwritten.
                for row in 0..kernel {
                    copy_spilling::<S>(
                        &image[corner + row * self.input_line..],
                        &mut window[row * row_len..],
                        row_len,
                    );
                }
            }
        }
    }

    /// Writes a window that reaches into the padding.
    fn unfold_padded(&self, image: &[f32], y: usize, x: usize, window: &mut [f32]) {
        let (run, before) = self.run(x);
        window.fill(0.0);
        for (row, target) in window
            .chunks_exact_mut(self.len / self.conv.kernel)
            .enumerate()
        {
            let y = (y * self.conv.stride + row).wrapping_sub(self.conv.padding);
            if y < self.conv.input.height {
                target[before..][..run.len()]
                    .copy_from_slice(&image[y * self.input_line..][run.clone()]);
            }
        }
    }

    /// The input lines of the samples that `output_lines` belong to.
    pub(super) fn input_lines(&self, output_lines: &Range<usize>) -> Range<usize> {
        let height = self.conv.input.height;
        output_lines.start / self.output_height * height
            ..output_lines.end.div_ceil(self.output_height) * height
    }

    /// Adds the windows of the output lines from `first_line` on to the part of `image` that they
    /// cover. `image` holds the input lines from `image_line` on.
    #[inline(always)]
    pub(super) fn fold<S: Simd>(
        &self,
        simd: S,
        patches: &[f32],
        first_line: usize,
        image: &mut [f32],
        image_line: usize,
    ) {
        let row_len = self.len / self.conv.kernel;
        let owned = image_line..image_line + image.len() / self.input_line;
        for (line, patches) in (first_line..).zip(patches.chunks(self.per_line * self.len)) {
            for row in 0..self.conv.kernel {
                let Some(under) = self
                    .input_line_under(line, row)
                    .filter(|line| owned.contains(line))
                else {
                    continue;
                };
                let target = &mut image[(under - image_line) * self.input_line..];
                for x in 0..self.per_line {
                    let (run, before) = self.run(x);
                    let source = &patches[x * self.len + row * row_len + before..];
                    if run.len() >= S::F32_LANES {
                        add(simd, &mut target[run], source);
                    } else {
                        target[run]
                            .iter_mut()
                            .zip(source)
                            .for_each(|(target, source)| *target += source);
                    }
                }
            }
        }
    }
}

/// Copies at least `len` values. A short run goes as one vector, which is far cheaper than a call
/// to `memcpy`.
#[inline(always)]
fn copy_spilling<S: Simd>(source: &[f32], target: &mut [f32], len: usize) {
    match (
        S::as_simd_f32s(source).0.first(),
        S::as_mut_simd_f32s(target).0.first_mut(),
    ) {
        (Some(source), Some(target)) if len <= S::F32_LANES => *target = *source,
        _ => target[..len].copy_from_slice(&source[..len]),
    }
}
