/* dc = what the states gave + W b, and db = what the states gave + W^T c, from the sums of products.cu.
 *
 * K_DTYPE    of b and c
 * K_COLUMNS  the states in a tile
 * K_PACKED   sequences may start inside a row
 *
 * A block owns QUARTER_SPAN steps of one tile of one of the two, and a warp 16 of those steps. */
#include "ssd/sums.cuh"

typedef element<K_DTYPE> T;
constexpr int THREADS = 128, COUNT = K_COLUMNS / 16;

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
    const scan_plan &plan = a.plan;
    uint32_t block = blockIdx.x;
    const int side = take_index(block, 2), state_tile = take_index(block, a.sums.state_tiles),
              group = take_index(block, plan.groups);
    const int first = take_index(block, (plan.length + QUARTER_SPAN - 1) / QUARTER_SPAN) * QUARTER_SPAN,
              row = block;
    const int start = first / SPAN * SPAN, end = min(start + SPAN, plan.length),
              fragments = (end - start + 15) / 16;
    const int warp = threadIdx.x / WARP, own = (first - start) / 16 + warp;
    const float *partials = partials_of(plan, a.sums, row, first / SPAN, group);
    const int64_t split_sums = (int64_t)a.sums.split_fragments * SUMS;
    const auto meets = [&](int other) {
        return max(own, other) < fragments && (side == SIDE_C ? other <= own : other >= own);
    };
    await_earlier_kernels();
    admit_later_kernels();

    accumulator sums[COUNT] = {};
    ROLLED
    for (int split = 0; split < a.sums.splits && own < fragments; split++) {
        const float *from = partials + split * split_sums +
                            (int64_t)state_fragment(a.sums, side, own, state_tile, COUNT) * SUMS;
        UNROLL
        for (int j = 0; j < COUNT; j++)
            add(sums[j], load_sums(from + j * SUMS));
    }
    ROLLED
    for (int t = side == SIDE_C ? start : first; t < (side == SIDE_C ? first + 1 : end); t += QUARTER_SPAN) {
        load_tile_async<THREADS>(tile, steps_of<const T>(side == SIDE_C ? a.b : a.c, row, t, end, group,
                                                         state_tile * K_COLUMNS, plan.row_states));
        cp_async_commit_group();
        const int first_other = (t - start) / 16;
        accumulator w[4] = {};
        ROLLED
        for (int split = 0; split < a.sums.splits; split++) {
            UNROLL
            for (int k = 0; k < 4; k++) {
                const int other = first_other + k;
                add(w[k], meets(other) ? load_sums(partials + split * split_sums +
                                                   in_triangle(max(own, other), min(own, other)) * SUMS)
                                       : accumulator{});
            }
        }
        cp_async_wait_group<0>();
        __syncthreads();
        UNROLL
        for (int k = 0; k < 4; k++) {
            if (!meets(first_other + k))
                continue;
            const fragment<T> weights =
                side == SIDE_C ? to_fragment<T>(w[k]) : transposed(to_fragment<T>(w[k]));
            UNROLL
            for (int j = 0; j < COUNT; j++) {
                const fragment<T> values = load_b_transposed(tile, 16 * k, 16 * j);
                mma(sums[j], weights, K_PACKED ? finite_part(values) : values);
            }
        }
        __syncthreads();
    }
    UNROLL
    for (int j = 0; j < COUNT; j++)
        store_fragment(tile, 16 * warp, 16 * j, to_fragment<T>(sums[j]));
    __syncthreads();
    store_tile<THREADS>(steps_of<T>(side == SIDE_C ? a.dc : a.db, row, first, end, group,
                                    state_tile * K_COLUMNS, plan.row_states),
                        tile);
}
