// The many-input reduction of collectives: a left fold, so that it gives the CPU's bits.

// In the order of the Rust enum.
enum ReduceOp { SUM, PROD, MIN, MAX };

// Signed overflow is undefined, so integers wrap as unsigned ones.
template <class T> struct Wrapping { using Type = T; };
template <> struct Wrapping<i32> { using Type = u32; };
template <> struct Wrapping<i64> { using Type = usize; };

template <int OP, class T> T combine(T a, T b) {
    using U = typename Wrapping<T>::Type;
    if constexpr (OP == SUM) return T(U(a) + U(b));
    else if constexpr (OP == PROD) return T(U(a) * U(b));
    else if constexpr (OP == MIN) return b < a || b != b ? b : a;
    else return b > a || b != b ? b : a;
}

template <class T> T divide(T value, u32 divisor) { return T(i64(value) / i64(divisor)); }
inline f32 divide(f32 value, u32 divisor) { return value / f32(divisor); }
inline f64 divide(f64 value, u32 divisor) { return value / f64(divisor); }

template <class T, int CAPACITY> struct Operands {
    const T* addresses[CAPACITY];
};

// The output may be one of the operands. Loads go out four at a time, ahead of the fold.
template <class T, int V, int OP, int CAPACITY>
__global__ void reduce(const __grid_constant__ Operands<T, CAPACITY> operands, u32 count,
                       u32 divisor, T* output, usize len) {
    constexpr int AHEAD = 4;
    for_own_pack<V>(len, [&](usize index, auto width) {
        constexpr int N = decltype(width)::value;
        Pack<Wide<T>, N> result = {};
        for (u32 first = 0; first < count; first += AHEAD) {
            Pack<T, N> packs[AHEAD];
            UNROLLED(k, AHEAD) {
                if (first + k < count) packs[k] = load_raw<N>(operands.addresses[first + k] + index);
            }
            UNROLLED(k, AHEAD) if (first + k < count) {
                auto pack = cast<Wide<T>>(packs[k]);
                UNROLLED(i, N) result[i] = first + k == 0 ? pack[i] : combine<OP>(result[i], pack[i]);
            }
        }
        if (divisor != 1) UNROLLED(i, N) result[i] = divide(result[i], divisor);
        store(output + index, result);
    });
}
