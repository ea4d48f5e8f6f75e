// Max pooling on NHWC images. The backward pass finds each maximum again instead of storing its
// position, and applies the derivative of the activation below in the same pass.

struct Shape {
    u32 height, width, channels;
};

struct Pixel {
    usize sample;
    u32 row, column, channel;
};

inline Pixel locate(Shape shape, usize index) {
    u32 sample_len = shape.height * shape.width * shape.channels;
    u32 within = index % sample_len, pixel = within / shape.channels;
    return {index / sample_len, pixel / shape.width, pixel % shape.width, within % shape.channels};
}

inline usize index_of(Shape shape, Pixel at) {
    return ((at.sample * shape.height + at.row) * shape.width + at.column) * shape.channels + at.channel;
}

// The window that produces the output pixel `at`. Its positions count in row-major order.
template <int V, int SIDE> struct Window {
    usize corner;
    Shape shape;
    Pack<f32, V> largest;
    Pack<i32, V> winner;

    template <class T>
    Window(const T* input, Shape shape, Pixel at, u32 stride)
        : corner(index_of(shape, {at.sample, at.row * stride, at.column * stride, at.channel})),
          shape(shape), largest(load<V>(input + corner)), winner{} {
#pragma unroll 8
        for (int position = 1; position < SIDE * SIDE; ++position) {
            auto pack = load<V>(input + index(position));
            UNROLLED(i, V) if (pack[i] > largest[i] || pack[i] != pack[i]) {
                largest[i] = pack[i];
                winner[i] = position;
            }
        }
    }

    usize index(int position) const {
        return corner + (position / SIDE * shape.width + position % SIDE) * shape.channels;
    }
};

// A thread takes one pack of the output.
template <class T, int V, int SIDE>
__global__ void pool_forward(const T* input, T* output, Shape in, Shape out, u32 stride, usize len) {
    usize index = thread_index() * V;
    if (index >= len) return;
    store(output + index, Window<V, SIDE>(input, in, locate(out, index), stride).largest);
}

// For windows that tile the input exactly: a thread takes one pack of the output, and writes its window.
template <class T, int V, int SIDE>
__global__ void pool_backward_tiled(const T* input, const T* output_gradient, T* input_gradient,
                                    Shape in, Shape out, u32 stride, usize len, Activation activation) {
    usize index = thread_index() * V;
    if (index >= len) return;
    auto gradient = load<V>(output_gradient + index);
    Window<V, SIDE> window(input, in, locate(out, index), stride);
    UNROLLED(i, V) gradient[i] = deactivate(activation, window.largest[i], gradient[i]);
#pragma unroll 9
    for (int position = 0; position < SIDE * SIDE; ++position) {
        Pack<f32, V> pack;
        UNROLLED(i, V) pack[i] = window.winner[i] == position ? gradient[i] : 0;
        store(input_gradient + window.index(position), pack);
    }
}

// For any windows: a thread takes one pack of the input, and visits each window that covers it.
template <class T, int V, int SIDE>
__global__ void pool_backward(const T* input, const T* output_gradient, T* input_gradient,
                              Shape in, Shape out, u32 stride, usize len, Activation activation) {
    usize index = thread_index() * V;
    if (index >= len) return;
    Pixel at = locate(in, index);
    auto first_covering = [&](u32 x) { return x < SIDE ? 0 : (x - SIDE) / stride + 1; };
    Pack<f32, V> sum = {};
    for (u32 row = first_covering(at.row); row < out.height && row * stride <= at.row; ++row) {
        for (u32 column = first_covering(at.column); column < out.width && column * stride <= at.column; ++column) {
            Pixel above = {at.sample, row, column, at.channel};
            Window<V, SIDE> window(input, in, above, stride);
            auto gradient = load<V>(output_gradient + index_of(out, above));
            i32 position = (at.row - row * stride) * SIDE + at.column - column * stride;
            UNROLLED(i, V) if (window.winner[i] == position) sum[i] += gradient[i];
        }
    }
    auto x = load<V>(input + index);
    UNROLLED(i, V) sum[i] = deactivate(activation, x[i], sum[i]);
    store(input_gradient + index, sum);
}
