/* The sums that norm_backward needs of a row that is too wide for one team. A block takes one row. */
#include "norm/gradients.cuh"

KERNEL(THREADS) norm_row_sums(const __grid_constant__ backward_arguments a) {
    await_earlier_kernels();
    admit_later_kernels();
    const uint32_t row = a.first_row + blockIdx.x;
    const number mean = READS_MEAN ? statistic_at(a.mean, row) : 0;
    number sums[ROW_SUMS] = {};
    for_my_vectors<0>(0, a.shape.width, [&](int, int64_t column) {
        terms(a, load<K_VECTOR>(at<K_X>(a.shape, a.x, row, column)),
              load<K_VECTOR>(at<K_DOUT>(a.shape, a.dout, row, column)), mean, column)
            .add_to(sums);
    });
    team_adder<number, SUMS>().add(sums);
    if (threadIdx.x == 0) {
        UNROLL
        for (int i = 0; i < SUMS; i++)
            ((number *)a.row_sums)[blockIdx.x * ROW_SUMS + i] = sums[i];
    }
}
