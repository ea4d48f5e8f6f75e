//! Convolution as matrix products over its unfolded windows, a cache-sized piece at a time.

use std::ops::Range;

use super::Cpu;
use super::activation::Epilogue;
use super::gemm::{Operand, Product, blocks};
use super::patches::Patches;
use super::vector::dispatch;
use crate::Conv;

/// The size of a piece of unfolded windows that stays in L2.
const PIECE_FLOATS: usize = 48 * 1024;
/// The fewest windows in a piece, over which the cost of packing the filters is spread.
const PIECE_WINDOWS: usize = 768;

/// Output lines that are unfolded together.
struct Piece {
    lines: Range<usize>,
    windows: usize,
    /// Where they lie in the layer's output.
    outputs: Range<usize>,
}

fn pieces(conv: Conv, output_len: usize) -> impl Iterator<Item = Piece> {
    let patches = Patches::new(conv);
    let line_len = patches.per_line * conv.filters;
    let lines = (PIECE_FLOATS / patches.len)
        .max(PIECE_WINDOWS)
        .div_ceil(patches.per_line);
    blocks(0..output_len / line_len, lines).map(move |lines| Piece {
        windows: lines.len() * patches.per_line,
        outputs: lines.start * line_len..lines.end * line_len,
        lines,
    })
}

/// The first `len` values of `buffer`, which grows on first use.
fn room(buffer: &mut Vec<f32>, len: usize) -> &mut [f32] {
    if buffer.len() < len {
        buffer.resize(len, 0.0);
    }
    &mut buffer[..len]
}

impl Cpu {
    pub(super) fn conv_forward(
        &mut self,
        conv: Conv,
        input: &[f32],
        filters: &[f32],
        epilogue: Epilogue,
        output: &mut [f32],
    ) {
        let patches = Patches::new(conv);
        let filters = Operand::new(filters, conv.filters, patches.len).transpose();
        for piece in pieces(conv, output.len()) {
            self.unfold(&patches, input, &piece);
            let windows = Operand::new(
                room(&mut self.windows, piece.windows * patches.len),
                piece.windows,
                patches.len,
            );
            let product = Product::new(windows, filters).then(epilogue);
            self.multiplier
                .multiply(product, &mut output[piece.outputs], &mut self.poll);
        }
    }

    /// Adds to `filter_gradient`, or overwrites it if there is at least one sample.
    pub(super) fn conv_backward_filters(
        &mut self,
        conv: Conv,
        input: &[f32],
        output_gradient: &[f32],
        accumulate: bool,
        filter_gradient: &mut [f32],
    ) {
        let patches = Patches::new(conv);
        for piece in pieces(conv, output_gradient.len()) {
            self.unfold(&patches, input, &piece);
            let windows = Operand::new(
                room(&mut self.windows, piece.windows * patches.len),
                piece.windows,
                patches.len,
            );
            let above = Operand::new(&output_gradient[piece.outputs], piece.windows, conv.filters);
            let product = Product::new(above.transpose(), windows)
                .accumulate(accumulate || piece.lines.start > 0);
            self.multiplier
                .multiply(product, filter_gradient, &mut self.poll);
        }
    }

    pub(super) fn conv_backward_input(
        &mut self,
        conv: Conv,
        filters: &[f32],
        output_gradient: &[f32],
        epilogue: Epilogue,
        input_gradient: &mut [f32],
    ) {
        let (arch, patches) = (self.multiplier.arch, Patches::new(conv));
        let filters = Operand::new(filters, conv.filters, patches.len);
        let (mut cleared, mut finished) = (0, 0);
        for piece in pieces(conv, output_gradient.len()) {
            let windows = room(&mut self.windows, piece.windows * patches.len);
            let above = Operand::new(&output_gradient[piece.outputs], piece.windows, conv.filters);
            self.multiplier
                .multiply(Product::new(above, filters), windows, &mut self.poll);

            let lines = patches.input_lines(&piece.lines);
            let (start, end) = (
                lines.start * patches.input_line,
                lines.end * patches.input_line,
            );
            // Samples are cleared and finished as the pieces reach them, while they are in cache.
            dispatch!(arch, |simd| epilogue.apply(
                simd,
                &mut input_gradient[finished..start],
                0,
                finished
            ));
            input_gradient[cleared..end].fill(0.0);
            (cleared, finished) = (end, start);

            let (workers, windows) = (&self.multiplier.workers, &*windows);
            let share = workers.streaming_share(lines.len(), windows.len() / lines.len());
            let parts = input_gradient[start..end].chunks_mut(share * patches.input_line);
            workers.run(parts.zip(lines.step_by(share)), |(image, line)| {
                dispatch!(arch, |simd| patches.fold(
                    simd,
                    windows,
                    piece.lines.start,
                    image,
                    line
                ));
            });
        }
        dispatch!(arch, |simd| epilogue.apply(
            simd,
            &mut input_gradient[finished..],
            0,
            finished
        ));
    }

    fn unfold(&mut self, patches: &Patches, input: &[f32], piece: &Piece) {
        let (arch, workers) = (self.multiplier.arch, &self.multiplier.workers);
        let line_len = patches.per_line * patches.len;
        let share = workers.streaming_share(piece.lines.len(), line_len);
        let parts =
            room(&mut self.windows, piece.windows * patches.len).chunks_mut(share * line_len);
        workers.run(
            parts.zip(piece.lines.clone().step_by(share)),
            |(windows, line)| {
                dispatch!(arch, |simd| patches.unfold(simd, input, line, windows));
            },
        );
    }
}
