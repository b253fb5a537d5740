/* dx and dz as gradients.cuh gives them, and partial sums of dweight = sum of dy x_hat and dbias = sum of dy.
 *
 * K_DSUM, K_DX, K_DRESIDUAL, K_DZ, K_OUT  dtypes; 0 for an omitted tensor. `out` is the forward result again
 * K_WANTS_DWEIGHT, K_WANTS_DBIAS          which partial sums to keep
 *
 * Blocks loop down the rows, which they share out as row.cuh and columns.cuh say. A thread keeps the same
 * columns of the same group throughout, so its partial sums stay in registers. If that leaves none for the
 * next row, it waits in L2. */
#include "norm/columns.cuh"

/* One request brings a 32-byte sector, so threads whose vectors share one take turns at the steps. */
template <int DTYPE>
DEVICE void prefetch_row(const backward_arguments &a, const own_columns &mine, const matrix_view &view,
                         uint32_t row) {
    constexpr int SHARING = K_COLUMN_AXES ? 1 : 32 / sizeof(vector_of<DTYPE>);
    constexpr int TURNS = SHARING < K_THREADS_PER_ROW ? SHARING : K_THREADS_PER_ROW;
    UNROLL
    for (int turn = 0; turn < K_STEPS; turn += TURNS) {
        const uint32_t step = turn + thread_in_row() % TURNS;
        const uint32_t column = mine.start + step * STEP_WIDTH + thread_in_row() * K_VECTOR;
        if (step < K_STEPS && column < a.shape.width)
            prefetch_to_l2(at<DTYPE>(a.shape, view, row, column));
    }
    if (mine.has_edge(a))
        prefetch_to_l2(at<DTYPE>(a.shape, view, row, mine.edge_column));
}

DEVICE void prefetch_row(const backward_arguments &a, const own_columns &mine, uint32_t row) {
    prefetch_row<K_X>(a, mine, a.x, row);
    prefetch_row<K_DOUT>(a, mine, a.dout, row);
    if constexpr (K_DSUM != 0)
        prefetch_row<K_DSUM>(a, mine, a.dsum, row);
    if constexpr (K_Z != 0)
        prefetch_row<K_Z>(a, mine, a.z, row);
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

template <int DTYPE, int N>
DEVICE void store_unless_omitted(const backward_arguments &a, const matrix_view &view, uint32_t row,
                                 int64_t column, const number (&values)[N]) {
    if constexpr (DTYPE != 0)
        store(at<DTYPE>(a.shape, view, row, column), rounded<element<DTYPE>>(values));
}

DEVICE void finish_row(const backward_arguments &a, own_columns &mine, uint32_t row, uint32_t group,
                       const row_statistics &stats) {
    const number inverse_width = value_of<number>(a.inverse_width);
    /* The row itself shows what the stored mean lost to rounding. */
    const number rounding = fabs(stats.mean) * (number)(sizeof(number) == 8 ? 0x1p-52 : 0x1p-23);
    const number correction = READS_MEAN ? fmax(-rounding, fmin(stats.sums[2] * inverse_width, rounding)) : 0;
    const number scale = K_FROM_OUTPUT ? 1 : stats.rstd, mean_g = K_RMS ? 0 : stats.sums[1] * inverse_width;
    const number mean_g_x_hat =
        (stats.sums[0] * inverse_width - (READS_MEAN ? correction * mean_g : 0)) * scale;
    mine.for_each(a, [&](auto &each, int64_t column) {
        constexpr int N = sizeof each.sums[0] / sizeof(number);
        auto &in = each.in;
        forget_widened(in.x);
        forget_widened(in.dout);
        if constexpr (K_Z != 0)
            forget_widened(in.z);
        const terms t(a, in, each.parameters_at(a, group, column), stats.mean);
        number dx[N], dz[N], out[N];
        UNROLL
        for (int i = 0; i < N; i++) {
            const number x_hat = (t.deviation[i] - correction) * scale;
            each.sums[DWEIGHT][i] += t.dy[i] * x_hat;
            each.sums[DBIAS][i] += t.dy[i];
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
                dx[i] += (number)item(in.dsum, i);
        }
        store_unless_omitted<K_DX>(a, a.dx, row, column, dx);
        store_unless_omitted<K_DRESIDUAL>(a, a.dresidual, row, column, dx);
        store_unless_omitted<K_DZ>(a, a.dz, row, column, dz);
        store_unless_omitted<K_OUT>(a, a.out, row, column, out);
    });
}

/* In these two, launches after the first add to what is there. */

/* Adds up the block's rows, a step at a time. */
template <int WHICH> DEVICE void save_block_sums(const backward_arguments &a, const own_columns &mine) {
    DYNAMIC_SHARED(number, by_row);
    number *partial = (number *)a.partials[WHICH] + (int64_t)blockIdx.y * a.shape.width;
    const auto total_of = [&](uint32_t i, int pitch) {
        number total = 0;
#pragma unroll 8
        for (int row = 0; row < K_ROWS_PER_BLOCK; row++)
            total += by_row[row * pitch + i];
        return total;
    };
    UNROLL
    for (int step = 0; step < K_STEPS; step++) {
        __syncthreads();
        store(by_row + threadIdx.x * K_VECTOR, pack<number, K_VECTOR>(mine.body[step].sums[WHICH]));
        __syncthreads();
        ROLLED
        for (uint32_t i = threadIdx.x; i < BLOCK_WIDTH; i += THREADS) {
            const uint32_t column = mine.start + step * STEP_WIDTH + i;
            const number total = total_of(i, BLOCK_WIDTH);
            if (column < mine.end)
                partial[column] = K_TILED && a.first_row ? partial[column] + total : total;
        }
    }
    if constexpr (K_RAGGED) {
        __syncthreads();
        by_row[threadIdx.x] = mine.edge.sums[WHICH][0];
        __syncthreads();
        if (row_in_block() == 0 && mine.has_edge(a))
            partial[mine.edge_column] = total_of(threadIdx.x, K_THREADS_PER_ROW);
    }
}

/* The block's rows belong to different groups, so their sums stay apart. */
template <int WHICH> DEVICE void save_group_sums(const backward_arguments &a, const own_columns &mine) {
    if (row_in_grid() >= a.rows_at_once)
        return;
    for_my_vectors<K_STEPS>(mine.start, mine.end, [&](int step, int64_t column) {
        const number *sums = mine.body[step].sums[WHICH];
        number *partial = (number *)a.partials[WHICH] + (int64_t)row_in_grid() * a.shape.width + column,
               totals[K_VECTOR];
        UNROLL
        for (int i = 0; i < K_VECTOR; i++)
            totals[i] = K_TILED && a.first_row ? partial[i] + sums[i] : sums[i];
        store(partial, pack<number, K_VECTOR>(totals));
    });
}

template <int WHICH> DEVICE void save_partials(const backward_arguments &a, const own_columns &mine) {
    if constexpr (K_GROUPED)
        save_group_sums<WHICH>(a, mine);
    else
        save_block_sums<WHICH>(a, mine);
}

KERNEL(THREADS, 1) norm_backward(const __grid_constant__ backward_arguments a) {
    row_reducer<number, SUMS> reducer;
    await_earlier_kernels();
    admit_later_kernels();
    const uint32_t stride = K_GROUPED ? a.rows_at_once : gridDim.y * K_ROWS_PER_BLOCK;
    const uint32_t first = a.first_row + row_in_grid(0), below = row_in_block() * PHASES;
    const uint32_t group = group_of(a.shape, row_in_grid());
    /* With groups, the last block may have more rows than are needed. */
    const uint32_t end_row = K_GROUPED && row_in_grid() >= stride ? 0 : a.end_row;
    own_columns mine(a);
    row_statistics next = statistics_of(a, first + below, end_row);
    if (K_READS_AHEAD && first + below < end_row)
        mine.read_next(a, first + below);
    else if (K_RAGGED && first + below < end_row)
        prefetch_row(a, mine, first + below);
    if constexpr (HOLDS_PARAMETERS)
        mine.read_parameters(a, group);

    for (uint32_t top = first; top < a.end_row; top += stride) {
        const uint32_t row = top + below;
        row_statistics current = next;
        next = statistics_of(a, row + stride, end_row);
        if constexpr (K_READS_AHEAD) {
            mine.advance();
            if (row + stride < end_row)
                mine.read_next(a, row + stride);
        } else if (row < end_row) {
            mine.for_each(a, [&](auto &each, int64_t column) { each.in.read(a, row, column); });
        }
        if (!K_READS_AHEAD && a.prefetches && row + stride < end_row)
            prefetch_row(a, mine, row + stride);
        if constexpr (!K_TILED) {
            if (row < end_row)
                mine.for_each(a, [&](auto &each, int64_t column) {
                    terms(a, each.in, each.parameters_at(a, group, column), current.mean)
                        .add_to(current.sums);
                });
            reducer.reduce(current.sums);
        }
        if (row < end_row)
            finish_row(a, mine, row, group, current);
    }
    if constexpr (K_WANTS_DWEIGHT)
        save_partials<DWEIGHT>(a, mine);
    if constexpr (K_WANTS_DBIAS)
        save_partials<DBIAS>(a, mine);
}
