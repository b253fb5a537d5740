/* dx, and each block's partial sums of dweight and dbias, for short ragged rows. taps.cuh has the formula,
 * and short_rows.cuh says who owns which elements.
 *
 * A block takes the same channels from several rows of the batch, and loads each while it works on the one
 * before. */
#include "conv1d/short_rows.cuh"
#include "conv1d/staged_backward.cuh"

/* Seven blocks leave a thread 72 registers, which is too few for a wide window. */
KERNEL(THREADS, WIDTH > 4 ? 4 : 7) conv1d_short_rows_backward(const short_rows_arguments a) {
    constexpr int MAX_STEPS = GROUP_ELEMENTS / THREADS;
    constexpr int READ_ELEMENTS = GROUP_ELEMENTS + MAX_STEPS + PAST; /* the last segment reads past its row */
    __shared__ __align__(16) T x[READ_ELEMENTS], dout[READ_ELEMENTS], dx[GROUP_ELEMENTS];
    await_earlier_kernels();
    admit_later_kernels();
    const row_group mine = my_row_group(a);
    const int first = mine.part * a.rounds, end = first + min(a.rounds, a.conv.batch - first);
    fragment next_x, next_dout;
    const auto read = [&](int row) {
        next_x.read(mine, at<T>(a.conv.x, row, mine.first_channel, 0));
        next_dout.read(mine, at<T>(a.conv.dout, row, mine.first_channel, 0));
    };
    read(first);
    const taps filter =
        load_taps(a.conv.weight, a.conv.bias, min(my_segment(a, mine, first).channel, a.conv.dim - 1));
    taps sums = {};

    ROLLED
    for (int row = first; row < end; row++) {
        next_x.write(mine, x);
        next_dout.write(mine, dout);
        __syncthreads();
        if (row + 1 < end)
            read(row + 1);
        const segment own = my_segment(a, mine, row);
        if (exists(a.conv, own))
            backward_segment<MAX_STEPS, 1>(a.conv, own, a.steps, filter, my_line(a, x), my_line(a, dout),
                                           my_line(a, dx), sums);
        __syncthreads();
        copy_row_group(mine, at<T>(a.conv.out, row, mine.first_channel, 0), dx);
    }
    store_partials<1>(a.partials, a.conv.dim, mine.part, mine.first_channel, &sums);
}
