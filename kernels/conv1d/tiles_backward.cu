/* dx, and each block's part of dweight and dbias, where x, dout and dx differ in layout. tiles.cuh says who
 * owns which elements, and taps.cuh has the formula.
 *
 * A block takes a few tiles in a line along the steps, and loads each while it works on the one before. */
#include "conv1d/staged_backward.cuh"
#include "conv1d/tiles.cuh"

typedef tile_share<K_X_MOVES, PAST, PAST> x_share;
typedef tile_share<K_DOUT_MOVES, 0, PAST> dout_share;
typedef tile_share<K_DX_MOVES, 0, 0> dx_share;

/* Whether all that a stretch reads is of one sequence. A warp's lanes have the same steps, so they share the
 * test. */
DEVICE bool is_one_sequence(const operands &of, const stretch &mine) {
    const int first = id_at(of, mine.row, mine.start);
    bool is_same = first >= 0;
    UNROLL
    for (int i = -PAST; i < STRETCH + PAST; i += WARP)
        is_same &= first == id_at(of, mine.row, mine.start + min(i + my_thread() % WARP, STRETCH + PAST - 1));
    return !K_IDS || __all_sync(ALL_LANES, is_same);
}

KERNEL(THREADS, K_BLOCKS) conv1d_tiles_backward(const tiles_args a) {
    __shared__ __align__(16) T x[x_share::ROOM], dout[dout_share::ROOM], dx[dx_share::ROOM];
    await_earlier_kernels();
    admit_later_kernels();
    const int part = divide(blockIdx.x, a.column_blocks);
    const int first_channel = (blockIdx.x - part * a.column_blocks.value) * K_CHANNELS,
              channel = first_channel + threadIdx.x;
    const int first = part * a.rounds, end = min(first + a.rounds, a.of.batch * (int)a.row_tiles.value);
    const auto corner_of = [&](int tile) {
        const int row = divide(tile, a.row_tiles);
        return stretch{row, first_channel, (tile - row * (int)a.row_tiles.value) * K_STEPS};
    };
    x_share next_x;
    dout_share next_dout;
    const auto read = [&](int tile) {
        next_x.read(a.of, a.of.x, corner_of(tile));
        next_dout.read(a.of, a.of.dout, corner_of(tile));
    };
    read(first);
    const taps filter = load_taps(a.of.weight, a.of.bias, min(channel, a.of.dim - 1));
    const auto my_x = x_share::my_line(x);
    const auto my_dout = dout_share::my_line(dout);
    const auto my_dx = dx_share::my_line(dx);
    taps sums = {};

    ROLLED
    for (int tile = first; tile < end; tile++) {
        const stretch corner = corner_of(tile);
        const stretch own = {corner.row, channel, corner.start + (int)threadIdx.y * STRETCH};
        const bool is_plain = is_one_sequence(a.of, own);
        next_x.stage(x);
        next_dout.stage(dout);
        __syncthreads();
        if (tile + 1 < end)
            read(tile + 1);
        if (exists(a.of, own) && is_plain)
            backward_stretch<STRETCH, 8, false>(a.of, own, filter, my_x, my_dout, my_dx, sums);
        else if (exists(a.of, own))
            backward_stretch<STRETCH, 1>(a.of, own, filter, my_x, my_dout, my_dx, sums);
        __syncthreads();
        dx_share results;
        results.unstage(dx);
        results.write(a.of, a.of.out, corner);
    }
    store_partials<1>(a.partials, a.of.dim, part, first_channel, &sums);
}
