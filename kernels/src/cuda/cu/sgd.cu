// The optimizer: one pass over the gradient, weights, velocity and bf16 shadow. The last two may be null.

template <int V>
__global__ void sgd(const f32* gradient, f32* weights, f32* velocity, bf16* shadow, usize len,
                    f32 learning_rate, f32 momentum, f32 weight_decay, f32 gradient_scale) {
    for_own_pack<V>(len, [&](usize index, auto width) {
        constexpr int N = decltype(width)::value;
        auto step = load<N>(gradient + index);
        auto w = load<N>(weights + index);
        Pack<f32, N> v = {};
        if (velocity) v = load<N>(velocity + index);
        UNROLLED(i, N) {
            step[i] = gradient_scale * step[i] + weight_decay * w[i];
            if (velocity) step[i] = momentum * v[i] + step[i];
            w[i] -= learning_rate * step[i];
        }
        store(weights + index, w);
        if (velocity) store(velocity + index, step);
        if (shadow) store(shadow + index, w);
    });
}
