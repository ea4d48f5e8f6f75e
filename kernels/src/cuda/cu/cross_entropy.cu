// Softmax cross-entropy with its gradient. A warp takes one row and holds HELD packs per lane in
// registers, so a row that fits there is read once; the rest of a longer row is read again.

// Each row's loss is rounded to a multiple of 1 / LOSS_GRID. Sums of such numbers are exact in f64
// up to 2^29, so the order in which blocks add theirs does not change the total.
constexpr f64 LOSS_GRID = 1 << 24;

struct Largest {
    f32 value;
    u32 column;

    // A lane's columns come in rising order, so a tie keeps the first.
    template <int V> void see(const Pack<f32, V>& pack, u32 first) {
        UNROLLED(i, V) if (pack[i] > value) *this = {pack[i], first + i};
    }

    void share_in_warp() {
        UNROLLED(step, 5) {
            Largest other = {__shfl_xor_sync(ALL_LANES, value, 1 << step),
                             __shfl_xor_sync(ALL_LANES, column, 1 << step)};
            if (other.value > value || (other.value == value && other.column < column)) *this = other;
        }
    }
};

struct RowScore {
    f32 loss;
    bool correct;
};

template <class T, int V, int HELD>
RowScore score_row(const T* logits, T* gradient, u32 classes, u32 label, f32 scale) {
    constexpr u32 STRIDE = WARP * V;
    const u32 first = threadIdx.x % WARP * V, rest = first + HELD * STRIDE;

    Pack<f32, V> held[HELD];
    UNROLLED(h, HELD) {
        UNROLLED(i, V) held[h][i] = -infinity();
        if (first + h * STRIDE < classes) held[h] = load<V>(logits + first + h * STRIDE);
    }
    f32 labelled = label < classes ? f32(logits[label]) : not_a_number();
    Largest largest = {-infinity(), 0};
    UNROLLED(h, HELD) largest.see(held[h], first + h * STRIDE);
    for (u32 column = rest; column < classes; column += STRIDE) {
        largest.see(load<V>(logits + column), column);
    }
    largest.share_in_warp();

    auto exponentials = [&](Pack<f32, V> pack) {
        UNROLLED(i, V) pack[i] = __expf(pack[i] - largest.value);
        return pack;
    };
    f32 sum = 0;
    UNROLLED(h, HELD) {
        held[h] = exponentials(held[h]);
        UNROLLED(i, V) sum += held[h][i];
    }
    for (u32 column = rest; column < classes; column += STRIDE) {
        auto pack = exponentials(load<V>(logits + column));
        UNROLLED(i, V) sum += pack[i];
    }
    sum = warp_sum(sum);

    if (gradient) {
        f32 factor = scale / sum;
        auto write = [&](Pack<f32, V> pack, u32 column) {
            UNROLLED(i, V) pack[i] = fmaf(pack[i], factor, column + i == label ? -scale : 0);
            store(gradient + column, pack);
        };
        UNROLLED(h, HELD) if (first + h * STRIDE < classes) write(held[h], first + h * STRIDE);
        for (u32 column = rest; column < classes; column += STRIDE) {
            write(exponentials(load<V>(logits + column)), column);
        }
    }
    return {logf(sum) + (largest.value - labelled), largest.column == label};
}

template <class T, int V, int HELD>
__global__ void cross_entropy(const T* logits, const i32* labels, T* gradient, f64* totals,
                              usize rows, u32 classes, f32 scale) {
    __shared__ RowScore scores[WARPS];
    usize row = thread_index() / WARP;
    RowScore score = {};
    if (row < rows) {
        T* row_gradient = gradient ? gradient + row * classes : nullptr;
        score = score_row<T, V, HELD>(logits + row * classes, row_gradient, classes, labels[row], scale);
    }
    if (threadIdx.x % WARP == 0) scores[threadIdx.x / WARP] = score;
    __syncthreads();

    if (threadIdx.x >= 2) return;
    f64 total = 0;
    UNROLLED(w, WARPS) {
        total += threadIdx.x == 0 ? rint(scores[w].loss * LOSS_GRID) / LOSS_GRID : scores[w].correct;
    }
    atomicAdd(totals + threadIdx.x, total);
}
