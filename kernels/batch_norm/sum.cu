/* Each channel's mean and variance, or its sums of dy and dy (x - mean), in one reading. sums.cuh and
 * tiling.cuh have the constants, and the second says who owns which elements. Where a channel has several
 * blocks or columns, finish.cu combines their sums. */
#include "batch_norm/sums.cuh"
#include "batch_norm/tiling.cuh"

typedef partial_sums own_sums[OWN_COLUMNS];

DEVICE void add_statistics(cursor &mine, own_sums &sums) {
    for (float count = 0; mine.has(0); mine.advance()) {
        vectors x;
        mine.read(ACTIVATION_X, x);
        UNROLL
        for (int c = 0; c < OWN_COLUMNS; c++)
            sums[c].centre = count == 0 ? item(x[0], c) : sums[c].centre;
        UNROLL
        for (int step = 0; step < STEPS; step++) {
            if (!mine.has(step))
                continue;
            count += VECTOR / OWN_COLUMNS;
            UNROLL
            for (int i = 0; i < VECTOR; i++) {
                partial_sums &own = sums[column_of_item(i)];
                const float distance = item(x[step], i) - own.centre;
                own.first += distance;
                own.second += distance * distance;
            }
        }
        UNROLL
        for (int c = 0; c < OWN_COLUMNS; c++) {
            sums[c].count = count;
            sums[c] = recentred(sums[c], sums[c].centre + sums[c].first * fast_reciprocal(count));
        }
    }
}

DEVICE void add_gradients(cursor &mine, const channel_view &means, own_sums &sums) {
    float mean[OWN_COLUMNS];
    UNROLL
    for (int c = 0; c < OWN_COLUMNS; c++)
        mean[c] = mine.has(0) ? channel_at(means, mine.channel(c)) : 0;
    for (; mine.has(0); mine.advance()) {
        vectors x, dy;
        mine.read(ACTIVATION_X, x);
        mine.read(ACTIVATION_DY, dy);
        UNROLL
        for (int step = 0; step < STEPS; step++) {
            UNROLL
            for (int i = 0; i < VECTOR; i++) {
                const int c = column_of_item(i);
                sums[c].first += item(dy[step], i);
                sums[c].second += item(dy[step], i) * (item(x[step], i) - mean[c]);
            }
        }
    }
}

/* Unless it is told that two blocks are enough, the compiler holds loads back to save registers. */
KERNEL(THREADS, 2) batch_norm_sum(const sum_arguments a) {
    cursor mine(a.tiles);
    await_earlier_kernels();
    admit_later_kernels();
    own_sums sums = {};
    if constexpr (K_GRADIENTS)
        add_gradients(mine, a.results.mean, sums);
    else
        add_statistics(mine, sums);

    __shared__ partial_sums by_warp[THREADS / WARP][OWN_COLUMNS][LANES];
    UNROLL
    for (int c = 0; c < OWN_COLUMNS; c++) {
        const partial_sums warp_total = combined_in_warp<LANES>(sums[c]);
        if (threadIdx.x % WARP < LANES)
            by_warp[threadIdx.x / WARP][c][threadIdx.x % WARP] = warp_total;
    }
    __syncthreads();
    const uint32_t c = threadIdx.x / LANES, lane = threadIdx.x % LANES, column = mine.column + c;
    if (c >= OWN_COLUMNS || column >= a.tiles.columns)
        return;
    partial_sums total = by_warp[0][c][lane];
    UNROLL
    for (int warp = 1; warp < THREADS / WARP; warp++)
        total = combined(total, by_warp[warp][c][lane]);
    if (a.results.parts == 1)
        write_results(a.results, column, total);
    else
        store(&a.results.partials[(int64_t)column * gridDim.y + blockIdx.y].count,
              packed<float, 4>{{total.count, total.centre, total.first, total.second}});
}
