//! PyTorch keeps images channels-first, and the devices channels-last.

use dmlbench_kernels::Image;

/// A plain vector, as an image of one pixel.
pub(super) fn flat(length: usize) -> Image {
    Image {
        height: 1,
        width: 1,
        channels: length,
    }
}

/// Where the value that channels-first keeps at `index` lies in channels-last.
pub(crate) fn channels_last_index(image: Image, index: usize) -> usize {
    let pixels = image.height * image.width;
    index % pixels * image.channels + index / pixels
}

/// Reorders consecutive images of one shape.
pub(crate) fn to_channels_last<T: Copy>(image: Image, images: &mut [T]) {
    transpose_each(images, image.channels, image.height * image.width);
}

/// The inverse of [`to_channels_last`].
pub(crate) fn to_channels_first<T: Copy>(image: Image, images: &mut [T]) {
    transpose_each(images, image.height * image.width, image.channels);
}

fn transpose_each<T: Copy>(matrices: &mut [T], rows: usize, columns: usize) {
    if rows == 1 || columns == 1 {
        return;
    }
    let mut original = Vec::new();
    for matrix in matrices.chunks_exact_mut(rows * columns) {
        matrix.clone_into(&mut original);
        for (row, values) in original.chunks_exact(columns).enumerate() {
            for (column, &value) in values.iter().enumerate() {
                matrix[column * rows + row] = value;
            }
        }
    }
}
