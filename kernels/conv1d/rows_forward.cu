/* out, channel-first. rows.cuh says who owns which elements, and taps.cuh has the formula. */
#include "conv1d/rows.cuh"

KERNEL(THREADS) conv1d_rows_forward(const rows_args a) {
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
                fetch_input(a.of, mine.channel,
                            place_of(a, mine.channel, base + tile * WARP + threadIdx.x % WARP, mine.end));
        /* Here and not before the loop, so that all the loads wait together. */
        const taps filter = load_taps(a.of.weight, a.of.bias, mine.channel);

        UNROLL
        for (int tile = 0; tile < K_DEPTH; tile++) {
            float x[PAST + V], out[V];
            int ids[PAST + V];
            unpack_input(a.of, mine.channel, tiles[tile], x);
            load_ids<PAST + V>(a.of, tiles[tile].where, ids);
            with_ids(ids, [&](const int *known) {
                UNROLL
                for (int i = 0; i < V; i++)
                    out[i] = output(filter, x + i, known + i);
            });
            put(a.of, mine.channel, tiles[tile].where, out);
        }
    }
}
