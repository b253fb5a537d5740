/* out = (x - mean) rstd weight + bias, with rstd = 1 / sqrt(variance + eps). With a residual, x stands for
 * their rounded sum.
 *
 * A team takes one row, and holds it in registers, K_STEPS vectors to a thread. A row too wide for that has
 * K_STEPS at 0, and is read again in each pass. */
#include "norm/team.cuh"

typedef real<element<K_X>> number;
typedef vector_of<K_RESIDUAL ? K_RESIDUAL : K_X> input;

/* A small team asks for scraps of a row at a time, but memory is faster when asked for all at once. */
template <typename T> DEVICE packed<T, K_VECTOR> load_of_row(const T *from) {
    if constexpr (K_LANES < 16 && sizeof(T) * K_VECTOR == 16 && STEP_WIDTH * K_STEPS * sizeof(T) >= 256) {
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

    DEVICE void read(const forward_arguments &a, uint32_t row, int64_t column) {
        x = load_of_row(at<K_X>(a.shape, a.x, row, column));
        if constexpr (K_RESIDUAL != 0)
            residual = load_of_row(at<K_RESIDUAL>(a.shape, a.residual, row, column));
    }

    DEVICE input sum() const {
#if K_RESIDUAL
        number sums[K_VECTOR];
        UNROLL
        for (int i = 0; i < K_VECTOR; i++)
            sums[i] = (number)item(x, i) + (number)item(residual, i);
        return rounded<element<K_RESIDUAL>>(sums);
#else
        return x;
#endif
    }
};

DEVICE uint32_t first_row() {
    return blockIdx.x / K_BLOCKS * K_TEAMS;
}

/* Writing less than a 32-byte sector from each warp costs up to 3%. So unless a warp has eight rows, the
 * block's first threads write for all its teams. */
DEVICE void save_statistics(const forward_arguments &a, number mean, number rstd) {
    if ((!a.mean.data && !a.rstd.data) || blockIdx.x % K_BLOCKS)
        return;
    constexpr bool GATHERS = K_TEAMS > 1 && K_LANES > 4;
    if constexpr (GATHERS) {
        __shared__ number means[K_TEAMS], rstds[K_TEAMS];
        if (my_lane() == 0) {
            means[my_team()] = mean;
            rstds[my_team()] = rstd;
        }
        __syncthreads();
        mean = means[threadIdx.x % K_TEAMS];
        rstd = rstds[threadIdx.x % K_TEAMS];
    }
    const uint32_t row = first_row() + (GATHERS ? threadIdx.x : my_team());
    if ((GATHERS ? threadIdx.x >= K_TEAMS : my_lane() != 0) || row >= a.shape.rows)
        return;
    if (a.mean.data)
        ((number *)a.mean.data)[row * a.mean.stride] = mean;
    if (a.rstd.data)
        ((number *)a.rstd.data)[row * a.rstd.stride] = rstd;
}

KERNEL(THREADS, 1024 / THREADS) norm_forward(const __grid_constant__ forward_arguments a) {
    team_adder<number, 2> team;
    await_earlier_kernels();
    admit_later_kernels();
    const uint32_t row = first_row() + my_team(), start = blockIdx.x % K_BLOCKS * BLOCK_WIDTH;
    const bool has_row = K_TEAMS == 1 || row < a.shape.rows;
    const number per_width = value_of<number>(a.per_width);

    operands held[K_STEPS ? K_STEPS : 1];
    if (K_STEPS && has_row)
        for_my_vectors<K_STEPS>(start, a.shape.width,
                                [&](int step, int64_t column) { held[step].read(a, row, column); });
    const auto pass = [&](auto visit) {
        if (has_row)
            for_my_vectors<K_STEPS>(start, a.shape.width, [&](int step, int64_t column) {
                if (!K_STEPS)
                    held[0].read(a, row, column);
                visit(held[step].sum(), column);
            });
    };

    /* The mean is `rough` + `drift`. The second is what rounding cost the first, and matters when the mean
     * dwarfs the spread. */
    number rough = 0, moments[2] = {};
    if constexpr (!K_RMS) {
        pass([&](const input &x, int64_t) {
            UNROLL
            for (int i = 0; i < K_VECTOR; i++)
                rough += item(x, i);
        });
        team.add<1>(&rough);
        rough *= per_width;
    }
    pass([&](const input &x, int64_t) {
        UNROLL
        for (int i = 0; i < K_VECTOR; i++) {
            const number deviation = item(x, i) - rough;
            moments[0] += deviation * deviation;
            moments[1] += deviation;
        }
    });
    team.add<K_RMS ? 1 : 2>(moments);
    /* The quotient is refined, so that a constant row gives exactly 0. */
    const number guess = moments[1] * per_width;
    const number drift = K_RMS ? 0 : fma(fma(-guess, (number)a.shape.width, moments[1]), per_width, guess);
    const number variance = (K_RMS ? moments[0] : moments[0] - moments[1] * drift) * per_width;
    const number rstd = rsqrt((variance < 0 ? 0 : variance) + value_of<number>(a.eps));

    pass([&](const input &x, int64_t column) {
        vector_of<K_WEIGHT> weight;
        vector_of<K_BIAS> bias;
        number out[K_VECTOR];
        if constexpr (K_WEIGHT != 0)
            weight = load<K_VECTOR>(at<K_WEIGHT>(a.shape, a.weight, column));
        if constexpr (K_BIAS != 0)
            bias = load<K_VECTOR>(at<K_BIAS>(a.shape, a.bias, column));
        UNROLL
        for (int i = 0; i < K_VECTOR; i++) {
            out[i] = (item(x, i) - rough - drift) * rstd;
            if constexpr (K_WEIGHT != 0)
                out[i] *= (number)item(weight, i);
            if constexpr (K_BIAS != 0)
                out[i] += (number)item(bias, i);
        }
#if K_RESIDUAL
        if (a.sum.data)
            store(at<K_RESIDUAL>(a.shape, a.sum, row, column), x);
#endif
        store(at<K_OUT>(a.shape, a.out, row, column), rounded<element<K_OUT>>(out));
    });
    save_statistics(a, rough + drift, rstd);
}
