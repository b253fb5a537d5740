/* to[c] = the sum over i of partials[i, c], for several jobs at once. blockIdx.y chooses the job, a block
 * owns SUM_COLUMNS columns, and its threads along y share out the chunks. */
#include "dense/tile.cuh"

KERNEL(THREADS) dense_sum(const sum_arguments a) {
    constexpr int SHARERS = THREADS / SUM_COLUMNS;
    __shared__ R sums[SHARERS][SUM_COLUMNS];
    await_earlier_kernels();
    admit_later_kernels();
    const sum_job job = a.jobs[blockIdx.y];
    const int64_t column = own_column<1>();
    const int chunks = column < job.columns ? job.chunks : 0;
    R sum = 0;
#pragma unroll 8
    for (int chunk = threadIdx.y; chunk < chunks; chunk += SHARERS) {
        sum += ((const R *)job.partials)[chunk * job.columns + column];
    }
    sums[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y || column >= job.columns)
        return;
    UNROLL
    for (int i = 1; i < SHARERS; i++)
        sum += sums[i][threadIdx.x];
    ((T *)job.to)[column * job.to_stride] = narrow<T>(sum);
}
