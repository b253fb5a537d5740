/* out, for short ragged rows. taps.cuh has the formula and the constants, and short_rows.cuh says who owns
 * which elements. */
#include "conv1d/short_rows.cuh"

DEVICE void forward_segment(const operands &conv, const segment &mine, int steps, const taps &filter,
                            line<1> x, line<1> out) {
    window recent(conv, mine, x);
#pragma unroll 8
    for (int i = 0; i < steps; i++) {
        recent.advance(conv, x[i]);
        out[i] = narrow<T>(output(filter, recent.x, recent.ids));
    }
}

KERNEL(THREADS) conv1d_short_rows_forward(const short_rows_arguments a) {
    __shared__ __align__(16) T x[GROUP_ELEMENTS], out[GROUP_ELEMENTS];
    await_earlier_kernels();
    admit_later_kernels();
    const row_group mine = my_row_group(a);
    const segment own = my_segment(a, mine, mine.part);
    const taps filter = load_taps(a.conv.weight, a.conv.bias, min(own.channel, a.conv.dim - 1));
    copy_row_group(mine, x, at<T>(a.conv.x, own.row, mine.first_channel, 0));
    __syncthreads();
    if (exists(a.conv, own))
        forward_segment(a.conv, own, min(a.steps, a.conv.length - own.start), filter, my_line(a, x),
                        my_line(a, out));
    __syncthreads();
    copy_row_group(mine, at<T>(a.conv.out, own.row, mine.first_channel, 0), out);
}
