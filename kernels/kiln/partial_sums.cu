/* total[c] = the sum over p of partials[p, c], in a fixed order, for several jobs in one launch.
 *
 * K_DTYPE is that of the partial sums: f32 or f64. A total's dtype is read at run time, so that every plugin
 * shares the same two variants.
 *
 * A block owns blockDim.x columns of one job. Its threads along y split the parts. */
#include "kiln/prelude.cuh"

#include "kiln/partial_sums.h"

typedef element<K_DTYPE> T;

DEVICE int64_t offset_in_total(const sum_arguments &a, const sum_job &job, int64_t column) {
    int64_t offset = 0;
    ROLLED
    for (int axis = job.first_axis; axis < job.last_axis; axis++) {
        offset += column % a.axes[axis].length * a.axes[axis].stride;
        column /= a.axes[axis].length;
    }
    return offset + column * a.axes[job.last_axis].stride;
}

template <int DTYPE> DEVICE void store_if(const sum_job &job, int64_t offset, T sum) {
    if (job.total_dtype == DTYPE)
        ((element<DTYPE> *)job.total)[offset] = narrow<element<DTYPE>>(sum);
}

KERNEL(SUM_MAX_THREADS) add_partial_sums(const __grid_constant__ sum_arguments a) {
    DYNAMIC_SHARED(T, by_split);
    int index = a.job_count - 1;
    while (blockIdx.x < a.jobs[index].first_block)
        index--;
    const sum_job &job = a.jobs[index];
    const int64_t column = (int64_t)(blockIdx.x - job.first_block) * blockDim.x + threadIdx.x;
    const int parts = column < job.columns ? job.parts : 0, splits = blockDim.y;
    const int64_t offset = threadIdx.y ? 0 : offset_in_total(a, job, column), stride = splits * job.pitch;
    const T *next = (const T *)job.partials + threadIdx.y * job.pitch + column;
    await_earlier_kernels();
    admit_later_kernels();

    T sum = 0;
    ROLLED
    for (int first = threadIdx.y; first < parts; first += SUM_LOADS_IN_FLIGHT * splits) {
        T loaded[SUM_LOADS_IN_FLIGHT];
        UNROLL
        for (int i = 0; i < SUM_LOADS_IN_FLIGHT; i++, next += stride)
            loaded[i] = first + i * splits < parts ? *next : 0;
        UNROLL
        for (int i = 0; i < SUM_LOADS_IN_FLIGHT; i++)
            sum += loaded[i];
    }
    by_split[threadIdx.y * blockDim.x + threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y || column >= job.columns)
        return;
#pragma unroll 8
    for (int split = 1; split < splits; split++)
        sum += by_split[split * blockDim.x + threadIdx.x];
    store_if<0x11002>(job, offset, sum); /* f16 */
    store_if<0x11004>(job, offset, sum); /* bf16 */
    store_if<0x12002>(job, offset, sum); /* f32 */
    store_if<0x14002>(job, offset, sum); /* f64 */
}
