/* dx, and each block's part of dweight and dbias, channel-last. walk.cuh says who owns which elements, and
 * taps.cuh has the formula.
 *
 * Each step adds to the gradients of the WIDTH inputs that it read, and the oldest of them is then complete.
 * So a thread walks PAST steps beyond its stretch. It loads each group while it works on the one before. */
#include "conv1d/partials.cuh"
#include "conv1d/walk.cuh"

DEVICE void walk_backward(const operands &of, const walk &mine, taps *sums) {
    const int reach = mine.end + PAST, readable = min(reach, of.length);
    cursor<T> x_in(of.x, mine, mine.start), dout_in(of.dout, mine, mine.start),
        dx(of.out, mine, mine.start - PAST);
    cursor<int> ids_in(of.ids, mine, mine.start);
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
    window recent = window_before(of, mine);
    load_filters(of.weight, of.bias, mine.channel, filters);

    const auto work = [&](int step, const int *window_ids) {
        UNROLL
        for (int i = 0; i < K_DEPTH; i++) {
            float complete[V];
            recent.push(x[i], ids[i]);
            UNROLL
            for (int c = 0; c < V; c++) {
                const float own = slope(filters[c], recent.x[c], window_ids, item(dout[i], c));
                add_gradients(sums[c], recent.x[c], window_ids, own, i < mine.end - step);
                slide<WIDTH>(pending[c], 0.0f);
                spread_slope(pending[c], filters[c], window_ids, own);
                complete[c] =
                    K_DFINAL ? with_dfinal(of, mine.row, mine.channel + c, step + i - PAST, pending[c][0])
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

KERNEL(THREADS, K_BLOCKS) conv1d_walk_backward(const walk_args a) {
    await_earlier_kernels();
    admit_later_kernels();
    const walk mine = my_walk(a);
    taps sums[V] = {};
    if (mine.start < mine.end)
        walk_backward(a.of, mine, sums);
    store_partials<V>(a.partials, a.of.dim, mine.part, mine.channel - threadIdx.x * V, sums);
}
