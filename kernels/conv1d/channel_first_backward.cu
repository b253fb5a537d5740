/* dx, and each chunk's partial sums of dweight and dbias, channel-first. taps.cuh has the formula, and
 * channel_first.cuh the constants and who owns which elements.
 *
 * dx needs dz of the next PAST steps. A lane gets them from the lane above. The warp goes through its tiles
 * from last to first, so the top lane gets them from the tile that it has just done. */
#include "conv1d/channel_first.cuh"
#include "conv1d/partials.cuh"

/* dz of the steps that follow the chunk, where it ends inside a row. */
DEVICE void dz_after(const channel_first_arguments &a, const chunk &mine, const taps &filter, float *dz) {
    const int lane = threadIdx.x % WARP;
    const position next = position_of(a, mine.channel, mine.end, mine.end + 1);
    const float own =
        next.step > 0 && lane < PAST ? dz_at(a.conv, filter, next.row, mine.channel, next.step + lane) : 0.0f;
    UNROLL
    for (int i = 0; i < PAST; i++)
        dz[i] = __shfl_sync(ALL_LANES, own, i);
}

/* `carried` holds the first dz of the tile that follows this one, and is given this one's. */
DEVICE void gradients(const operands &conv, int step, const taps &filter, const float *x, const int *ids,
                      const packed<T, V> &dout, float *carried, float *dx, taps &sums) {
    const int lane = threadIdx.x % WARP;
    const uint32_t in_row = K_RAGGED ? in_row_mask<V>(conv, step) : ~0u;
    float dz[V + PAST];
    UNROLL
    for (int i = 0; i < V; i++)
        dz[i] = dz_of(filter, x + i, ids + i, item(dout, i));
    zero_unless<V>(in_row, dz);
    UNROLL
    for (int i = 0; i < V; i++)
        add_gradients(sums, x + i, ids + i, dz[i], counts_if_zeroed(in_row >> i & 1));

    UNROLL
    for (int i = 0; i < PAST; i++) {
        const float following = __shfl_sync(ALL_LANES, lane == 0 ? carried[i] : dz[i], (lane + 1) % WARP);
        dz[V + i] = step + V < conv.length ? following : 0.0f;
        carried[i] = dz[i];
    }
    UNROLL
    for (int i = 0; i < V; i++) {
        dx[i] = 0.0f;
        UNROLL
        for (int later = 0; later < WIDTH; later++)
            if (reads(ids + i + later, PAST - later))
                dx[i] = fmaf(dz[i + later], filter.weight[PAST - later], dx[i]);
    }
}

DEVICE void backward_tile(const operands &conv, int channel, const taps &filter, const raw_input &input,
                          const packed<T, V> &dout, float *carried, taps &sums) {
    const int step = input.where.step;
    float x[PAST + V], dx[V];
    int ids[PAST + V + PAST];
    unpack_input(conv, channel, input, x);
    load_ids<PAST + V + PAST>(conv, input.where, ids);
    with_ids(ids,
             [&](const int *known) { gradients(conv, step, filter, x, known, dout, carried, dx, sums); });
    if (K_DFINAL && step + V > conv.length - PAST) {
        UNROLL
        for (int i = 0; i < V; i++)
            dx[i] = with_dfinal(conv, input.where.row, channel, step + i, dx[i]);
    }
    store_vector(conv, channel, input.where, dx);
}

KERNEL(THREADS) conv1d_channel_first_backward(const channel_first_arguments a) {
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
            const position where = position_of(a, mine.channel, base + tile * WARP + lane, mine.end);
            inputs[tile] = load_input(a.conv, mine.channel, where);
            douts[tile] =
                load_vector<V, DOUT_VECTORIZED>(a.conv, a.conv.dout, where.row, mine.channel, where.step);
        }
        /* Here and not before the loop, so that all the loads wait together. */
        if (base == last) {
            filter = load_taps(a.conv.weight, a.conv.bias, mine.channel);
            dz_after(a, mine, filter, carried);
        }
        UNROLL
        for (int tile = K_DEPTH - 1; tile >= 0; tile--)
            backward_tile(a.conv, mine.channel, filter, inputs[tile], douts[tile], carried, sums);
    }

    float own = warp_reduce(sums.bias);
    UNROLL
    for (int k = 0; k < WIDTH; k++) {
        const float sum = warp_reduce(sums.weight[k]);
        own = lane == k ? sum : own;
    }
    if (lane <= WIDTH)
        *partial_at(a.partials, a.conv.dim, mine.index, mine.channel, lane) = own;
}
