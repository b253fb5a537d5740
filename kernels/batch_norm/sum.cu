/* Each channel's mean and variance, or its sums of dy and dy (x - mean), in one reading. walk.cuh says who
 * owns which elements. Where a channel has several blocks or columns, finish.cu combines their sums. */
#include "batch_norm/sums.cuh"
#include "batch_norm/walk.cuh"

typedef partial_sums own_sums[OWN_COLUMNS];

DEVICE void add_statistics(walker &w, own_sums &sums) {
    for (float count = 0; w.has(0); w.advance()) {
        vectors x;
        w.read(ACTIVATION_X, x);
        UNROLL
        for (int c = 0; c < OWN_COLUMNS; c++)
            sums[c].centre = count == 0 ? item(x[0], c) : sums[c].centre;
        UNROLL
        for (int step = 0; step < STEPS; step++) {
            if (!w.has(step))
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

DEVICE void add_gradients(walker &w, const channel_view &means, own_sums &sums) {
    float mean[OWN_COLUMNS];
    UNROLL
    for (int c = 0; c < OWN_COLUMNS; c++)
        mean[c] = w.has(0) ? of_channel(means, w.channel(c)) : 0;
    for (; w.has(0); w.advance()) {
        vectors x, dy;
        w.read(ACTIVATION_X, x);
        w.read(ACTIVATION_DY, dy);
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
    walker w(a.over);
    await_earlier_kernels();
    admit_later_kernels();
    own_sums sums = {};
    if constexpr (K_GRADIENTS)
        add_gradients(w, a.results.mean, sums);
    else
        add_statistics(w, sums);

    __shared__ partial_sums of_warps[THREADS / WARP][OWN_COLUMNS][LANES];
    UNROLL
    for (int c = 0; c < OWN_COLUMNS; c++) {
        const partial_sums of_warp = combined_in_warp<LANES>(sums[c]);
        if (threadIdx.x % WARP < LANES)
            of_warps[threadIdx.x / WARP][c][threadIdx.x % WARP] = of_warp;
    }
    __syncthreads();
    const uint32_t c = threadIdx.x / LANES, lane = threadIdx.x % LANES, column = w.column + c;
    if (c >= OWN_COLUMNS || column >= a.over.columns)
        return;
    partial_sums total = of_warps[0][c][lane];
    UNROLL
    for (int warp = 1; warp < THREADS / WARP; warp++)
        total = combined(total, of_warps[warp][c][lane]);
    if (a.results.parts == 1)
        write_results(a.results, column, total);
    else
        store(&a.results.partials[(int64_t)column * gridDim.y + blockIdx.y].count,
              packed<float, 4>{{total.count, total.centre, total.first, total.second}});
}
