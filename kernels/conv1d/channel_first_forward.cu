/* out, channel-first. taps.cuh has the formula, and channel_first.cuh the constants and who owns which
 * elements. */
#include "conv1d/channel_first.cuh"

KERNEL(THREADS) conv1d_channel_first_forward(const channel_first_arguments a) {
    await_earlier_kernels();
    admit_later_kernels();
    const chunk mine = my_chunk(a);
    if (mine.first >= mine.end)
        return;

    ROLLED
    for (int base = mine.first; base < mine.end; base += K_DEPTH * WARP) {
        raw_input tiles[K_DEPTH];
        UNROLL
        for (int tile = 0; tile < K_DEPTH; tile++)
            tiles[tile] =
                load_input(a.conv, mine.channel,
                           position_of(a, mine.channel, base + tile * WARP + threadIdx.x % WARP, mine.end));
        /* Here and not before the loop, so that all the loads wait together. */
        const taps filter = load_taps(a.conv.weight, a.conv.bias, mine.channel);

        UNROLL
        for (int tile = 0; tile < K_DEPTH; tile++) {
            float x[PAST + V], out[V];
            int ids[PAST + V];
            unpack_input(a.conv, mine.channel, tiles[tile], x);
            load_ids<PAST + V>(a.conv, tiles[tile].where, ids);
            with_ids(ids, [&](const int *known) {
                UNROLL
                for (int i = 0; i < V; i++)
                    out[i] = output(filter, x + i, known + i);
            });
            store_vector(a.conv, mine.channel, tiles[tile].where, out);
        }
    }
}
