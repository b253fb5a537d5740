/* out, channel-last. taps.cuh has the formula, and channel_last.cuh the constants and who owns which
 * elements.
 *
 * A segment is a single group. Longer ones read less twice, but scatter the GPU's accesses, which costs more.
 */
#include "conv1d/channel_last.cuh"

KERNEL(THREADS) conv1d_channel_last_forward(const channel_last_arguments a) {
    await_earlier_kernels();
    admit_later_kernels();
    const segment mine = my_segment(a);
    const int steps = mine.end - mine.start;
    if (!steps)
        return;
    cursor<T> x_in(a.conv.x, mine, mine.start), out(a.conv.out, mine, mine.start);
    cursor<int> ids_in(a.conv.ids, mine, mine.start);
    x_step x[K_DEPTH];
    int ids[K_DEPTH];
    taps filters[V];
    read_group(x_in, steps, x);
    read_group(ids_in, steps, ids);
    window recent = window_before(a.conv, mine);
    load_filters(a.conv.weight, a.conv.bias, mine.channel, filters);

    const auto work = [&](const int *window_ids) {
        UNROLL
        for (int i = 0; i < K_DEPTH; i++) {
            float results[V];
            recent.push(x[i].joined(), ids[i]);
            UNROLL
            for (int c = 0; c < V; c++)
                results[c] = output(filters[c], recent.x[c], window_ids);
            const packed<T, V> vector = pack<T, V>(results);
            T *address = out.advance();
            if (i < steps)
                store(address, vector);
        }
    };
    if (is_one_sequence(recent, ids))
        work(nullptr);
    else
        work(recent.ids);
}
