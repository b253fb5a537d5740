/* dweight and dbias, from the partial sums of norm_backward's blocks. A block takes 32 columns of one of the
 * two, and its warps share out the partial sums. */
#include "norm/table.cuh"

typedef element<K_NUMBER> number;

KERNEL(TOTALS_THREADS) norm_totals(const __grid_constant__ totals_arguments a) {
    constexpr int SHARES = TOTALS_THREADS / TOTALS_COLUMNS;
    __shared__ number by_share[SHARES][TOTALS_COLUMNS];
    await_earlier_kernels();
    admit_later_kernels();
    const bool is_bias = !K_DWEIGHT || blockIdx.y;
    const uint32_t share = threadIdx.x / TOTALS_COLUMNS, lane = threadIdx.x % TOTALS_COLUMNS;
    const uint32_t column = blockIdx.x * TOTALS_COLUMNS + lane;
    const number *partials = (const number *)(is_bias ? a.partials[1] : a.partials[0]);
    number total = 0;
    /* A batch of loads is in flight at once. */
    constexpr int BATCH = 10;
    for (uint32_t first = share; column < a.shape.width && first < a.count; first += BATCH * SHARES) {
        number batch[BATCH];
        UNROLL
        for (int i = 0; i < BATCH; i++)
            batch[i] = first + i * SHARES < a.count
                           ? partials[(int64_t)(first + i * SHARES) * a.shape.width + column]
                           : 0;
        UNROLL
        for (int i = 0; i < BATCH; i++)
            total += batch[i];
    }
    by_share[share][lane] = total;
    __syncthreads();
    if (share || column >= a.shape.width)
        return;
    UNROLL
    for (int other = 1; other < SHARES; other++)
        total += by_share[other][lane];
    if (is_bias)
        *at<K_DBIAS>(a.shape, a.dbias, column) = narrow<element_or_float<K_DBIAS>>(total);
    else
        *at<K_DWEIGHT>(a.shape, a.dweight, column) = narrow<element_or_float<K_DWEIGHT>>(total);
}
