/* dx, and each block's part of dweight and dbias, for short ragged rows. slabs.cuh says who owns which
 * elements, and taps.cuh has the formula.
 *
 * A block takes the same slab from several rows of the batch. It loads each while it works on the one before.
 */
#include "conv1d/slabs.cuh"
#include "conv1d/staged_backward.cuh"

/* Seven blocks leave a thread 72 registers. */
KERNEL(THREADS, 7) conv1d_slabs_backward(const slabs_args a) {
    constexpr int READ_ROOM = SLAB_ROOM + K_STEPS + PAST; /* the last stretch reads past its row */
    __shared__ __align__(16) T x[READ_ROOM], dout[READ_ROOM], dx[SLAB_ROOM];
    await_earlier_kernels();
    admit_later_kernels();
    const slab mine = my_slab(a);
    const int first = mine.part * a.rounds, end = first + min(a.rounds, a.of.batch - first);
    slab_share next_x, next_dout;
    const auto read = [&](int row) {
        next_x.read(mine, at<T>(a.of.x, row, mine.first_channel, 0));
        next_dout.read(mine, at<T>(a.of.dout, row, mine.first_channel, 0));
    };
    read(first);
    const taps filter =
        load_taps(a.of.weight, a.of.bias, min(my_stretch(a, mine, first).channel, a.of.dim - 1));
    taps sums = {};

    ROLLED
    for (int row = first; row < end; row++) {
        next_x.write(mine, x);
        next_dout.write(mine, dout);
        __syncthreads();
        if (row + 1 < end)
            read(row + 1);
        const stretch own = my_stretch(a, mine, row);
        if (exists(a.of, own))
            backward_stretch<K_STEPS, 1>(a.of, own, filter, my_line(a, x), my_line(a, dout), my_line(a, dx),
                                         sums);
        __syncthreads();
        copy_slab(mine, at<T>(a.of.out, row, mine.first_channel, 0), dx);
    }
    store_partials<1>(a.partials, a.of.dim, mine.part, mine.first_channel, &sums);
}
