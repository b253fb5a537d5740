/* dx, and each block's partial sums of dweight and dbias, where x, dout and dx differ in layout. taps.cuh has
 * the formula, and mixed_layout.cuh more constants and who owns which elements.
 *
 * K_X_ACCESS, K_DOUT_ACCESS, K_DX_ACCESS  each tensor's ACCESS, as tile_fragment takes it
 * K_MIN_BLOCKS                            the launch bound
 *
 * A block takes a few tiles in a line along the steps, and loads each while it works on the one before. */
#include "conv1d/mixed_layout.cuh"
#include "conv1d/staged_backward.cuh"

typedef tile_fragment<K_X_ACCESS, PAST, PAST> x_fragment;
typedef tile_fragment<K_DOUT_ACCESS, 0, PAST> dout_fragment;
typedef tile_fragment<K_DX_ACCESS, 0, 0> dx_fragment;

/* Whether all that a segment reads is of one sequence. A warp's lanes have the same steps, so they share the
 * test. */
DEVICE bool is_one_sequence(const operands &conv, const segment &mine) {
    const int first = id_at(conv, mine.row, mine.start);
    bool is_same = first >= 0;
    UNROLL
    for (int i = -PAST; i < SEGMENT + PAST; i += WARP)
        is_same &=
            first == id_at(conv, mine.row, mine.start + min(i + my_thread() % WARP, SEGMENT + PAST - 1));
    return !K_IDS || __all_sync(ALL_LANES, is_same);
}

KERNEL(THREADS, K_MIN_BLOCKS) conv1d_mixed_layout_backward(const mixed_layout_arguments a) {
    __shared__ __align__(16) T x[x_fragment::ELEMENTS], dout[dout_fragment::ELEMENTS],
        dx[dx_fragment::ELEMENTS];
    await_earlier_kernels();
    admit_later_kernels();
    const int part = divide(blockIdx.x, a.column_blocks);
    const int first_channel = (blockIdx.x - part * a.column_blocks.value) * K_CHANNELS,
              channel = first_channel + threadIdx.x;
    const int first = part * a.rounds, end = min(first + a.rounds, a.conv.batch * (int)a.row_tiles.value);
    const auto origin_of = [&](int tile) {
        const int row = divide(tile, a.row_tiles);
        return segment{row, first_channel, (tile - row * (int)a.row_tiles.value) * K_STEPS};
    };
    x_fragment next_x;
    dout_fragment next_dout;
    const auto read = [&](int tile) {
        next_x.read(a.conv, a.conv.x, origin_of(tile));
        next_dout.read(a.conv, a.conv.dout, origin_of(tile));
    };
    read(first);
    const taps filter = load_taps(a.conv.weight, a.conv.bias, min(channel, a.conv.dim - 1));
    const auto my_x = x_fragment::my_line(x);
    const auto my_dout = dout_fragment::my_line(dout);
    const auto my_dx = dx_fragment::my_line(dx);
    taps sums = {};

    ROLLED
    for (int tile = first; tile < end; tile++) {
        const segment origin = origin_of(tile);
        const segment own = {origin.row, channel, origin.start + (int)threadIdx.y * SEGMENT};
        const bool is_plain = is_one_sequence(a.conv, own);
        next_x.stage(x);
        next_dout.stage(dout);
        __syncthreads();
        if (tile + 1 < end)
            read(tile + 1);
        if (exists(a.conv, own) && is_plain)
            backward_segment<SEGMENT, 8, false>(a.conv, own, SEGMENT, filter, my_x, my_dout, my_dx, sums);
        else if (exists(a.conv, own))
            backward_segment<SEGMENT, 1>(a.conv, own, SEGMENT, filter, my_x, my_dout, my_dx, sums);
        __syncthreads();
        dx_fragment results;
        results.unstage(dx);
        results.write(a.conv, a.conv.out, origin);
    }
    store_partials<1>(a.partials, a.conv.dim, part, first_channel, &sums);
}
