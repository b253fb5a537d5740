/* dx, and each chunk's part of dweight and dbias, channel-first. rows.cuh says who owns which elements, and
 * taps.cuh has the formula.
 *
 * dx needs the slopes of the next PAST steps. A lane gets them from the lane above. The warp goes through its
 * tiles from last to first, so the top lane gets them from the tile before. */
#include "conv1d/partials.cuh"
#include "conv1d/rows.cuh"

/* The slopes that follow the chunk, where it ends inside a row. */
DEVICE void slopes_after(const rows_args &a, const chunk &mine, const taps &filter, float *slopes) {
    const int lane = threadIdx.x % WARP;
    const place next = place_of(a, mine.channel, mine.end, mine.end + 1);
    const float own = next.step > 0 && lane < PAST
                          ? slope_at(a.of, filter, next.row, mine.channel, next.step + lane)
                          : 0.0f;
    UNROLL
    for (int i = 0; i < PAST; i++)
        slopes[i] = __shfl_sync(ALL_LANES, own, i);
}

/* `carried` holds the first slopes of the tile that follows this one, and is given this one's. */
DEVICE void gradients(const operands &of, int step, const taps &filter, const float *x, const int *ids,
                      const packed<T, V> &dout, float *carried, float *dx, taps &sums) {
    const int lane = threadIdx.x % WARP;
    const uint32_t in_row = K_RAGGED ? inside<V>(of, step) : ~0u;
    float slopes[V + PAST];
    UNROLL
    for (int i = 0; i < V; i++)
        slopes[i] = slope(filter, x + i, ids + i, item(dout, i));
    keep<V>(in_row, slopes);
    UNROLL
    for (int i = 0; i < V; i++)
        add_gradients(sums, x + i, ids + i, slopes[i], counts_if_zeroed(in_row >> i & 1));

    UNROLL
    for (int i = 0; i < PAST; i++) {
        const float following = __shfl_sync(ALL_LANES, lane == 0 ? carried[i] : slopes[i], (lane + 1) % WARP);
        slopes[V + i] = step + V < of.length ? following : 0.0f;
        carried[i] = slopes[i];
    }
    UNROLL
    for (int i = 0; i < V; i++) {
        dx[i] = 0.0f;
        UNROLL
        for (int later = 0; later < WIDTH; later++)
            if (reads(ids + i + later, PAST - later))
                dx[i] = fmaf(slopes[i + later], filter.weight[PAST - later], dx[i]);
    }
}

DEVICE void backward_tile(const operands &of, int channel, const taps &filter, const raw_input &input,
                          const packed<T, V> &dout, float *carried, taps &sums) {
    const int step = input.where.step;
    float x[PAST + V], dx[V];
    int ids[PAST + V + PAST];
    unpack_input(of, channel, input, x);
    load_ids<PAST + V + PAST>(of, input.where, ids);
    with_ids(ids, [&](const int *known) { gradients(of, step, filter, x, known, dout, carried, dx, sums); });
    if (K_DFINAL && step + V > of.length - PAST) {
        UNROLL
        for (int i = 0; i < V; i++)
            dx[i] = with_dfinal(of, input.where.row, channel, step + i, dx[i]);
    }
    put(of, channel, input.where, dx);
}

KERNEL(THREADS) conv1d_rows_backward(const rows_args a) {
    constexpr int ROUND = K_DEPTH * WARP;
    await_earlier_kernels();
    admit_later_kernels();
    const chunk mine = my_chunk(a);
    if (mine.first >= mine.end)
        return;
    const int lane = threadIdx.x % WARP, last = mine.first + (mine.end - 1 - mine.first) / ROUND * ROUND;
    taps filter = {}, sums = {};
    float carried[PAST] = {};

    ROLLED
    for (int base = last; base >= mine.first; base -= ROUND) {
        raw_input inputs[K_DEPTH];
        packed<T, V> douts[K_DEPTH];
        UNROLL
        for (int tile = K_DEPTH - 1; tile >= 0; tile--) {
            const place where = place_of(a, mine.channel, base + tile * WARP + lane, mine.end);
            inputs[tile] = fetch_input(a.of, mine.channel, where);
            douts[tile] = fetch<V, DOUT_VECTORS>(a.of, a.of.dout, where.row, mine.channel, where.step);
        }
        /* Here and not before the loop, so that all the loads wait together. */
        if (base == last) {
            filter = load_taps(a.of.weight, a.of.bias, mine.channel);
            slopes_after(a, mine, filter, carried);
        }
        UNROLL
        for (int tile = K_DEPTH - 1; tile >= 0; tile--)
            backward_tile(a.of, mine.channel, filter, inputs[tile], douts[tile], carried, sums);
    }

    float own = warp_reduce(sums.bias);
    UNROLL
    for (int k = 0; k < WIDTH; k++) {
        const float sum = warp_reduce(sums.weight[k]);
        own = lane == k ? sum : own;
    }
    if (lane <= WIDTH)
        *partial_at(a.partials, a.of.dim, mine.index, mine.channel, lane) = own;
}
