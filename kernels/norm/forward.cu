/* out = x_hat weight + bias, where x_hat = (x - mean) rstd and rstd = 1 / sqrt(variance + eps). With a
 * residual, x stands for their rounded sum. A gate multiplies either x or out.
 *
 * K_X, K_RESIDUAL, K_WEIGHT, K_BIAS, K_OUT  dtypes; 0 for an omitted tensor
 * K_ROUND_X  round x to K_OUT first
 * K_RMS    take 0 for the mean
 * K_STEPS  vectors that a thread holds in registers; 0 if the row is too wide, and is read again in each pass
 *
 * gate.cuh and matrix.cuh have more constants, and row.cuh says who owns which elements. */
#include "norm/gate.cuh"
#include "norm/row.cuh"

typedef real<element<K_X>> number;
/* What is normalized. */
constexpr int INPUT_DTYPE = K_RESIDUAL ? K_RESIDUAL : K_ROUND_X ? K_OUT : K_X;
typedef either<GATES_INPUT, packed<number, K_VECTOR>, vector_of<INPUT_DTYPE>> input;

/* A row of few threads loads a fraction of a cache line at a time, but memory is faster when asked for all of
 * the row at once. */
template <typename T> DEVICE packed<T, K_VECTOR> load_from_row(const T *from) {
    if constexpr (K_THREADS_PER_ROW < 16 && sizeof(T) * K_VECTOR == 16 &&
                  STEP_WIDTH * K_STEPS * sizeof(T) >= 256) {
        packed_accesses<T, K_VECTOR> both;
        both.pieces[0] = load_with_neighbours((const uint4 *)from);
        return both.vector;
    } else {
        return load<K_VECTOR>(from);
    }
}

struct operands {
    vector_of<K_X> x;
    vector_of<K_RESIDUAL> residual;
    vector_of<K_Z> z;
    packed<number, K_VECTOR> gated_x;

    DEVICE void read(const forward_arguments &a, uint32_t row, int64_t column) {
        x = load_from_row(at<K_X>(a.shape, a.x, row, column));
        if constexpr (K_RESIDUAL != 0)
            residual = load_from_row(at<K_RESIDUAL>(a.shape, a.residual, row, column));
        if constexpr (K_Z != 0)
            z = load_from_row(at<K_Z>(a.shape, a.z, row, column));
    }

    /* Once for all passes, since exponentials are scarce. The product takes the registers of x and z. */
    DEVICE void gate_input() {
        UNROLL
        for (int i = 0; GATES_INPUT && i < K_VECTOR; i++)
            gated_x.words[i] = item(x, i) * gate_of<number>(item(z, i)).value;
    }

    DEVICE input value() const {
#if K_RESIDUAL
        number sums[K_VECTOR];
        UNROLL
        for (int i = 0; i < K_VECTOR; i++)
            sums[i] = (number)item(x, i) + (number)item(residual, i);
        return rounded<element<K_RESIDUAL>>(sums);
#elif K_ROUND_X
        number values[K_VECTOR];
        UNROLL
        for (int i = 0; i < K_VECTOR; i++)
            values[i] = item(x, i);
        return rounded<element<K_OUT>>(values);
#elif K_Z && !K_GATES_OUTPUT
        return gated_x;
#else
        return x;
#endif
    }
};

DEVICE uint32_t first_row() {
    return blockIdx.x / K_BLOCKS_PER_ROW * K_ROWS_PER_BLOCK;
}

/* Writing less than a 32-byte sector from each warp costs up to 3%. So unless a warp has eight rows, the
 * block's first threads write for all its rows. */
DEVICE void save_statistics(const forward_arguments &a, number mean, number rstd) {
    if ((!a.mean.data && !a.rstd.data) || blockIdx.x % K_BLOCKS_PER_ROW)
        return;
    constexpr bool GATHERS = K_ROWS_PER_BLOCK > 1 && K_THREADS_PER_ROW > 4;
    if constexpr (GATHERS) {
        __shared__ number means[K_ROWS_PER_BLOCK], rstds[K_ROWS_PER_BLOCK];
        if (thread_in_row() == 0) {
            means[row_in_block()] = mean;
            rstds[row_in_block()] = rstd;
        }
        __syncthreads();
        mean = means[threadIdx.x % K_ROWS_PER_BLOCK];
        rstd = rstds[threadIdx.x % K_ROWS_PER_BLOCK];
    }
    const uint32_t row = first_row() + (GATHERS ? threadIdx.x : row_in_block());
    if ((GATHERS ? threadIdx.x >= K_ROWS_PER_BLOCK : thread_in_row() != 0) || row >= a.shape.rows)
        return;
    if (a.mean.data)
        ((number *)a.mean.data)[row * a.mean.stride] = mean;
    if (a.rstd.data)
        ((number *)a.rstd.data)[row * a.rstd.stride] = rstd;
}

KERNEL(THREADS, 1024 / THREADS) norm_forward(const __grid_constant__ forward_arguments a) {
    row_reducer<number, 2> reducer;
    await_earlier_kernels();
    admit_later_kernels();
    const uint32_t row = first_row() + row_in_block(), start = blockIdx.x % K_BLOCKS_PER_ROW * BLOCK_WIDTH;
    const bool has_row = K_ROWS_PER_BLOCK == 1 || row < a.shape.rows;
    const number inverse_width = value_of<number>(a.inverse_width);

    operands held[K_STEPS ? K_STEPS : 1];
    if (K_STEPS && has_row) {
        for_my_vectors<K_STEPS>(start, a.shape.width,
                                [&](int step, int64_t column) { held[step].read(a, row, column); });
        for_my_vectors<K_STEPS>(start, a.shape.width, [&](int step, int64_t) { held[step].gate_input(); });
    }
    const auto pass = [&](auto visit) {
        if (has_row)
            for_my_vectors<K_STEPS>(start, a.shape.width, [&](int step, int64_t column) {
                if (!K_STEPS) {
                    held[0].read(a, row, column);
                    held[0].gate_input();
                }
                visit(held[step].value(), held[step].z, column);
            });
    };

    /* The mean is `estimate` + `correction`. The second is what rounding cost the first, and matters when the
     * mean dwarfs the spread. */
    number estimate = 0, moments[2] = {};
    if constexpr (!K_RMS) {
        pass([&](const input &x, const vector_of<K_Z> &, int64_t) {
            UNROLL
            for (int i = 0; i < K_VECTOR; i++)
                estimate += item(x, i);
        });
        estimate = reducer(estimate) * inverse_width;
    }
    pass([&](const input &x, const vector_of<K_Z> &, int64_t) {
        UNROLL
        for (int i = 0; i < K_VECTOR; i++) {
            const number deviation = item(x, i) - estimate;
            moments[0] += deviation * deviation;
            moments[1] += deviation;
        }
    });
    reducer.reduce<K_RMS ? 1 : 2>(moments);
    /* The quotient is refined, so that a constant row gives exactly 0. */
    const number quotient = moments[1] * inverse_width;
    const number correction =
        K_RMS ? 0 : fma(fma(-quotient, (number)a.shape.width, moments[1]), inverse_width, quotient);
    const number variance = (K_RMS ? moments[0] : moments[0] - moments[1] * correction) * inverse_width;
    const number rstd = rsqrt((variance < 0 ? 0 : variance) + value_of<number>(a.eps));

    const uint32_t group = group_of(a.shape, row);
    pass([&](const input &x, const vector_of<K_Z> &z, int64_t column) {
        vector_of<K_WEIGHT> weight;
        vector_of<K_BIAS> bias;
        number out[K_VECTOR];
        if constexpr (K_WEIGHT != 0)
            weight = load<K_VECTOR>(parameter_at<K_WEIGHT>(a.shape, a.weight, group, column));
        if constexpr (K_BIAS != 0)
            bias = load<K_VECTOR>(parameter_at<K_BIAS>(a.shape, a.bias, group, column));
        UNROLL
        for (int i = 0; i < K_VECTOR; i++) {
            out[i] = (item(x, i) - estimate - correction) * rstd;
            if constexpr (K_WEIGHT != 0)
                out[i] *= (number)item(weight, i);
            if constexpr (K_BIAS != 0)
                out[i] += (number)item(bias, i);
            if constexpr (GATES_OUTPUT)
                out[i] *= gate_of<number>(item(z, i)).value;
        }
#if K_RESIDUAL || K_ROUND_X
        if (a.sum.data)
            store(at<INPUT_DTYPE>(a.shape, a.sum, row, column), x);
#endif
        store(at<K_OUT>(a.shape, a.out, row, column), rounded<element<K_OUT>>(out));
    });
    save_statistics(a, estimate + correction, rstd);
}
