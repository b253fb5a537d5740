/* dx, and each block's partial sums of dweight and dbias, channel-last. taps.cuh has the formula, and
 * channel_last.cuh the constants and who owns which elements. K_MIN_BLOCKS is the launch bound.
 *
 * Each step adds to the gradients of the WIDTH inputs that it read, and the oldest of them is then complete.
 * So a thread goes PAST steps beyond its segment. It loads each group while it works on the one before. */
#include "conv1d/channel_last.cuh"
#include "conv1d/partials.cuh"

DEVICE void backward_segment(const operands &conv, const segment &mine, taps *sums) {
    const int reach = mine.end + PAST, readable = min(reach, conv.length);
    cursor<T> x_in(conv.x, mine, mine.start), dout_in(conv.dout, mine, mine.start),
        dx(conv.out, mine, mine.start - PAST);
    cursor<int> ids_in(conv.ids, mine, mine.start);
    packed<T, V> x[K_DEPTH], dout[K_DEPTH];
    x_step next_x[K_DEPTH];
    whole_step next_dout[K_DEPTH];
    int ids[K_DEPTH], next_ids[K_DEPTH];
    taps filters[V];
    float pending[V][WIDTH] = {};
    const auto read_from = [&](int step) {
        read_group(x_in, readable - step, next_x);
        read_group(dout_in, readable - step, next_dout);
        read_group(ids_in, readable - step, next_ids);
    };
    read_from(mine.start);
    window recent = window_before(conv, mine);
    load_filters(conv.weight, conv.bias, mine.channel, filters);

    const auto work = [&](int step, const int *window_ids) {
        UNROLL
        for (int i = 0; i < K_DEPTH; i++) {
            float complete[V];
            recent.push(x[i], ids[i]);
            UNROLL
            for (int c = 0; c < V; c++) {
                const float own = dz_of(filters[c], recent.x[c], window_ids, item(dout[i], c));
                add_gradients(sums[c], recent.x[c], window_ids, own, i < mine.end - step);
                slide<WIDTH>(pending[c], 0.0f);
                spread_dz(pending[c], filters[c], window_ids, own);
                complete[c] =
                    K_DFINAL ? with_dfinal(conv, mine.row, mine.channel + c, step + i - PAST, pending[c][0])
                             : pending[c][0];
            }
            const packed<T, V> vector = pack<T, V>(complete);
            T *address = dx.advance();
            if ((i >= PAST || step + i - PAST >= mine.start) && i < reach - step)
                store(address, vector);
        }
    };
    ROLLED
    for (int step = mine.start; step < reach; step += K_DEPTH) {
        UNROLL
        for (int i = 0; i < K_DEPTH; i++) {
            x[i] = next_x[i].joined();
            dout[i] = next_dout[i].joined();
            ids[i] = next_ids[i];
        }
        read_from(step + K_DEPTH);
        if (is_one_sequence(recent, ids))
            work(step, nullptr);
        else
            work(step, recent.ids);
    }
}

KERNEL(THREADS, K_MIN_BLOCKS) conv1d_channel_last_backward(const channel_last_arguments a) {
    await_earlier_kernels();
    admit_later_kernels();
    const segment mine = my_segment(a);
    taps sums[V] = {};
    if (mine.start < mine.end)
        backward_segment(a.conv, mine, sums);
    store_partials<V>(a.partials, a.conv.dim, mine.part, mine.channel - threadIdx.x * V, sums);
}
