/* dx as gradients.cuh gives it, and each block's share of dweight = sum of dout n and dbias = sum of dout.
 *
 * Teams walk down the rows. A thread keeps the same K_STEPS vectors of columns throughout, so its share of
 * the two sums stays in registers. That leaves none for the next row, which waits in L2. With K_SLABS, a
 * block has only one slab of the columns, and norm_row_sums has seen the whole row. */
#include "norm/gradients.cuh"

struct operands {
    vector_of<K_X> x[K_STEPS];
    vector_of<K_DOUT> dout[K_STEPS];
    vector_of<K_DSUM> dsum[K_STEPS];
};

DEVICE uint32_t first_column() {
    return K_SLABS || K_BLOCKS > 1 ? blockIdx.x * BLOCK_WIDTH : 0;
}

template <typename Visit> DEVICE void for_my_columns(const backward_arguments &a, Visit visit) {
    for_my_vectors<K_STEPS>(first_column(), a.shape.width, visit);
}

DEVICE void read_row(const backward_arguments &a, uint32_t row, operands &held) {
    for_my_columns(a, [&](int step, int64_t column) {
        held.x[step] = load<K_VECTOR>(at<K_X>(a.shape, a.x, row, column));
        held.dout[step] = load<K_VECTOR>(at<K_DOUT>(a.shape, a.dout, row, column));
        if constexpr (K_DSUM != 0)
            held.dsum[step] = load<K_VECTOR>(at<K_DSUM>(a.shape, a.dsum, row, column));
    });
}

/* One request brings a 32-byte sector, so lanes whose vectors share one take turns at the steps. */
template <int DTYPE>
DEVICE void prefetch_row(const backward_arguments &a, const table_view &of, uint32_t row) {
    constexpr int SHARING = K_COLUMN_AXES ? 1 : 32 / sizeof(vector_of<DTYPE>);
    constexpr int TURNS = SHARING < K_LANES ? SHARING : K_LANES;
    UNROLL
    for (int turn = 0; turn < K_STEPS; turn += TURNS) {
        const uint32_t step = turn + my_lane() % TURNS;
        const uint32_t column = first_column() + step * STEP_WIDTH + my_lane() * K_VECTOR;
        if (step < K_STEPS && column < a.shape.width)
            prefetch_to_l2(at<DTYPE>(a.shape, of, row, column));
    }
}

DEVICE void prefetch_row(const backward_arguments &a, uint32_t row) {
    prefetch_row<K_X>(a, a.x, row);
    prefetch_row<K_DOUT>(a, a.dout, row);
    if constexpr (K_DSUM != 0)
        prefetch_row<K_DSUM>(a, a.dsum, row);
}

/* What a row needs besides its elements. */
struct summary {
    number mean, rstd, sums[ROW_SUMS];
};

DEVICE summary summary_of(const backward_arguments &a, uint32_t row) {
    summary found = {};
    if (row < a.end_row) {
        found.mean = READS_MEAN ? statistic_at(a.mean, row) : 0;
        found.rstd = statistic_at(a.rstd, row);
        UNROLL
        for (int i = 0; K_SLABS && i < SUMS; i++)
            found.sums[i] = ((const number *)a.row_sums)[(row - a.first_row) * ROW_SUMS + i];
    }
    return found;
}

template <typename T, int N> DEVICE void unpack_afresh(packed<T, N> &vector) {
    if constexpr (packed<T, N>::PAIRED) {
        UNROLL
        for (int i = 0; i < N / 2; i++)
            forget_derived(vector.words[i]);
    }
}

typedef number column_sums[K_STEPS][K_VECTOR];

DEVICE void finish_row(const backward_arguments &a, operands &held, uint32_t row, const summary &of,
                       column_sums &dweight, column_sums &dbias) {
    const number per_width = value_of<number>(a.per_width);
    /* The row itself shows what the stored mean lost to rounding. */
    const number rounding = fabs(of.mean) * (number)(sizeof(number) == 8 ? 0x1p-52 : 0x1p-23);
    const number drift = READS_MEAN ? fmax(-rounding, fmin(of.sums[2] * per_width, rounding)) : 0;
    const number scale = K_FROM_OUTPUT ? 1 : of.rstd, level = K_RMS ? 0 : of.sums[1] * per_width;
    const number slope = (of.sums[0] * per_width - (READS_MEAN ? drift * level : 0)) * scale;
    for_my_columns(a, [&](int step, int64_t column) {
        unpack_afresh(held.x[step]);
        unpack_afresh(held.dout[step]);
        const terms here(a, held.x[step], held.dout[step], of.mean, column);
        number dx[K_VECTOR];
        UNROLL
        for (int i = 0; i < K_VECTOR; i++) {
            const number normal = (here.deviation[i] - drift) * scale, dout = item(held.dout[step], i);
            dweight[step][i] += dout * normal;
            dbias[step][i] += dout;
            dx[i] = (here.g[i] - level - slope * normal) * of.rstd;
            if constexpr (K_DSUM != 0)
                dx[i] += (number)item(held.dsum[step], i);
        }
        store(at<K_DX>(a.shape, a.dx, row, column), rounded<element<K_DX>>(dx));
        if constexpr (K_DRESIDUAL != 0)
            store(at<K_DRESIDUAL>(a.shape, a.dresidual, row, column),
                  rounded<element_or_float<K_DRESIDUAL>>(dx));
    });
}

/* Adds up the block's teams, a step at a time. Launches after the first add to what is there. */
DEVICE void save_partial(const backward_arguments &a, const column_sums &mine, void *partials) {
    DYNAMIC_SHARED(number, by_team);
    number *partial = (number *)partials + (int64_t)blockIdx.y * a.shape.width;
    UNROLL
    for (int step = 0; step < K_STEPS; step++) {
        __syncthreads();
        store(by_team + threadIdx.x * K_VECTOR, pack<number, K_VECTOR>(mine[step]));
        __syncthreads();
        ROLLED
        for (uint32_t i = threadIdx.x; i < BLOCK_WIDTH; i += THREADS) {
            const uint32_t column = first_column() + step * STEP_WIDTH + i;
            number total = 0;
#pragma unroll 8
            for (int team = 0; team < K_TEAMS; team++)
                total += by_team[team * BLOCK_WIDTH + i];
            if (column < a.shape.width)
                partial[column] = K_SLABS && a.first_row ? partial[column] + total : total;
        }
    }
}

KERNEL(THREADS, 1) norm_backward(const __grid_constant__ backward_arguments a) {
    team_adder<number, SUMS> team;
    await_earlier_kernels();
    admit_later_kernels();
    const uint32_t stride = gridDim.y * K_TEAMS, first = a.first_row + blockIdx.y * K_TEAMS;
    operands held;
    column_sums dweight = {}, dbias = {};
    summary next = summary_of(a, first + my_team());

    for (uint32_t top = first; top < a.end_row; top += stride) {
        const uint32_t row = top + my_team();
        summary current = next;
        next = summary_of(a, row + stride);
        if (row < a.end_row)
            read_row(a, row, held);
        if (a.prefetches && row + stride < a.end_row)
            prefetch_row(a, row + stride);
        if constexpr (!K_SLABS) {
            if (row < a.end_row)
                for_my_columns(a, [&](int step, int64_t column) {
                    terms(a, held.x[step], held.dout[step], current.mean, column).add_to(current.sums);
                });
            team.add(current.sums);
        }
        if (row < a.end_row)
            finish_row(a, held, row, current, dweight, dbias);
    }
    if constexpr (K_WANTS_DWEIGHT)
        save_partial(a, dweight, a.partials[0]);
    if constexpr (K_WANTS_DBIAS)
        save_partial(a, dbias, a.partials[1]);
}
