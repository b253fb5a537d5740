/* dx and dz as gradients.cuh gives them, and partial sums of dweight = sum of dy x_hat and dbias = sum of dy.
 *
 * K_DSUM, K_DX, K_DRESIDUAL, K_DZ, K_OUT  dtypes; 0 for an omitted tensor. `out` is the forward result again
 * K_WANTS_DWEIGHT, K_WANTS_DBIAS          which partial sums to keep
 * K_STEPS  vectors of a row that a thread holds
 * K_TILED  a block has only one tile of the columns, and norm_row_sums has seen the whole row
 *
 * Blocks loop down the rows, which they share out as row.cuh says. A thread keeps the same columns of the
 * same group throughout, so its partial sums stay in registers. That leaves none for the next row, which
 * waits in L2. */
#include "norm/gradients.cuh"

struct held_row {
    operands in[K_STEPS];
    vector_of<K_DSUM> dsum[K_STEPS];
};

DEVICE uint32_t first_column() {
    return K_TILED || K_BLOCKS_PER_ROW > 1 ? blockIdx.x * BLOCK_WIDTH : 0;
}

/* This thread's place among the rows that the grid works on at once. */
DEVICE uint32_t row_in_grid() {
    return blockIdx.y * K_ROWS_PER_BLOCK + row_in_block();
}

template <typename Visit> DEVICE void for_my_columns(const backward_arguments &a, Visit visit) {
    for_my_vectors<K_STEPS>(first_column(), a.shape.width, visit);
}

DEVICE void read_row(const backward_arguments &a, uint32_t row, held_row &held) {
    for_my_columns(a, [&](int step, int64_t column) {
        held.in[step].read(a, row, column);
        if constexpr (K_DSUM != 0)
            held.dsum[step] = load<K_VECTOR>(at<K_DSUM>(a.shape, a.dsum, row, column));
    });
}

/* One request brings a 32-byte sector, so threads whose vectors share one take turns at the steps. */
template <int DTYPE>
DEVICE void prefetch_row(const backward_arguments &a, const matrix_view &view, uint32_t row) {
    constexpr int SHARING = K_COLUMN_AXES ? 1 : 32 / sizeof(vector_of<DTYPE>);
    constexpr int TURNS = SHARING < K_THREADS_PER_ROW ? SHARING : K_THREADS_PER_ROW;
    UNROLL
    for (int turn = 0; turn < K_STEPS; turn += TURNS) {
        const uint32_t step = turn + thread_in_row() % TURNS;
        const uint32_t column = first_column() + step * STEP_WIDTH + thread_in_row() * K_VECTOR;
        if (step < K_STEPS && column < a.shape.width)
            prefetch_to_l2(at<DTYPE>(a.shape, view, row, column));
    }
}

DEVICE void prefetch_row(const backward_arguments &a, uint32_t row) {
    prefetch_row<K_X>(a, a.x, row);
    prefetch_row<K_DOUT>(a, a.dout, row);
    if constexpr (K_DSUM != 0)
        prefetch_row<K_DSUM>(a, a.dsum, row);
    if constexpr (K_Z != 0)
        prefetch_row<K_Z>(a, a.z, row);
}

/* What a row needs besides its elements. */
struct row_statistics {
    number mean, rstd, sums[ROW_SUMS];
};

DEVICE row_statistics statistics_of(const backward_arguments &a, uint32_t row, uint32_t end_row) {
    row_statistics found = {};
    if (row < end_row) {
        found.mean = READS_MEAN ? statistic_at(a.mean, row) : 0;
        found.rstd = statistic_at(a.rstd, row);
        UNROLL
        for (int i = 0; K_TILED && i < SUMS; i++)
            found.sums[i] = ((const number *)a.row_sums)[(row - a.first_row) * ROW_SUMS + i];
    }
    return found;
}

/* Widening a pair twice is cheaper than keeping twice the registers. */
template <typename T, int N> DEVICE void forget_widened(packed<T, N> &vector) {
    if constexpr (packed<T, N>::PAIRED) {
        UNROLL
        for (int i = 0; i < N / 2; i++)
            forget_derived(vector.words[i]);
    }
}

template <int DTYPE>
DEVICE void store_unless_omitted(const backward_arguments &a, const matrix_view &view, uint32_t row,
                                 int64_t column, const number (&values)[K_VECTOR]) {
    if constexpr (DTYPE != 0)
        store(at<DTYPE>(a.shape, view, row, column), rounded<element<DTYPE>>(values));
}

typedef number column_sums[K_STEPS][K_VECTOR];

DEVICE void finish_row(const backward_arguments &a, held_row &held, uint32_t row, uint32_t group,
                       const row_statistics &stats, column_sums &dweight, column_sums &dbias) {
    const number inverse_width = value_of<number>(a.inverse_width);
    /* The row itself shows what the stored mean lost to rounding. */
    const number rounding = fabs(stats.mean) * (number)(sizeof(number) == 8 ? 0x1p-52 : 0x1p-23);
    const number correction = READS_MEAN ? fmax(-rounding, fmin(stats.sums[2] * inverse_width, rounding)) : 0;
    const number scale = K_FROM_OUTPUT ? 1 : stats.rstd, mean_g = K_RMS ? 0 : stats.sums[1] * inverse_width;
    const number mean_g_x_hat =
        (stats.sums[0] * inverse_width - (READS_MEAN ? correction * mean_g : 0)) * scale;
    for_my_columns(a, [&](int step, int64_t column) {
        operands &in = held.in[step];
        forget_widened(in.x);
        forget_widened(in.dout);
        if constexpr (K_Z != 0)
            forget_widened(in.z);
        const terms t(a, in, stats.mean, group, column);
        number dx[K_VECTOR], dz[K_VECTOR], out[K_VECTOR];
        UNROLL
        for (int i = 0; i < K_VECTOR; i++) {
            const number x_hat = (t.deviation[i] - correction) * scale;
            dweight[step][i] += t.dy[i] * x_hat;
            dbias[step][i] += t.dy[i];
            dx[i] = (t.g[i] - mean_g - mean_g_x_hat * x_hat) * stats.rstd;
            out[i] = K_BIAS ? x_hat * t.weight[i] + t.bias[i] : x_hat * t.weight[i];
            if constexpr (GATES_INPUT) {
                dz[i] = dx[i] * (number)item(in.x, i) * t.gate[i].derivative;
                dx[i] *= t.gate[i].value;
            } else if constexpr (GATES_OUTPUT) {
                dz[i] = (number)item(in.dout, i) * out[i] * t.gate[i].derivative;
                out[i] *= t.gate[i].value;
            }
            if constexpr (K_DSUM != 0)
                dx[i] += (number)item(held.dsum[step], i);
        }
        store_unless_omitted<K_DX>(a, a.dx, row, column, dx);
        store_unless_omitted<K_DRESIDUAL>(a, a.dresidual, row, column, dx);
        store_unless_omitted<K_DZ>(a, a.dz, row, column, dz);
        store_unless_omitted<K_OUT>(a, a.out, row, column, out);
    });
}

/* In these two, launches after the first add to what is there. */

/* Adds up the block's rows, a step at a time. */
DEVICE void save_block_sums(const backward_arguments &a, const column_sums &mine, number *partials) {
    DYNAMIC_SHARED(number, by_row);
    number *partial = partials + (int64_t)blockIdx.y * a.shape.width;
    UNROLL
    for (int step = 0; step < K_STEPS; step++) {
        __syncthreads();
        store(by_row + threadIdx.x * K_VECTOR, pack<number, K_VECTOR>(mine[step]));
        __syncthreads();
        ROLLED
        for (uint32_t i = threadIdx.x; i < BLOCK_WIDTH; i += THREADS) {
            const uint32_t column = first_column() + step * STEP_WIDTH + i;
            number total = 0;
#pragma unroll 8
            for (int row = 0; row < K_ROWS_PER_BLOCK; row++)
                total += by_row[row * BLOCK_WIDTH + i];
            if (column < a.shape.width)
                partial[column] = K_TILED && a.first_row ? partial[column] + total : total;
        }
    }
}

/* The block's rows belong to different groups, so their sums stay apart. */
DEVICE void save_group_sums(const backward_arguments &a, const column_sums &mine, number *partials) {
    if (row_in_grid() >= a.rows_at_once)
        return;
    for_my_columns(a, [&](int step, int64_t column) {
        number *partial = partials + (int64_t)row_in_grid() * a.shape.width + column, totals[K_VECTOR];
        UNROLL
        for (int i = 0; i < K_VECTOR; i++)
            totals[i] = K_TILED && a.first_row ? partial[i] + mine[step][i] : mine[step][i];
        store(partial, pack<number, K_VECTOR>(totals));
    });
}

DEVICE void save_partials(const backward_arguments &a, const column_sums &mine, void *partials) {
    if constexpr (K_GROUPED)
        save_group_sums(a, mine, (number *)partials);
    else
        save_block_sums(a, mine, (number *)partials);
}

KERNEL(THREADS, 1) norm_backward(const __grid_constant__ backward_arguments a) {
    row_reducer<number, SUMS> reducer;
    await_earlier_kernels();
    admit_later_kernels();
    const uint32_t stride = K_GROUPED ? a.rows_at_once : gridDim.y * K_ROWS_PER_BLOCK;
    const uint32_t first = a.first_row + blockIdx.y * K_ROWS_PER_BLOCK,
                   group = group_of(a.shape, row_in_grid());
    /* With groups, the last block may have more rows than are needed. */
    const uint32_t end_row = K_GROUPED && row_in_grid() >= stride ? 0 : a.end_row;
    held_row held;
    column_sums dweight = {}, dbias = {};
    row_statistics next = statistics_of(a, first + row_in_block(), end_row);

    for (uint32_t top = first; top < a.end_row; top += stride) {
        const uint32_t row = top + row_in_block();
        row_statistics current = next;
        next = statistics_of(a, row + stride, end_row);
        if (row < end_row)
            read_row(a, row, held);
        if (a.prefetches && row + stride < end_row)
            prefetch_row(a, row + stride);
        if constexpr (!K_TILED) {
            if (row < end_row)
                for_my_columns(a, [&](int step, int64_t column) {
                    terms(a, held.in[step], current.mean, group, column).add_to(current.sums);
                });
            reducer.reduce(current.sums);
        }
        if (row < end_row)
            finish_row(a, held, row, group, current, dweight, dbias);
    }
    if constexpr (K_WANTS_DWEIGHT)
        save_partials(a, dweight, a.partials[0]);
    if constexpr (K_WANTS_DBIAS)
        save_partials(a, dbias, a.partials[1]);
}
