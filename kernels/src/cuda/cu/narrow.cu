// Dense layers with a handful of outputs, such as a classifier's last. A library's tiles are mostly
// empty on them, and it needs a second kernel to finish.

// A block takes one sample.
template <class T, int V, int OUTPUTS>
__global__ void narrow_forward(const T* input, const T* weights, const T* bias, T* output,
                               usize inputs, Activation activation) {
    __shared__ f32 partial[WARPS][OUTPUTS];
    f32 total = bias && threadIdx.x < OUTPUTS ? f32(bias[threadIdx.x]) : 0;
    f32 sums[OUTPUTS] = {};
    for (usize column = threadIdx.x * V; column < inputs; column += BLOCK * V) {
        auto x = load<V>(input + blockIdx.x * inputs + column);
        UNROLLED(o, OUTPUTS) {
            auto w = load<V>(weights + o * inputs + column);
            UNROLLED(i, V) sums[o] = fmaf(x[i], w[i], sums[o]);
        }
    }
    UNROLLED(o, OUTPUTS) {
        f32 sum = warp_sum(sums[o]);
        if (threadIdx.x % WARP == 0) partial[threadIdx.x / WARP][o] = sum;
    }
    __syncthreads();

    if (threadIdx.x >= OUTPUTS) return;
    UNROLLED(w, WARPS) total += partial[w][threadIdx.x];
    output[usize(blockIdx.x) * OUTPUTS + threadIdx.x] = T(activate(activation, total));
}

// A thread takes one pack of the input's gradient.
template <class T, int V, int OUTPUTS>
__global__ void narrow_backward(const T* input, const T* weights, const T* output_gradient,
                                T* input_gradient, usize len, usize inputs, Activation activation) {
    usize index = thread_index() * V;
    if (index >= len) return;
    usize row = index / inputs, column = index % inputs;
    auto x = load<V>(input + index);
    Pack<f32, V> sum = {};
    UNROLLED(o, OUTPUTS) {
        f32 gradient = f32(output_gradient[row * OUTPUTS + o]);
        auto w = load<V>(weights + o * inputs + column);
        UNROLLED(i, V) sum[i] = fmaf(gradient, w[i], sum[i]);
    }
    UNROLLED(i, V) sum[i] = deactivate(activation, x[i], sum[i]);
    store(input_gradient + index, sum);
}
