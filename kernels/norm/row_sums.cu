/* The sums that norm_backward needs of a row that is too wide for its registers. gradients.cuh has the
 * formula and the constants. A block owns one row, as row.cuh says. */
#include "norm/gradients.cuh"

KERNEL(THREADS) norm_row_sums(const __grid_constant__ backward_arguments a) {
    await_earlier_kernels();
    admit_later_kernels();
    const uint32_t row = a.first_row + blockIdx.x, group = group_of(a.shape, row);
    const number mean = READS_MEAN ? statistic_at(a.mean, row) : 0;
    number sums[ROW_SUMS] = {};
    for_my_vectors<0>(0, a.shape.width, [&](int, int64_t column) {
        operands<K_VECTOR> in;
        parameters<K_VECTOR> affine;
        in.read(a, row, column);
        affine.read(a, group, column);
        terms(a, in, affine, mean).add_to(sums);
    });
    row_reducer<number, SUMS>().reduce(sums);
    if (threadIdx.x == 0) {
        UNROLL
        for (int i = 0; i < SUMS; i++)
            ((number *)a.row_sums)[blockIdx.x * ROW_SUMS + i] = sums[i];
    }
}
