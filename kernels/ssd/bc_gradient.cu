/* dc = what the states gave + W b, and db = what the states gave + W^T c, from the sums of products.cu.
 *
 * K_DTYPE    of b and c
 * K_COLUMNS  the states in a tile
 * K_PACKED   sequences may start inside a row
 *
 * A block owns QUARTER_SPAN steps of one tile of one of the two. Its warps lie in a 4 x 4 grid: each adds up
 * the splits of one fragment in every quarter of W, and owns 16 steps of 32 states. */
#include "ssd/sums.cuh"

typedef element<K_DTYPE> T;
constexpr int THREADS = 16 * WARP, QUARTERS = SPAN / QUARTER_SPAN;

DEVICE void add(accumulator &to, const accumulator &more) {
    UNROLL
    for (int e = 0; e < 8; e++)
        to[e] += more[e];
}

/* W is 0 between sequences, which would not keep a NaN out. Within its own sequence it is in W already. */
DEVICE fragment<T> finite_part(const fragment<T> &of) {
    accumulator values = to_accumulator(of);
    UNROLL
    for (int e = 0; e < 8; e++)
        values[e] = is_finite(values[e]) ? values[e] : 0;
    return to_fragment<T>(values);
}

KERNEL(THREADS) ssd_bc_gradient(const __grid_constant__ bc_gradient_arguments a) {
    __shared__ shared_tile<T, QUARTER_SPAN, K_COLUMNS> tile;
    __shared__ shared_tile<T, QUARTER_SPAN, QUARTER_SPAN> weights;
    const scan_plan &plan = a.plan;
    uint32_t block = blockIdx.x;
    const int side = take_index(block, 2), state_tile = take_index(block, a.sums.state_tiles),
              group = take_index(block, plan.groups);
    const int first = take_index(block, (plan.length + QUARTER_SPAN - 1) / QUARTER_SPAN) * QUARTER_SPAN,
              row = block;
    const int start = first / SPAN * SPAN, end = min(start + SPAN, plan.length),
              fragments = (end - start + 15) / 16;
    const int warp = uniform_warp_id(), down = warp / 4, across = warp % 4, own = (first - start) / 16 + down;
    const bool has_states = own < fragments && 32 * across < K_COLUMNS;
    const auto meets = [&](int other) {
        return max(own, other) < fragments && (side == SIDE_C ? other <= own : other >= own);
    };
    await_earlier_kernels();
    admit_later_kernels();

    accumulator sums[2] = {}, w[QUARTERS] = {};
    const float *partials = partials_of(plan, a.sums, row, first / SPAN, group);
    ROLLED
    for (int split = 0; split < a.sums.splits; split++, partials += (int64_t)a.sums.split_fragments * SUMS) {
        const float *of_states =
            partials +
            (int64_t)(state_fragment(a.sums, side, own, state_tile, K_COLUMNS / 16) + 2 * across) * SUMS;
        accumulator more[2 + QUARTERS];
        UNROLL
        for (int j = 0; j < 2; j++)
            more[j] = has_states ? load_sums(of_states + j * SUMS) : accumulator{};
        UNROLL
        for (int quarter = 0; quarter < QUARTERS; quarter++) {
            const int other = 4 * quarter + across;
            more[2 + quarter] =
                meets(other) ? load_sums(partials + in_triangle(max(own, other), min(own, other)) * SUMS)
                             : accumulator{};
        }
        UNROLL
        for (int i = 0; i < 2 + QUARTERS; i++)
            add(i < 2 ? sums[i] : w[i - 2], more[i]);
    }
    UNROLL
    for (int quarter = 0; quarter < QUARTERS; quarter++) {
        const int t = start + quarter * QUARTER_SPAN;
        if (side == SIDE_C ? t > first : t < first || t >= end)
            continue;
        load_tile_async<THREADS>(tile, steps_of<const T>(side == SIDE_C ? a.b : a.c, row, t, end, group,
                                                         state_tile * K_COLUMNS, plan.row_states));
        cp_async_commit_group();
        const fragment<T> rounded = to_fragment<T>(w[quarter]);
        store_fragment(weights, 16 * down, 16 * across, side == SIDE_C ? rounded : transposed(rounded));
        cp_async_wait_group<0>();
        __syncthreads();
        ROLLED
        for (int k = 0; k < 4; k++) {
            if (!has_states || !meets(4 * quarter + k))
                continue;
            const fragment<T> left = load_a(weights, 16 * down, 16 * k);
            UNROLL
            for (int j = 0; j < 2; j++) {
                const fragment<T> values = load_b_transposed(tile, 16 * k, 32 * across + 16 * j);
                mma(sums[j], left, K_PACKED ? finite_part(values) : values);
            }
        }
        __syncthreads();
    }
    UNROLL
    for (int j = 0; j < 2 && has_states; j++)
        store_fragment(tile, 16 * down, 32 * across + 16 * j, to_fragment<T>(sums[j]));
    __syncthreads();
    store_tile<THREADS>(steps_of<T>(side == SIDE_C ? a.dc : a.db, row, first, end, group,
                                    state_tile * K_COLUMNS, plan.row_states),
                        tile);
}
