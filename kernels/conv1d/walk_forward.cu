/* out, channel-last. walk.cuh says who owns which elements, and taps.cuh has the formula. */
#include "conv1d/walk.cuh"

KERNEL(THREADS) conv1d_walk_forward(const walk_args a) {
    await_earlier_kernels();
    admit_later_kernels();
    const walk mine = my_walk(a);
    if (mine.start == mine.end)
        return;
    cursor<T> x_in(a.of.x, mine, mine.start), out(a.of.out, mine, mine.start);
    cursor<int> ids_in(a.of.ids, mine, mine.start);
    packed<T, V> x[K_DEPTH], next_x[K_DEPTH];
    int ids[K_DEPTH], next_ids[K_DEPTH];
    taps filters[V];
    read_group(x_in, mine.end - mine.start, next_x);
    read_group(ids_in, mine.end - mine.start, next_ids);
    window recent = window_before(a.of, mine);
    load_filters(a.of.weight, a.of.bias, mine.channel, filters);

    ROLLED for (int left = mine.end - mine.start; left > 0; left -= K_DEPTH) {
        copy_group(x, next_x);
        copy_group(ids, next_ids);
        read_group(x_in, left - K_DEPTH, next_x);
        read_group(ids_in, left - K_DEPTH, next_ids);
        UNROLL for (int i = 0; i < K_DEPTH; i++) {
            float results[V];
            recent.push(x[i], ids[i]);
            UNROLL for (int c = 0; c < V; c++) results[c] = output(filters[c], recent.x[c], recent.ids);
            const packed<T, V> vector = pack<T, V>(results);
            T *address = out.advance();
            if (i < left)
                store(address, vector);
        }
    }
}
