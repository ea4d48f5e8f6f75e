//! Unfolding images into the matrix of their windows, and folding gradients back.
//!
//! A *line* is one row of pixels, numbered through the whole batch. With channels innermost, each
//! row of a window is one contiguous run of its input line.

use std::ops::Range;

use crate::Conv;

/// A run this short is copied as one fixed block, which is far cheaper than a call to `memcpy`.
const SHORT_RUN: usize = 16;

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
    pub(super) fn unfold(&self, input: &[f32], first_line: usize, patches: &mut [f32]) {
        let row_len = self.len / self.conv.kernel;
        for (line, patches) in (first_line..).zip(patches.chunks_mut(self.per_line * self.len)) {
            let (sample, y) = (line / self.output_height, line % self.output_height);
            let image = &input[sample * self.conv.input.elements()..];
            let top = (y * self.conv.stride).wrapping_sub(self.conv.padding);
            for x in 0..self.per_line {
                let (run, before) = self.run(x);
                for row in 0..self.conv.kernel {
                    // Rows are written in order, so whatever spills over is soon overwritten.
                    let target = &mut patches[x * self.len + row * row_len..];
                    let y = top.wrapping_add(row);
                    if y >= self.conv.input.height {
                        target[..row_len].fill(0.0);
                        continue;
                    }
                    if run.len() < row_len {
                        target[..before].fill(0.0);
                    }
                    copy_spilling(
                        &image[y * self.input_line + run.start..],
                        &mut target[before..],
                        run.len(),
                    );
                    if run.len() < row_len {
                        target[before + run.len()..row_len].fill(0.0);
                    }
                }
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
    pub(super) fn fold(
        &self,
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
                    for (target, source) in target[run].iter_mut().zip(source) {
                        *target += source;
                    }
                }
            }
        }
    }
}

/// Copies at least `len` values, and perhaps a few more.
#[inline(always)]
fn copy_spilling(source: &[f32], target: &mut [f32], len: usize) {
    match (source.first_chunk::<SHORT_RUN>(), target.first_chunk_mut()) {
        (Some(source), Some(target)) if len <= SHORT_RUN => *target = *source,
        _ => target[..len].copy_from_slice(&source[..len]),
    }
}
