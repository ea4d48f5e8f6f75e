// Bias and activation, both ways, where a library has not fused them.

// values = activation(values + bias), on rows of `columns`. The bias may be null.
template <class T, int V>
__global__ void bias_activation(T* values, const T* bias, usize len, usize columns,
                                Activation activation) {
    usize index = thread_index() * V;
    if (index >= len) return;
    auto pack = load<V>(values + index);
    if (bias) {
        auto shift = load<V>(bias + index % columns);
        UNROLLED(i, V) pack[i] += shift[i];
    }
    UNROLLED(i, V) pack[i] = activate(activation, pack[i]);
    store(values + index, pack);
}

template <class T, int V>
__global__ void activation_backward(T* gradient, const T* output, usize len,
                                    Activation activation) {
    for_own_pack<V>(len, [&](usize index, auto width) {
        constexpr int N = decltype(width)::value;
        auto pack = load<N>(gradient + index);
        auto y = load<N>(output + index);
        UNROLLED(i, N) pack[i] = deactivate(activation, y[i], pack[i]);
        store(gradient + index, pack);
    });
}

// The bias's gradient. A block sums ACROSS packs of columns over one band of rows, in a fixed
// order, into that band's row of `sums`. The host folds several bands with a second launch.
template <class T, int V, int ACROSS>
__global__ void column_sums(const T* values, f32* sums, usize rows, usize columns,
                            usize band_rows, u32 accumulate) {
    constexpr int DOWN = BLOCK / ACROSS;
    constexpr int TILE = ACROSS * V;
    __shared__ f32 partial[DOWN][TILE + 1];

    usize tiles = (columns + TILE - 1) / TILE;
    usize band = blockIdx.x / tiles, first_column = blockIdx.x % tiles * TILE;
    u32 across = threadIdx.x % ACROSS * V, down = threadIdx.x / ACROSS;
    usize end = min(rows, (band + 1) * band_rows);
    Pack<f32, V> sum = {};
    if (first_column + across < columns) {
#pragma unroll 8
        for (usize row = band * band_rows + down; row < end; row += DOWN) {
            auto pack = load<V>(values + row * columns + first_column + across);
            UNROLLED(i, V) sum[i] += pack[i];
        }
    }
    UNROLLED(i, V) partial[down][across + i] = sum[i];
    __syncthreads();

    usize column = first_column + threadIdx.x;
    if (threadIdx.x >= TILE || column >= columns) return;
    f32 total = 0;
    UNROLLED(i, DOWN) total += partial[i][threadIdx.x];
    f32& target = sums[band * columns + column];
    target = accumulate ? target + total : total;
}
